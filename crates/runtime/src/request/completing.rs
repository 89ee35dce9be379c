//! A request as a future.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::{Finished, Kind, Request};
use crate::Runtime;

/// Collects its request. Dropping it early leaves the request outstanding.
pub struct Completing<'a> {
    runtime: &'a Runtime,
    request: Request,
}

impl Runtime {
    #[inline]
    pub fn completing(&self, request: Request) -> Completing<'_> {
        Completing { runtime: self, request }
    }

    /// [`Completing`]'s one step, for futures that keep the request themselves.
    #[inline]
    pub fn poll_request(&self, request: Request, context: &mut Context<'_>) -> Poll<Finished> {
        if request == Request::SENT {
            return Poll::Ready(Finished::EMPTY);
        }
        let mut state = self.lock();
        match state.collect(request) {
            Ok(Some(finished)) => return Poll::Ready(finished),
            Err(error) => return Poll::Ready(Err(error).into()),
            Ok(None) => {}
        }
        if !self.is_polling(context)
            && let Ok(Some(active)) = state.active(request)
        {
            if let Kind::Op(op) = active.kind() {
                state.engine.notify(op);
            }
            state.wakers.insert(active, context.waker().clone());
        }
        Poll::Pending
    }
}

impl Future for Completing<'_> {
    type Output = Finished;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Finished> {
        self.runtime.poll_request(self.request, context)
    }
}
