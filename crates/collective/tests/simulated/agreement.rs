//! Every algorithm gives what the naive reference does, and the same bits as the others.

use std::collections::HashSet;

use ferry_collective::{Blocks, Call, Choices, Family, Kind, Mismatch, Root};

use crate::buffer::{self, Buffer, UNTOUCHED};
use crate::reference::Script;
use crate::world::{self, Setup};

const RANKS: [usize; 7] = [1, 2, 3, 5, 8, 13, 32];

const FAMILIES: [(Family, Kind); 10] = [
    (Family::Barrier, Kind::Barrier),
    (Family::Bcast, Kind::Broadcast),
    (Family::Gather, Kind::Gather),
    (Family::Scatter, Kind::Scatter),
    (Family::Allgather, Kind::Allgather),
    (Family::Alltoall, Kind::Alltoall),
    (Family::Reduce, Kind::Reduce),
    (Family::Allreduce, Kind::Allreduce),
    (Family::ReduceScatter, Kind::ReduceScatter),
    (Family::Scan, Kind::Scan),
];

/// One host, unequal hosts with consecutive ranks, and hosts that take ranks in turn.
fn placements(ranks: usize) -> [Vec<u32>; 3] {
    let hosts: [fn(u32) -> u32; 3] = [|_| 0, |rank| (rank + 1).ilog2(), |rank| rank % 3];
    hosts.map(|host| (0..ranks as u32).map(host).collect())
}

fn each_forced(family: Family) -> impl Iterator<Item = Choices> {
    let force = move |name| format!("{}={name}", family.name()).parse().unwrap();
    family.algorithms().into_iter().map(move |algorithm| force(algorithm.name()))
}

#[test]
fn every_algorithm_at_every_root() {
    let mut seeds = 0..;
    for (family, kind) in FAMILIES {
        for choices in each_forced(family) {
            for hosts in RANKS.into_iter().flat_map(placements) {
                let (ranks, seed) = (hosts.len(), seeds.next().unwrap());
                let mut script = Script::new(Setup {
                    hosts,
                    areas: true,
                    choices: choices.clone(),
                    seed,
                    ..Setup::default()
                });
                let calls = if ranks > 13 { 6 } else { 16 };
                (0..calls).for_each(|call| script.add(kind, [0, 1, 7, 40, 3][call % 5], call * 7 % ranks));
                script.check();
            }
        }
    }
}

/// Enough data for several pieces, and on three ranks to go round the area's ring.
#[test]
fn every_algorithm_on_large_data() {
    let mut seeds = 0..;
    for (family, kind) in FAMILIES {
        for choices in each_forced(family) {
            for (hosts, count) in [(vec![0; 3], 140_001), (vec![0, 1, 1, 0, 1], 33_001)] {
                let blocks = !matches!(kind, Kind::Broadcast | Kind::Reduce | Kind::Allreduce);
                let count = if blocks { count / hosts.len() } else { count };
                let seed = seeds.next().unwrap();
                let mut script = Script::new(Setup {
                    hosts,
                    areas: true,
                    choices: choices.clone(),
                    seed,
                    ..Setup::default()
                });
                script.add(kind, count, 2);
                script.check();
            }
        }
    }
}

/// Blocks that straddle slots, in streams that go round the area's ring, with calls before and after.
#[test]
fn blocks_of_any_size_in_shared_memory() {
    for (seed, (ranks, count)) in (0..).zip([(2, 8191), (3, 8192), (5, 3001), (6, 8000), (21, 7500)]) {
        let mut script = Script::new(Setup { hosts: vec![0; ranks], areas: true, seed, ..Setup::default() });
        let kinds =
            [Kind::Scatter, Kind::Scan, Kind::Alltoall, Kind::Scatter, Kind::Alltoall, Kind::ReduceScatter];
        let kinds = if ranks > 6 { &kinds[..4] } else { &kinds };
        kinds.iter().zip(0..).for_each(|(kind, call)| script.add(*kind, count, call % ranks));
        script.check();
    }
}

/// Ranks enough for trees and rounds, with every kind of seating, and data for several pieces.
#[test]
fn sequences_of_calls_on_large_hosts() {
    for (seed, ranks) in (0..).zip([17, 19, 24, 33, 45, 20, 67, 70]) {
        let (mut random, is_crowded) = (fastrand::Rng::with_seed(seed), seed % 5 == 2);
        let mut script =
            Script::new(Setup { hosts: vec![0; ranks], areas: true, is_crowded, seed, ..Setup::default() });
        let long = [
            (Kind::Allreduce, 17_001),
            (Kind::Reduce, 9001),
            (Kind::Broadcast, 9001),
            (Kind::ReduceScatter, 500),
        ];
        for call in 0..if ranks > 40 { 12 } else { 30 } {
            let kind = FAMILIES[random.usize(..FAMILIES.len())].1;
            let (kind, count) = match long.get(call / 3).filter(|_| call % 3 == 0 && ranks < 40) {
                Some(long) => *long,
                None if matches!(kind, Kind::Allreduce | Kind::Reduce) => (kind, [1, 50, 1100][call % 3]),
                None => (kind, call % 4),
            };
            script.add(kind, count, random.usize(..ranks));
        }
        script.check();
    }
}

#[test]
fn random_sequences_of_calls() {
    let kinds: Vec<_> = FAMILIES.iter().map(|family| family.1).chain([Kind::Neighbours]).collect();
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (ranks, host_count) = (random.usize(2..10), random.u32(1..4));
        let hosts = (0..ranks).map(|_| random.u32(..host_count)).collect();
        let split = if seed % 3 == 0 { random.usize(1..ranks) } else { 0 };
        let mut script = Script::new(Setup { hosts, split, areas: seed % 4 != 0, seed, ..Setup::default() });
        for _ in 0..40 {
            // Two groups have no scans and no neighbours.
            let kind = kinds[random.usize(..kinds.len() - if split > 0 { 2 } else { 0 })];
            script.add(kind, [0, 1, 5, 33, 150][random.usize(..5)], random.usize(..ranks));
        }
        script.check();
    }
}

/// Each rank's bits of an ill-conditioned sum, or with `inclusive` of a scan.
fn bits(setup: &Setup, inclusive: Option<bool>) -> Vec<u64> {
    let (mut random, ranks) = (fastrand::Rng::with_seed(3), setup.hosts.len());
    let large: Vec<_> = (0..ranks).map(|_| random.f64() * 10f64.powi(random.i32(10..16))).collect();
    let term = |rank: usize| large[rank] - large[ranks - 1 - rank] + random.f64();
    let buffers: Vec<_> = (0..ranks).map(term).map(|term| Buffer::new(&[term.to_bits(); 9], false)).collect();
    let call = |buffer: &Buffer| match (buffer.all(), buffer::sum(), inclusive) {
        (receive, reducer, None) => vec![Call::Allreduce { send: None, receive, reducer }],
        (receive, reducer, Some(inclusive)) => vec![Call::Scan { send: None, receive, reducer, inclusive }],
    };
    world::run(setup, &Vec::from_iter(buffers.iter().map(call)));
    assert!(buffers.iter().all(|buffer| buffer.holds(&[buffer.first(); 9])));
    buffers.iter().map(Buffer::first).collect()
}

#[test]
fn a_scan_has_the_same_bits_in_shared_memory_as_by_messages() {
    for inclusive in [true, false] {
        let setup = |choices| Setup { hosts: vec![0; 45], areas: true, choices, ..Setup::default() };
        let results: HashSet<_> =
            each_forced(Family::Scan).map(|it| bits(&setup(it), Some(inclusive))).collect();
        assert_eq!(results.len(), 1);
    }
}

#[test]
fn reproducible_sums_ignore_algorithm_and_placement() {
    let results = |ranks: usize, reproducible: bool| {
        let mut results = HashSet::new();
        for (mut choices, seed) in each_forced(Family::Allreduce).zip(0..) {
            choices.reproducible = reproducible;
            for (hosts, areas) in placements(ranks).into_iter().flat_map(|h| [(h.clone(), true), (h, false)])
            {
                results.extend(bits(
                    &Setup { hosts, areas, choices: choices.clone(), seed, ..Setup::default() },
                    None,
                ));
            }
        }
        results.len()
    };
    assert_eq!([7, 21, 45].map(|ranks| results(ranks, true)), [1; 3]);
    assert!(results(45, false) > 1, "the terms are too well conditioned to show anything");
}

/// The root gives more than rank 1 expects. Rank 1 is told, and the next collective is not disturbed.
#[test]
fn a_long_broadcast_is_reported_and_cut() {
    for (areas, count) in [(true, 3), (true, 20_000), (false, 3)] {
        let (long, short) = (Buffer::new(&vec![5; count], false), Buffer::new(&[0, 0, UNTOUCHED], false));
        let calls = [long.all(), short.part(0, 2)]
            .map(|buffer| vec![Call::Broadcast { buffer, root: Root::Rank(0) }, Call::Barrier]);
        let records = world::run(&Setup { hosts: vec![0, 0], areas, ..Setup::default() }, &calls);
        assert_eq!(records[1].mismatches, [Mismatch::Seen { from: 0, sent: 8 * count, expected: 16 }]);
        assert!(short.holds(&[5, 5, UNTOUCHED]));
    }
}

#[test]
fn unequal_sums_in_shared_memory_are_reported_by_all() {
    let buffers = [1, 50_000].map(|count| Buffer::new(&vec![0; count], false));
    let calls = buffers.each_ref().map(|buffer| {
        vec![Call::Allreduce { send: None, receive: buffer.all(), reducer: buffer::sum() }, Call::Barrier]
    });
    let records = world::run(&Setup { hosts: vec![0, 0], areas: true, ..Setup::default() }, &calls);
    assert!(records.iter().all(|record| record.mismatches.len() == 1));
}

/// One rank's vector is a little longer, whether or not it is one that combines, and the next call is not disturbed.
#[test]
fn unequal_sums_on_a_large_host_are_reported() {
    for (seed, odd) in (0..).zip([0, 1, 17, 36]) {
        for (count, by_all) in [(20_000, true), (3, false)] {
            let buffers = Vec::from_iter(
                (0..37).map(|rank| Buffer::new(&vec![0; count + usize::from(rank == odd)], false)),
            );
            let calls = |buffer: &Buffer| {
                vec![
                    Call::Allreduce { send: None, receive: buffer.all(), reducer: buffer::sum() },
                    Call::Barrier,
                ]
            };
            let setup = Setup { hosts: vec![0; 37], areas: true, seed, ..Setup::default() };
            let records = world::run(&setup, &Vec::from_iter(buffers.iter().map(calls)));
            assert!(
                records.iter().take(if by_all { 37 } else { 1 }).all(|it| !it.mismatches.is_empty()),
                "{odd}, {count}"
            );
        }
    }
}

#[test]
#[should_panic(expected = "deadlocked")]
fn different_collectives_do_not_match_in_shared_memory() {
    let calls = [vec![Call::Barrier], vec![Call::Allgather { send: None, receive: Blocks::empty() }]];
    world::run(&Setup { hosts: vec![0, 0], areas: true, ..Setup::default() }, &calls);
}

#[test]
fn no_rank_leaves_a_barrier_that_one_skips() {
    for choices in each_forced(Family::Barrier) {
        for (hosts, absent) in placements(19).into_iter().flat_map(|h| [(h.clone(), 0), (h, 15)]) {
            let calls: Vec<_> =
                (0..19).map(|rank| vec![Call::Barrier; usize::from(rank != absent)]).collect();
            let setup = Setup { hosts, areas: true, choices: choices.clone(), ..Setup::default() };
            let waiting = world::run_until_stuck(&setup, &calls).iter().filter(|record| record.stuck).count();
            assert_eq!(waiting, 18, "{choices:?}");
        }
    }
}
