//! The rules of `--map-by`, `--bind-to` and their like.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ferry_bootstrap::wire::MOST_RANKS;
use ferry_transport::{Level, Topology};

use super::Options;
use crate::control::{Binding, CpuList, Shortage};
use crate::ranges;
use crate::run::hosts::count;
use crate::run::rankfile;

/// How ranks are dealt to hosts.
#[derive(Default)]
pub struct Mapping {
    pub per_host: Option<usize>,
    /// One rank to each host in turn, rather than each host's slots at once.
    pub cyclic: bool,
    /// Each mention of a host is one slot.
    pub sequential: bool,
    /// The ranks are numbered round the hosts, once each host has its count.
    pub numbers_by_host: bool,
    pub avoids_this_host: bool,
    pub keeps_to_slots: bool,
    pub rank_file: Vec<rankfile::Entry>,
    cores_each: Option<usize>,
    /// The ranks take the cores of `--cpu-set` in the order given.
    ordered: bool,
}

impl Options {
    pub(super) fn map_by(&mut self, rule: &str) -> Result<()> {
        // A comma separates modifiers too, except in a list of cores or a file's name.
        let has_value =
            |word: &str| ["pe-list=", "file="].iter().any(|name| word.to_ascii_lowercase().starts_with(name));
        let mut words =
            rule.split(':').flat_map(|word| word.split(move |c| c == ',' && !has_value(word))).peekable();
        let unit = words.next_if(|word| !word.contains('=')).unwrap_or_default().to_ascii_lowercase();
        match unit.as_str() {
            "node" => self.mapping.cyclic = true,
            "seq" => self.mapping.sequential = true,
            "ppr" => {
                let each = count(words.next().unwrap_or_default())?;
                let unit = words.next().context("write ppr:COUNT:node or ppr:COUNT:socket")?;
                let units = match unit.to_ascii_lowercase().as_str() {
                    "node" | "board" => 1,
                    unit => Topology::allowed().units(level(unit)?).len().max(1),
                };
                self.mapping.per_host = Some(each * units);
            }
            "" | "slot" | "board" | "none" | "rankfile" => {}
            // Shares already spread a host's ranks evenly over its sockets and cores.
            unit => drop(level(unit).context("the rule is not slot, node, seq, rankfile or ppr")?),
        }
        for modifier in words {
            let (name, value) = modifier.split_once('=').unwrap_or((modifier, ""));
            match (name.to_ascii_lowercase().as_str(), unit.as_str()) {
                ("pe", _) => self.mapping.cores_each = Some(count(value)?),
                ("pe-list", _) => self.ranks.cpus.within = Some(cores(value)?),
                ("file", "rankfile") => self.mapping.rank_file = rankfile::read(Path::new(value))?,
                ("file", "seq") => self.default_hosts = crate::run::hosts::read_file(Path::new(value))?,
                ("ordered", _) => self.mapping.ordered = true,
                ("oversubscribe", _) => self.oversubscribe(true),
                ("nooversubscribe", _) => self.oversubscribe(false),
                ("nolocal", _) => self.mapping.avoids_this_host = true,
                ("hwtcpus", _) => self.ranks.cpus.counts_threads = true,
                ("span" | "corecpus" | "inherit" | "noinherit", _) => {}
                _ => bail!("the modifier {modifier:?} is not supported"),
            }
        }
        ensure!(unit != "rankfile" || !self.mapping.rank_file.is_empty(), "write rankfile:file=FILE");
        Ok(())
    }

    pub(super) fn oversubscribe(&mut self, is_allowed: bool) {
        self.mapping.keeps_to_slots = !is_allowed;
        let shortage = &mut self.ranks.cpus.shortage;
        if !matches!(shortage, Shortage::Unbind) {
            *shortage = if is_allowed { Shortage::Overload } else { Shortage::Fail };
        }
    }

    pub(super) fn bind_to(&mut self, rule: &str) -> Result<()> {
        let request = &mut self.ranks.cpus;
        if let Some(sets) = rule.strip_prefix("user:") {
            let numbers = |set: &str| ranges::parse(&set.replace('+', ",")).map(CpuList::Numbers);
            request.binding = Binding::Listed(sets.split(',').map(numbers).collect::<Result<_>>()?);
            return Ok(());
        }
        let mut words = rule.split([':', ',']);
        let unit = words.next().unwrap_or_default();
        let mut each = 1;
        for modifier in words {
            match modifier {
                "overload-allowed" | "overload" => request.shortage = Shortage::Overload,
                "no-overload" => request.shortage = Shortage::Fail,
                "if-supported" => request.shortage = Shortage::Unbind,
                "ordered" => self.mapping.ordered = true,
                "report" => self.ranks.report_bindings = true,
                _ => each = count(modifier)?,
            }
        }
        request.binding = match unit {
            "none" | "board" | "machine" | "cpu-list" => Binding::None,
            "rr" => Binding::Each(each, Level::Thread),
            _ => match level(unit).context("the unit is not none or user:CPUS")? {
                level @ (Level::Core | Level::Thread) => Binding::Each(each, level),
                _ if each > 1 => bail!("only core and hwthread take a count"),
                level => Binding::Within(level),
            },
        };
        Ok(())
    }

    /// Combines the flags that bear on binding, which may come in any order.
    pub(super) fn settle_binding(&mut self) -> Result<()> {
        let request = &mut self.ranks.cpus;
        if self.mapping.ordered {
            let Some(CpuList::Cores(parts)) = request.within.take() else {
                bail!("ordered needs a list of cores, from --cpu-list")
            };
            let singly = |(socket, cores): (_, Option<Vec<usize>>)| {
                cores.into_iter().flatten().map(move |core| CpuList::Cores(vec![(socket, Some(vec![core]))]))
            };
            request.binding = Binding::Listed(parts.into_iter().flat_map(singly).collect());
            ensure!(request.binding != Binding::Listed(Vec::new()), "ordered needs the cores' numbers");
        }
        let grain = if request.counts_threads { Level::Thread } else { Level::Core };
        request.binding = match (self.mapping.cores_each, std::mem::take(&mut request.binding)) {
            (None, binding) | (_, binding @ (Binding::None | Binding::Listed(_))) => binding,
            (Some(count), Binding::Each(_, level)) => Binding::Each(count, level),
            (Some(count), _) => Binding::Each(count, grain),
        };
        Ok(())
    }
}

pub fn cores(list: &str) -> Result<CpuList> {
    Ok(CpuList::Cores(vec![(None, Some(ranges::parse(list)?))]))
}

/// The counts that `-soft` allows, in order: `A`, `A:B` or `A:B:STEP`, with commas.
pub fn soft_counts(text: &str) -> Result<Vec<usize>> {
    let mut counts = Vec::new();
    for triplet in text.split(',') {
        let numbers: Result<Vec<i32>, _> = triplet.split(':').map(|number| number.trim().parse()).collect();
        let (first, last, step) = match numbers.as_deref() {
            Ok(&[only]) => (only, only, 1),
            Ok(&[first, last]) => (first, last, 1),
            Ok(&[first, last, step]) if step != 0 => (first, last, step),
            _ => bail!("{triplet:?} is not COUNT, FIRST:LAST or FIRST:LAST:STEP"),
        };
        let range = if step > 0 {
            first.max(1)..=last.min(MOST_RANKS as i32)
        } else {
            last.max(1)..=first.min(MOST_RANKS as i32)
        };
        counts.extend(
            range
                .filter(|&count| (i64::from(count) - i64::from(first)) % i64::from(step) == 0)
                .map(|count| count as usize),
        );
    }
    ensure!(!counts.is_empty(), "{text:?} allows no count above 0");
    counts.sort_unstable();
    Ok(counts)
}

fn level(unit: &str) -> Result<Level> {
    Ok(match unit {
        "socket" | "package" => Level::Package,
        "numa" => Level::Numa,
        "l3cache" => Level::L3,
        "core" | "l1cache" | "l2cache" => Level::Core,
        "hwthread" | "thread" => Level::Thread,
        _ => bail!("{unit:?} is not hwthread, core, l3cache, numa or socket"),
    })
}
