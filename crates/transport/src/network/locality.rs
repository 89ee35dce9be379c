//! Which of a host's adapters a rank prefers: the nearest, with the ranks that are equally near taking them in turn.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Cpu, Host, Level, Topology};

/// How one rank stands to its host's adapters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locality {
    /// For each adapter: 0 on one of the rank's NUMA nodes, 1 on one of its packages, and 2 elsewhere or unknown.
    distances: Vec<u8>,
    /// How many of the host's lower ranks have the same nearest adapters.
    turn: usize,
}

const FAR: u8 = 2;

impl Locality {
    /// This rank's. Each adapter is given by its device's folder in sysfs.
    pub fn find(host: &Host, devices: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        let adapters: Vec<_> = devices.into_iter().map(|device| cpu_beside(device.as_ref())).collect();
        // Most hosts have no choice to make, and need not read where each rank runs.
        if adapters.windows(2).all(|pair| pair[0] == pair[1]) {
            return Self { distances: vec![0; adapters.len()], turn: host.me().into() };
        }
        let firsts: Vec<_> = (0..=host.me()).map(|local| cpu(host.first_processor(local))).collect();
        Self::new(&adapters, Topology::allowed().cpus(), &firsts)
    }

    /// Each adapter is given by a processor of its NUMA node. `own` holds this rank's processors, and `firsts` the
    /// first processor of each of the host's ranks, up to and including this one.
    fn new(adapters: &[Option<Cpu>], own: &[Cpu], firsts: &[Cpu]) -> Self {
        let nearest_to = |first: &Cpu| nearest(&distances(adapters, &[*first]));
        let (first, lower) = firsts.split_last().expect("this rank's");
        let ours = nearest_to(first);
        let turn = lower.iter().filter(|other| nearest_to(other) == ours).count();
        Self { distances: distances(adapters, own), turn }
    }

    /// The adapter for a rank that uses only one.
    pub fn adapter(&self) -> usize {
        self.take_turn(&self.distances)
    }

    /// The place in `rails` of the one that is nearest to both ranks. Each rail is this rank's adapter and the
    /// other's. A tie goes by this rank's turn, so both ends ask the lower rank's locality.
    pub fn rail_to(&self, other: &Self, rails: &[(usize, usize)]) -> usize {
        let distance = |end: &Self, adapter: usize| end.distances.get(adapter).map_or(FAR, |it| FAR.min(*it));
        let both = |(ours, theirs): &(usize, usize)| distance(self, *ours) + distance(other, *theirs);
        self.take_turn(&rails.iter().map(both).collect::<Vec<_>>())
    }

    fn take_turn(&self, distances: &[u8]) -> usize {
        let nearest = nearest(distances);
        self.turn.checked_rem(nearest.len()).map_or(0, |at| nearest[at])
    }
}

fn distances(adapters: &[Option<Cpu>], cpus: &[Cpu]) -> Vec<u8> {
    let distance = |adapter: &Option<Cpu>| {
        let shares =
            |level| adapter.is_some_and(|adapter| cpus.iter().any(|cpu| cpu.shares(&adapter, level)));
        FAR - u8::from(shares(Level::Package)) - u8::from(shares(Level::Numa))
    };
    adapters.iter().map(distance).collect()
}

/// The places of the least distances.
fn nearest(distances: &[u8]) -> Vec<usize> {
    let least = distances.iter().min();
    (0..distances.len()).filter(|at| Some(&distances[*at]) == least).collect()
}

/// A processor of the device's NUMA node. A device with none has the node -1, and lists every processor.
fn cpu_beside(device: &Path) -> Option<Cpu> {
    let first_number = |file| {
        fs::read_to_string(device.join(file)).ok()?.split([',', '-', '\n']).next()?.parse::<usize>().ok()
    };
    first_number("numa_node").and_then(|_| first_number("local_cpulist")).map(cpu)
}

fn cpu(number: usize) -> Cpu {
    Topology::of([number]).cpus()[0]
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// Each rank's, on 2 packages of 4 NUMA nodes of 8 cores. Adapters are given by their nodes.
    fn host(nodes: &[Option<usize>], ranks: impl IntoIterator<Item = Range<usize>>) -> Vec<Locality> {
        let topology = Topology::synthetic([2, 4, 1, 8, 1, 1], 1 << 20, 32 << 20);
        let (cpus, mut firsts) = (topology.cpus(), Vec::new());
        let adapters: Vec<_> = nodes.iter().map(|node| node.map(|node| cpus[8 * node])).collect();
        let locality = |cores: Range<usize>| {
            firsts.push(cpus[cores.start]);
            Locality::new(&adapters, &cpus[cores], &firsts)
        };
        ranks.into_iter().map(locality).collect()
    }

    fn on_cores(cores: impl IntoIterator<Item = usize>) -> impl Iterator<Item = Range<usize>> {
        cores.into_iter().map(|core| core..core + 1)
    }

    fn adapters(host: &[Locality]) -> Vec<usize> {
        host.iter().map(Locality::adapter).collect()
    }

    #[test]
    fn a_rank_takes_the_adapter_of_its_node_or_else_of_its_package() {
        let ranks = host(&[Some(6), Some(1), Some(4)], on_cores([0, 8, 31, 32, 48, 40, 56]));
        assert_eq!(adapters(&ranks), [1, 1, 1, 2, 0, 0, 2]);
    }

    #[test]
    fn ranks_that_are_equally_near_spread_evenly_however_they_are_dealt() {
        let nodes = [0, 0, 4, 4].map(Some);
        assert_eq!(adapters(&host(&nodes, on_cores([0, 1, 2, 3, 32, 33]))), [0, 1, 0, 1, 2, 3]);
        assert_eq!(adapters(&host(&nodes, on_cores([0, 32, 1, 33, 2, 34]))), [0, 2, 1, 3, 0, 2]);
        assert_eq!(adapters(&host(&nodes, [0..32, 32..64, 0..32, 32..64])), [0, 2, 1, 3]);
        assert_eq!(adapters(&host(&nodes, vec![0..64; 5])), [0, 1, 2, 3, 0]);
    }

    #[test]
    fn an_adapter_of_unknown_place_counts_as_far() {
        assert_eq!(adapters(&host(&[None, Some(0)], on_cores([0, 1, 32, 33]))), [1, 1, 0, 1]);
    }

    #[test]
    fn a_pair_takes_the_rail_that_is_nearest_to_both_whatever_the_cabling() {
        let (ours, theirs) =
            (host(&[Some(0), Some(1)], on_cores([0])), host(&[Some(0), Some(4)], on_cores([0, 32])));
        let rail = |peer: usize, rails: &[_]| ours[0].rail_to(&theirs[peer], rails);
        assert_eq!([0, 1].map(|peer| rail(peer, &[(0, 0), (1, 1)])), [0, 1]);
        assert_eq!([0, 1].map(|peer| rail(peer, &[(0, 1), (1, 0)])), [1, 0]);
        assert_eq!([rail(0, &[(1, 1)]), rail(0, &[])], [0, 0]);
    }

    #[test]
    fn all_pairs_of_two_full_hosts_load_the_rails_equally() {
        let (ranks, mut load) = (host(&[0, 2, 4, 6].map(Some), on_cores(0..64)), [0; 4]);
        for (lower, higher) in ranks.iter().flat_map(|lower| ranks.iter().map(move |higher| (lower, higher)))
        {
            load[lower.rail_to(higher, &[(0, 0), (1, 1), (2, 2), (3, 3)])] += 1;
        }
        assert_eq!(load, [64 * 64 / 4; 4]);
    }

    #[test]
    fn sysfs_places_a_device_only_if_it_has_a_node() {
        let device = std::env::temp_dir().join(format!("ferry-locality-test-{}", std::process::id()));
        fs::create_dir_all(&device).unwrap();
        let places = [("1\n", "16-31,48-63\n"), ("-1\n", "0-63\n"), ("2\n", "\n")].map(|(node, cpus)| {
            fs::write(device.join("numa_node"), node).unwrap();
            fs::write(device.join("local_cpulist"), cpus).unwrap();
            cpu_beside(&device).map(|cpu| cpu.number())
        });
        fs::remove_dir_all(device).unwrap();
        assert_eq!(places, [Some(16), None, None]);
    }
}
