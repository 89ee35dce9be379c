//! Fails a peer or a context, and ends the waits and futures that depend on it.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use ferry_protocol::{Breach, PeerId};

use crate::{Error, Platform, Progress, Result, State};

impl<P: Platform> Progress<P> {
    /// Fails every operation with a peer, now and later. The peer must have ended or be cut off.
    pub fn fail_peer(&self, peer: PeerId) {
        let mut state = self.lock();
        state.engine.fail_peer(peer);
        self.notify_waiters(&mut state);
    }

    /// Fails every operation in a communicator's context, now and later, or only its collectives.
    pub fn fail_context(&self, context: u64, breach: Breach) {
        let mut state = self.lock();
        state.engine.fail_context(context, breach);
        self.notify_waiters(&mut state);
    }

    /// Whether any peer or context has failed.
    #[inline(always)]
    pub fn has_failures(&self) -> bool {
        self.shared.has_failures.load(Relaxed)
    }

    /// Has a wait leave an interrupted receive's request pending, with [`ProcFailedPending`](crate::ErrorClass::ProcFailedPending).
    /// Otherwise the receive is withdrawn.
    pub fn keep_pending_receives(&self) {
        self.lock().keeps_pending_receives = true;
    }

    /// Gives an error if the context or the peer has failed. It takes no lock until something has.
    #[inline(always)]
    pub fn check_alive(&self, context: u64, peer: Option<PeerId>) -> Result<()> {
        if self.has_failures() { self.look_up_failure(context, peer) } else { Ok(()) }
    }

    /// Polls a future until it ends or the context's collectives fail, and never after that.
    ///
    /// The error comes only once every operation of a collective has ended, so the future may then be dropped with
    /// the buffers that it owns. It should free its requests as it is dropped.
    #[inline(always)]
    pub fn unless_failed<T>(
        &self,
        context: u64,
        mut future: Pin<&mut impl Future<Output = T>>,
    ) -> impl Future<Output = Result<T>> {
        let context = context | 1;
        std::future::poll_fn(move |task| {
            if self.check_alive(context, None).is_ok()
                && let Poll::Ready(output) = future.as_mut().poll(task)
            {
                return Poll::Ready(Ok(output));
            }
            match self.check_alive(context, None) {
                Ok(()) => Poll::Pending,
                Err(error) => self.poll_quiet(context, task).map(|()| Err(error)),
            }
        })
    }

    #[cold]
    #[inline(never)]
    fn look_up_failure(&self, context: u64, peer: Option<PeerId>) -> Result<()> {
        self.lock().check_alive(context, peer)
    }

    /// Ready once no operation in the context is under way.
    #[cold]
    fn poll_quiet(&self, context: u64, task: &mut Context<'_>) -> Poll<()> {
        let is_quiet = || self.lock().engine.operations().all(|it| it.ended || it.aim.context() != context);
        std::pin::pin!(self.until(is_quiet)).poll(task)
    }
}

impl<P: Platform> State<P> {
    /// Gives an error if the context or the peer has failed.
    #[inline(always)]
    pub fn check_alive(&self, context: u64, peer: Option<PeerId>) -> Result<()> {
        self.engine.failure(context, peer).map_or(Ok(()), |failure| Err(Error::failed(failure)))
    }
}
