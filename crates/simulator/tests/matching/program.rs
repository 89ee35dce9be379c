//! Makes calls on simulated ranks and on the model alike, and checks each result as it comes.
//!
//! The one thing that the model takes from the simulation is the order in which different senders' envelopes
//! reach a rank, which MPI leaves open. A send's number travels as its fingerprint.

use ferry_protocol::{Envelope, Label, Op, Outcome, Pattern, PeerId, SendMode};
use ferry_simulator::{Bytes, Conditions, Delivery, Simulation};

use crate::model::Model;

const UNTOUCHED: u8 = 0xEE;
/// Kinds of head, from `docs/wire-protocol.md`.
const ENVELOPE_KINDS: [u8; 3] = [1, 2, 4];

pub struct Program {
    pub simulation: Simulation,
    budget: usize,
    models: Vec<Model>,
    sends: Vec<Send>,
    receives: Vec<Receive>,
}

struct Send {
    to: PeerId,
    envelope: Envelope,
    len: usize,
    buffer: Bytes,
    completion: SendMode,
    op: Option<Op>,
    arrived: bool,
    cancelled: bool,
}

struct Receive {
    rank: PeerId,
    buffer: Bytes,
    op: Option<Op>,
}

impl Program {
    pub fn new(conditions: &Conditions, seed: u64) -> Self {
        let models = (0..conditions.ranks).map(|_| Model::default()).collect();
        let (sends, receives) = Default::default();
        Self {
            simulation: Simulation::new(conditions, seed),
            budget: conditions.budget,
            models,
            sends,
            receives,
        }
    }

    pub fn send(&mut self, to: PeerId, envelope: Envelope, len: usize, completion: SendMode) -> usize {
        let number = self.sends.len();
        let (label, buffer) =
            (Label { envelope, fingerprint: number as u32 }, Bytes::from(contents(number, len)));
        let engine = &mut self.simulation.engines[envelope.source as usize];
        let at_once = completion == SendMode::Standard && engine.try_send(to, &label, &buffer);
        let op = (!at_once).then(|| engine.send(to, label, buffer.clone(), completion));
        self.sends.push(Send { to, envelope, len, buffer, completion, op, arrived: false, cancelled: false });
        self.observe();
        number
    }

    pub fn receive(&mut self, rank: PeerId, pattern: Pattern, room: usize, by_matched_probe: bool) {
        let (engine, model) = (&mut self.simulation.engines[rank as usize], &mut self.models[rank as usize]);
        let (buffer, probed) = (Bytes::from(vec![UNTOUCHED; room]), engine.probe(pattern));
        assert_eq!(probed.map(|arrival| arrival.fingerprint as usize), model.probe(&pattern));
        let op = match by_matched_probe.then(|| engine.mprobe(pattern)).flatten() {
            Some((message, _)) => engine.mrecv(message, buffer.clone()),
            None => Some(engine.receive(pattern, buffer.clone())),
        };
        model.post(self.receives.len(), pattern);
        self.receives.push(Receive { rank, buffer, op });
        self.observe();
    }

    pub fn cancel_receive(&mut self, number: usize) {
        let Some(&Receive { rank, op: Some(op), .. }) = self.receives.get(number) else { return };
        self.simulation.engines[rank as usize].cancel(op);
        self.models[rank as usize].withdraw_receive(number);
        self.observe();
    }

    /// No receive is posted until the answer is in, since the model cannot tell when the receiver gave it.
    pub fn cancel_send(&mut self, number: usize) {
        let Some(&Send { envelope, op: Some(op), .. }) = self.sends.get(number) else { return };
        self.simulation.engines[envelope.source as usize].cancel(op);
        self.observe();
        self.settle();
        assert!(self.is_sent(number), "a cancelled send ends whatever its receiver does");
    }

    pub fn step(&mut self, rank: PeerId) {
        self.simulation.step(rank);
        self.observe();
    }

    pub fn settle(&mut self) {
        self.simulation.settle();
        self.observe();
    }

    pub fn is_sent(&self, number: usize) -> bool {
        self.sends[number].op.is_none()
    }

    pub fn counts(&self) -> (usize, usize) {
        (self.sends.len(), self.receives.len())
    }

    /// Receives all that is left, withdraws the receives that nothing is left for, and checks that all is over.
    pub fn finish(&mut self, contexts: u64, room: usize) {
        self.settle();
        for rank in 0..self.models.len() {
            for anything in (0..contexts).map(|context| Pattern::new(context, None, None)) {
                while self.models[rank].probe(&anything).is_some() {
                    self.receive(rank as PeerId, anything, room, false);
                }
            }
        }
        self.settle();
        (0..self.receives.len()).for_each(|number| self.cancel_receive(number));
        assert!(self.receives.iter().all(|receive| receive.op.is_none()), "a receive hangs");
        for (number, send) in self.sends.iter().enumerate() {
            assert!(send.op.is_none(), "send {number} hangs");
            assert_ne!(send.cancelled, self.models[send.to as usize].is_matched(number));
        }
        assert_eq!(self.simulation.exposed(), 0);
        for engine in &self.simulation.engines {
            assert_eq!((engine.unexpected_bytes(), engine.stalled_on().count()), (0, 0));
            assert!(engine.peak_unexpected_bytes() <= self.budget);
        }
    }

    fn observe(&mut self) {
        for Delivery { from, to, head } in self.simulation.take_deliveries() {
            if ENVELOPE_KINDS.contains(&head[0]) {
                self.arrive(from, to, u32::from_le_bytes(head[4..8].try_into().unwrap()) as usize);
            }
        }
        (0..self.sends.len()).for_each(|number| self.check_send(number));
        (0..self.receives.len()).for_each(|number| self.check_receive(number));
    }

    fn arrive(&mut self, from: PeerId, to: PeerId, number: usize) {
        let is_due =
            |send: &Send| send.envelope.source == from && send.to == to && !send.arrived && !send.cancelled;
        assert_eq!(self.sends.iter().position(is_due), Some(number), "a message overtook another");
        self.sends[number].arrived = true;
        self.models[to as usize].arrive(number, self.sends[number].envelope);
    }

    fn check_send(&mut self, number: usize) {
        let send = &mut self.sends[number];
        let (engine, model) =
            (&mut self.simulation.engines[send.envelope.source as usize], &mut self.models[send.to as usize]);
        let Some((op, outcome)) = send.op.and_then(|op| Some((op, engine.outcome(op)?))) else { return };
        send.cancelled = outcome == Outcome::Cancelled;
        if send.cancelled {
            assert_eq!(model.withdraw_send(number), send.arrived, "a matched send was cancelled");
        } else if send.completion == SendMode::Synchronous {
            assert!(model.is_matched(number), "a synchronous send ended unmatched");
        }
        engine.release(op);
        send.op = None;
        // The buffer is the program's again.
        send.buffer.0.borrow_mut().fill(0);
    }

    fn check_receive(&mut self, number: usize) {
        let receive = &mut self.receives[number];
        let engine = &mut self.simulation.engines[receive.rank as usize];
        let Some((op, outcome)) = receive.op.and_then(|op| Some((op, engine.outcome(op)?))) else { return };
        let (matched, got) =
            (self.models[receive.rank as usize].matches.get(&number), receive.buffer.0.take());
        let mut expected = Vec::new();
        if let Outcome::Received { arrival, stored } = outcome {
            assert_eq!(Some(&(arrival.fingerprint as usize)), matched);
            let Send { envelope, len, .. } = self.sends[arrival.fingerprint as usize];
            assert_eq!((arrival.source, arrival.tag, arrival.len), (envelope.source, envelope.tag, len));
            assert_eq!(stored, len.min(got.len()));
            expected = contents(arrival.fingerprint as usize, stored);
        } else {
            assert_eq!((outcome, matched), (Outcome::Cancelled, None));
        }
        expected.resize(got.len(), UNTOUCHED);
        assert!(got == expected, "receive {number} has wrong bytes");
        engine.release(op);
        receive.op = None;
    }
}

fn contents(send: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| ((at + 37 * send) % 233 + 1) as u8).collect()
}
