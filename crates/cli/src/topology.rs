//! The CPUs that this process may use, and how the machine groups them.

use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::control::Level;

/// Which package, NUMA node, last-level cache, core and thread a CPU is, indexed by [`Level`].
/// Sorting puts neighbours side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpu(pub [usize; 5]);

impl Cpu {
    /// The kernel's number for it.
    pub fn number(&self) -> usize {
        self.0[Level::Thread as usize]
    }

    pub fn shares(&self, other: &Self, level: Level) -> bool {
        self.0[..=level as usize] == other.0[..=level as usize]
    }
}

/// Sorted. Empty if the kernel will not say.
pub fn allowed() -> Vec<Cpu> {
    let Ok(mask) = sched_getaffinity(Pid::from_raw(0)) else { return Vec::new() };
    let mut cpus: Vec<_> =
        (0..CpuSet::count()).filter(|&n| mask.is_set(n) == Ok(true)).map(describe).collect();
    cpus.sort_unstable();
    cpus
}

/// Sorted CPUs, cut into the units of a level.
pub fn units(cpus: &[Cpu], level: Level) -> Vec<&[Cpu]> {
    cpus.chunk_by(|a, b| a.shares(b, level)).collect()
}

fn describe(number: usize) -> Cpu {
    let folder = format!("/sys/devices/system/cpu/cpu{number}");
    // A group is known by the first CPU in its list.
    let first_in = |file: &str| {
        let list = fs::read_to_string(format!("{folder}/{file}")).ok()?;
        list.split([',', '-', '\n']).next()?.parse().ok()
    };
    let node = fs::read_dir(&folder)
        .into_iter()
        .flatten()
        .flatten()
        .find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok());
    Cpu([
        first_in("topology/core_siblings_list").unwrap_or(0),
        node.unwrap_or(0),
        first_in("cache/index3/shared_cpu_list").unwrap_or(0),
        first_in("topology/thread_siblings_list").unwrap_or(number),
        number,
    ])
}
