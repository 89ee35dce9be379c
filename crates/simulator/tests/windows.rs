//! The shipped active messages of windows on simulated clusters: flushes, locks, ordering and sleeping targets.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferry_datatype::{Basic, Datatype, Operation, Region};
use ferry_progress::{Doorbell, ErrorClass, Platform, Request};
use ferry_runtime::Group;
use ferry_runtime::window::am::{Action, Channel, CompletedBy, Exposure, Handler, Origin, Transfer};
use ferry_runtime::window::{Bounds, Control, Controls, LockKind, Place, Span};
use ferry_simulator::{Cluster, Ending, Rank, Simulated};
use ferry_transport::Sleeper;

/// Counts of words: in the active message, in one continuation, and in several pieces of an update.
const COUNTS: [usize; 3] = [1, 1100, 16_000];

/// Every rank's memory, which a test may look at with no delay, as a rank of the same host could.
type Memories = Arc<[Box<[AtomicU64]>]>;

/// One rank's part.
struct Part {
    me: Rank,
    bounds: Bounds,
    control: [Control; 1],
}

/// One rank's window, all of whose accesses are active messages.
struct Window {
    me: Rank,
    origin: Origin<Simulated>,
    memories: Memories,
}

impl Exposure for Part {
    fn locate(&self, items: (i64, usize, &Datatype)) -> Result<Region, Span> {
        self.bounds.locate(items, |_, _| false)
    }

    fn descriptor(&self) -> &[u8] {
        &[]
    }

    fn controls(&self) -> Controls<'_> {
        Controls { all: &self.control, own: 0 }
    }

    fn host_time(&self) -> Duration {
        self.me.platform().elapsed()
    }

    fn wake(&self, _: u16) {
        let doorbell = self.me.platform();
        let armed = [Sleeper::Application, Sleeper::Helper].into_iter().filter(|it| doorbell.is_armed(*it));
        armed.for_each(|sleeper| doorbell.ring_own(sleeper));
    }

    fn abort(&self, message: &str) -> ! {
        panic!("{message}")
    }
}

impl Window {
    fn bounds(&self, rank: u32) -> Bounds {
        let memory = &self.memories[rank as usize][..];
        Bounds { rank, base: memory.as_ptr() as usize, size: size_of_val(memory), unit: 8, is_dynamic: false }
    }

    /// Starts an access to words from `at`. Both buffers must be kept until it is complete.
    fn start(&self, action: Action, (rank, at): (u32, i64), data: &[u64], result: &mut [u64]) {
        assert_eq!(
            self.start_with(CompletedBy::Synchronisation, action, (rank, at), data, result),
            Request::SENT
        );
    }

    fn start_with(
        &self,
        completion: CompletedBy,
        action: Action,
        (rank, displacement): (u32, i64),
        data: &[u64],
        result: &mut [u64],
    ) -> Request {
        let (count, datatype) = (data.len().max(result.len()), Basic::Int64.datatype());
        // SAFETY: each test keeps its buffers until their accesses are complete.
        let [data, result] = [(data.as_ptr().cast_mut(), data.len()), (result.as_mut_ptr(), result.len())]
            .map(|(start, len)| unsafe { Region::bytes(start.cast(), 8 * len) });
        let (target, place) = (&self.bounds(rank), Place { rank, displacement, count, datatype });
        let result = Some(&result).filter(|result| !result.is_empty());
        self.origin.start(
            &Transfer { action, target, place, data: &data, expected: None, result, skip: 0 },
            completion,
        )
    }

    fn flush(&self, rank: u32) {
        self.origin.start_flush(&self.bounds(rank));
        self.origin.wait(rank).unwrap();
    }

    fn locked(&self, rank: u32, kind: LockKind, epoch: impl FnOnce()) {
        self.origin.start_lock(&self.bounds(rank), kind);
        self.origin.wait(rank).unwrap();
        epoch();
        self.origin.start_unlock(&self.bounds(rank), kind);
        self.origin.wait(rank).unwrap();
    }

    fn peek(&self, rank: u32, at: usize) -> u64 {
        self.memories[rank as usize][at].load(Relaxed)
    }

    fn compute(&self, micros: u64) {
        self.me.platform().sleep(Duration::from_micros(micros));
    }
}

/// Runs a program on a window of `words` a rank, and gives the memories. A rank that has finished sleeps outside
/// MPI until all have, so its helper thread must serve the others.
fn run(
    cluster: &Cluster,
    seed: u64,
    words: usize,
    program: impl Fn(&Window) + Send + Sync + 'static,
) -> Memories {
    let memories: Memories = (0..cluster.ranks).map(|_| (0..words).map(|_| 0.into()).collect()).collect();
    let (shared, ranks, budget) = (memories.clone(), cluster.ranks, cluster.budget);
    let ending = cluster.run(seed, move |me| {
        let channel =
            Channel { progress: me.clone(), context: 6, group: Group::first(ranks), rank: me.rank() };
        let window =
            Window { me: me.clone(), origin: Origin::new(channel.clone(), budget), memories: shared.clone() };
        let part = Part { me: me.clone(), bounds: window.bounds(me.rank()), control: <_>::default() };
        let handler = Handler::start(&channel, Arc::new(part), budget);
        program(&window);
        me.summon_helper();
        me.platform().fence();
        handler.stop(&channel);
    });
    assert_eq!(ending, Ending::Finished, "seed {seed}");
    memories
}

/// Six ranks on two hosts. Odd seeds have no budget, so that the target takes one message at a time.
fn small(seed: u64) -> Cluster {
    let mut cluster = Cluster { ranks: 6, ranks_a_host: 3, ..Cluster::default() };
    cluster.budget *= (seed as usize + 1) % 2;
    cluster.limits.copy_piece = 16 << 10;
    cluster.limits.max_transfer = 16 << 10;
    cluster
}

/// Adds one to the target's first word by a get and a put, which is right only under an exclusive lock.
fn increment(window: &Window, target: u32) {
    let mut word = [0];
    window.locked(target, LockKind::Exclusive, || {
        window.start(Action::Get, (target, 0), &[], &mut word);
        window.flush(target);
        word[0] += 1;
        window.start(Action::Put, (target, 0), &word, &mut []);
    });
}

#[test]
fn after_a_flush_the_data_is_in_the_targets_memory() {
    for seed in 0..12 {
        run(&small(seed), seed, COUNTS[2], |window| {
            let target = (window.me.rank() + 2) % 6;
            let actions = [Action::Put, Action::Update(Operation::Replace)];
            for (value, (count, action)) in
                (1..).zip(COUNTS.into_iter().flat_map(|count| actions.map(|it| (count, it))))
            {
                let data = vec![value; count];
                window.start(action, (target, 0), &data, &mut []);
                window.flush(target);
                assert!((0..count).all(|at| window.peek(target, at) == value), "{action:?} of {count}");
            }
        });
    }
}

#[test]
fn an_exclusive_lock_keeps_out_writers_and_readers() {
    for seed in 0..20 {
        let memories = run(&small(seed), seed, 1, |window| {
            for _ in 0..3 {
                increment(window, 0);
                window.locked(0, LockKind::Shared, || {
                    let before = window.peek(0, 0);
                    window.compute(2000);
                    assert_eq!(window.peek(0, 0), before);
                });
            }
        });
        assert_eq!(memories[0][0].load(Relaxed), 18, "seed {seed}");
    }
}

#[test]
fn an_origins_accumulates_take_effect_in_order() {
    for seed in 0..12 {
        run(&small(seed), seed, COUNTS[2], move |window| {
            let (target, mut random) = ((window.me.rank() + 2) % 6, fastrand::Rng::with_seed(seed));
            let mut updates: Vec<_> =
                (1..=8).map(|value| (vec![value; COUNTS[random.usize(..3)]], Vec::new())).collect();
            for (data, fetched) in &mut updates {
                fetched.resize(if random.bool() { data.len() } else { 0 }, 0);
                window.start(Action::Update(Operation::Replace), (target, 0), data, fetched);
            }
            window.flush(target);
            let mut model = vec![0; COUNTS[2]];
            for (data, fetched) in &updates {
                assert!(model.starts_with(fetched));
                model[..data.len()].copy_from_slice(data);
            }
            assert!(model.iter().enumerate().all(|(at, value)| window.peek(target, at) == *value));
        });
    }
}

/// With no timers, only a wake-up ends a sleep: the targets' in MPI, and their helpers' once they have left it.
#[test]
fn a_sleeping_target_answers() {
    for seed in 0..20 {
        let memories =
            run(&Cluster { has_timers: false, ..small(seed) }, seed, 1, |window| match window.me.rank() {
                0 | 1 => {
                    window.compute(50_000);
                    (2..6).for_each(|target| increment(window, target));
                }
                2 | 3 => window.me.wait_until(|| (window.peek(window.me.rank(), 0) == 2).then_some(())),
                _ => {}
            });
        assert!(memories[2..].iter().all(|memory| memory[0].load(Relaxed) == 2), "seed {seed}");
    }
}

#[test]
fn a_flush_of_all_has_only_the_targets_with_work_left() {
    run(&small(0), 0, 1, |window| {
        let (data, mut word) = ([1], [0]);
        (0..6).for_each(|target| window.start(Action::Put, (target, 0), &data, &mut []));
        (0..6).for_each(|target| window.origin.wait(target).unwrap());
        assert!(window.origin.incomplete_targets(false).is_empty());
        assert_eq!(window.origin.incomplete_targets(true), [0, 1, 2, 3, 4, 5]);
        (0..6).for_each(|target| window.flush(target));
        assert!(window.origin.incomplete_targets(true).is_empty());
        window.start(Action::Get, ((window.me.rank() + 3) % 6, 0), &[], &mut word);
        assert_eq!(window.origin.incomplete_targets(true), [(window.me.rank() + 3) % 6]);
        window.flush((window.me.rank() + 3) % 6);
    });
}

#[test]
fn a_refused_access_touches_nothing_and_is_reported_once() {
    let memories = run(&small(0), 0, 10, |window| {
        let (data, mut fetched) = (vec![1; COUNTS[2]], vec![7; COUNTS[2]]);
        let sum = Action::Update(Operation::Sum);
        let request = window.start_with(CompletedBy::Request, sum, (0, 0), &data, &mut fetched);
        assert_eq!(
            window.me.wait(request).unwrap().error.map(|error| error.class()),
            Some(ErrorClass::RmaRange)
        );
        assert!(fetched.iter().all(|word| *word == 7));
        window.start(Action::Put, (0, 10), &data[..1], &mut []);
        window.origin.start_flush(&window.bounds(0));
        assert_eq!(window.origin.wait(0).map_err(|error| error.class()), Err(ErrorClass::RmaRange));
        window.start(sum, (0, 9), &data[..1], &mut []);
        window.flush(0);
    });
    assert!(memories[0].iter().map(|word| word.load(Relaxed)).eq([0, 0, 0, 0, 0, 0, 0, 0, 0, 6]));
}

/// All draw a ticket from rank 0, put to a rank on another host, and queue for the lock of one rank in sixteen.
#[test]
fn a_thousand_ranks_share_counters_and_locks() {
    const RANKS: u32 = 1024;
    let tickets = Arc::new(Mutex::new(Vec::new()));
    let drawn = tickets.clone();
    let cluster = Cluster { ranks: RANKS, ranks_a_host: 8, has_timers: false, ..Cluster::default() };
    let memories = run(&cluster, 1, 3, move |window| {
        let (rank, mut ticket) = (window.me.rank(), [0]);
        window.me.summon_helper();
        window.start(Action::Update(Operation::Sum), (0, 1), &[1], &mut ticket);
        window.flush(0);
        drawn.lock().unwrap().push(ticket[0]);
        let (target, data) = ((rank + 100) % RANKS, [u64::from(rank) + 1]);
        window.start(Action::Put, (target, 2), &data, &mut []);
        window.flush(target);
        assert_eq!(window.peek(target, 2), data[0]);
        increment(window, rank % 64 * 16);
    });
    let mut tickets = tickets.lock().unwrap();
    tickets.sort_unstable();
    assert!(tickets.iter().copied().eq(0..u64::from(RANKS)));
    assert!(memories.iter().step_by(16).all(|memory| memory[0].load(Relaxed) == 16));
}
