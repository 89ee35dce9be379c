//! Whether a process whose calls all wait could still wake by itself.
//!
//! A thread is *parked* if it waits, with no time-out, on a futex that only this process can reach. That is how locks,
//! condition variables and joins wait, and so the idle threads of OpenMP and of a BLAS. Any other thread may wake.

use std::fs;
use std::sync::Mutex;

use ferry_bootstrap::threads::{self, ThreadId};
use ferry_progress::Doubt;

use crate::guard::guard;
use crate::site::maps::Mapping;

/// The timers that are tried where the kernel does not list them. It numbers them from 0.
const UNLISTED_TIMERS: i32 = 1024;
const X86_64_FUTEX: libc::c_long = 202;

/// The application's threads before start-up.
pub(crate) struct Before(Option<Vec<(ThreadId, Option<u64>)>>);

/// The parked threads at the last look, with their counts of naps.
#[derive(Default)]
pub(crate) struct ThreadWatch(Mutex<Option<Vec<(ThreadId, u64)>>>);

impl ThreadWatch {
    /// Why the process may go on, given the threads that wait in MPI.
    ///
    /// A thread that has run since the last call is a doubt even if it is parked now. It may only be waiting for the
    /// engine's lock, which the caller holds.
    pub fn doubt(&self, waiting: &[ThreadId]) -> Option<Doubt> {
        let _stdio = ferry_bootstrap::stdio::reserve();
        // Where no thread has run between two looks, there was a moment at which all were parked.
        let (has_timer, parked) = (has_timer(), parked_besides(waiting));
        let before = std::mem::replace(&mut *guard(&self.0), parked.clone());
        match parked.is_some_and(|parked| parked.is_empty() || Some(parked) == before) {
            true => has_timer.then_some(Doubt::Timer),
            false => Some(Doubt::Thread),
        }
    }
}

/// The same for a caller that holds no lock, and has not looked before.
pub(super) fn doubt_now(waiting: &[ThreadId]) -> Option<Doubt> {
    let watch = ThreadWatch::default();
    watch.doubt(waiting);
    watch.doubt(waiting)
}

impl Before {
    pub fn start_up() -> Self {
        let others =
            threads::of_application().map(|all| all.into_iter().filter(|it| *it != threads::current()));
        Self(others.map(|others| others.map(|thread| (thread, naps_of(thread))).collect()))
    }

    /// Counts as Ferry's the threads that PMIx and the fabric's libraries have started since. It cannot tell those from
    /// the application's if another of its threads has run meanwhile.
    pub fn discount_new_threads(self) {
        let (Some(before), Some(now)) = (self.0, threads::of_application()) else { return };
        if before.iter().all(|(thread, naps)| naps.is_some() && naps_of(*thread) == *naps) {
            let is_new = |it: &ThreadId| *it != threads::current() && before.iter().all(|(old, _)| old != it);
            now.into_iter().filter(is_new).for_each(threads::discount);
        }
    }
}

/// Each other thread with its count of naps, if all are parked.
fn parked_besides(waiting: &[ThreadId]) -> Option<Vec<(ThreadId, u64)>> {
    let others = threads::of_application()?.into_iter().filter(|thread| !waiting.contains(thread));
    others.map(|thread| Some((thread, naps_of(thread).filter(|_| is_parked(thread))?))).collect()
}

/// How often a thread has left its processor, if it now sleeps or has ended.
fn naps_of(thread: ThreadId) -> Option<u64> {
    let status = read(thread, "status")?;
    let field = |name| Some(status.split_once(name)?.1.lines().next()?.trim());
    field("\nState:")?.starts_with(['S', 'Z']).then_some(())?;
    field("\nvoluntary_ctxt_switches:")?.parse().ok()
}

fn is_parked(thread: ThreadId) -> bool {
    let Some((address, is_private)) =
        read(thread, "syscall").and_then(|call| endless_futex(&call, futex_number()))
    else {
        return read(thread, "status").is_some_and(|status| status.contains("\nState:\tZ"));
    };
    let holds = |it: Mapping<'_>| it.range.contains(&address) && it.is_private;
    is_private
        || read(thread, "maps")
            .is_some_and(|maps| maps.lines().filter_map(|it| Mapping::parse(it.as_bytes())).any(holds))
}

/// Under an emulator the kernel has another processor's numbers. Its number for this very `read` tells whose.
fn futex_number() -> libc::c_long {
    match read(threads::current(), "syscall").as_ref().and_then(|call| call.split(' ').next()) {
        Some("0") => X86_64_FUTEX,
        _ => libc::SYS_futex,
    }
}

/// Reads a system call with its arguments. For a futex wait with no time-out, gives the address and whether the call
/// says that it is private.
fn endless_futex(call: &str, futex: libc::c_long) -> Option<(usize, bool)> {
    let (number, arguments) = call.split_once(' ')?;
    let mut arguments =
        arguments.split(' ').map(|word| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let (address, operation, time_out) = (arguments.next()??, arguments.next()?? as i32, arguments.nth(1)??);
    let command = operation & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
    let waits = number.parse() == Ok(futex) && matches!(command, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET);
    (waits && time_out == 0).then_some((address, operation & libc::FUTEX_PRIVATE_FLAG != 0))
}

/// Whether `alarm`, `setitimer` or a POSIX timer is armed. The interval timers that count processor time are profilers'.
fn has_timer() -> bool {
    let timers: Vec<i32> = match fs::read_to_string("/proc/self/timers") {
        Ok(list) => list.lines().filter_map(|line| line.strip_prefix("ID: ")?.parse().ok()).collect(),
        Err(_) => (0..UNLISTED_TIMERS).collect(),
    };
    let is_armed = |call, timer: i32| {
        // An interval, and then the time that is left, each in two words.
        let mut times = [0i64; 4];
        // SAFETY: both calls write just that.
        unsafe { libc::syscall(call, timer, times.as_mut_ptr()) == 0 && times != [0; 4] }
    };
    is_armed(libc::SYS_getitimer, libc::ITIMER_REAL)
        || timers.into_iter().any(|timer| is_armed(libc::SYS_timer_gettime, timer))
}

fn read(thread: ThreadId, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/self/task/{thread}/{file}")).ok()?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_futex_wait_with_no_time_out_parks() {
        let call = |rest: &str| endless_futex(&format!("202 0x10 {rest} 0x0 0x0 0x7ffc 0x7f12\n"), 202);
        assert_eq!([call("0x189 0x0 0x0"), call("0x109 0x5 0x0")], [Some((16, true)), Some((16, false))]);
        assert_eq!([call("0x89 0x0 0x7ffc"), call("0x81 0x1 0x0")], [None, None]);
        assert_eq!([endless_futex("running\n", 202), endless_futex("7 0x10 0x0 0x0 0x0", 202)], [None, None]);
    }
}
