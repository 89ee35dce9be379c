//! Which of the process's threads are the application's, and which are Ferry's.

use std::sync::Mutex;

use crate::sys::lock;

/// The kernel's number for a thread.
pub type ThreadId = i32;

static OWN: Mutex<Vec<ThreadId>> = Mutex::new(Vec::new());

pub fn current() -> ThreadId {
    // SAFETY: the call takes nothing. The C library has a function for it only from glibc 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as ThreadId }
}

/// Runs the body of one of Ferry's threads.
pub fn as_own<T>(body: impl FnOnce() -> T) -> T {
    discount(current());
    let result = body();
    lock(&OWN).retain(|thread| *thread != current());
    result
}

/// Leaves a thread out of [`of_application`] for good. It must never call Ferry, or wake a thread that does.
pub fn discount(thread: ThreadId) {
    lock(&OWN).push(thread);
}

/// The threads that are not Ferry's, in order. One of Ferry's that is starting or ending may be among them.
pub fn of_application() -> Option<Vec<ThreadId>> {
    let _stdio = crate::stdio::reserve();
    let number = |entry: std::io::Result<std::fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse().ok();
    let mut threads: Vec<_> =
        std::fs::read_dir("/proc/self/task").ok()?.map(number).collect::<Option<_>>()?;
    // Under the `/proc` of another PID namespace, the numbers are not the ones that threads know.
    let is_ours = std::fs::read_link("/proc/self").ok()?.to_str()?.parse() == Ok(std::process::id());
    let mut own = lock(&OWN);
    // The number of a thread that has ended may be given to another.
    own.retain(|thread| !is_ours || std::fs::exists(format!("/proc/self/task/{thread}")).unwrap_or(true));
    threads.retain(|thread| !own.contains(thread));
    threads.sort_unstable();
    is_ours.then_some(threads)
}
