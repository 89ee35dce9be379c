//! A request as a future.

use std::pin::Pin;
use std::task::{Context, Poll};

use ferry_protocol::{Failure, Outcome};

use super::{Finished, Kind, Request};
use crate::{Platform, Progress, State};

/// Collects its request. Dropping it early leaves the request outstanding.
pub struct Completing<'a, P: Platform> {
    progress: &'a Progress<P>,
    request: Request,
}

impl<P: Platform> Progress<P> {
    #[inline]
    pub fn completing(&self, request: Request) -> Completing<'_, P> {
        Completing { progress: self, request }
    }

    /// [`Completing`]'s one step, for futures that keep the request themselves.
    #[inline]
    pub fn poll_request(&self, request: Request, context: &mut Context<'_>) -> Poll<Finished> {
        if request.is_sent() {
            return Poll::Ready(Finished::EMPTY);
        }
        let mut state = self.lock();
        match state.collect(request) {
            Ok(Some(finished)) => return Poll::Ready(finished),
            Err(error) => return Poll::Ready(Err(error).into()),
            Ok(None) => {}
        }
        self.await_later(&mut state, request, context);
        Poll::Pending
    }

    /// Waits for a request to end, and leaves it to be collected. An interrupted receive ends here for good.
    pub async fn ending(&self, request: Request) -> Finished {
        std::future::poll_fn(|context| {
            let mut state = self.lock();
            let mut finished = state.peek(request).unwrap_or_else(|error| Some(Err(error).into()));
            if let Kind::Op(op) = request.kind()
                && let Some(failed @ Outcome::Failed(Failure::Unacknowledged)) =
                    finished.as_ref().and_then(|_| state.engine.outcome(op))
            {
                state.engine.cancel(op);
                finished = finished.map(|finished| Finished::new(failed, finished.context));
            }
            if finished.is_none() {
                self.await_later(&mut state, request, context);
            }
            finished.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    #[inline]
    fn await_later(&self, state: &mut State<P>, request: Request, context: &Context<'_>) {
        if !self.is_polling(context)
            && let Ok(Some(active)) = state.active(request)
        {
            if let Kind::Op(op) = active.kind() {
                state.engine.notify(op);
            }
            state.wakers.insert(active, context.waker().clone());
        }
    }
}

impl<P: Platform> Future for Completing<'_, P> {
    type Output = Finished;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Finished> {
        self.progress.poll_request(self.request, context)
    }
}
