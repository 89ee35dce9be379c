//! The hints that tune a file. Most have ROMIO's names. One that makes no sense is ignored, as a hint may be.

use super::mode::Direction;

/// Keys and values.
pub type Hints<'a> = &'a [(&'a str, &'a str)];

/// The most that a size may be, so that offsets within a buffer fit 32 bits.
const LARGEST_BUFFER: usize = 1 << 30;

#[derive(Clone, Copy)]
pub(super) struct Tuning {
    /// What one aggregator moves in one round.
    chunk: usize,
    /// A chunk is a multiple of it.
    stripe: usize,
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
    pub fn new(aggregators: u32, spans_hosts: bool) -> Self {
        Self {
            chunk: if spans_hosts { 8 << 20 } else { 1 << 20 },
            stripe: 1,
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

    pub fn chunk(&self) -> usize {
        (self.chunk / self.stripe).max(1) * self.stripe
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
        hints.extend((self.stripe > 1).then(|| ("striping_unit", self.stripe.to_string())));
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
            "striping_unit" => self.stripe = size()?,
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

impl Switch {
    /// In the order of their discriminants.
    pub const ALL: [Self; 3] = [Self::Automatic, Self::Enable, Self::Disable];

    fn name(self) -> &'static str {
        ["automatic", "enable", "disable"][self as usize]
    }
}
