//! Sends, receives and probes, by peer id and context.

use ferry_protocol::{Completion, Label, MessageId, Op, Pattern, PeerId};

use crate::{
    Awaited, Buffer, Error, ErrorClass, Finished, Platform, Progress, Request, Result, State, Status,
};

/// A message that a matched probe has set aside. Checked on use, like a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message(pub u32);

impl<P: Platform> Progress<P> {
    #[inline(always)]
    pub fn send(&self, peer: PeerId, label: Label, data: Buffer<P>, mode: Completion) {
        let request = self.isend(peer, label, data, mode);
        if request != Request::SENT {
            self.wait_for_own(request);
        }
    }

    /// Gives [`Request::SENT`] if the send is already over.
    #[inline(always)]
    pub fn isend(&self, peer: PeerId, label: Label, data: Buffer<P>, mode: Completion) -> Request {
        let mut state = self.lock();
        if mode == Completion::Standard && state.engine.try_send(peer, &label, &data) {
            if peer == self.rank() {
                // No doorbell tells this rank's other threads.
                self.notify_waiters(&mut state);
            }
            return Request::SENT;
        }
        self.queue_send(&mut state, peer, label, data, mode)
    }

    /// A message that is too long is an error, with as much of it stored as fits.
    #[inline(always)]
    pub fn receive(&self, pattern: Pattern, space: Buffer<P>) -> Finished {
        self.receive_around(pattern, space, || {})
    }

    /// Like [`receive`](Self::receive), but calls `meanwhile` between posting the receive and waiting for it.
    #[inline(always)]
    pub fn receive_around(&self, pattern: Pattern, space: Buffer<P>, meanwhile: impl FnOnce()) -> Finished {
        let op = self.post(&mut self.lock(), pattern, space);
        meanwhile();
        let take = |state: &mut State<P>| state.engine.collect(op);
        // Polling first would turn messages that could have waited in the link into unexpected ones.
        let at_once = take(&mut self.lock());
        Finished::new(at_once.unwrap_or_else(|| self.wait_locked(Awaited::Op(op), take)), pattern.context())
    }

    #[inline(always)]
    pub fn ireceive(&self, pattern: Pattern, space: Buffer<P>) -> Request {
        let mut state = self.lock();
        let op = self.post(&mut state, pattern, space);
        state.generations.of_op(op)
    }

    pub fn iprobe(&self, pattern: Pattern) -> Option<Status> {
        self.test(|| self.lock().engine.probe(pattern).map(Status::from))
    }

    pub fn probe(&self, pattern: Pattern) -> Status {
        self.wait_locked(Awaited::Probe(&pattern), |state| state.engine.probe(pattern).map(Status::from))
    }

    /// A matched probe: only [`receive_message`](Self::receive_message) can then have the message.
    pub fn improbe(&self, pattern: Pattern) -> Option<(Message, Status)> {
        self.test(|| self.lock().match_message(pattern))
    }

    pub fn mprobe(&self, pattern: Pattern) -> (Message, Status) {
        self.wait_locked(Awaited::Probe(&pattern), |state| state.match_message(pattern))
    }

    /// The context that a matched message was sent in.
    pub fn message_context(&self, Message(id): Message) -> Result<u64> {
        let label = self.lock().engine.probed_label(MessageId(id));
        label.map(|label| label.envelope.context).ok_or_else(no_such_message)
    }

    pub fn receive_message(&self, Message(id): Message, space: impl Into<Buffer<P>>) -> Result<Request> {
        let mut state = self.lock();
        let op = state.engine.mrecv(MessageId(id), space.into()).ok_or_else(no_such_message)?;
        self.notify_waiters(&mut state);
        Ok(state.generations.of_op(op))
    }

    /// Waits for a request that the caller made and has shown to no one.
    #[inline(never)]
    pub fn wait_for_own(&self, request: Request) {
        self.wait(request).expect("no one else knows the request");
    }

    #[inline(always)]
    fn post(&self, state: &mut State<P>, pattern: Pattern, space: Buffer<P>) -> Op {
        let op = state.engine.receive(pattern, space);
        self.notify_waiters(state);
        op
    }

    #[inline(never)]
    fn queue_send(
        &self,
        state: &mut State<P>,
        peer: PeerId,
        label: Label,
        data: Buffer<P>,
        mode: Completion,
    ) -> Request {
        let op = state.engine.send(peer, label, data, mode);
        self.notify_waiters(state);
        if state.engine.collect(op).is_some() { Request::SENT } else { state.generations.of_op(op) }
    }
}

impl<P: Platform> State<P> {
    /// A matched probe that makes no progress.
    pub fn match_message(&mut self, pattern: Pattern) -> Option<(Message, Status)> {
        let (MessageId(id), arrival) = self.engine.mprobe(pattern)?;
        Some((Message(id), arrival.into()))
    }
}

fn no_such_message() -> Error {
    Error::new(ErrorClass::Arg, "no such message has been matched; it may have been received already")
}
