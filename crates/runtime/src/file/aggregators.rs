//! The order in which a file's ranks become aggregators: each host's first rank, then each one's second, and so on.

use std::collections::HashMap;

/// The default number of aggregators on a host. More would only queue for the same locks in the kernel, and the same link.
const AGGREGATORS_A_HOST: u32 = 4;

/// It takes constant memory where ranks fill the hosts evenly, or are dealt to them in turn.
pub(super) struct Aggregators {
    order: Order,
    /// How many to use by default.
    pub count: u32,
    pub spans_hosts: bool,
}

enum Order {
    /// As if each host had `length` ranks in a row, and the last one the rest. A length of 1 is the ranks' own order.
    Blocks {
        length: u32,
        ranks: u32,
    },
    Listed(Box<[u32]>),
}

impl Aggregators {
    /// Takes the host of each rank.
    pub fn new(hosts: impl Iterator<Item = u32>) -> Self {
        let mut seen = HashMap::new();
        let place_on = |host| *seen.entry(host).and_modify(|place| *place += 1).or_insert(0);
        let mut places: Vec<(u32, u32)> = hosts.map(place_on).zip(0..).collect();
        places.sort_unstable();
        let count = places.partition_point(|(place, _)| *place < AGGREGATORS_A_HOST) as u32;
        let listed = || places.iter().map(|(_, rank)| *rank);
        let ranks = places.len() as u32;
        let blocks = Order::Blocks { length: listed().nth(1).unwrap_or(1), ranks };
        let is_regular = (0..ranks).map(|index| blocks.rank(index)).eq(listed());
        let order = if is_regular { blocks } else { Order::Listed(listed().collect()) };
        Self { order, count, spans_hosts: seen.len() > 1 }
    }

    pub fn rank(&self, index: u32) -> u32 {
        self.order.rank(index)
    }
}

impl Order {
    fn rank(&self, index: u32) -> u32 {
        match *self {
            Self::Blocks { length, ranks } => {
                // The first `rest` places exist on one more host than the others.
                let (full, rest) = (ranks / length, ranks % length);
                let (place, host) = match index.checked_sub(rest * (full + 1)) {
                    None => (index / (full + 1), index % (full + 1)),
                    Some(later) => (rest + later / full, later % full),
                };
                host * length + place
            }
            Self::Listed(ref ranks) => ranks[index as usize],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(hosts: &[u32]) -> Vec<u32> {
        let aggregators = Aggregators::new(hosts.iter().copied());
        (0..hosts.len() as u32).map(|index| aggregators.rank(index)).collect()
    }

    #[test]
    fn hosts_take_turns() {
        assert_eq!(order(&[7]), [0]);
        assert_eq!(order(&[0, 0, 0, 3, 3, 3, 6]), [0, 3, 6, 1, 4, 2, 5]);
        assert_eq!(order(&[0, 1, 0, 1, 0]), [0, 1, 2, 3, 4]);
        assert_eq!(order(&[0, 1, 1, 1, 4, 4]), [0, 1, 4, 2, 5, 3]);
        assert_eq!(Aggregators::new((0..22).map(|rank| rank / 10)).count, 4 + 4 + 2);
    }

    #[test]
    fn regular_placements_keep_no_list() {
        for (ranks, step) in (1..40).flat_map(|ranks| (1..12).map(move |step| (ranks, step))) {
            let in_blocks = Aggregators::new((0..ranks).map(|rank| rank / step));
            let in_turn = Aggregators::new((0..ranks).map(|rank| rank % step));
            for order in [in_blocks.order, in_turn.order] {
                assert!(matches!(order, Order::Blocks { .. }), "{ranks} ranks, by {step}");
            }
        }
    }
}
