//! The hints that tune a file. Most have ROMIO's names. One that makes no sense is ignored, as a hint may be.

use super::mode::Direction;
use super::striping::Striping;

/// Keys and values.
pub type Hints<'a> = &'a [(&'a str, &'a str)];

/// The most that a size may be, so that offsets within a buffer fit 32 bits.
const LARGEST_BUFFER: usize = 1 << 30;
/// Chunks do not grow to hold a longer stripe than this, unless a hint asks for it.
const LARGEST_STRIPE: u32 = 64 << 20;

#[derive(Clone, Copy)]
pub(super) struct Tuning {
    /// What one aggregator moves in one round.
    chunk: usize,
    /// The file's own, and what the hints ask of a new one.
    striping: Striping,
    pub asked_striping: Striping,
    pub aggregators: u32,
    aggregate_reads: Switch,
    aggregate_writes: Switch,
    pub sieve: Switch,
    pub read_buffer: usize,
    pub write_buffer: usize,
    pub permissions: u32,
    pub syncs_on_close: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Switch {
    Automatic,
    Enable,
    Disable,
}

impl Tuning {
    /// The defaults. On one host a chunk should stay in the cache. A file server does better with longer requests.
    pub fn new(aggregators: u32, spans_hosts: bool, striping: Striping) -> Self {
        let (chunk, aggregators) = match striping {
            // Hosts that write to one server take its lock from each other, so each aggregator keeps to its own servers.
            Striping { unit: unit @ 1..=LARGEST_STRIPE, factor: factor @ 2.. } if spans_hosts => {
                (unit as usize, fit_to_servers(aggregators, factor.into()))
            }
            _ => (if spans_hosts { 8 << 20 } else { 1 << 20 }, aggregators),
        };
        Self {
            chunk,
            striping,
            asked_striping: Striping::default(),
            aggregators,
            aggregate_reads: Switch::Automatic,
            aggregate_writes: Switch::Automatic,
            sieve: Switch::Automatic,
            read_buffer: if spans_hosts { 4 << 20 } else { 256 << 10 },
            write_buffer: if spans_hosts { 4 << 20 } else { 512 << 10 },
            permissions: 0o666,
            syncs_on_close: true,
        }
    }

    /// It is whole stripes.
    pub fn chunk(&self) -> usize {
        let stripe = match self.striping.unit {
            unit @ 1..=LARGEST_STRIPE => unit,
            _ => self.asked_striping.unit.max(1),
        } as usize;
        (self.chunk / stripe).max(1) * stripe
    }

    pub fn aggregates(&self, direction: Direction) -> Switch {
        if direction == Direction::Read { self.aggregate_reads } else { self.aggregate_writes }
    }

    pub fn apply(&mut self, hints: Hints, ranks: u32) {
        // ROMIO's own keys are the more particular, so they come second.
        let (own, general): (Vec<_>, Vec<_>) = hints.iter().partition(|(key, _)| key.starts_with("romio_"));
        for (key, value) in general.into_iter().chain(own) {
            self.take(key, &value.trim().to_ascii_lowercase(), ranks);
        }
    }

    pub fn describe(&self) -> Vec<(&'static str, String)> {
        let buffers = [self.aggregate_reads, self.aggregate_writes] != [Switch::Disable; 2];
        let mut hints = vec![
            ("collective_buffering", buffers.to_string()),
            ("cb_buffer_size", self.chunk().to_string()),
            ("cb_nodes", self.aggregators.to_string()),
            ("romio_cb_read", self.aggregate_reads.name().into()),
            ("romio_cb_write", self.aggregate_writes.name().into()),
            ("romio_ds_read", self.sieve.name().into()),
            ("romio_ds_write", Switch::Disable.name().into()),
            ("ind_rd_buffer_size", self.read_buffer.to_string()),
            ("ind_wr_buffer_size", self.write_buffer.to_string()),
            ("ferry_sync_on_close", self.syncs_on_close.to_string()),
        ];
        let Striping { unit, factor } = self.striping;
        let unit = if unit > 0 { unit } else { self.asked_striping.unit };
        hints.extend((unit > 1).then(|| ("striping_unit", unit.to_string())));
        hints.extend((factor > 0).then(|| ("striping_factor", factor.to_string())));
        hints
    }

    fn take(&mut self, key: &str, value: &str, ranks: u32) -> Option<()> {
        let size = || value.parse().ok().filter(|size| *size > 0).map(|size: usize| size.min(LARGEST_BUFFER));
        let switch = || Switch::ALL.into_iter().find(|switch| switch.name() == value);
        match key {
            "collective_buffering" => {
                let wanted = if value.parse().ok()? { Switch::Automatic } else { Switch::Disable };
                for switch in [&mut self.aggregate_reads, &mut self.aggregate_writes] {
                    if *switch != Switch::Enable || wanted == Switch::Disable {
                        *switch = wanted;
                    }
                }
            }
            "cb_buffer_size" => self.chunk = size()?,
            "cb_nodes" => self.aggregators = ranks.min(size()? as u32),
            "striping_unit" => self.asked_striping.unit = size()? as u32,
            "striping_factor" if value == "-1" => self.asked_striping.factor = u16::MAX,
            "striping_factor" => self.asked_striping.factor = size()?.try_into().unwrap_or(u16::MAX),
            "romio_cb_read" => self.aggregate_reads = switch()?,
            "romio_cb_write" => self.aggregate_writes = switch()?,
            "romio_ds_read" => self.sieve = switch()?,
            "ind_rd_buffer_size" => self.read_buffer = size()?,
            "ind_wr_buffer_size" => self.write_buffer = size()?,
            "ferry_sync_on_close" => self.syncs_on_close = value.parse().ok()?,
            "file_perm" => {
                self.permissions = u32::from_str_radix(value, 8).ok().filter(|bits| *bits <= 0o777)?
            }
            _ => {}
        }
        Some(())
    }
}

/// The most aggregators that are a multiple or a divisor of the servers, unless that gives up over half of them.
fn fit_to_servers(aggregators: u32, servers: u32) -> u32 {
    let fits = |count: &u32| count.is_multiple_of(servers) || servers.is_multiple_of(*count);
    (aggregators.div_ceil(2)..=aggregators).rfind(fits).unwrap_or(aggregators)
}

impl Switch {
    /// In the order of their discriminants.
    pub const ALL: [Self; 3] = [Self::Automatic, Self::Enable, Self::Disable];

    fn name(self) -> &'static str {
        ["automatic", "enable", "disable"][self as usize]
    }
}
