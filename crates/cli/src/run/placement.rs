//! Which rank runs on which host.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use ferry_bootstrap::server::LocalRank;
use ferry_bootstrap::wire::MOST_RANKS;

use super::hosts::Host;
use super::options::{Options, Part};

pub struct Placement {
    pub sites: Vec<PlacedHost>,
    pub size: u32,
    pub universe_size: u32,
    /// Where spawned jobs go.
    pub slots: Vec<Host>,
}

/// A host that has ranks.
pub struct PlacedHost {
    pub name: String,
    pub ranks: Vec<LocalRank>,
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
        let count = part.count.or((options.parts.len() == 1).then_some(slots.order.len()));
        let count = count.context("with several programs, give each its count: -n 1 first : -n 3 second")?;
        ensure!(size + count <= MOST_RANKS, "a job may have at most {MOST_RANKS} ranks");
        for rank in size..size + count {
            let name = slots.take();
            let site = *site_of.entry(name.to_ascii_lowercase()).or_insert_with(|| {
                sites.push(PlacedHost { name: name.into(), ranks: Vec::new() });
                sites.len() - 1
            });
            sites[site].ranks.push(LocalRank { rank: rank as u32, program });
        }
        size += count;
    }
    let slots = shared.hosts.into_iter().map(|(name, slots)| Host { name, slots: Some(slots) }).collect();
    Ok(Placement { sites, slots, size: size as u32, universe_size: size.max(shared.order.len()) as u32 })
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
        let merge = options.per_host.is_some() || options.cyclic;
        let mut hosts: Vec<(String, usize)> = Vec::new();
        let mut seen = HashMap::new();
        for host in listed {
            let index = if merge {
                *seen.entry(host.name.to_ascii_lowercase()).or_insert(hosts.len())
            } else {
                hosts.len()
            };
            if index == hosts.len() {
                hosts.push((host.name.clone(), 0));
            }
            hosts[index].1 = options.per_host.unwrap_or(hosts[index].1 + host.slots.unwrap_or(1));
        }
        let total: usize = hosts.iter().map(|(_, slots)| slots).sum();
        ensure!(total <= MOST_RANKS, "the hosts may have at most {MOST_RANKS} slots");
        let all =
            hosts.iter().enumerate().flat_map(|(host, (_, slots))| (0..*slots).map(move |slot| (slot, host)));
        let mut order: Vec<_> = all.collect();
        if options.cyclic {
            order.sort_unstable();
        }
        Ok(Self { hosts, order: order.into_iter().map(|(_, host)| host).collect(), taken: 0 })
    }

    fn take(&mut self) -> &str {
        self.taken += 1;
        &self.hosts[self.order[(self.taken - 1) % self.order.len()]].0
    }
}

#[cfg(test)]
mod tests {
    use super::super::options::{Request, parse};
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
        ] {
            let words: Vec<_> = line.split(' ').map(Into::into).collect();
            let Request::Run(options) = parse(&words).unwrap() else { panic!() };
            let placement = place(&options, &[Host { name: "h".into(), slots: Some(3) }]).unwrap();
            let mut hosts = vec![""; placement.size as usize];
            for site in &placement.sites {
                site.ranks.iter().for_each(|seat| hosts[seat.rank as usize] = &site.name);
            }
            assert_eq!(hosts.concat(), expected, "{line}");
        }
    }
}
