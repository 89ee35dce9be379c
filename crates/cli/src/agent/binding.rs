//! Which CPUs each rank of a host gets.
//!
//! By default the ranks divide *all* the CPUs between them. Threads then have room, and when two small
//! jobs run at once the kernel can keep them apart.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use ferry_transport::{Cpu, Level};

use crate::control::{Binding, CpuList, CpuRequest, Shortage};
use crate::ranges;

/// Marks, for other Ferry jobs, the cores that this one has pinned ranks to, for as long as it lives.
#[derive(Default)]
pub struct CpuLocks(Vec<UnixDatagram>);

impl CpuLocks {
    /// Marks the CPU as this job's. False if another job has it.
    pub fn try_lock(&mut self, cpu: &Cpu) -> bool {
        let name = SocketAddr::from_abstract_name(format!("ferry-cpu-{}", cpu.number()));
        name.and_then(|name| UnixDatagram::bind_addr(&name)).map(|socket| self.0.push(socket)).is_ok()
    }
}

/// Each rank's CPUs, or `None` to leave the ranks unbound. The error says why the request cannot be met.
pub fn assign(
    allowed: &[Cpu],
    ranks: usize,
    request: &CpuRequest,
    try_lock: impl FnMut(&Cpu) -> bool,
) -> Result<Option<Vec<Vec<Cpu>>>, String> {
    let grain = if request.counts_threads { Level::Thread } else { Level::Core };
    let within = request.within.as_ref().map(|list| select(allowed, list, grain)).transpose()?;
    let cpus = within.as_deref().unwrap_or(allowed);
    // Every rank has the same units if there are too few to go round.
    let overloaded = |count: usize, level| {
        let units = Cpu::units(cpus, level);
        let share = |rank: usize| {
            (0..count).flat_map(|nth| units[(rank * count + nth) % units.len()]).copied().collect()
        };
        (count <= units.len()).then(|| (0..ranks).map(share).collect())
    };
    let assigned = match request.binding {
        Binding::None => None,
        Binding::Share => shares(cpus, ranks),
        Binding::Within(level) => {
            let widen =
                |share: Vec<Cpu>| cpus.iter().filter(|cpu| cpu.shares(&share[0], level)).copied().collect();
            shares(cpus, ranks)
                .map(|shares| shares.into_iter().map(widen).collect())
                .or_else(|| overloaded(1, level))
        }
        Binding::Listed(ref lists) => Some(
            lists
                .iter()
                .cycle()
                .take(ranks)
                .map(|list| select(cpus, list, grain))
                .collect::<Result<_, _>>()?,
        ),
        Binding::Each(count, level) => {
            let pinned = pin(cpus, ranks, count, level, try_lock)
                .or_else(|| overloaded(count, level).filter(|_| request.shortage == Shortage::Overload));
            if pinned.is_none() && request.shortage != Shortage::Unbind {
                return Err(format!(
                    "{ranks} ranks need {} {}, and the job has {} here. Start fewer ranks, or use --bind-to none or \
                     --bind-to core:overload-allowed",
                    ranks.saturating_mul(count),
                    noun(level),
                    Cpu::units(cpus, level).len()
                ));
            }
            pinned
        }
    };
    Ok(assigned.or_else(|| within.map(|cpus| vec![cpus; ranks])))
}

/// The CPUs that a list names, in order.
fn select(cpus: &[Cpu], list: &CpuList, grain: Level) -> Result<Vec<Cpu>, String> {
    fn nth(cpus: &[Cpu], level: Level, index: usize) -> Result<&[Cpu], String> {
        let units = Cpu::units(cpus, level);
        let (noun, count) = (noun(level), units.len());
        units
            .get(index)
            .copied()
            .ok_or(format!("number {index} is not among the job's {count} {noun} there, which count from 0"))
    }
    let mut chosen = Vec::new();
    match list {
        CpuList::Numbers(numbers) => {
            for &number in numbers {
                chosen.push(*cpus.iter().find(|cpu| cpu.number() == number).ok_or_else(|| {
                    format!(
                        "CPU {number} is not among the job's CPUs, {}",
                        ranges::describe(cpus.iter().map(Cpu::number))
                    )
                })?);
            }
        }
        CpuList::Cores(parts) => {
            for (socket, cores) in parts {
                let scope = socket.map_or(Ok(cpus), |socket| nth(cpus, Level::Package, socket))?;
                let Some(cores) = cores else {
                    chosen.extend(scope);
                    continue;
                };
                for &core in cores {
                    chosen.extend(nth(scope, grain, core)?);
                }
            }
        }
    }
    chosen.sort_unstable();
    chosen.dedup();
    Ok(chosen)
}

fn noun(level: Level) -> &'static str {
    match level {
        Level::Package => "sockets",
        Level::Thread => "hardware threads",
        _ => "cores",
    }
}

fn shares(cpus: &[Cpu], ranks: usize) -> Option<Vec<Vec<Cpu>>> {
    let grain =
        [Level::Core, Level::Thread].into_iter().find(|&grain| ranks <= Cpu::units(cpus, grain).len())?;
    Some(divide(cpus, ranks, &Level::ALL[..=grain as usize]))
}

/// Splits along the widest boundaries first. `cpus` has at least `ranks` units of the last level.
fn divide(cpus: &[Cpu], ranks: usize, levels: &[Level]) -> Vec<Vec<Cpu>> {
    let parts = Cpu::units(cpus, levels[0]);
    if ranks <= parts.len() {
        return (0..ranks)
            .map(|rank| parts[rank * parts.len() / ranks..(rank + 1) * parts.len() / ranks].concat())
            .collect();
    }
    let room: Vec<_> = parts.iter().map(|part| Cpu::units(part, levels[levels.len() - 1]).len()).collect();
    let mut counts = vec![0; parts.len()];
    for _ in 0..ranks {
        // The part in which one more rank would have the most room.
        let roomiest =
            (0..parts.len()).min_by(|&a, &b| (room[b] * (counts[a] + 1)).cmp(&(room[a] * (counts[b] + 1))));
        counts[roomiest.unwrap_or(0)] += 1;
    }
    parts.iter().zip(counts).flat_map(|(part, count)| divide(part, count, &levels[1..])).collect()
}

/// Prefers units that no other job has locked, and among them each rank's own share.
fn pin(
    cpus: &[Cpu],
    ranks: usize,
    count: usize,
    level: Level,
    mut try_lock: impl FnMut(&Cpu) -> bool,
) -> Option<Vec<Vec<Cpu>>> {
    let mut unused = Cpu::units(cpus, level);
    if ranks.checked_mul(count)? > unused.len() {
        return None;
    }
    let mut pinned = Vec::new();
    for share in shares(cpus, ranks)? {
        let mut mine = Vec::new();
        for _ in 0..count {
            let start = unused.iter().position(|unit| unit[0] >= share[0]).unwrap_or(0);
            let free = (start..unused.len()).chain(0..start).find(|&index| try_lock(&unused[index][0]));
            mine.extend(unused.remove(free.unwrap_or(start)));
        }
        pinned.push(mine);
    }
    Some(pinned)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use ferry_transport::Topology;

    use super::*;

    /// Two packages of four cores; CPU n + 8 is the second thread of CPU n.
    fn machine() -> Vec<Cpu> {
        Topology::synthetic([2, 1, 1, 4, 1, 2], 1 << 20, 32 << 20).cpus().to_vec()
    }

    fn assign(
        cpus: &[Cpu],
        ranks: usize,
        binding: Binding,
        try_lock: impl FnMut(&Cpu) -> bool,
    ) -> Option<Vec<Vec<Cpu>>> {
        super::assign(cpus, ranks, &CpuRequest { binding, ..CpuRequest::default() }, try_lock).unwrap()
    }

    fn written(shares: Option<Vec<Vec<Cpu>>>) -> String {
        let lists = shares.into_iter().flatten().map(|share| ranges::describe(share.iter().map(Cpu::number)));
        lists.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn shares_follow_packages_and_keep_threads_of_a_core_together() {
        let bound = |ranks, binding| written(assign(&machine(), ranks, binding, |_| true));
        assert_eq!(bound(1, Binding::Share), "0-15");
        assert_eq!(bound(2, Binding::Share), "0-3,8-11 4-7,12-15");
        assert_eq!(bound(3, Binding::Share), "0-1,8-9 2-3,10-11 4-7,12-15");
        assert_eq!(bound(17, Binding::Share), "");
        assert_eq!(bound(3, Binding::Within(Level::Package)), "0-3,8-11 0-3,8-11 4-7,12-15");
        assert_eq!(bound(2, Binding::Each(2, Level::Core)), "0-1,8-9 4-5,12-13");
    }

    #[test]
    fn a_command_line_gets_the_cpus_that_it_names_or_an_error() {
        for (ranks, flags, expected) in [
            (3, "-bind-to user:1+2,5-6", "1-2 5-6 1-2"),
            (2, "--cpu-set 1,4", "1,9 4,12"),
            (2, "--cpu-set 1,4 --bind-to none", "1,4,9,12 1,4,9,12"),
            (2, "--cpu-list 4,1 --bind-to cpu-list:ordered", "4,12 1,9"),
            (2, "--map-by pe-list=2,3:hwtcpus:ordered", "1 9"),
            (2, "--slot-list 1:0-1", "4,12 5,13"),
            (2, "--cpus-per-proc 2 --use-hwthread-cpus", "0,8 4,12"),
            (3, "--map-by slot:pe=4 --bind-to core:overload-allowed", "0-3,8-11 4-7,12-15 0-3,8-11"),
            (9, "--bind-to core:if-supported", ""),
            (9, "--bind-to-core", "9 ranks need 9 cores, and the job has 8"),
            (1, "-bind-to user:16", "CPU 16 is not among the job's CPUs, 0-15"),
            (1, "--slot-list 2:0", "number 2 is not among the job's 2 sockets"),
        ] {
            let request = crate::run::options::of_line(&format!("{flags} x")).unwrap().ranks.cpus;
            match super::assign(&machine(), ranks, &request, |_| true) {
                Ok(shares) => assert_eq!(written(shares), expected, "{flags}"),
                Err(error) => assert!(expected.len() > 30 && error.starts_with(expected), "{flags}: {error}"),
            }
        }
    }

    #[test]
    fn pinned_jobs_avoid_each_other() {
        let mut taken = HashSet::new();
        let mut job = || {
            written(assign(&machine(), 2, Binding::Each(1, Level::Core), |cpu| taken.insert(cpu.number())))
        };
        assert_eq!([job(), job()], ["0,8 4,12", "1,9 5,13"]);
    }

    #[test]
    fn shares_never_overlap_on_any_subset() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let cpus: Vec<_> = machine().into_iter().filter(|_| random.bool()).collect();
            for ranks in 1..=cpus.len() {
                let shares = assign(&cpus, ranks, Binding::Share, |_| true).unwrap();
                assert_eq!(shares.len(), ranks);
                assert!(shares.iter().all(|share| !share.is_empty()));
                assert!(shares.concat().is_sorted_by(|a, b| a < b));
            }
        }
    }
}
