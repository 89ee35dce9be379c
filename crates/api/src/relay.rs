//! Wakes an executor's task when a request ends.
//!
//! The runtime calls wakers under its lock, where a program's waker could deadlock: it may poll its future at
//! once, or drop it. So the runtime wakes a task of its own, which runs with no lock held and passes the news on.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use ferry_runtime::{Finished, Runner};

use crate::job::{runtime, without_unwinding};

pub(crate) struct Relay {
    /// The request must not be collected while this still watches it, since its number would be used again.
    pub task: ferry_runtime::Request,
    news: Arc<Mutex<News>>,
}

#[derive(Default)]
struct News {
    ended: Option<Finished>,
    waker: Option<Waker>,
}

impl Relay {
    pub fn start(watched: ferry_runtime::Request) -> Self {
        let news = Arc::<Mutex<News>>::default();
        let told = news.clone();
        let task = runtime().spawn(0, Runner::Any, async move {
            let ended = Some(runtime().ending(watched).await);
            let waker = std::mem::replace(&mut *lock(&told), News { ended, waker: None }).waker;
            without_unwinding(|| waker.into_iter().for_each(Waker::wake));
            Finished::EMPTY
        });
        // The executor may now sleep, and make no further call.
        runtime().summon_helper();
        Self { task, news }
    }

    pub fn has_ended(&self) -> bool {
        lock(&self.news).ended.is_some()
    }

    /// How the request ended. Watching withdraws a receive that a death has interrupted, so only this tells why.
    pub fn outcome(&self) -> Option<Finished> {
        lock(&self.news).ended.clone()
    }

    /// Replaces the waker, and tells whether the request has ended. No waker is cloned or dropped under the lock.
    pub fn notify(&self, mut waker: Option<Waker>) -> bool {
        let mut news = lock(&self.news);
        if news.ended.is_none() {
            std::mem::swap(&mut news.waker, &mut waker);
        }
        news.ended.is_some()
    }
}

/// No code under these locks leaves a half-made change behind when it panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
