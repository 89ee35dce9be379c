//! Sends, receives and probes, by peer id and context.

use ferry_protocol::{Label, MessageId, Op, Outcome, PeerId, Selector, SendMode};

use crate::{
    Awaited, Buffer, Error, ErrorClass, Finished, Platform, Progress, Request, Result, State, Status,
};

/// A message that a matched probe has set aside. Checked on use, like a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message(pub u32);

impl<P: Platform> Progress<P> {
    #[inline(always)]
    pub fn send(&self, peer: PeerId, label: Label, data: Buffer<P>, mode: SendMode) -> Result<()> {
        let request = self.isend(peer, label, data, mode);
        if request == Request::SENT { Ok(()) } else { self.wait_for_own(request) }
    }

    /// Gives [`Request::SENT`] if the send has already succeeded.
    #[inline(always)]
    pub fn isend(&self, peer: PeerId, label: Label, data: Buffer<P>, mode: SendMode) -> Request {
        let mut state = self.lock();
        if mode == SendMode::Standard && state.engine.try_send(peer, &label, &data) {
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
    pub fn receive(&self, selector: impl Into<Selector>, space: Buffer<P>) -> Finished {
        self.receive_around(selector, space, || {})
    }

    /// Like [`receive`](Self::receive), but calls `meanwhile` between posting the receive and waiting for it.
    #[inline(always)]
    pub fn receive_around(
        &self,
        selector: impl Into<Selector>,
        space: Buffer<P>,
        meanwhile: impl FnOnce(),
    ) -> Finished {
        let selector = selector.into();
        let op = self.post(&mut self.lock(), selector, space);
        meanwhile();
        let take = |state: &mut State<P>| state.engine.collect(op);
        // Polling first would turn messages that could have waited in the link into unexpected ones.
        let at_once = take(&mut self.lock());
        Finished::new(
            at_once.unwrap_or_else(|| self.wait_locked(Awaited::Op(op), take)),
            selector.pattern.context(),
        )
    }

    #[inline(always)]
    pub fn ireceive(&self, selector: impl Into<Selector>, space: Buffer<P>) -> Request {
        let mut state = self.lock();
        let op = self.post(&mut state, selector.into(), space);
        state.generations.of_op(op)
    }

    pub fn iprobe(&self, selector: impl Into<Selector>) -> Result<Option<Status>> {
        let selector = selector.into();
        self.test(|| self.lock().find_message(selector).transpose()).transpose()
    }

    pub fn probe(&self, selector: impl Into<Selector>) -> Result<Status> {
        let selector = selector.into();
        self.wait_locked(Awaited::Probe(&selector.pattern), |state| state.find_message(selector).transpose())
    }

    /// A matched probe: only [`receive_message`](Self::receive_message) can then have the message.
    pub fn improbe(&self, selector: impl Into<Selector>) -> Result<Option<(Message, Status)>> {
        let selector = selector.into();
        self.test(|| self.lock().match_message(selector).transpose()).transpose()
    }

    pub fn mprobe(&self, selector: impl Into<Selector>) -> Result<(Message, Status)> {
        let selector = selector.into();
        self.wait_locked(Awaited::Probe(&selector.pattern), |state| state.match_message(selector).transpose())
    }

    /// Starts a matched probe that takes its turn among the posted receives, and stores nothing in `unused`. Once it
    /// has ended, take its [message](Self::probed_by) before collecting it.
    pub fn post_mprobe(&self, selector: impl Into<Selector>, unused: Buffer<P>) -> Request {
        let mut state = self.lock();
        let op = state.engine.post_mprobe(selector, unused);
        self.notify_waiters(&mut state);
        state.generations.of_op(op)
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

    /// Waits for a request that the caller made and has shown to no one, and gives its error.
    #[inline(never)]
    pub fn wait_for_own(&self, request: Request) -> Result<()> {
        self.wait(request)?.error.map_or(Ok(()), Err)
    }

    #[inline(always)]
    fn post(&self, state: &mut State<P>, selector: Selector, space: Buffer<P>) -> Op {
        let op = state.engine.receive(selector, space);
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
        mode: SendMode,
    ) -> Request {
        let op = state.engine.send(peer, label, data, mode);
        self.notify_waiters(state);
        if state.engine.outcome(op) != Some(Outcome::Sent) {
            return state.generations.of_op(op);
        }
        state.engine.release(op);
        Request::SENT
    }
}

impl<P: Platform> State<P> {
    /// A matched probe that makes no progress.
    fn match_message(&mut self, selector: Selector) -> Result<Option<(Message, Status)>> {
        match self.engine.mprobe(selector.pattern) {
            Some((MessageId(id), arrival)) => Ok(Some((Message(id), arrival.into()))),
            None => self.no_message(selector),
        }
    }

    #[inline(always)]
    fn find_message(&mut self, selector: Selector) -> Result<Option<Status>> {
        match self.engine.probe(selector.pattern) {
            Some(arrival) => Ok(Some(arrival.into())),
            None => self.no_message(selector),
        }
    }

    #[inline(always)]
    fn no_message<T>(&self, selector: Selector) -> Result<Option<T>> {
        self.engine.obstacle(selector).map_or(Ok(None), |failure| Err(Error::failed(failure)))
    }
}

fn no_such_message() -> Error {
    Error::new(ErrorClass::Arg, "no such message has been matched; it may have been received already")
}
