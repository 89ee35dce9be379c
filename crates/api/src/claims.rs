//! Matched probes that wait in the background, for receives of unknown length.
//!
//! The engine has no such operation, so they queue here. One task tries them all, oldest first, after each turn of
//! progress, and so they take messages in the order in which they were started.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use ferry_runtime::{Finished, Runner};

use crate::job::runtime;
use crate::relay::lock;
use crate::request::{Kind, cancelled};
use crate::{Element, Error, Message, Request, Result, Status};

static QUEUE: Mutex<Vec<Claim>> = Mutex::new(Vec::new());
/// Whether the task that serves the queue is running. It changes only under the queue's lock.
static IS_SERVED: AtomicBool = AtomicBool::new(false);

#[derive(Clone)]
pub(crate) struct Claim(Arc<Inner>);

struct Inner {
    comm: ferry_runtime::Comm,
    from: Option<u32>,
    tag: Option<u32>,
    outcome: Mutex<Outcome>,
}

#[derive(Default)]
struct Outcome {
    has_left_queue: bool,
    message: Option<Result<Message>>,
    /// Always one of the runtime's own, so it may be woken under any lock.
    waker: Option<Waker>,
}

#[inline]
pub(crate) fn are_waiting() -> bool {
    IS_SERVED.load(Relaxed)
}

impl Claim {
    pub fn enter(comm: &ferry_runtime::Comm, from: Option<u32>, tag: Option<u32>) -> Self {
        let claim = Self(Arc::new(Inner { comm: comm.clone(), from, tag, outcome: Mutex::default() }));
        let mut queue = lock(&QUEUE);
        queue.push(claim.clone());
        let was_served = IS_SERVED.swap(true, Relaxed);
        drop(queue);
        if !was_served {
            runtime().free(runtime().spawn(0, Runner::Any, serve())).expect("the task was just made");
        }
        claim
    }

    pub fn wait(self) -> Result<Message> {
        runtime().block_on(self.message()).expect("no one else can withdraw it")
    }

    pub fn take_or_leave(self) -> Result<Option<Message>> {
        runtime().test(|| lock(&self.0.outcome).has_left_queue.then_some(()));
        self.withdraw();
        lock(&self.0.outcome).message.take().transpose()
    }

    pub fn into_vec_request<T: Element>(self) -> Request<(Vec<T>, Status)> {
        let slot = Arc::new(Mutex::new(None));
        let (claim, filled) = (self.clone(), slot.clone());
        let raw = runtime().spawn(self.0.comm.context(), Runner::Any, async move {
            let receiving = claim
                .message()
                .await
                .unwrap_or_else(|| Err(cancelled()))
                .and_then(Message::start_receive_vec);
            if let Ok(receiving) = &receiving {
                receiving.ending().await;
            }
            *lock(&filled) = Some(receiving);
            Finished::EMPTY
        });
        Request::new(raw, Kind::Claim(self), move |_| lock(&slot).take().expect("the task has ended")?.wait())
    }

    /// Does nothing if it has its message.
    pub fn withdraw(&self) {
        let mut queue = lock(&QUEUE);
        if let Some(at) = queue.iter().position(|other| Arc::ptr_eq(&self.0, &other.0)) {
            queue.remove(at).settle(None);
        }
    }

    /// `None` if it was withdrawn. Only the runtime may poll it.
    async fn message(&self) -> Option<Result<Message>> {
        std::future::poll_fn(|context| {
            let mut outcome = lock(&self.0.outcome);
            if outcome.has_left_queue {
                return Poll::Ready(outcome.message.take());
            }
            outcome.waker = Some(context.waker().clone());
            Poll::Pending
        })
        .await
    }

    fn settle(&self, message: Option<Result<Message>>) {
        let mut outcome = lock(&self.0.outcome);
        (outcome.has_left_queue, outcome.message) = (true, message);
        outcome.waker.take().into_iter().for_each(Waker::wake);
        // The one that waits may be another thread, asleep, and this is no message that would wake it.
        runtime().wake(runtime().rank());
    }
}

async fn serve() -> Finished {
    let mut is_done = false;
    while !is_done {
        // Each return from `until` counts as progress, which keeps this thread at work for the tasks just woken.
        let look = || {
            let mut queue = lock(&QUEUE);
            let before = queue.len();
            let probes = queue.iter().map(|Claim(claim)| (claim.comm.channel(), claim.from, claim.tag));
            let mut found = runtime().improbe_each(probes).into_iter();
            queue.retain(|claim| {
                let outcome = found.next().and_then(Result::transpose);
                outcome.map(|it| claim.settle(Some(it.map(Message::new).map_err(Error::of)))).is_none()
            });
            is_done = queue.is_empty();
            IS_SERVED.store(!is_done, Relaxed);
            is_done || queue.len() < before
        };
        runtime().until(look).await;
    }
    Finished::EMPTY
}
