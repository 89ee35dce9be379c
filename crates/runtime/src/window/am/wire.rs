//! The format of an active message. `docs/one-sided.md` describes it.

use std::ops::Range;

use ferry_datatype::Operation;
use ferry_transport::rma::LockKind;

use crate::window::bounds::Span;
use crate::window::update::{GRAIN, MOST_COMPARED};

/// The tags of a window's messages.
pub mod tag {
    use ferry_protocol::ONE_SIDED_TAGS;

    pub const ACTIVE: u32 = ONE_SIDED_TAGS;
    /// What did not fit in an active message.
    pub const CONTINUATION: u32 = ONE_SIDED_TAGS | 1;
    pub const REPLY: u32 = ONE_SIDED_TAGS | 2;
    pub const POST: u32 = ONE_SIDED_TAGS | 3;
    pub const COMPLETE: u32 = ONE_SIDED_TAGS | 4;
    /// Stands for the barrier in a window of two ranks on different hosts.
    pub const FENCE: u32 = ONE_SIDED_TAGS | 5;
    pub const DESCRIPTOR: u32 = ONE_SIDED_TAGS | 6;
}

/// The longest active message.
pub(super) const LONGEST_MESSAGE: usize = 8192;

/// An update's operand and result travel in pieces of this size, which bounds the target's memory.
pub(super) const UPDATE_PIECE: usize = 256 * GRAIN;

/// The start of an active message. The target's datatype follows and then the data, each in the message if it fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub action: Action,
    /// In bytes.
    pub offset: i64,
    pub count: usize,
    /// The packed bytes at the start of an update that are done already. The lengths leave them out.
    pub skip: usize,
    pub datatype_len: usize,
    pub data_len: usize,
    /// How much of the target's data the origin wants.
    pub reply_len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Put,
    Get,
    Update(Operation),
    /// Compare-and-swap. The data is the new element, and then the expected one.
    Swap,
    /// This and the next two are acknowledged, once the origin's earlier messages have been carried out.
    Lock(LockKind),
    Unlock(LockKind),
    Flush,
    /// The target passes this on to itself, once the origin's earlier messages have been carried out.
    Signal(Signal),
    /// Asks for the descriptor by which adapters reach the target's part.
    Describe,
    /// From the target itself, when the window is freed.
    Stop,
}

/// Tells a target that an origin's epoch is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Complete,
    Fence,
}

impl Signal {
    pub fn tag(self) -> u32 {
        match self {
            Self::Complete => tag::COMPLETE,
            Self::Fence => tag::FENCE,
        }
    }
}

/// An acknowledgement: the first access since the last one that the target refused. It is empty if there is none.
pub(super) type Ack = [u8; 16];

const PLAIN_ACTIONS: [Action; 12] = [
    Action::Put,
    Action::Get,
    Action::Swap,
    Action::Lock(LockKind::Shared),
    Action::Lock(LockKind::Exclusive),
    Action::Unlock(LockKind::Shared),
    Action::Unlock(LockKind::Exclusive),
    Action::Flush,
    Action::Stop,
    Action::Signal(Signal::Complete),
    Action::Signal(Signal::Fence),
    Action::Describe,
];

impl Header {
    pub const SIZE: usize = 56;

    /// The header of an action that names no memory.
    pub fn bare(action: Action) -> Self {
        Self { action, offset: 0, count: 0, skip: 0, datatype_len: 0, data_len: 0, reply_len: 0 }
    }

    pub fn encode(&self) -> [u8; Self::SIZE] {
        let Self { action, offset, count, skip, datatype_len, data_len, reply_len } = *self;
        let action = Action::all().position(|other| other == action).expect("every action has a number");
        let words = [action, offset as usize, count, skip, datatype_len, data_len, reply_len];
        words.map(usize::to_le_bytes).as_flattened().try_into().expect("seven words")
    }

    /// The header of a whole message, unless its lengths are at odds with each other or with the message's.
    pub fn decode(message: &[u8]) -> Option<Self> {
        let words: [[u8; 8]; 7] = *message.as_chunks().0.first_chunk()?;
        let [action, offset, count, skip, datatype_len, data_len, reply_len] =
            words.map(usize::from_le_bytes);
        let (action, offset) = (Action::all().nth(action)?, offset as i64);
        let header = Self { action, offset, count, skip, datatype_len, data_len, reply_len };
        let is_consistent = match action {
            Action::Put => skip == 0 && reply_len == 0,
            Action::Get => skip == 0 && data_len == 0,
            Action::Update(Operation::NoOp) => data_len == 0,
            Action::Update(_) => reply_len == 0 || reply_len >= data_len,
            Action::Swap => skip == 0 && reply_len <= MOST_COMPARED && data_len == 2 * reply_len,
            _ => header == Self::bare(action),
        };
        (is_consistent && message.len() == header.message_len()).then_some(header)
    }

    pub fn holds_datatype(&self) -> bool {
        self.datatype_len <= LONGEST_MESSAGE - Self::SIZE
    }

    pub fn holds_data(&self) -> bool {
        self.data_len
            <= LONGEST_MESSAGE - Self::SIZE - if self.holds_datatype() { self.datatype_len } else { 0 }
    }

    pub fn message_len(&self) -> usize {
        let held = |is_held, len| if is_held { len } else { 0 };
        Self::SIZE + held(self.holds_datatype(), self.datatype_len) + held(self.holds_data(), self.data_len)
    }

    /// The ranges of the data that follow in messages of their own.
    pub fn continuations(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        self.pieces(if self.holds_data() { 0 } else { self.data_len })
    }

    /// The ranges of the fetched data, each of which is one reply.
    pub fn replies(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        self.pieces(self.reply_len)
    }

    /// Cuts `len` bytes into what one message carries. A put or a get needs no memory at the target, and goes whole.
    pub fn pieces(&self, len: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let piece = if matches!(self.action, Action::Put | Action::Get) { len.max(1) } else { UPDATE_PIECE };
        (0..len).step_by(piece).map(move |start| start..start + piece.min(len - start))
    }

    /// The most memory that the target needs to carry it out, besides the message.
    pub fn staging(&self) -> usize {
        let datatype = if self.holds_datatype() { 0 } else { self.datatype_len };
        let operand = if self.holds_data() { 0 } else { self.data_len };
        let pieces = match self.action {
            Action::Update(_) => operand.min(UPDATE_PIECE) + self.reply_len.min(UPDATE_PIECE),
            _ => 0,
        };
        datatype.saturating_add(pieces)
    }
}

impl Action {
    /// All actions, in the order of their numbers.
    fn all() -> impl Iterator<Item = Self> {
        PLAIN_ACTIONS.into_iter().chain(Operation::ALL.map(Self::Update))
    }
}

impl Span {
    pub(super) fn to_ack(self) -> Ack {
        (u128::from(self.len) << 64 | u128::from(self.start as u64)).to_le_bytes()
    }

    pub(super) fn from_ack(ack: Ack) -> Self {
        let both = u128::from_le_bytes(ack);
        Self { start: both as i64, len: (both >> 64) as u64 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(header: Header, len: usize) -> Vec<u8> {
        header.encode().into_iter().chain(std::iter::repeat(0)).take(len).collect()
    }

    #[test]
    fn only_a_whole_and_consistent_message_is_accepted() {
        for header in Action::all().map(Header::bare) {
            assert_eq!(Header::decode(&header.encode()), Some(header));
        }
        let put = Header { offset: -3, count: 9, datatype_len: 1, data_len: 9, ..Header::bare(Action::Put) };
        for len in 0..100 {
            assert_eq!(Header::decode(&message(put, len)), (len == 66).then_some(put));
        }
        for action in [Action::Get, Action::Swap, Action::Flush, Action::Update(Operation::NoOp)] {
            assert_eq!(Header::decode(&message(Header { action, ..put }, 66)), None);
        }
        assert_eq!(Header::decode(&message(Header { skip: 1, ..put }, 66)), None);
        assert_eq!(Header::decode(&[0xff; Header::SIZE]), None);
    }

    #[test]
    fn data_is_in_the_message_or_in_its_continuations() {
        let sum = Header { datatype_len: 1, ..Header::bare(Action::Update(Operation::Sum)) };
        for data_len in [0, 8135, 8136, UPDATE_PIECE, 2 * UPDATE_PIECE + 8] {
            let header = Header { data_len, ..sum };
            assert_eq!(
                header.message_len() + header.continuations().flatten().count(),
                Header::SIZE + 1 + data_len
            );
            assert!(header.message_len() <= LONGEST_MESSAGE);
            assert!(header.continuations().all(|piece| piece.len() <= UPDATE_PIECE));
        }
    }
}
