//! The order in which a file's ranks become aggregators: each host's first rank, then each one's second, and so on.

use std::sync::Arc;

use ferry_collective::Placement;

/// The default number of aggregators on a host. More would only queue for the same locks in the kernel, and the same link.
const AGGREGATORS_A_HOST: u32 = 4;

/// It shares its communicator's placement, and keeps no list of its own.
pub(super) struct Aggregators {
    placement: Arc<Placement>,
    ranks: usize,
    /// How many to use by default.
    pub count: u32,
    pub spans_hosts: bool,
}

impl Aggregators {
    pub fn new(placement: Arc<Placement>, ranks: u32) -> Self {
        let spans_hosts = !placement.is_one_host();
        let count = if spans_hosts {
            placement.hosts().map(|mates| AGGREGATORS_A_HOST.min(mates.count() as u32)).sum()
        } else {
            AGGREGATORS_A_HOST.min(ranks)
        };
        Self { placement, ranks: ranks as usize, count, spans_hosts }
    }

    /// The ranks of the first `count`.
    pub fn first(&self, count: usize) -> Vec<usize> {
        if !self.spans_hosts {
            return (0..self.ranks.min(count)).collect();
        }
        let with_place = |place| {
            self.placement.hosts().filter(move |mates| place < mates.count()).map(move |it| it.at(place))
        };
        (0..self.ranks).flat_map(with_place).take(self.ranks.min(count)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(hosts: &[u32]) -> Aggregators {
        Aggregators::new(Placement::new(hosts.iter().copied()).into(), hosts.len() as u32)
    }

    #[test]
    fn hosts_take_turns() {
        assert_eq!(on(&[7]).first(1), [0]);
        assert_eq!(on(&[0, 0, 0, 3, 3, 3, 6]).first(7), [0, 3, 6, 1, 4, 2, 5]);
        assert_eq!(on(&[0, 1, 0, 1, 0]).first(5), [0, 1, 2, 3, 4]);
        assert_eq!(on(&[0, 1, 1, 1, 4, 4]).first(5), [0, 1, 4, 2, 5]);
        assert_eq!(on(&Vec::from_iter((0..22).map(|rank| rank / 10))).count, 4 + 4 + 2);
        assert_eq!([on(&[5; 3]).count, on(&[5; 9]).count], [3, 4]);
    }
}
