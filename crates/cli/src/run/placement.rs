//! Which rank runs on which host.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use ferry_bootstrap::server::LocalRank;
use ferry_bootstrap::wire::MOST_RANKS;

use super::hosts::{self, Host};
use super::options::{Options, Part};
use super::rankfile::Place;
use crate::control::CpuList;
use crate::{ranges, sys};

pub struct Placement {
    pub sites: Vec<PlacedHost>,
    pub size: u32,
    pub universe_size: u32,
    /// Where spawned jobs go.
    pub slots: Vec<Host>,
}

/// A host that has ranks.
#[derive(Default)]
pub struct PlacedHost {
    pub name: String,
    pub ranks: Vec<LocalRank>,
    /// Each rank's, from a rank file.
    pub cpus: Vec<CpuList>,
}

/// The hosts' slots in the order in which ranks take them, round and round.
struct Slots {
    hosts: Vec<(String, usize)>,
    order: Vec<usize>,
    taken: usize,
}

/// Gives each rank a host. `unnamed` are the hosts to use when the command line names none.
pub fn place(options: &Options, unnamed: &[Host]) -> Result<Placement> {
    let mut shared = Slots::new(&hosts_of(&options.parts[0]).unwrap_or_else(|| unnamed.into()), options)?;
    let mut sites: Vec<PlacedHost> = Vec::new();
    let mut site_of = HashMap::new();
    let mut size = 0;
    for (program, part) in options.parts.iter().enumerate() {
        let mut own =
            hosts_of(part).filter(|_| program > 0).map(|hosts| Slots::new(&hosts, options)).transpose()?;
        let slots = own.as_mut().unwrap_or(&mut shared);
        let filed = &options.mapping.rank_file;
        let room = if filed.is_empty() {
            slots.order.len().saturating_sub(slots.taken)
        } else {
            filed.len().saturating_sub(size)
        };
        let count = count_of(part, room, options.parts.len() == 1)?;
        ensure!(size + count <= MOST_RANKS, "a job may have at most {MOST_RANKS} ranks");
        ensure!(
            count <= room || filed.is_empty(),
            "the rank file places {} ranks, and the job has more",
            filed.len()
        );
        ensure!(
            count <= room || !options.mapping.keeps_to_slots,
            "{count} ranks need more than the {room} free slots, and --nooversubscribe forbids that"
        );
        for rank in size..size + count {
            let name = match filed.get(rank).map(|entry| &entry.host) {
                None => slots.take(),
                Some(Place::Named(host)) => &host.name,
                Some(Place::Nth(index)) => slots.nth_host(*index)?,
            };
            let site = *site_of.entry(name.to_ascii_lowercase()).or_insert_with(|| {
                sites.push(PlacedHost { name: name.into(), ..PlacedHost::default() });
                sites.len() - 1
            });
            sites[site].ranks.push(LocalRank { rank: rank as u32, program });
            sites[site].cpus.extend(filed.get(rank).map(|entry| entry.cpus.clone()));
        }
        size += count;
    }
    if options.mapping.numbers_by_host && options.mapping.rank_file.is_empty() {
        number_by_host(&mut sites);
    }
    let slots = shared.hosts.into_iter().map(|(name, slots)| Host { name, slots: Some(slots) }).collect();
    let universe_size = options.universe_size.unwrap_or(size.max(shared.order.len()) as u32);
    Ok(Placement { sites, slots, size: size as u32, universe_size })
}

impl Placement {
    /// The lines that `--display` asks for.
    pub fn describe(&self, options: &Options) -> impl Iterator<Item = String> {
        let slots = self.slots.iter().filter(|_| options.shows_allocation);
        let sites = self.sites.iter().filter(|_| options.shows_map);
        let ranks = |site: &PlacedHost| ranges::describe(site.ranks.iter().map(|local| local.rank as usize));
        let slots = slots.map(|host| format!("{} slots={}", host.name, host.slots.unwrap_or(1)));
        slots.chain(sites.map(move |site| format!("{} has ranks {}", site.name, ranks(site))))
    }
}

/// How many ranks a program gets, with so many slots left.
fn count_of(part: &Part, room: usize, is_alone: bool) -> Result<usize> {
    if part.soft.is_empty() {
        let count = part.count.or(is_alone.then_some(room));
        return count.context("with several programs, give each its count: -n 1 first : -n 3 second");
    }
    let mut allowed = part.soft.iter().copied().filter(|&count| count <= part.count.unwrap_or(count));
    allowed
        .clone()
        .rfind(|&count| count <= room)
        .or(allowed.next())
        .context("-soft allows no count up to that of -n")
}

/// Numbers each program's ranks round the hosts, which keep their counts.
fn number_by_host(sites: &mut [PlacedHost]) {
    let mut seats = Vec::new();
    for site in sites {
        for run in site.ranks.chunk_by_mut(|a, b| a.program == b.program) {
            seats.extend(run.iter_mut().enumerate());
        }
    }
    seats.sort_by_key(|(turn, local)| (local.program, *turn));
    (0..).zip(seats).for_each(|(rank, (_, local))| local.rank = rank);
}

/// A program's hosts. Given both, the list picks hosts, and the file supplies the slots that the list leaves out.
fn hosts_of(part: &Part) -> Option<Vec<Host>> {
    if part.hosts.is_empty() {
        return Some(part.host_file.clone()).filter(|hosts| !hosts.is_empty());
    }
    let filed = |name: &str| part.host_file.iter().find(|host| host.name.eq_ignore_ascii_case(name))?.slots;
    Some(
        part.hosts
            .iter()
            .map(|host| Host { slots: host.slots.or_else(|| filed(&host.name)), ..host.clone() })
            .collect(),
    )
}

impl Slots {
    fn new(listed: &[Host], options: &Options) -> Result<Self> {
        // These rules count hosts, and a scheduler's file repeats a host once for each of its slots.
        let mapping = &options.mapping;
        let merge = mapping.per_host.is_some() || mapping.cyclic;
        let avoided = mapping.avoids_this_host.then(|| hosts::short_name(&sys::host_name()));
        let mut hosts: Vec<(String, usize)> = Vec::new();
        let mut seen = HashMap::new();
        for host in listed
            .iter()
            .filter(|host| avoided.as_ref().is_none_or(|own| *own != hosts::short_name(&host.name)))
        {
            let index = if merge {
                *seen.entry(host.name.to_ascii_lowercase()).or_insert(hosts.len())
            } else {
                hosts.len()
            };
            if index == hosts.len() {
                hosts.push((host.name.clone(), 0));
            }
            let slots = host.slots.filter(|_| !mapping.sequential).unwrap_or(1);
            hosts[index].1 = mapping.per_host.unwrap_or(hosts[index].1 + slots);
        }
        ensure!(!hosts.is_empty(), "-nolocal leaves no host. Name others with --host");
        let total: usize = hosts.iter().map(|(_, slots)| slots).sum();
        ensure!(total <= MOST_RANKS, "the hosts may have at most {MOST_RANKS} slots");
        let all =
            hosts.iter().enumerate().flat_map(|(host, (_, slots))| (0..*slots).map(move |slot| (slot, host)));
        let mut order: Vec<_> = all.collect();
        if mapping.cyclic {
            order.sort_unstable();
        }
        Ok(Self { hosts, order: order.into_iter().map(|(_, host)| host).collect(), taken: 0 })
    }

    /// Counts each host once.
    fn nth_host(&self, index: usize) -> Result<&str> {
        let mut seen = HashSet::new();
        let mut names = self.hosts.iter().map(|(name, _)| name.as_str()).filter(|name| seen.insert(*name));
        names
            .nth(index)
            .with_context(|| format!("the rank file names +n{index}, and the job has fewer hosts"))
    }

    fn take(&mut self) -> &str {
        self.taken += 1;
        &self.hosts[self.order[(self.taken - 1) % self.order.len()]].0
    }
}

#[cfg(test)]
mod tests {
    use super::super::options::of_line;
    use super::*;

    #[test]
    fn ranks_fill_slots_in_order_and_wrap() {
        for (line, expected) in [
            ("x", "hhh"),
            ("-hosts a:2,b x", "aab"),
            ("-n 5 -hosts a:2,b x", "aabaa"),
            ("-n 4 -hosts a,b,A x", "abaa"),
            ("-ppn 2 -hosts a,a,a,b:7 x", "aabb"),
            ("--map-by node -hosts a:3,b,b x", "ababa"),
            ("-hosts a:2,b -n 1 x : -n 2 y", "aab"),
            ("-n 1 -host a x : -n 2 -host b y : -n 1 z", "abba"),
            ("-rr -n 3 -hosts a:3,b:3 x", "aba"),
            ("--pernode -hosts a:3,b:3 x", "ab"),
            ("--map-by seq -hosts a:3,b:3,a x", "aba"),
            ("--rank-by node -n 5 -hosts a:3,b:3 x", "ababa"),
            ("-soft 1,2:64:2 -hosts a:3,b:2 x", "aaab"),
            ("-n 3 -soft 8:2:-3 -hosts a:9 x", "aa"),
            ("-soft 4:9 x", "hhhh"),
        ] {
            let options = of_line(line).unwrap();
            let placement = place(&options, &[Host { name: "h".into(), slots: Some(3) }]).unwrap();
            let mut hosts = vec![""; placement.size as usize];
            for site in &placement.sites {
                site.ranks.iter().for_each(|seat| hosts[seat.rank as usize] = &site.name);
            }
            assert_eq!(hosts.concat(), expected, "{line}");
        }
    }
}
