//! Threads that stay out of the application's way.

use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{Builder, JoinHandle};

/// Those that have started, and have not begun to end.
static OWN_THREADS: AtomicUsize = AtomicUsize::new(0);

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
    let thread = Builder::new().name(name.into()).spawn(|| {
        OWN_THREADS.fetch_add(1, SeqCst);
        let result = body();
        OWN_THREADS.fetch_sub(1, SeqCst);
        result
    });
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    thread.map_err(|error| io::Error::other(ferry_bootstrap::sys::with_remedy(&error)))
}

/// Leaves out of [`application_threads`] one that lasts as long as the process and never calls Ferry.
pub fn discount_thread() {
    OWN_THREADS.fetch_add(1, SeqCst);
}

/// How many of this process's threads are not Ferry's. One that is starting or ending may be counted too.
pub fn application_threads() -> Option<usize> {
    let own_before = OWN_THREADS.load(SeqCst);
    let status = std::fs::read("/proc/self/status").ok()?;
    let threads =
        String::from_utf8_lossy(&status).split_once("\nThreads:")?.1.lines().next()?.trim().parse::<usize>();
    threads.ok()?.checked_sub(own_before.min(OWN_THREADS.load(SeqCst)))
}
