//! The engine against a plain model of MPI's matching, under random and under chosen conditions.

mod model;
mod program;

use fastrand::Rng;
use ferry_protocol::SendMode::{Standard, Synchronous};
use ferry_protocol::{Direct, Envelope, Limits, MESSAGE_OVERHEAD, Pattern, Rendezvous};
use ferry_simulator::{Conditions, Traffic};
use program::Program;

const CONTEXTS: u64 = 2;
const LONGEST: usize = 3000;

fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn random_conditions(random: &mut Rng) -> Conditions {
    let limits = Limits {
        eager: one_of(random, &[0, 1, 30, 256, 700]),
        segment: one_of(random, &[0, 100, 1000, 2000]),
        prefix: one_of(random, &[0, 1, 64, 700]),
        rendezvous: one_of(
            random,
            &[Rendezvous::Auto, Rendezvous::Read, Rendezvous::Write, Rendezvous::Copy],
        ),
        write_threshold: one_of(random, &[0, 1500, usize::MAX]),
        max_transfer: one_of(random, &[61, 512, usize::MAX]),
        copy_piece: one_of(random, &[100, 1024]),
        stripe: one_of(random, &[200, 4096]),
    };
    Conditions {
        ranks: random.u32(1..=5),
        limits,
        budget: one_of(random, &[0, 300, 3000, 12_000, 50_000, 1 << 20]),
        rails: random.usize(1..=3),
        direct: Direct { read: random.bool(), write: random.bool(), split: random.bool() },
        delay: one_of(random, &[0, 3, 40]),
        refusals: one_of(random, &[0.0, 0.1, 0.7]),
        inability: one_of(random, &[0.0, 0.0, 0.2]),
    }
}

fn random_size(random: &mut Rng, limits: &Limits) -> usize {
    let edge =
        one_of(random, &[0, limits.eager, limits.segment, limits.prefix, limits.max_transfer.min(512)]);
    if random.bool() { (edge + random.usize(..3)).saturating_sub(1) } else { random.usize(..LONGEST) }
}

fn run_random_program(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let conditions = random_conditions(random);
    let mut program = Program::new(&conditions, seed);
    // Some programs run ahead with their sends, and some with their receives.
    let send_share = random.u32(10..50);
    for _ in 0..300 {
        let (rank, other) = (random.u32(..conditions.ranks), random.u32(..conditions.ranks));
        let (context, tag, size) =
            (random.u64(..CONTEXTS), random.u32(..3), random_size(random, &conditions.limits));
        let (sends, receives) = program.counts();
        match random.u32(..100) {
            draw if draw < send_share => {
                let completion = if random.u8(..5) == 0 { Synchronous } else { Standard };
                program.send(other, Envelope { context, source: rank, tag }, size, completion);
            }
            ..60 => {
                let pattern = Pattern::new(
                    context,
                    (random.u8(..3) > 0).then_some(other),
                    (random.u8(..3) > 0).then_some(tag),
                );
                program.receive(
                    rank,
                    pattern,
                    if random.u8(..4) == 0 { size } else { LONGEST },
                    random.bool(),
                );
            }
            60 => program.cancel_send(sends.saturating_sub(random.usize(1..4))),
            61..64 => program.cancel_receive(random.usize(..=receives)),
            _ => program.step(rank),
        }
    }
    program.finish(CONTEXTS, LONGEST);
}

#[test]
fn random_programs_agree_with_the_model() {
    for seed in 0..400 {
        let outcome = std::panic::catch_unwind(|| run_random_program(seed));
        assert!(outcome.is_ok(), "seed {seed}: {:?}", random_conditions(&mut Rng::with_seed(seed)));
    }
}

fn from(source: u32) -> Envelope {
    Envelope { context: 0, source, tag: 0 }
}

fn traffic_of_one(conditions: &Conditions, len: usize) -> Traffic {
    let mut program = Program::new(conditions, 0);
    program.send(1, from(0), len, Standard);
    program.finish(1, len);
    program.simulation.traffic()
}

#[test]
fn each_size_and_setting_takes_its_own_protocol() {
    use Rendezvous::{Auto, Copy, Read, Write};
    let cases = [
        (Auto, 2048, (2048, 0, 0)),
        (Auto, 2049, (64, 1985, 0)),
        (Auto, 8191, (64, 8127, 0)),
        (Auto, 8192, (64, 0, 8128)),
        (Read, 9000, (64, 8936, 0)),
        (Write, 3000, (64, 0, 2936)),
        (Copy, 9000, (9000, 0, 0)),
    ];
    for (rendezvous, len, expected) in cases {
        let mut conditions = Conditions::default();
        conditions.limits.rendezvous = rendezvous;
        let Traffic { copied, read, written, .. } = traffic_of_one(&conditions, len);
        assert_eq!((copied, read, written), expected, "{rendezvous:?} of {len}");
    }
}

#[test]
fn a_slower_rail_carries_less() {
    let [fast, _, slow, ..] =
        traffic_of_one(&Conditions { rails: 3, delay: 50, ..Conditions::default() }, 1 << 20).by_rail;
    assert!(slow > 0 && fast > 2 * slow, "{fast} and {slow}");
}

#[test]
fn unmatched_sends_end_until_the_budget_is_full_whoever_held_the_credit() {
    let (len, budget) = (2048, 200_000);
    let mut program = Program::new(&Conditions { ranks: 4, budget, delay: 5, ..Conditions::default() }, 1);
    // The other ranks earn credit, and then keep it.
    for source in [0, 2, 3].repeat(40) {
        program.receive(0, Pattern::new(0, None, None), len, false);
        program.send(0, from(source), len, Standard);
        program.settle();
    }
    let sends: Vec<_> = (0..100).map(|_| program.send(0, from(1), len, Standard)).collect();
    program.settle();
    assert_eq!(
        sends.iter().filter(|send| program.is_sent(**send)).count(),
        budget / (len + MESSAGE_OVERHEAD)
    );

    program.receive(0, Pattern::new(0, None, None), len, false);
    program.settle();
    assert_eq!(
        sends.iter().filter(|send| program.is_sent(**send)).count(),
        budget / (len + MESSAGE_OVERHEAD) + 1
    );
    program.finish(1, len);
}

#[test]
fn a_send_past_the_segment_limit_waits_for_its_receive() {
    let mut program = Program::new(&Conditions::default(), 2);
    let sends = [2048, 2049].map(|len| program.send(1, from(0), len, Standard));
    program.settle();
    assert_eq!(sends.map(|send| program.is_sent(send)), [true, false]);
    program.finish(1, 2049);
}
