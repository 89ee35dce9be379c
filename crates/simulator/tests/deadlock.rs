//! The engine's waves, under programs of blocking calls. No clock helps here: a rank answers the moment that it
//! has nothing to do, so only the counting stands between a slow network and a false alarm.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use ferry_protocol::{Envelope, Label, Op, Pattern, PeerId, Question, SendMode};
use ferry_simulator::{Bytes, Conditions, Simulation};

const MOST_STEPS: usize = 2_000_000;
/// Enough for a note to need several packets.
const DUMP: usize = 150;

#[derive(Clone, Copy)]
enum Call {
    Send { to: PeerId, len: usize, completion: SendMode },
    Receive { from: PeerId, len: usize },
    Compute { turns: u32 },
}

#[derive(Default)]
struct Rank {
    calls: VecDeque<Call>,
    /// The first call's operation, once it has started.
    waiting: Option<(Op, Bytes)>,
    calls_ended: u64,
}

/// Ranks that each make a list of blocking calls.
struct Script {
    simulation: Simulation,
    ranks: Vec<Rank>,
    random: Rng,
    answers: usize,
}

impl Script {
    fn new(ranks: u32, budget: usize, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let conditions = Conditions {
            ranks,
            budget,
            rails: random.usize(1..=3),
            delay: [0, 10, 300][random.usize(..3)],
            refusals: [0.0, 0.3][random.usize(..2)],
            inability: [0.0, 0.2][random.usize(..2)],
            ..Conditions::default()
        };
        let mut simulation = Simulation::new(&conditions, seed);
        (0..).zip(&mut simulation.engines).for_each(|(rank, engine)| engine.join_waves(rank, ranks));
        Self { simulation, ranks: (0..ranks).map(|_| Rank::default()).collect(), random, answers: 0 }
    }

    /// Every rank takes its part of one sequence of messages, so the program needs no buffering.
    fn correct(seed: u64) -> Self {
        let random = &mut Rng::with_seed(!seed);
        let ranks = random.u32(2..=7);
        let mut script = Self::new(ranks, [0, 3000, 1 << 20][random.usize(..3)], seed);
        for _ in 0..30 {
            let from = random.u32(..ranks);
            let (to, len) = ((from + random.u32(1..ranks)) % ranks, [8, 1000, 3000, 9000][random.usize(..4)]);
            let completion = if random.u8(..4) == 0 { SendMode::Synchronous } else { SendMode::Standard };
            script.add(from, Call::Compute { turns: [0, 0, 0, 50][random.usize(..4)] });
            script.add(from, Call::Send { to, len, completion });
            script.add(to, Call::Receive { from, len });
        }
        script
    }

    fn add(&mut self, rank: PeerId, call: Call) {
        self.ranks[rank as usize].calls.push_back(call);
    }

    /// Runs to the end, or else gives the dumps of the deadlock that was found.
    fn run(&mut self) -> Option<Vec<u8>> {
        for _ in 0..MOST_STEPS {
            if self.ranks.iter().all(|rank| rank.calls.is_empty()) {
                return None;
            }
            let rank = self.random.u32(..self.ranks.len() as u32);
            if let Some(dumps) = self.is_blocked_after_a_turn(rank).then(|| self.answer(rank)).flatten() {
                return Some(dumps);
            }
        }
        panic!("the job neither ended nor found a deadlock");
    }

    fn is_blocked_after_a_turn(&mut self, rank: PeerId) -> bool {
        let moved = self.simulation.step(rank);
        let (engine, me) = (&mut self.simulation.engines[rank as usize], &mut self.ranks[rank as usize]);
        let label = Label { envelope: Envelope { context: 0, source: rank, tag: 0 }, fingerprint: 0 };
        match (me.calls.front_mut(), &me.waiting) {
            (None, _) => return !moved && engine.is_at_rest(),
            (_, Some((op, _))) if engine.outcome(*op).is_none() => return !moved && engine.is_at_rest(),
            (Some(Call::Compute { turns: turns @ 1.. }), _) => *turns -= 1,
            (Some(&mut Call::Send { to, len, completion }), None) => {
                let data = Bytes::from(vec![rank as u8 + 1; len]);
                if completion == SendMode::Standard && engine.try_send(to, &label, &data) {
                    me.calls.pop_front();
                } else {
                    me.waiting = Some((engine.send(to, label, data.clone(), completion), data));
                }
            }
            (Some(&mut Call::Receive { from, len }), None) => {
                let space = Bytes::from(vec![0; len]);
                me.waiting = Some((engine.receive(Pattern::new(0, Some(from), None), space.clone()), space));
            }
            (Some(&mut call), _) => {
                if let (Call::Receive { from, len }, Some((_, space))) = (call, &me.waiting) {
                    assert_eq!(*space, Bytes::from(vec![from as u8 + 1; len]));
                }
                me.waiting.take().into_iter().for_each(|(op, _)| engine.release(op));
                me.calls.pop_front();
                me.calls_ended += 1;
            }
        }
        false
    }

    fn answer(&mut self, rank: PeerId) -> Option<Vec<u8>> {
        let (engine, me) = (&mut self.simulation.engines[rank as usize], &self.ranks[rank as usize]);
        if rank == 0 {
            engine.start_wave();
        }
        match engine.take_turn()? {
            Question::Count => engine.count(me.calls_ended, me.calls.is_empty()),
            Question::Dump => {
                let dumps = engine.give_dump(&[rank as u8; DUMP]);
                self.assert_stuck();
                return dumps;
            }
        }
        self.answers += 1;
        None
    }

    fn assert_stuck(&mut self) {
        self.simulation.settle();
        assert!(self.ranks.iter().any(|rank| !rank.calls.is_empty()), "a false alarm: the job has ended");
        for (rank, engine) in self.ranks.iter().zip(&self.simulation.engines) {
            let waits = rank.waiting.as_ref().is_some_and(|(op, _)| engine.outcome(*op).is_none());
            assert!(waits || rank.calls.is_empty(), "a false alarm: a rank can go on");
        }
    }
}

#[test]
fn correct_programs_raise_no_alarm() {
    let mut answers = 0;
    for seed in 0..200 {
        let mut script = Script::correct(seed);
        assert_eq!(script.run(), None, "seed {seed}");
        answers += script.answers;
    }
    assert!(answers > 10_000, "only {answers} answers put the waves to the test");
}

#[test]
fn a_receive_too_many_is_always_found_and_every_rank_heard() {
    for seed in 0..100 {
        let mut script = Script::correct(seed);
        let calls = &mut script.ranks[1].calls;
        calls.insert(script.random.usize(..=calls.len()), Call::Receive { from: 1, len: 1 });
        let mut dumps = script.run().unwrap_or_else(|| panic!("seed {seed}: the job ended"));
        dumps.sort_unstable();
        assert!(
            dumps.into_iter().eq((0..script.ranks.len() as u8).flat_map(|rank| [rank; DUMP])),
            "seed {seed}"
        );
    }
}

#[test]
fn a_census_hears_every_rank_and_disturbs_no_program() {
    for seed in 0..40 {
        let mut script = Script::correct(seed);
        let ranks = script.ranks.len() as u32;
        for _ in 0..3 {
            script.simulation.engines[script.random.usize(..ranks as usize)].suspect_hang();
            let turn = |_| {
                let rank = script.random.u32(..ranks);
                script.is_blocked_after_a_turn(rank);
                let engine = &mut script.simulation.engines[rank as usize];
                let must_answer = engine.census_flag().load(Relaxed) && engine.take_census_turn();
                must_answer.then(|| engine.answer_census(&[rank as u8; DUMP]))?
            };
            let mut dumps = (0..MOST_STEPS).find_map(turn).expect("the census ends");
            dumps.sort_unstable();
            assert!(dumps.into_iter().eq((0..ranks as u8).flat_map(|rank| [rank; DUMP])), "seed {seed}");
        }
        assert_eq!(script.run(), None, "seed {seed}");
    }
}

#[test]
fn one_rescue_serves_every_later_step_if_the_budget_can_hold_a_send() {
    for seed in 0..60 {
        let (ranks, len, budget) = (2 + seed as u32 % 6, 9000, [8000, 30_000][seed as usize / 6 % 2]);
        let mut script = Script::new(ranks, budget, seed);
        for rank in (0..ranks).cycle().take(5 * ranks as usize) {
            script.add(rank, Call::Send { to: (rank + 1) % ranks, len, completion: SendMode::Standard });
            script.add(rank, Call::Receive { from: (rank + ranks - 1) % ranks, len });
        }
        assert!(script.run().is_some(), "seed {seed}");
        script.simulation.engines[0].rescue(Vec::new());
        assert_eq!(script.run().is_none(), len < budget, "seed {seed}");
        assert!(script.simulation.engines.iter().all(|engine| engine.peak_unexpected_bytes() <= budget));
    }
}
