//! `ferry explain COLLECTIVE SIZE`: which algorithm a collective would run.

use anyhow::{Context, Result, anyhow, bail, ensure};
use ferry_bootstrap::wire::MOST_RANKS;
use ferry_collective::forecast::{Layout, Level, Step};
use ferry_collective::{Algorithm, Choices, Family};
use ferry_report::text::{bytes, columns, several};
use ferry_settings::{Kind, Transport, parse_size, table};
use lexopt::prelude::*;

use crate::show;

/// The family of `allreduce`, `MPI_Iallreduce` or `MPI_Allreduce_init`, in any letter case.
pub fn family(name: &str) -> Result<Family> {
    let lower = name.to_ascii_lowercase();
    let stem = lower.trim_start_matches("mpi_").trim_end_matches("_init").trim_end_matches("_block");
    let stem = match stem.strip_prefix('i').unwrap_or(stem) {
        "exscan" => "scan",
        "broadcast" => "bcast",
        stem => stem,
    };
    Family::ALL.into_iter().find(|family| family.name() == stem).with_context(|| {
        let known = Family::ALL.map(Family::name).join(", ");
        format!("{name:?} is not {}, nor one of these collectives: {known}", Kind::Size.describe())
    })
}

pub fn main(family: Family, mut parser: lexopt::Parser) -> Result<u8> {
    let processors = std::thread::available_parallelism().map_or(1, usize::from);
    let (mut ranks, mut hosts, mut size) = (None, 1, String::new());
    while let Some(argument) = parser.next()? {
        match argument {
            Short('n') | Long("ranks") => ranks = Some(parser.value()?.parse().context("-n takes a number")?),
            Long("hosts") => hosts = parser.value()?.parse().context("--hosts takes a number")?,
            Value(word) => size += &word.to_string_lossy(),
            Short('h') | Long("help") => return show(super::USAGE),
            _ => bail!("{}\n{}", argument.unexpected(), super::USAGE),
        }
    }
    let len = match family {
        Family::Barrier => 0,
        _ if size.is_empty() => {
            bail!("give the call's size, such as: ferry explain {} 64k -n 8", family.name())
        }
        _ => parse_size(&size).with_context(|| format!("{size:?} is not {}", Kind::Size.describe()))?,
    };
    let ranks = ranks.unwrap_or(processors.saturating_mul(hosts).max(2));
    ensure!((2..=MOST_RANKS).contains(&ranks), "-n is {ranks}; give from 2 to {MOST_RANKS} ranks");
    ensure!((1..=ranks).contains(&hosts), "--hosts is {hosts}; give from 1 to the number of ranks, {ranks}");

    let settings = super::load_settings()?;
    let (algorithms, origin) = settings.get(&table::ALGORITHMS, None);
    let choices = algorithms.text().unwrap_or_default().parse::<Choices>();
    let mut choices = choices.map_err(|error| anyhow!("{origin}: {error}"))?;
    choices.reproducible = settings.value(&table::REPRODUCIBLE).is_on();
    let uses_shm = settings.transports().is_none_or(|named| named.contains(&Transport::Shm));
    let (has_area, is_crowded) = (uses_shm && !settings.is_strict(), ranks.div_ceil(hosts) > processors);
    let layout = Layout { ranks, hosts, has_area, is_crowded };

    let [busy, new] =
        [has_area, false].map(|has_area| choices.forecast(family, len, Layout { has_area, ..layout }));
    let mut text = format!("{}\n\n", heading(family, len, layout, processors));
    if busy != new {
        text += &format!("on a busy communicator: {}\nin its first 8 calls, or up to 32: ", describe(&busy));
    }
    text += &describe(&new);
    let names: Vec<_> = family.algorithms().into_iter().map(Algorithm::name).collect();
    show(format!("{text}\nFERRY_ALGORITHMS={}=NAME chooses among {}.", family.name(), names.join(", ")))
}

fn heading(family: Family, len: usize, layout: Layout, processors: usize) -> String {
    let (first, rest) = family.name().split_at(1);
    let size = match family {
        Family::Barrier => String::new(),
        Family::Gather | Family::Scatter | Family::Allgather | Family::Alltoall => {
            format!(" of {} a block", bytes(len as u64))
        }
        _ => format!(" of {}", bytes(len as u64)),
    };
    let [ranks, hosts, processors] =
        [(layout.ranks, "rank"), (layout.hosts, "host"), (processors, "processor")]
            .map(|(number, noun)| several(number as u64, noun));
    format!("MPI_{}{rest}{size}, among {ranks} on {hosts} with {processors}", first.to_uppercase())
}

fn describe(steps: &[Step]) -> String {
    let row = |step: &Step| {
        let (name, how) = (format!("{} by {}", step.family.name(), step.algorithm.name()), method(step));
        match step.level {
            Level::Whole => ["how".into(), how],
            Level::EachHost => ["each host".into(), format!("{name}: {how}")],
            Level::Leaders => ["leaders".into(), format!("{name}: {how}")],
        }
    };
    format!("{}\n{}", steps[0].algorithm.name(), columns(&steps.iter().map(row).collect::<Vec<_>>(), 2))
}

fn method(&Step { algorithm, family, ranks, .. }: &Step) -> String {
    let rounds = |count: usize| several(count as u64, "round");
    // Reductions first pair ranks up until a power of two is left, and at the end tell those that sat out.
    let (depth, pairing) =
        (ranks.next_power_of_two().ilog2() as usize, 2 * usize::from(!ranks.is_power_of_two()));
    let doublings = ranks.ilog2() as usize;
    match algorithm {
        Algorithm::Shared => {
            "each rank writes to the host's shared area once, and the others read it there".into()
        }
        Algorithm::SharedRoot => "up a tree in the host's shared area, and down again".into(),
        Algorithm::SharedSlices => {
            "each rank reduces one slice of the data, in the host's shared area".into()
        }
        Algorithm::TwoLevel if family == Family::Alltoall => {
            "a host's ranks trade blocks, and then each gets one message from each other host".into()
        }
        Algorithm::TwoLevel => "one leader speaks for each host".into(),
        Algorithm::Doubling if family == Family::Allreduce => {
            format!("{} of messages, to a partner twice as far each time", rounds(doublings + pairing))
        }
        Algorithm::Doubling | Algorithm::Dissemination | Algorithm::Bruck => {
            format!("{} of messages, to a partner twice as far each time", rounds(depth))
        }
        Algorithm::Halving => {
            format!(
                "{} of messages, which halve the data and then double it",
                rounds(2 * doublings + pairing)
            )
        }
        Algorithm::Binomial => format!("messages along a binomial tree, in {}", rounds(depth)),
        Algorithm::Chain => "pieces stream down a chain of the ranks".into(),
        Algorithm::Pipeline => "pieces stream down a binary tree".into(),
        Algorithm::Ring => format!("each block goes round a ring, in {}", rounds(ranks - 1)),
        Algorithm::Pairwise => "every rank sends straight to every other".into(),
        Algorithm::Linear => "one rank trades messages with each of the others".into(),
    }
}
