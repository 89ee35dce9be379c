//! A message that arrived before its receive.

use super::Arrival;
use crate::{Label, PeerId, Ticket};

pub(super) struct Message {
    pub peer: PeerId,
    pub label: Label,
    pub len: usize,
    /// How much of the budget it holds.
    pub charged: usize,
    pub bytes: Bytes,
    pub rest: Rest,
    /// Set aside by a matched probe.
    pub claimed: bool,
}

/// Where the bytes that are not here yet are.
pub(super) enum Rest {
    Nothing,
    Segments,
    WithSender {
        send: u32,
        ticket: Option<Ticket>,
        awaiting_room: bool,
        standard: bool,
    },
    /// A receive that is posted meanwhile waits for the fetch to end.
    Fetching {
        missing: usize,
        receive: Option<u32>,
    },
}

/// Small messages need no allocation.
pub(super) enum Bytes {
    Inline { len: u8, bytes: [u8; INLINE] },
    Heap(Vec<u8>),
}

const INLINE: usize = 30;

impl Message {
    pub fn arrival(&self) -> Arrival {
        Arrival::new(&self.label, self.len)
    }
}

impl Bytes {
    pub fn new(first: &[u8], capacity: usize) -> Self {
        if capacity > INLINE {
            let mut bytes = Vec::with_capacity(capacity);
            append(&mut bytes, first);
            return Bytes::Heap(bytes);
        }
        let mut bytes = [0; INLINE];
        bytes[..first.len()].copy_from_slice(first);
        Bytes::Inline { len: first.len() as u8, bytes }
    }

    pub fn as_slice(&self) -> &[u8] {
        match self {
            Bytes::Inline { len, bytes } => &bytes[..usize::from(*len)],
            Bytes::Heap(bytes) => bytes,
        }
    }

    /// Pieces may come in any order, within the capacity.
    pub fn store(&mut self, offset: usize, piece: &[u8]) {
        let end = offset + piece.len();
        match self {
            Bytes::Inline { len, bytes } => {
                bytes[offset..end].copy_from_slice(piece);
                *len = (*len).max(end as u8);
            }
            Bytes::Heap(bytes) if offset == bytes.len() => append(bytes, piece),
            Bytes::Heap(bytes) => {
                bytes.resize(end.max(bytes.len()), 0);
                bytes[offset..end].copy_from_slice(piece);
            }
        }
    }
}

/// In steps that the C library copies with vectors. Its way with longer ones is ten times slower on some processors
/// between a link's aligned buffers and the allocator's.
fn append(bytes: &mut Vec<u8>, piece: &[u8]) {
    piece.chunks(2048).for_each(|step| bytes.extend_from_slice(step));
}
