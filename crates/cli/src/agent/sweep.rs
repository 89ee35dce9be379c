//! Kills every process that the ranks have left behind.
//!
//! The agent is a subreaper, so a process whose parent dies becomes its child, even after `setsid`.
//! Killing children until there are none therefore reaches every descendant, and nothing else.

use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::sys::{self, Reaped};

/// How long to keep trying. A process that is stuck in the kernel, or is another user's, may never go.
const GIVE_UP: Duration = Duration::from_secs(10);

/// Makes this process a subreaper. qemu-user refuses that: jobs still run there, but a process that a rank has detached outlives them.
pub fn adopt_orphans() {
    let _ = prctl::set_child_subreaper(true);
}

pub fn sweep() {
    let start = Instant::now();
    while start.elapsed() < GIVE_UP {
        match sys::reap() {
            Reaped::NoChildren => return,
            Reaped::Child(..) => continue,
            Reaped::NoneYet => {}
        }
        for child in children() {
            let _ = kill(child, Signal::SIGKILL);
        }
        thread::sleep(Duration::from_millis(2) + start.elapsed() / 8);
    }
}

fn children() -> Vec<Pid> {
    let me = std::process::id();
    if !ferry_bootstrap::sys::proc_is_ours() {
        return Vec::new();
    }
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| ferry_bootstrap::sys::parent_of(pid) == Some(me))
        .map(|pid| Pid::from_raw(pid as i32))
        .collect()
}
