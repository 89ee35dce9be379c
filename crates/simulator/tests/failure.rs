//! Fails a peer or a context at every step of random programs.
//!
//! A buffer is locked for good once its operation has ended, so the run panics if anything touches it later.

use fastrand::Rng;
use ferry_protocol::{
    Breach, Direct, Envelope, Failure, Label, MESSAGE_OVERHEAD, MessageId, Op, Outcome, Pattern, PeerId,
    Rendezvous, Selector, SendMode,
};
use ferry_simulator::{Bytes, Conditions, Simulation};

const RANKS: u32 = 3;
const MESSAGES: u32 = 14;
/// The calls are spread over this many steps.
const STEPS: u32 = 120;
const VICTIM: PeerId = 1;
/// The first two fail together.
const CONTEXTS: [u64; 3] = [4, 5, 6];

const REVOKED: Failure = Failure::Context(Breach::Revoked);

/// One message. Its tag is its own.
#[derive(Clone, Copy)]
struct Message {
    to: PeerId,
    envelope: Envelope,
    len: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Send(SendMode),
    /// A send whose request is freed at once.
    SendAndFree,
    MatchedProbe,
    Receive {
        any_source: bool,
    },
}

struct Pending {
    rank: PeerId,
    op: Op,
    message: Message,
    buffer: Bytes,
    any_source: bool,
    /// Whether its rank has been told of a failure that concerns it.
    must_fail: bool,
}

struct Trial {
    simulation: Simulation,
    failure: Failure,
    knows: [bool; RANKS as usize],
    probed: [Option<MessageId>; MESSAGES as usize],
    pending: Vec<Pending>,
    failed: usize,
}

impl Trial {
    /// Gives how many operations failed.
    fn run(seed: u64, failure: Failure, at: u32) -> usize {
        let random = &mut Rng::with_seed(seed);
        let simulation = Simulation::new(&conditions(random), seed);
        let (knows, probed, pending) = Default::default();
        let mut trial = Self { simulation, failure, knows, probed, pending, failed: 0 };
        let calls: Vec<_> = (0..MESSAGES).flat_map(|tag| calls_for(tag, random)).collect();
        let learns_at = [0; RANKS as usize].map(|_| at + random.u32(..3) * random.u32(..15));
        for step in 0..STEPS + 30 {
            if step == at && failure != REVOKED {
                trial.simulation.kill(VICTIM);
                trial.pending.retain(|pending| pending.rank != VICTIM);
            }
            (0..RANKS).filter(|rank| learns_at[*rank as usize] == step).for_each(|rank| trial.tell(rank));
            calls.iter().filter(|it| it.0 == step).for_each(|(_, call, message)| trial.call(*call, *message));
            trial.simulation.step(random.u32(..RANKS));
            trial.collect();
        }
        trial.finish();
        trial.failed
    }

    fn concerns(&self, Message { to, envelope, .. }: Message) -> bool {
        match self.failure {
            Failure::Peer(peer) => to == peer || envelope.source == peer,
            _ => envelope.context != CONTEXTS[2],
        }
    }

    fn tell(&mut self, rank: PeerId) {
        match self.failure {
            _ if !self.simulation.is_alive(rank) => return,
            Failure::Peer(peer) => self.simulation.fail_peer(rank, peer),
            _ => self.simulation.engines[rank as usize].fail_context(CONTEXTS[0], Breach::Revoked),
        }
        self.knows[rank as usize] = true;
        for at in 0..self.pending.len() {
            let is_hit = self.pending[at].rank == rank && self.concerns(self.pending[at].message);
            self.pending[at].must_fail |= is_hit;
        }
        self.collect();
    }

    fn call(&mut self, call: Call, message @ Message { to, envelope, len }: Message) {
        let rank = if matches!(call, Call::Send(_) | Call::SendAndFree) { envelope.source } else { to };
        if !self.simulation.is_alive(rank) {
            return;
        }
        // A dead sender's whole messages can still be received.
        let may_have_come = rank == to
            && self.failure != REVOKED
            && self.simulation.engines[rank as usize].unreceived().any(|it| it.envelope == envelope);
        let must_fail = self.knows[rank as usize] && self.concerns(message) && !may_have_come;
        let (engine, probed) =
            (&mut self.simulation.engines[rank as usize], &mut self.probed[envelope.tag as usize]);
        let any_source = call == Call::Receive { any_source: true } && probed.is_none();
        let source = (!any_source).then_some(envelope.source);
        let (label, pattern) =
            (Label { envelope, fingerprint: 0 }, Pattern::new(envelope.context, source, Some(envelope.tag)));
        let buffer = Bytes::from(if rank == to { vec![0; len] } else { contents(message) });
        let op = match call {
            Call::Send(SendMode::Standard) if engine.try_send(to, &label, &buffer) => {
                return assert!(!must_fail, "a small send passed a failure by");
            }
            Call::Send(completion) => engine.send(to, label, buffer.clone(), completion),
            Call::SendAndFree => {
                let op = engine.send(to, label, buffer, SendMode::Standard);
                return engine.release(op);
            }
            Call::MatchedProbe => {
                *probed = engine.mprobe(pattern).map(|(id, _)| id);
                return assert!(!must_fail || probed.is_none(), "a message outlived its failure");
            }
            Call::Receive { .. } => match probed.take() {
                Some(id) => engine.mrecv(id, buffer.clone()).expect("the handle stays valid"),
                None => engine.receive(Selector { pattern, peer: source }, buffer.clone()),
            },
        };
        if must_fail && !(any_source && self.failure != REVOKED) {
            assert_eq!(engine.outcome(op), Some(Outcome::Failed(self.failure)), "it did not fail at once");
        }
        self.pending.push(Pending { rank, op, message, buffer, any_source, must_fail });
        self.collect();
    }

    fn collect(&mut self) {
        for pending in std::mem::take(&mut self.pending) {
            let Some(outcome) = self.simulation.engines[pending.rank as usize].collect(pending.op) else {
                self.pending.push(pending);
                continue;
            };
            let bytes = pending.buffer.0.borrow_mut();
            match outcome {
                Outcome::Failed(failure) => {
                    assert!(failure == self.failure && self.concerns(pending.message), "a bystander failed");
                    self.failed += 1;
                }
                Outcome::Cancelled => assert!(pending.any_source),
                _ => assert!(!pending.must_fail && *bytes == contents(pending.message), "a wrong success"),
            }
            std::mem::forget(bytes);
        }
    }

    fn finish(&mut self) {
        self.simulation.settle();
        self.collect();
        for Pending { rank, op, message, any_source, .. } in &self.pending {
            assert!(
                *any_source && self.failure == Failure::Peer(message.envelope.source),
                "an operation hangs"
            );
            self.simulation.engines[*rank as usize].cancel(*op);
        }
        self.collect();
        assert_eq!(self.simulation.exposed(), 0);
        for (_, engine) in (0..).zip(&self.simulation.engines).filter(|it| self.simulation.is_alive(it.0)) {
            let left =
                [engine.operations().count(), engine.unreceived().count(), engine.stalled_on().count()];
            assert_eq!((left, engine.unexpected_bytes(), engine.is_at_rest()), ([0; 3], 0, true));
        }
        self.assert_no_credit_is_lost();
    }

    /// The survivors can still fill all of rank 0's budget.
    fn assert_no_credit_is_lost(&mut self) {
        let (len, engines) = (2048, &mut self.simulation.engines);
        let label = Label { envelope: Envelope { context: 8, source: 2, tag: 0 }, fingerprint: 0 };
        for _ in 0..=engines[0].budget() / len {
            engines[2].send(0, label, vec![0; len].into(), SendMode::Standard);
        }
        self.simulation.settle();
        assert!(self.simulation.engines[0].spare_budget() < len + MESSAGE_OVERHEAD);
    }
}

fn conditions(random: &mut Rng) -> Conditions {
    let mut conditions = Conditions {
        ranks: RANKS,
        budget: [0, 3000, 12_000][random.usize(..3)],
        rails: random.usize(1..=2),
        direct: Direct { read: random.bool(), write: true, split: random.bool() },
        delay: [2, 8][random.usize(..2)],
        refusals: [0.0, 0.5][random.usize(..2)],
        inability: [0.0, 0.2][random.usize(..2)],
        ..Conditions::default()
    };
    let methods = [Rendezvous::Auto, Rendezvous::Auto, Rendezvous::Read, Rendezvous::Write, Rendezvous::Copy];
    conditions.limits.rendezvous = methods[random.usize(..methods.len())];
    conditions
}

/// The calls that send and receive one message, each with its step.
fn calls_for(tag: u32, random: &mut Rng) -> Vec<(u32, Call, Message)> {
    let source = random.u32(..RANKS);
    let message = Message {
        to: (source + random.u32(1..RANKS)) % RANKS,
        envelope: Envelope { context: CONTEXTS[random.usize(..3)], source, tag },
        len: [8, 200, 1500, 2000, 3000, 5000][random.usize(..6)],
    };
    let sends = [Call::Send(SendMode::Standard), Call::Send(SendMode::Synchronous), Call::SendAndFree];
    let receives_at = random.u32(1..STEPS);
    let mut calls = vec![
        (random.u32(..STEPS / 2), sends[random.usize(..5) % 3], message),
        (receives_at, Call::Receive { any_source: random.u8(..4) == 0 }, message),
    ];
    calls.extend(random.bool().then(|| (random.u32(..receives_at), Call::MatchedProbe, message)));
    calls
}

fn contents(message: Message) -> Vec<u8> {
    vec![message.envelope.tag as u8 + 1; message.len]
}

fn fail_at_every_step(failure: Failure) {
    let mut failed = 0;
    for (seed, at) in (0..20).flat_map(|seed| (0..STEPS).map(move |at| (seed, at))) {
        let outcome = std::panic::catch_unwind(|| Trial::run(seed, failure, at));
        failed += outcome.unwrap_or_else(|_| panic!("seed {seed}, step {at}"));
    }
    assert!(failed > 5_000, "only {failed} operations failed");
}

#[test]
fn a_peer_may_die_at_any_step() {
    fail_at_every_step(Failure::Peer(VICTIM));
}

#[test]
fn a_context_may_fail_at_any_step() {
    fail_at_every_step(REVOKED);
}

#[test]
fn a_waiting_sender_hears_that_its_receiver_failed_the_context() {
    for fails_first in [false, true] {
        let mut simulation = Simulation::new(&Conditions::default(), 0);
        let label = Label { envelope: Envelope { context: 4, source: 0, tag: 0 }, fingerprint: 0 };
        let send = simulation.engines[0].send(1, label, vec![0; 9000].into(), SendMode::Standard);
        if !fails_first {
            simulation.settle();
        }
        simulation.engines[1].fail_context(4, Breach::Revoked);
        simulation.settle();
        assert_eq!(simulation.engines[0].outcome(send), Some(Outcome::Failed(REVOKED)));
    }
}
