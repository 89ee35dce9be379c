use std::collections::HashMap;

/// How a group's ranks are spread over hosts. Hosts are numbered in the order of their lowest ranks.
#[derive(Debug, Default)]
pub struct Placement {
    /// Each host's ranks, ascending. Both lists are empty when there is one host.
    hosts: Vec<Vec<usize>>,
    host_of: Vec<usize>,
    consecutive: bool,
}

impl Placement {
    /// Takes any label of each rank's host, in rank order.
    pub fn new(labels: impl IntoIterator<Item = u32>) -> Self {
        let mut numbers = HashMap::new();
        let mut hosts: Vec<Vec<usize>> = Vec::new();
        let mut host_of = Vec::new();
        for (rank, label) in labels.into_iter().enumerate() {
            let host = *numbers.entry(label).or_insert(hosts.len());
            hosts.resize_with(numbers.len(), Vec::new);
            hosts[host].push(rank);
            host_of.push(host);
        }
        if hosts.len() <= 1 {
            return Self::default();
        }
        Self { hosts, consecutive: host_of.is_sorted(), host_of }
    }

    #[inline]
    pub fn is_one_host(&self) -> bool {
        self.hosts.is_empty()
    }

    /// The ranks on `rank`'s host, ascending, or `None` when that is every rank.
    pub fn mates(&self, rank: usize) -> Option<&[usize]> {
        self.host_of.get(rank).map(|&host| &self.hosts[host][..])
    }

    /// Whether there are several hosts, and one of them has several ranks.
    #[inline]
    pub(crate) fn has_two_levels(&self) -> bool {
        self.hosts.len() < self.host_of.len()
    }

    /// Whether listing ranks host by host lists them in order.
    pub(crate) fn is_consecutive(&self) -> bool {
        self.consecutive
    }

    pub(crate) fn hosts(&self) -> &[Vec<usize>] {
        &self.hosts
    }

    pub(crate) fn host_of(&self, rank: usize) -> usize {
        self.host_of[rank]
    }
}
