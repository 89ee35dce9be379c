//! The standard's definition of a type map, written out entry by entry, and random types to compare with it.

use fastrand::Rng;
use ferry_datatype::{Basic, Class, Constructor, Counts, Darray, Datatype, Distribution, Order, Subarray};

#[derive(Clone, Default)]
pub struct Map {
    pub entries: Vec<(Basic, isize)>,
    lower_markers: Vec<isize>,
    upper_markers: Vec<isize>,
    /// Where each item ends, with its padding.
    item_ends: Vec<isize>,
}

impl Map {
    pub fn of(datatype: &Datatype) -> Map {
        let Some(constructor) = datatype.constructor() else {
            let basic = datatype.as_predefined().unwrap();
            let entries = match basic.class() {
                Class::Pair(value, index) => {
                    vec![(value, 0), (index, value.size().max(index.size()) as isize)]
                }
                _ => vec![(basic, 0)],
            };
            return Map { entries, ..Map::default() };
        };
        let olds: Vec<Map> = constructor.types().iter().map(Map::of).collect();
        let extent = olds.first().map_or(0, Map::extent);
        let mut map = Map::default();
        let mut place = |old: usize, length: usize, at: isize| map.place(&olds[old], length, at);
        let mut bounds = None;
        match constructor {
            Constructor::Dup { .. } | Constructor::F90 { .. } => place(0, 1, 0),
            Constructor::Contiguous { count, .. } => place(0, *count, 0),
            Constructor::Vector { count, length, stride, .. } => {
                (0..*count as isize).for_each(|i| place(0, *length, i * stride * extent));
            }
            Constructor::Hvector { count, length, stride, .. } => {
                (0..*count as isize).for_each(|i| place(0, *length, i * stride));
            }
            Constructor::Indexed { lengths, displacements, .. } => {
                lengths.iter().zip(displacements).for_each(|(length, at)| place(0, *length, at * extent));
            }
            Constructor::Hindexed { lengths, displacements, .. } => {
                lengths.iter().zip(displacements).for_each(|(length, at)| place(0, *length, *at));
            }
            Constructor::IndexedBlock { length, displacements, .. } => {
                displacements.iter().for_each(|at| place(0, *length, at * extent));
            }
            Constructor::HindexedBlock { length, displacements, .. } => {
                displacements.iter().for_each(|at| place(0, *length, *at));
            }
            Constructor::Struct { lengths, displacements, .. } => {
                (0..lengths.len()).for_each(|i| place(i, lengths[i], displacements[i]));
            }
            Constructor::Subarray { array, .. } => {
                let inside =
                    |d: usize, i| (array.starts[d]..array.starts[d] + array.subsizes[d]).contains(&i);
                cells(&array.sizes, array.order, inside).for_each(|cell| place(0, 1, cell * extent));
                bounds = Some((0, array.sizes.iter().product::<usize>() as isize * extent));
            }
            Constructor::Darray { array, .. } => {
                cells(&array.gsizes, array.order, |d, i| owns(array, d, i))
                    .for_each(|cell| place(0, 1, cell * extent));
                bounds = Some((0, array.gsizes.iter().product::<usize>() as isize * extent));
            }
            Constructor::Resized { lower_bound, extent, .. } => {
                place(0, 1, 0);
                bounds = Some((*lower_bound, lower_bound + extent));
            }
        }
        if let Some((lower, upper)) = bounds {
            (map.lower_markers, map.upper_markers) = (vec![lower], vec![upper]);
        }
        map
    }

    pub fn data(&self) -> std::ops::Range<isize> {
        let start = self.entries.iter().map(|entry| entry.1).min();
        let end = self.entries.iter().map(|(basic, at)| at + basic.size() as isize).max();
        start.unwrap_or(0)..end.unwrap_or(0)
    }

    pub fn lower_bound(&self) -> isize {
        self.lower_markers.iter().copied().min().unwrap_or(self.data().start)
    }

    pub fn extent(&self) -> isize {
        let alignment = self.entries.iter().map(|entry| entry.0.alignment()).max().unwrap_or(1);
        match self.upper_markers.iter().max() {
            Some(upper) => upper - self.lower_bound(),
            None => {
                let end = self.item_ends.iter().copied().fold(self.data().end, isize::max);
                (self.data().start..end).len().next_multiple_of(alignment) as isize
            }
        }
    }

    pub fn times(&self, count: usize) -> Map {
        let mut map = Map::default();
        map.place(self, count, 0);
        map
    }

    /// The displacement of each packed byte.
    pub fn bytes(&self) -> Vec<isize> {
        self.entries.iter().flat_map(|&(basic, at)| at..at + basic.size() as isize).collect()
    }

    pub fn overlaps(&self) -> bool {
        let mut bytes = self.bytes();
        bytes.sort_unstable();
        bytes.windows(2).any(|pair| pair[0] == pair[1])
    }

    fn place(&mut self, old: &Map, length: usize, at: isize) {
        let extent = old.extent();
        for shift in (0..length as isize).map(|i| at + i * extent) {
            self.entries.extend(old.entries.iter().map(|&(basic, at)| (basic, at + shift)));
            self.item_ends.extend((!old.entries.is_empty()).then(|| old.lower_bound() + extent + shift));
            self.lower_markers.extend(old.lower_markers.iter().map(|at| at + shift));
            self.upper_markers.extend(old.upper_markers.iter().map(|at| at + shift));
        }
    }
}

/// A type of at most `depth` levels that is small enough to write out.
pub fn random_type(rng: &mut Rng, depth: usize) -> Datatype {
    if depth == 0 || rng.u8(..8) == 0 {
        use Basic::*;
        let basics =
            [Char, Short, Int, Double, Double, Long, LongDouble, Complex, DoubleInt, ShortInt, TwoInt];
        return rng.choice(basics).unwrap().into();
    }
    loop {
        let datatype = Datatype::new(random_constructor(rng, depth - 1), Counts::Int).unwrap();
        if datatype.size() <= 1500 && datatype.true_extent().max(datatype.extent().abs()) <= 30_000 {
            return datatype;
        }
    }
}

fn random_constructor(rng: &mut Rng, depth: usize) -> Constructor {
    let old = random_type(rng, depth);
    let small = |rng: &mut Rng, most| if rng.u8(..16) == 0 { 0 } else { rng.usize(1..=most) };
    let most = if old.size() <= 16 { 24 } else { 7 };
    let (count, length) = (small(rng, most), small(rng, 3));
    let lengths = (0..count).map(|_| small(rng, 3)).collect();
    // Even spacing and touching blocks are what the plan's rewrites look for.
    let step = rng.isize(-2..5);
    let even = rng.bool();
    let indices: Vec<isize> =
        (0..count as isize).map(|i| if even { i * step } else { rng.isize(-6..12) }).collect();
    let unit = rng.choice([1, 4, 8, old.extent()]).unwrap();
    let addresses = indices.iter().map(|index| index * unit).collect();
    let order = rng.choice([Order::C, Order::Fortran]).unwrap();
    let sizes: Vec<usize> = (0..rng.u8(1..4)).map(|_| small(rng, 7)).collect();
    match rng.u8(..14) {
        0 => Constructor::Dup { old },
        1 => Constructor::Contiguous { count, old },
        2 => Constructor::Vector { count, length, stride: step, old },
        3 => Constructor::Hvector { count, length, stride: rng.isize(-40..80), old },
        4 => Constructor::Indexed { lengths, displacements: indices, old },
        5 => Constructor::Hindexed { lengths, displacements: addresses, old },
        6 => Constructor::IndexedBlock { length, displacements: indices, old },
        7 => Constructor::HindexedBlock { length, displacements: addresses, old },
        8 => Constructor::Resized { lower_bound: rng.isize(-9..9), extent: step * unit, old },
        9 => {
            let subsizes: Vec<usize> = sizes.iter().map(|&size| small(rng, 5).min(size)).collect();
            let starts =
                sizes.iter().zip(&subsizes).map(|(size, subsize)| rng.usize(..=size - subsize)).collect();
            Constructor::Subarray { array: Subarray { sizes, subsizes, starts, order }, old }
        }
        10 => Constructor::Darray { array: random_darray(rng, sizes, order), old },
        _ => {
            let types =
                (0..count).map(|_| if rng.bool() { old.clone() } else { random_type(rng, depth / 2) });
            Constructor::Struct { lengths, displacements: addresses, types: types.collect() }
        }
    }
}

fn random_darray(rng: &mut Rng, gsizes: Vec<usize>, order: Order) -> Darray {
    let dimension = |size: &usize| {
        let (processes, default) = (rng.usize(1..4), rng.bool());
        let (distribution, darg, processes) = match rng.u8(..3) {
            0 => (Distribution::None, 1, 1),
            1 => (Distribution::Block, size / processes + rng.usize(1..3), processes),
            _ => (Distribution::Cyclic, rng.usize(1..4), processes),
        };
        (distribution, (!default).then_some(darg), processes)
    };
    let (distributions, dargs, psizes): (_, _, Vec<usize>) = gsizes.iter().map(dimension).collect();
    let size = psizes.iter().product();
    Darray { size, rank: rng.usize(..size), gsizes, distributions, dargs, psizes, order }
}

/// The positions in memory of the cells whose every (dimension, index) is wanted.
fn cells(
    sizes: &[usize],
    order: Order,
    wanted: impl Fn(usize, usize) -> bool,
) -> impl Iterator<Item = isize> {
    let keep = move |&cell: &usize| {
        (0..sizes.len()).all(|d| {
            let faster = if order == Order::C { &sizes[d + 1..] } else { &sizes[..d] };
            wanted(d, cell / faster.iter().product::<usize>() % sizes[d])
        })
    };
    (0..sizes.iter().product()).filter(keep).map(|cell| cell as isize)
}

fn owns(array: &Darray, dimension: usize, index: usize) -> bool {
    let processes = array.psizes[dimension];
    let coordinate = array.rank / array.psizes[dimension + 1..].iter().product::<usize>() % processes;
    let darg = array.dargs[dimension];
    match array.distributions[dimension] {
        Distribution::None => true,
        Distribution::Block => {
            index / darg.unwrap_or(array.gsizes[dimension].div_ceil(processes)) == coordinate
        }
        Distribution::Cyclic => index / darg.unwrap_or(1) % processes == coordinate,
    }
}
