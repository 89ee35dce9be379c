//! Rail choice and flushes, against adapters that acknowledge a write before memory has it.
//!
//! Each property is also run on a deliberately broken variant, which it must catch.

use std::cell::RefCell;
use std::rc::Rc;

use ferry_protocol::{Access, ByAddress, MAX_RAILS, RAIL_BLOCK, RailChoice, RailScheduler};
use ferry_simulator::{Adapters, Work};

const SEEDS: u64 = 100;
const MEMORY: usize = 6 * RAIL_BLOCK as usize;

#[test]
fn after_a_flush_no_route_finds_old_data() {
    (0..SEEDS).for_each(|seed| assert_eq!(put_flush_and_look(seed, Flush::Reads), Ok(()), "seed {seed}"));
}

#[test]
fn that_test_fails_without_the_read_of_the_flush() {
    assert_mostly_fails(|seed| put_flush_and_look(seed, Flush::OnlyWaits));
}

#[test]
fn updates_of_one_address_land_in_order_and_are_never_overtaken() {
    (0..SEEDS).for_each(|seed| assert_eq!(update_and_follow::<ByAddress>(seed), Ok(()), "seed {seed}"));
}

#[test]
fn that_test_fails_with_round_robin_in_place_of_the_hash() {
    assert_mostly_fails(update_and_follow::<RoundRobin>);
}

#[derive(PartialEq)]
enum Flush {
    Reads,
    /// Trusts the adapter's acknowledgements.
    OnlyWaits,
}

#[derive(Default)]
struct RoundRobin(usize);

impl RailChoice for RoundRobin {
    fn rail(&mut self, _: u64, rails: usize) -> usize {
        self.0 += 1;
        self.0 % rails
    }
}

fn assert_mostly_fails(run: impl Fn(u64) -> Result<(), &'static str>) {
    let failures = (0..SEEDS).filter(|seed| run(*seed).is_err()).count() as u64;
    assert!(failures > SEEDS / 2, "only {failures} runs of {SEEDS} failed");
}

/// The target hears of the flush in no time, as by shared memory, and looks. Then the other origin reads.
fn put_flush_and_look(seed: u64, flush: Flush) -> Result<(), &'static str> {
    let (mut world, mut random) = World::<ByAddress>::new(seed);
    let mut model = vec![0; MEMORY];
    for value in 1..=5 {
        let (origin, mut last) = (random.usize(..2), 0..0);
        for _ in 0..random.usize(1..4) {
            let len = if random.bool() { 8 } else { random.usize(1..3 * RAIL_BLOCK as usize) };
            let address = random.usize(..=MEMORY - len);
            last = address..address + len;
            model[last.clone()].fill(value);
            world.access(origin, Access::Write, address, vec![value; len]);
        }
        if flush == Flush::Reads {
            world.flush(origin);
        }
        world.complete();
        ensure(world.adapters.memory == model, "the target saw old data")?;
        ensure(world.read(1 - origin, last.start, last.len()) == model[last], "a third rank read old data")?;
    }
    Ok(())
}

/// One origin writes rising values with no flush. Once they are acknowledged, the other reads or writes there.
fn update_and_follow<R: RailChoice + Default>(seed: u64) -> Result<(), &'static str> {
    let (mut world, mut random) = World::<R>::new(seed);
    let (address, mut value) = (random.usize(3..MEMORY), 0);
    world.watched = address;
    for turn in 0..8 {
        let origin = turn % 2;
        if random.bool() {
            ensure(world.read(origin, address, 1) == [value], "a read overtook a write")?;
        }
        for _ in 0..random.usize(1..5) {
            // Accesses that start in another block must still take this address's rail to it.
            let before = if random.bool() { 0 } else { random.usize(..=address) };
            value += 1;
            world.access(origin, Access::Write, address - before, vec![value; before + 1]);
        }
        world.complete();
    }
    while !world.adapters.is_quiet() {
        world.tick();
    }
    ensure(world.history.is_sorted() && world.history.last() == Some(&value), "writes landed out of order")
}

fn ensure(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(otherwise) }
}

type Shared = Rc<RefCell<Work>>;

/// Two origins and a target.
struct World<R> {
    adapters: Adapters,
    schedulers: [RailScheduler<Shared, R>; 2],
    /// What is under way, with its number of steps.
    pending: Vec<(Shared, usize)>,
    /// An address, and what it held after each tick.
    watched: usize,
    history: Vec<u8>,
}

impl<R: RailChoice + Default> World<R> {
    fn new(seed: u64) -> (Self, fastrand::Rng) {
        let mut random = fastrand::Rng::with_seed(seed);
        let rails = random.usize(2..=4);
        let schedulers = [(); 2].map(|()| RailScheduler::new(rails, random.usize(10_000..100_000)));
        let adapters = Adapters::new(MEMORY, rails, 2, random.u64(..));
        (Self { adapters, schedulers, pending: Vec::new(), watched: 0, history: Vec::new() }, random)
    }

    fn access(&mut self, origin: usize, access: Access, address: usize, bytes: Vec<u8>) -> Shared {
        let (len, work) = (bytes.len(), Rc::new(RefCell::new(Work { bytes, done: 0 })));
        let steps = self.schedulers[origin].access(access, address as u64, len, &work);
        self.pending.push((work.clone(), steps));
        work
    }

    fn flush(&mut self, origin: usize) {
        let work = Rc::new(RefCell::new(Work { bytes: vec![0; MAX_RAILS], done: 0 }));
        let steps = self.schedulers[origin].flush(&work);
        self.pending.push((work, steps));
    }

    fn read(&mut self, origin: usize, address: usize, len: usize) -> Vec<u8> {
        let work = self.access(origin, Access::Read, address, vec![0; len]);
        self.complete();
        work.take().bytes
    }

    /// Runs until the adapters have reported every step as done, and no longer.
    fn complete(&mut self) {
        while self.pending.iter().any(|(work, steps)| work.borrow().done < *steps) {
            self.tick();
        }
        self.pending.clear();
    }

    fn tick(&mut self) {
        for (origin, scheduler) in self.schedulers.iter_mut().enumerate() {
            scheduler.dispatch(|step| self.adapters.start(origin, step));
        }
        self.adapters.tick();
        self.history.push(self.adapters.memory[self.watched]);
    }
}
