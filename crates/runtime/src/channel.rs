//! Point-to-point messages within one context.

use ferry_datatype::Region;
use ferry_protocol::{Completion, Envelope, Label, MessageId, Op, Pattern, PeerId};
use ferry_transport::Memory;

use crate::diagnosis::Awaited;
use crate::progress::State;
use crate::{Error, ErrorClass, Finished, Group, Request, Result, Runtime, Status};

pub use ferry_protocol::Completion as Mode;

pub const MAX_TAG: u32 = i32::MAX as u32;

/// Ranks are those of `peers`. A source or tag of `None` is a wildcard.
#[derive(Clone, Copy)]
pub struct Channel<'a> {
    runtime: &'a Runtime,
    context: u64,
    /// What receivers know this process as.
    rank: u32,
    peers: &'a Group,
    fingerprint: u32,
}

/// A message that a matched probe has set aside. Checked on use, like a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message(pub u32);

impl<'a> Channel<'a> {
    #[inline(always)]
    pub(crate) fn new(runtime: &'a Runtime, context: u64, rank: u32, peers: &'a Group) -> Self {
        Self { runtime, context, rank, peers, fingerprint: 0 }
    }

    /// Marks what is sent through the result, for the receiver's status to show.
    #[inline(always)]
    pub fn with_fingerprint(self, fingerprint: u32) -> Self {
        Self { fingerprint, ..self }
    }

    #[inline(always)]
    pub fn runtime(self) -> &'a Runtime {
        self.runtime
    }

    #[inline(always)]
    pub fn context(self) -> u64 {
        self.context
    }

    #[inline(always)]
    pub fn send(self, data: Region, to: u32, tag: u32, mode: Mode) {
        let request = self.isend(data, to, tag, mode);
        if request != Request::SENT {
            self.runtime.wait_for_own(request);
        }
    }

    #[inline(always)]
    pub fn isend(self, data: Region, to: u32, tag: u32, mode: Mode) -> Request {
        let envelope = Envelope { context: self.context, source: self.rank, tag };
        let (peer, label, data) =
            (self.peers.peer(to), Label { envelope, fingerprint: self.fingerprint }, Memory(data));
        let mut state = self.runtime.lock();
        if mode == Completion::Standard && state.engine.try_send(peer, &label, &data) {
            if peer == self.runtime.rank() {
                // No doorbell tells this rank's other threads.
                self.runtime.stir(&mut state);
            }
            return Request::SENT;
        }
        self.runtime.queue_send(&mut state, peer, label, data, mode)
    }

    /// A message that is too long is an error, with as much of it stored as fits.
    #[inline(always)]
    pub fn receive(self, space: Region, from: Option<u32>, tag: Option<u32>) -> Finished {
        let op = self.post(space, from, tag);
        self.runtime.wait_for_op(op, self.context)
    }

    #[inline(always)]
    pub fn ireceive(self, space: Region, from: Option<u32>, tag: Option<u32>) -> Request {
        self.post(space, from, tag).into()
    }

    /// Both at once, so that a ring of such calls cannot deadlock.
    #[inline]
    pub fn send_receive(
        self,
        (data, to, tag): (Region, u32, u32),
        (space, from, wanted): (Region, Option<u32>, Option<u32>),
    ) -> Finished {
        // A large send makes progress as it starts, and what arrives then should find its receive.
        let op = self.post(space, from, wanted);
        self.send(data, to, tag, Mode::Standard);
        self.runtime.wait_for_op(op, self.context)
    }

    /// Trades one message of any length with a peer that does the same.
    pub(crate) fn swap_bytes(self, own: &[u8], with: u32, tag: u32) -> Result<Vec<u8>> {
        // SAFETY: a send only reads, and this one ends before the borrow does.
        let send = self.isend(
            unsafe { Region::bytes(own.as_ptr().cast_mut(), own.len()) },
            with,
            tag,
            Mode::Standard,
        );
        let mut theirs = vec![0; self.probe(Some(with), Some(tag)).len];
        // SAFETY: the receive blocks, so the vector outlives it.
        let received =
            self.receive(unsafe { Region::bytes(theirs.as_mut_ptr(), theirs.len()) }, Some(with), Some(tag));
        self.runtime.wait_for_own(send);
        received.into_result().map(|_| theirs)
    }

    pub fn iprobe(self, from: Option<u32>, tag: Option<u32>) -> Option<Status> {
        self.runtime.test(|| self.find(&mut self.runtime.lock(), from, tag))
    }

    pub fn probe(self, from: Option<u32>, tag: Option<u32>) -> Status {
        let pattern = Pattern::new(self.context, from, tag);
        self.runtime.wait_locked(Awaited::Probe(&pattern), |state| self.find(state, from, tag))
    }

    /// A matched probe: only [`Runtime::receive_message`] can then have the message.
    pub fn iclaim(self, from: Option<u32>, tag: Option<u32>) -> Option<(Message, Status)> {
        self.runtime.test(|| self.take(&mut self.runtime.lock(), from, tag))
    }

    pub fn claim(self, from: Option<u32>, tag: Option<u32>) -> (Message, Status) {
        let pattern = Pattern::new(self.context, from, tag);
        self.runtime.wait_locked(Awaited::Probe(&pattern), |state| self.take(state, from, tag))
    }

    #[inline(always)]
    fn post(self, space: Region, from: Option<u32>, tag: Option<u32>) -> Op {
        let mut state = self.runtime.lock();
        let op = state.engine.receive(Pattern::new(self.context, from, tag), Memory(space));
        self.runtime.stir(&mut state);
        op
    }

    fn find(self, state: &mut State, from: Option<u32>, tag: Option<u32>) -> Option<Status> {
        state.engine.probe(Pattern::new(self.context, from, tag)).map(Status::from)
    }

    fn take(self, state: &mut State, from: Option<u32>, tag: Option<u32>) -> Option<(Message, Status)> {
        let (MessageId(id), arrival) = state.engine.claim(Pattern::new(self.context, from, tag))?;
        Some((Message(id), arrival.into()))
    }
}

impl Runtime {
    /// Tries matched probes in order, with no arrival between them, and makes no progress.
    pub fn claim_each<'a>(
        &self,
        probes: impl Iterator<Item = (Channel<'a>, Option<u32>, Option<u32>)>,
    ) -> Vec<Option<(Message, Status)>> {
        let mut state = self.lock();
        probes.map(|(channel, from, tag)| channel.take(&mut state, from, tag)).collect()
    }

    /// The context that a claimed message was sent in.
    pub fn message_context(&self, Message(id): Message) -> Result<u64> {
        self.lock()
            .engine
            .claimed(MessageId(id))
            .map(|label| label.envelope.context)
            .ok_or_else(no_such_message)
    }

    pub fn receive_message(&self, Message(id): Message, space: Region) -> Result<Request> {
        let mut state = self.lock();
        let op = state.engine.receive_claimed(MessageId(id), Memory(space)).ok_or_else(no_such_message)?;
        self.stir(&mut state);
        Ok(op.into())
    }

    #[inline(never)]
    fn queue_send(&self, state: &mut State, peer: PeerId, label: Label, data: Memory, mode: Mode) -> Request {
        let op = state.engine.send(peer, label, data, mode);
        self.stir(state);
        state.engine.collect(op).map_or(op.into(), |_| Request::SENT)
    }

    #[inline(never)]
    fn wait_for_own(&self, request: Request) {
        self.wait(request).expect("no one else knows the request");
    }

    #[inline(always)]
    fn wait_for_op(&self, op: Op, context: u64) -> Finished {
        let take = |state: &mut State| state.engine.collect(op);
        // Polling first would turn messages that could have waited in the link into unexpected ones.
        let at_once = take(&mut self.lock());
        Finished::new(at_once.unwrap_or_else(|| self.wait_locked(Awaited::Op(op), take)), context)
    }
}

fn no_such_message() -> Error {
    Error::new(ErrorClass::Arg, "no such message is claimed; it may have been received already")
}
