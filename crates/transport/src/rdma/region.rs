//! Ranges of memory, as this process and its peers name them.

use std::ops::Range;

use ferry_protocol::{Payload, Ticket};
use serde::{Deserialize, Serialize};

use crate::Memory;
use crate::codec::{decode, encode};

/// The address and remote keys of registered memory, as a ticket carries them.
#[derive(Serialize, Deserialize)]
pub struct RemoteKeys {
    /// The owner's own name for it.
    pub id: u32,
    pub address: u64,
    pub len: usize,
    /// One for each of the owner's rails.
    pub keys: Vec<u64>,
}

/// Where a piece lies in this process.
pub struct Extent {
    /// As much of the buffer as its transfer may touch.
    pub whole: Range<usize>,
    pub piece: Range<usize>,
}

impl RemoteKeys {
    pub fn ticket(&self) -> Ticket {
        Ticket::new(&encode(self)).expect("a ticket has room for a key a rail")
    }

    pub fn of(ticket: &Ticket) -> Option<Self> {
        decode(ticket.bytes()).ok()
    }
}

impl Extent {
    /// `None` for a scattered buffer, or a piece that is not within the first `len` bytes.
    pub fn of(local: &Payload<'_, Memory>, len: usize) -> Option<Self> {
        let whole = addresses(local.buffer, len)?;
        let start = whole.start.checked_add(local.offset)?;
        let piece = start..start.checked_add(local.len)?;
        (piece.end <= whole.end).then_some(Self { whole, piece })
    }

    pub fn all(range: Range<usize>) -> Self {
        Self { whole: range.clone(), piece: range }
    }
}

/// The first `len` bytes of a buffer, at most. `None` if it is scattered.
pub fn addresses(buffer: &Memory, len: usize) -> Option<Range<usize>> {
    let start = buffer.0.as_contiguous()? as usize;
    Some(start..start + len.min(buffer.0.len()))
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

pub fn covers(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_grants_fit_a_ticket() {
        for keys in [vec![u64::from(u32::MAX); ferry_protocol::MAX_RAILS], vec![u64::MAX]] {
            let ticket =
                RemoteKeys { id: u32::MAX, address: u64::MAX, len: usize::MAX, keys: keys.clone() }.ticket();
            assert_eq!(RemoteKeys::of(&ticket).unwrap().keys, keys);
        }
    }
}
