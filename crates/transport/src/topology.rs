//! How a host groups its processors: packages, NUMA nodes, caches and cores. Nothing else reads that from sysfs.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use ferry_settings::parse_size;
use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

/// A set of processors and what they share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    /// Sorted, so that the processors of each unit are side by side.
    cpus: Vec<Cpu>,
    /// By [`Level`]: whether the kernel gave every processor's unit.
    is_known: [bool; LEVELS],
    /// The bytes of one second-level and one third-level cache.
    caches: [Option<usize>; 2],
}

/// The kinds of unit, widest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level {
    /// A socket.
    Package,
    Numa,
    L3,
    L2,
    Core,
    Thread,
}

/// A hardware thread, as the id of its unit at each [`Level`]. A NUMA node's id is its number, and any other
/// unit's is the number of its lowest processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpu([usize; LEVELS]);

const LEVELS: usize = Level::ALL.len();

impl Topology {
    /// The processors that the calling thread may run on. It has none if the kernel will not say.
    pub fn allowed() -> Self {
        Self::of(allowed_cpus())
    }

    /// These processors of this host. Each costs a few reads of sysfs.
    pub fn of(numbers: impl IntoIterator<Item = usize>) -> Self {
        Self::read(Path::new("/sys/devices/system/cpu"), numbers)
    }

    /// A made-up host, in which each unit has `fan_outs[level]` units of the next level: `[2, 4, 4, 8, 1, 1]` is
    /// 2 packages, 8 NUMA nodes and 256 cores. As on Linux, every core's first thread is numbered before any second.
    pub fn synthetic(fan_outs: [usize; LEVELS], l2_bytes: usize, l3_bytes: usize) -> Self {
        let above_threads = &fan_outs[..Level::Thread as usize];
        let cores: usize = above_threads.iter().product();
        let cpu = |number: usize| {
            Cpu(Level::ALL.map(|level| {
                let width = above_threads.iter().skip(level as usize + 1).product::<usize>();
                match level {
                    Level::Thread => number,
                    Level::Numa => number % cores / width,
                    _ => number % cores / width * width,
                }
            }))
        };
        let cpus = (0..fan_outs.iter().product()).map(cpu).collect();
        Self::sorted(cpus, [true; LEVELS], [Some(l2_bytes), Some(l3_bytes)])
    }

    pub fn cpus(&self) -> &[Cpu] {
        &self.cpus
    }

    /// The processors, cut into the units of a level.
    pub fn units(&self, level: Level) -> Vec<&[Cpu]> {
        Cpu::units(&self.cpus, level)
    }

    /// Whether the host says that it has units of this kind.
    pub fn has(&self, level: Level) -> bool {
        self.is_known[level as usize]
    }

    /// The id of the one unit of a level that holds every processor, if there is one.
    pub fn confining_unit(&self, level: Level) -> Option<usize> {
        let first = self.cpus.first().filter(|_| self.has(level))?.unit(level);
        self.cpus.iter().all(|cpu| cpu.unit(level) == first).then_some(first)
    }

    /// The bytes of one [`Level::L2`] or [`Level::L3`] cache, where the kernel says.
    pub fn cache_bytes(&self, level: Level) -> Option<usize> {
        match level {
            Level::L2 => self.caches[0],
            Level::L3 => self.caches[1],
            _ => None,
        }
    }

    fn read(root: &Path, numbers: impl IntoIterator<Item = usize>) -> Self {
        let (mut cpus, mut is_known, mut caches) = (Vec::new(), [true; LEVELS], [None; 2]);
        for number in numbers {
            let folder = root.join(format!("cpu{number}"));
            let text = |file: &str| fs::read_to_string(folder.join(file)).ok();
            let lowest = |file| text(file)?.split([',', '-', '\n']).next()?.parse().ok();
            let core = lowest("topology/thread_siblings_list");
            let ids = [
                lowest("topology/core_siblings_list"),
                numa_node(&folder),
                lowest("cache/index3/shared_cpu_list"),
                // A virtual machine may give each thread of a core a cache of its own.
                lowest("cache/index2/shared_cpu_list").map(|id: usize| id.min(core.unwrap_or(id))),
                core,
                Some(number),
            ];
            is_known = std::array::from_fn(|level| is_known[level] && ids[level].is_some());
            if cpus.is_empty() {
                caches =
                    ["cache/index2/size", "cache/index3/size"].map(|file| parse_size(text(file)?.trim()));
            }
            let unknown = |level| if level == Level::Core { number } else { 0 };
            cpus.push(Cpu(Level::ALL.map(|level| ids[level as usize].unwrap_or(unknown(level)))));
        }
        Self::sorted(cpus, is_known, caches)
    }

    fn sorted(mut cpus: Vec<Cpu>, is_known: [bool; LEVELS], caches: [Option<usize>; 2]) -> Self {
        cpus.sort_unstable();
        Self { is_known: is_known.map(|known| known && !cpus.is_empty()), cpus, caches }
    }
}

/// The bytes of a cache of the first processor that this rank may use. They are read once, when first wanted.
pub(crate) fn own_cache_bytes(level: Level) -> Option<usize> {
    static FIRST: LazyLock<Topology> = LazyLock::new(|| Topology::of(allowed_cpus().take(1)));
    FIRST.cache_bytes(level)
}

/// The size by which shared buffers are made, which is a usual one where the kernel does not say.
pub fn own_l2_bytes() -> usize {
    own_cache_bytes(Level::L2).unwrap_or(1 << 20)
}

impl Level {
    pub const ALL: [Self; 6] = [Self::Package, Self::Numa, Self::L3, Self::L2, Self::Core, Self::Thread];
}

impl Cpu {
    /// The kernel's number for it.
    pub fn number(&self) -> usize {
        self.unit(Level::Thread)
    }

    /// The id of its unit at a level.
    pub fn unit(&self, level: Level) -> usize {
        self.0[level as usize]
    }

    /// Whether both are in one unit of this level and of every wider one.
    pub fn shares(&self, other: &Self, level: Level) -> bool {
        self.0[..=level as usize] == other.0[..=level as usize]
    }

    /// Cuts sorted processors into the units of a level.
    pub fn units(cpus: &[Self], level: Level) -> Vec<&[Self]> {
        cpus.chunk_by(|one, other| one.shares(other, level)).collect()
    }
}

/// The numbers of the processors that the calling thread may run on, in order.
pub(crate) fn allowed_cpus() -> impl Iterator<Item = usize> {
    let mask = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(move |&number| mask.is_set(number))
}

fn numa_node(folder: &Path) -> Option<usize> {
    let mut entries = fs::read_dir(folder).ok()?.flatten();
    entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_synthetic_host_has_the_shape_that_was_asked_for() {
        let host = Topology::synthetic([2, 4, 4, 8, 1, 2], 1 << 20, 32 << 20);
        assert_eq!(Level::ALL.map(|level| host.units(level).len()), [2, 8, 32, 256, 256, 512]);
        assert_eq!(host.units(Level::Core)[9].iter().map(Cpu::number).collect::<Vec<_>>(), [9, 265]);
    }

    #[test]
    fn sysfs_gives_the_units_and_says_which_are_missing() {
        let root = std::env::temp_dir().join(format!("ferry-topology-test-{}", std::process::id()));
        for number in 0..8 {
            let (package, core) = (number % 4 / 2 * 2, number % 4);
            for (file, text) in [
                ("topology/core_siblings_list".into(), format!("{package}-{},{}", package + 1, package + 4)),
                ("topology/thread_siblings_list".into(), format!("{core},{}", core + 4)),
                (format!("node{}/cpulist", package / 2), String::new()),
                ("cache/index2/shared_cpu_list".into(), number.to_string()),
                ("cache/index2/size".into(), "512K".into()),
            ] {
                let path = root.join(format!("cpu{number}/{file}"));
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text + "\n").unwrap();
            }
        }
        let (all, some) = (Topology::read(&root, 0..8), Topology::read(&root, [2, 7]));
        fs::remove_dir_all(root).unwrap();
        assert_eq!(Level::ALL.map(|level| all.units(level).len()), [2, 2, 2, 4, 4, 8]);
        assert_eq!((all.has(Level::L2), all.has(Level::L3)), (true, false));
        assert_eq!((all.cache_bytes(Level::L2), all.cache_bytes(Level::L3)), (Some(512 << 10), None));
        assert_eq!(
            Level::ALL.map(|level| some.confining_unit(level)),
            [Some(2), Some(1), None, None, None, None]
        );
    }
}
