//! How much memory this process could still get: from its host, its cgroups and its `ulimit -v`.

use std::path::{Path, PathBuf};

/// Some memory, and how much of it is unused or is cache that the kernel can drop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Pool {
    size: u64,
    available: u64,
}

/// The files of one version of cgroups.
struct Cgroups {
    file_system: &'static str,
    /// Its name in `/proc/self/cgroup`, and among the options of its mount. Version 2 has none.
    controller: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    /// The keys of `memory.stat` that count the page cache.
    cache: [&'static str; 2],
}

const VERSIONS: [Cgroups; 2] = [
    Cgroups {
        file_system: "cgroup",
        controller: "memory",
        limits: &["memory.limit_in_bytes"],
        usage: "memory.usage_in_bytes",
        cache: ["total_active_file", "total_inactive_file"],
    },
    Cgroups {
        file_system: "cgroup2",
        controller: "",
        limits: &["memory.max", "memory.high"],
        usage: "memory.current",
        cache: ["active_file", "inactive_file"],
    },
];

/// The most that a budget may become, when it has `held` bytes now and `ranks` ranks share the host.
///
/// It is at most an equal share of each pool, and adds at most an equal share of what is available, so all ranks
/// may grow at once. `root` is `/` except in tests.
pub(super) fn budget_ceiling(root: &Path, held: usize, ranks: usize) -> usize {
    let Some(host) = host(root) else { return held };
    let shared = VERSIONS.iter().flat_map(|version| version.pools(root)).chain([host]);
    let shares = shared.map(|pool| pool.share(held as u64, ranks as u64));
    // A table that grows takes twice its addresses for a moment.
    let addresses = address_space(root).map(|pool| pool.share(held as u64, 2));
    shares.chain(addresses).min().map_or(held, |least| least as usize)
}

impl Pool {
    /// A sixteenth is left to the kernel and the program.
    fn share(self, held: u64, ranks: u64) -> u64 {
        let reserve = self.size / 16;
        ((self.size - reserve) / ranks).min(held + self.available.saturating_sub(reserve) / ranks)
    }
}

impl Cgroups {
    /// One pool for each limit on this process's cgroup and on the ancestors that it can see.
    fn pools(&self, root: &Path) -> Vec<Pool> {
        let Some((mount, own)) = self.place(root) else { return Vec::new() };
        own.ancestors().filter_map(|group| self.pool(&mount.join(group))).collect()
    }

    /// Where the hierarchy is mounted, and this process's cgroup below that.
    fn place(&self, root: &Path) -> Option<(PathBuf, PathBuf)> {
        let has_controller = |list: &str| list.split(',').any(|name| name == self.controller);
        let groups = read(&root.join("proc/self/cgroup"))?;
        let mut entries = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (_, own) = entries.find(|(controllers, _)| has_controller(controllers))?;
        read(&root.join("proc/self/mountinfo"))?.lines().find_map(|line| {
            let (mount, source) = line.split_once(" - ")?;
            let (mount, source): (Vec<_>, Vec<_>) = (mount.split(' ').collect(), source.split(' ').collect());
            let ([_, _, _, top, point, ..], [file_system, _, options]) = (&mount[..], &source[..]) else {
                return None;
            };
            let is_ours =
                *file_system == self.file_system && (self.controller.is_empty() || has_controller(options));
            let below = Path::new(own).strip_prefix(top).ok().filter(|_| is_ours)?;
            Some((root.join(point.trim_start_matches('/')), below.into()))
        })
    }

    fn pool(&self, group: &Path) -> Option<Pool> {
        let number = |name: &&str| read(&group.join(name))?.trim().parse::<u64>().ok();
        let size = self.limits.iter().filter_map(number).min()?;
        let statistics = read(&group.join("memory.stat")).unwrap_or_default();
        let cache = self.cache.iter().filter_map(|key| field(&statistics, key)).sum();
        let used = number(&self.usage).unwrap_or(0).saturating_sub(cache);
        Some(Pool { size, available: size.saturating_sub(used) })
    }
}

fn host(root: &Path) -> Option<Pool> {
    let text = read(&root.join("proc/meminfo"))?;
    Some(Pool { size: field(&text, "MemTotal:")? << 10, available: field(&text, "MemAvailable:")? << 10 })
}

fn address_space(root: &Path) -> Option<Pool> {
    let size = field(&read(&root.join("proc/self/limits"))?, "Max address space")?;
    let used = field(&read(&root.join("proc/self/status"))?, "VmSize:")? << 10;
    Some(Pool { size, available: size.saturating_sub(used) })
}

/// The number after `key`, on the line that starts with it.
fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

fn read(path: &Path) -> Option<String> {
    std::fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: (&str, &str) =
        ("proc/meminfo", "MemTotal:  16000 kB\nMemFree:  10 kB\nMemAvailable:  9000 kB\n");

    fn ceiling(name: &str, files: &[(&str, &str)], held: usize) -> usize {
        let root = std::env::temp_dir().join(format!("ferry-memory-{}-{name}", std::process::id()));
        for (path, text) in files {
            std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            std::fs::write(root.join(path), text).unwrap();
        }
        let ceiling = budget_ceiling(&root, held, 4);
        std::fs::remove_dir_all(root).unwrap();
        ceiling
    }

    #[test]
    fn a_rank_gets_its_share_of_what_is_available_up_to_its_share_of_the_host() {
        assert_eq!(ceiling("host", &[HOST], 100 << 10), 2100 << 10);
        assert_eq!(ceiling("host", &[HOST], 3000 << 10), 3750 << 10);
    }

    #[test]
    fn an_ancestors_limit_counts_in_version_2_and_its_cache_does_not() {
        let files = [
            HOST,
            ("proc/self/cgroup", "0::/job/step/task\n"),
            (
                "proc/self/mountinfo",
                "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n",
            ),
            ("sys/fs/cgroup/job/step/task/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "3200\n"),
            ("sys/fs/cgroup/job/memory.high", "1600\n"),
            ("sys/fs/cgroup/job/memory.current", "1000\n"),
            ("sys/fs/cgroup/job/memory.stat", "anon 700\ninactive_file 200\nactive_file 100\n"),
        ];
        assert_eq!(ceiling("v2", &files, 0), 200);
    }

    #[test]
    fn a_container_sees_version_1_mounted_at_its_own_cgroup() {
        let mounts = "1 0 0:1 /box /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n\
                      2 0 0:2 /box /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";
        let files = [
            HOST,
            ("proc/self/cgroup", "5:cpu:/box\n4:memory:/box/rank\n0::/\n"),
            ("proc/self/mountinfo", mounts),
            ("sys/fs/cgroup/memory/rank/memory.limit_in_bytes", "9223372036854771712\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1600\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 300\n"),
        ];
        assert_eq!(ceiling("v1", &files, 0), 200);
    }
}
