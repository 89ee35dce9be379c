//! Counts the cache lines that the shipped rings touch on a made-up host. docs/transports/shm.md lists the figures.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::tests::{Counts, links};
use crate::cell::recorded::LINES;
use crate::{Level, Topology};

/// The most that any rank touched in a step, and the most ranks that wrote one line.
#[derive(Debug, PartialEq)]
struct Touched {
    lines: usize,
    /// Lines that a rank of another NUMA node touched too.
    crossing: usize,
    writers: usize,
}

/// Turns an address into its offset in a memory file, which each rank maps elsewhere.
fn file_offsets() -> impl Fn(usize) -> usize {
    let number = |text: &str| usize::from_str_radix(text, 16).unwrap();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let mapping = |line: &str| {
        let fields: Vec<_> = line.split([' ', '-']).collect();
        (number(fields[0]), number(line.split(' ').nth(2).unwrap()))
    };
    let offsets: BTreeMap<_, _> =
        maps.lines().filter(|line| line.contains("memfd:ferry")).map(mapping).collect();
    move |address| {
        offsets.range(..=address).next_back().map(|(start, offset)| address - start + offset).unwrap()
    }
}

/// In each step, every rank of a periodic grid sends a packet to each of its 26 neighbours, and then takes theirs.
fn stencil(host: &Topology, sides: [usize; 3]) -> Touched {
    let ranks = host.cpus().len();
    let mut links = links(&format!("stencil-{ranks}"), ranks as u32);
    let (offset_of, mut received) =
        (file_offsets(), Vec::from_iter((0..ranks).map(|_| Counts(vec![0; ranks]))));
    let neighbour = |rank: usize, direction: usize| {
        let strides = [1, sides[0], sides[0] * sides[1]];
        let along = |axis: usize| {
            (rank / strides[axis] + sides[axis] + direction / [1, 3, 9][axis] % 3 - 1) % sides[axis]
        };
        (0..3).map(|axis| along(axis) * strides[axis]).sum::<usize>() as u16
    };
    let mut touched = vec![HashMap::<usize, bool>::new(); ranks];
    for step in 0..36_u32 {
        for (rank, is_sending) in
            [true, false].into_iter().flat_map(|it| (0..ranks).map(move |rank| (rank, it)))
        {
            LINES.set((step == 35).then(Vec::new));
            for direction in (0..27).filter(|direction| is_sending && *direction != 13) {
                assert!(links[rank].send(neighbour(rank, direction), &step.to_ne_bytes(), None));
            }
            while !is_sending && links[rank].poll(&mut received[rank]) {}
            for (line, is_write) in LINES.take().into_iter().flatten() {
                *touched[rank].entry(offset_of(line)).or_default() |= is_write;
            }
        }
    }
    let mut users: HashMap<usize, (HashSet<usize>, usize)> = HashMap::new();
    for (cpu, lines) in host.cpus().iter().zip(&touched) {
        for (line, is_write) in lines {
            let (nodes, writers) = users.entry(*line).or_default();
            nodes.insert(cpu.unit(Level::Numa));
            *writers += usize::from(*is_write);
        }
    }
    let crossing = |lines: &HashMap<usize, bool>| lines.keys().filter(|line| users[line].0.len() > 1).count();
    Touched {
        lines: touched.iter().map(HashMap::len).max().unwrap(),
        crossing: touched.iter().map(crossing).max().unwrap(),
        writers: users.values().map(|(_, writers)| *writers).max().unwrap(),
    }
}

#[test]
fn a_stencil_costs_by_its_neighbours_and_gives_each_line_one_writer() {
    let host = |sockets, nodes| Topology::synthetic([sockets, nodes, 4, 8, 1, 1], 1 << 20, 32 << 20);
    let (small, large) = (stencil(&host(1, 2), [4, 4, 4]), stencil(&host(2, 4), [8, 8, 4]));
    println!("{small:?} {large:?}");
    assert!((2 * 26..=6 * 26 + 1).contains(&large.lines) && large.crossing < large.lines, "{large:?}");
    assert_eq!((large.lines, large.writers), (small.lines, 1));
}
