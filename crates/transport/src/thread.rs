//! Threads that stay out of the application's way.

use std::io;
use std::mem::MaybeUninit;
use std::thread::{Builder, JoinHandle};

use ferry_bootstrap::threads;

/// Starts a thread with every signal blocked, so that the application's handlers never run on it.
pub fn spawn_without_signals<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each call fills its set before the next reads it. A new thread inherits the mask.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let thread = Builder::new().name(name.into()).spawn(|| threads::as_own(body));
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    thread.map_err(|error| io::Error::other(ferry_bootstrap::sys::with_remedy(&error)))
}
