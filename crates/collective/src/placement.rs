//! Which ranks of a group share a host.

use std::collections::HashMap;

use crate::Series;

/// How a group's ranks are spread over hosts. Hosts are numbered in the order of their lowest ranks.
///
/// Its memory does not grow with the group if that is evenly spaced in a job that is placed in blocks or cyclically.
#[derive(Debug, Default)]
pub struct Placement {
    /// Both counts are zero when there is one host.
    hosts: usize,
    ranks: usize,
    layout: Layout,
}

#[derive(Debug, Default)]
enum Layout {
    /// The ranks are dealt to the hosts in turn.
    #[default]
    Cyclic,
    /// Each host's ranks are consecutive. It has the lowest rank of every host but the first, which may have fewer.
    Blocks(Series),
    Listed {
        host_of: Box<[u32]>,
        /// The ranks, sorted by host, and where each host's begin and end.
        by_host: Box<[u32]>,
        edges: Box<[u32]>,
    },
}

/// The ranks of one host, ascending.
#[derive(Clone, Copy, Debug)]
pub enum Mates<'a> {
    Spaced { first: u32, step: u32, count: u32 },
    Listed(&'a [u32]),
}

impl Placement {
    /// Takes any label of each rank's host, in rank order.
    pub fn new(labels: impl IntoIterator<Item = u32>) -> Self {
        let mut numbers = HashMap::new();
        let number = |label| {
            let next = numbers.len() as u32;
            *numbers.entry(label).or_insert(next)
        };
        let host_of: Vec<u32> = labels.into_iter().map(number).collect();
        let (hosts, ranks) = (numbers.len(), host_of.len());
        if hosts <= 1 {
            return Self::default();
        }
        let layout = if host_of.is_sorted() {
            Layout::Blocks((1..ranks).filter(|rank| host_of[rank - 1] != host_of[*rank]).collect())
        } else if host_of.iter().enumerate().all(|(rank, host)| *host as usize == rank % hosts) {
            Layout::Cyclic
        } else {
            let mut by_host: Box<[u32]> = (0..ranks as u32).collect();
            by_host.sort_by_key(|rank| host_of[*rank as usize]);
            let edge = |host| by_host.partition_point(|rank| host_of[*rank as usize] < host) as u32;
            Layout::Listed { edges: (0..=hosts as u32).map(edge).collect(), host_of: host_of.into(), by_host }
        };
        Self { hosts, ranks, layout }
    }

    #[inline]
    pub fn is_one_host(&self) -> bool {
        self.hosts == 0
    }

    /// The ranks on `rank`'s host, or `None` when that is every rank.
    pub fn mates(&self, rank: usize) -> Option<Mates<'_>> {
        (!self.is_one_host()).then(|| self.ranks_on(self.host_of(rank)))
    }

    /// Each host's ranks. It is empty when there is one host.
    pub fn hosts(&self) -> impl ExactSizeIterator<Item = Mates<'_>> {
        (0..self.hosts).map(|host| self.ranks_on(host))
    }

    /// Whether there are several hosts, and one of them has several ranks.
    #[inline]
    pub(crate) fn has_two_levels(&self) -> bool {
        self.hosts < self.ranks
    }

    /// Whether there are several hosts, and listing ranks host by host lists them in order.
    pub(crate) fn is_consecutive(&self) -> bool {
        matches!(self.layout, Layout::Blocks(_))
    }

    /// There must be several hosts, as for the next.
    pub(crate) fn host_of(&self, rank: usize) -> usize {
        match &self.layout {
            Layout::Cyclic => rank % self.hosts,
            Layout::Blocks(starts) => starts.count_below(rank + 1),
            Layout::Listed { host_of, .. } => host_of[rank] as usize,
        }
    }

    pub(crate) fn ranks_on(&self, host: usize) -> Mates<'_> {
        let (first, step, count) = match &self.layout {
            Layout::Cyclic => (host, self.hosts, (self.ranks - host).div_ceil(self.hosts)),
            Layout::Blocks(starts) => {
                let first = host.checked_sub(1).map_or(0, |index| starts.at(index));
                let end = if host < starts.len() { starts.at(host) } else { self.ranks };
                (first, 1, end - first)
            }
            Layout::Listed { by_host, edges, .. } => {
                return Mates::Listed(&by_host[edges[host] as usize..edges[host + 1] as usize]);
            }
        };
        Mates::Spaced { first: first as u32, step: step as u32, count: count as u32 }
    }
}

impl Mates<'_> {
    pub fn count(self) -> usize {
        match self {
            Self::Spaced { count, .. } => count as usize,
            Self::Listed(ranks) => ranks.len(),
        }
    }

    /// The rank with this place on the host.
    #[inline]
    pub fn at(self, place: usize) -> usize {
        match self {
            Self::Spaced { first, step, .. } => first as usize + step as usize * place,
            Self::Listed(ranks) => ranks[place] as usize,
        }
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..self.count()).map(move |place| self.at(place))
    }

    /// The place of one of the ranks.
    pub(crate) fn place_of(self, rank: usize) -> usize {
        match self {
            Self::Spaced { first, step, .. } => (rank - first as usize) / step as usize,
            Self::Listed(ranks) => ranks.partition_point(|mate| (*mate as usize) < rank),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks every answer against the labels, and gives the memory that the placement owns.
    fn checked_bytes(labels: &[u32]) -> usize {
        let (placement, mut hosts) = (Placement::new(labels.iter().copied()), HashMap::<_, Vec<_>>::new());
        labels.iter().enumerate().for_each(|(rank, label)| hosts.entry(label).or_default().push(rank));
        let mut hosts: Vec<_> = hosts.into_values().collect();
        hosts.sort();
        assert_eq!(placement.is_one_host(), hosts.len() == 1);
        if hosts.len() > 1 {
            assert!(
                placement.hosts().map(|mates| mates.iter().collect::<Vec<_>>()).eq(hosts.iter().cloned())
            );
            assert_eq!(placement.is_consecutive(), hosts.iter().flatten().is_sorted());
            assert_eq!(placement.has_two_levels(), hosts.len() < labels.len());
            for (host, ranks) in hosts.iter().enumerate() {
                for (place, rank) in ranks.iter().enumerate() {
                    assert_eq!(placement.host_of(*rank), host);
                    assert_eq!(placement.ranks_on(host).place_of(*rank), place);
                }
            }
        }
        match &placement.layout {
            Layout::Cyclic => 0,
            Layout::Blocks(starts) => starts.heap_bytes(),
            Layout::Listed { host_of, by_host, edges } => 4 * (host_of.len() + by_host.len() + edges.len()),
        }
    }

    #[test]
    fn any_placement_agrees_with_its_labels() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..3000 {
            let hosts = random.u32(1..7);
            let mut labels: Vec<_> = (0..random.usize(1..20)).map(|_| random.u32(..hosts)).collect();
            if round % 2 == 0 {
                labels.sort();
            }
            checked_bytes(&labels);
        }
    }

    #[test]
    fn evenly_spaced_ranks_of_a_regular_job_take_constant_memory() {
        const RANKS: u32 = 100_000;
        let jobs: [fn(u32) -> u32; 2] = [|rank| rank / 96, |rank| rank % 1000];
        for (host_of, first, step) in jobs.into_iter().flat_map(|job| {
            [(0, 1), (41, 1), (1, 2), (50, 7), (3, 96), (5, 100)].map(|(first, step)| (job, first, step))
        }) {
            let mut labels: Vec<_> = (first..RANKS).step_by(step).map(host_of).collect();
            assert!(checked_bytes(&labels) <= 64, "from {first} by {step}");
            labels.reverse();
            assert!(checked_bytes(&labels) <= 64, "down to {first} by {step}");
        }
        // Where the ranks do not divide evenly, the first hosts may each take one more.
        let balanced = |rank| if rank < 400 * 101 { rank / 101 } else { (rank - 400) / 100 };
        assert!(checked_bytes(&(0..RANKS).map(balanced).collect::<Vec<_>>()) <= 48);
    }
}
