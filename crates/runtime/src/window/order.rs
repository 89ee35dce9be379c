//! What an origin sends to a target's service. `docs/one-sided.md` has the format.

use ferry_datatype::Operation;

use super::LockKind;
use super::range::Span;
use super::update::{GRAIN, MOST_COMPARED};

/// The tags of a window's messages.
pub(super) mod tag {
    use ferry_protocol::ONE_SIDED_TAGS;

    pub const ORDER: u32 = ONE_SIDED_TAGS;
    /// What did not fit in an order.
    pub const SEQUEL: u32 = ONE_SIDED_TAGS | 1;
    pub const REPLY: u32 = ONE_SIDED_TAGS | 2;
    pub const POST: u32 = ONE_SIDED_TAGS | 3;
    pub const COMPLETE: u32 = ONE_SIDED_TAGS | 4;
}

/// The longest order.
pub(super) const ORDER_ROOM: usize = 8192;

/// An update's operand follows in pieces of this size, which bounds the target's memory.
const OPERAND_PIECE: usize = 256 * GRAIN;

/// The start of an order. The target's datatype follows and then the data, each in the same message if it fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub action: Action,
    /// In bytes.
    pub offset: i64,
    pub count: usize,
    pub datatype_len: usize,
    pub data_len: usize,
    /// How much of the target's data the origin wants.
    pub reply_len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Put,
    Get,
    Update(Operation),
    /// The data is the new element, and then the expected one.
    Swap,
    /// These three are answered with a verdict.
    Lock(LockKind),
    Unlock(LockKind),
    Flush,
    /// From the target itself, when the window is freed.
    Stop,
}

/// The first access since the last verdict that the target refused. It is sent as nothing where there is none.
pub(super) type Verdict = [u8; 16];

const PLAIN_ACTIONS: [Action; 9] = [
    Action::Put,
    Action::Get,
    Action::Swap,
    Action::Lock(LockKind::Shared),
    Action::Lock(LockKind::Exclusive),
    Action::Unlock(LockKind::Shared),
    Action::Unlock(LockKind::Exclusive),
    Action::Flush,
    Action::Stop,
];

impl Header {
    pub const SIZE: usize = 48;

    pub fn bare(action: Action) -> Self {
        Self { action, offset: 0, count: 0, datatype_len: 0, data_len: 0, reply_len: 0 }
    }

    pub fn encode(&self) -> [u8; Self::SIZE] {
        let action =
            Action::all().position(|action| action == self.action).expect("every action has a number");
        let words =
            [action, self.offset as usize, self.count, self.datatype_len, self.data_len, self.reply_len];
        words.map(usize::to_le_bytes).as_flattened().try_into().expect("six words")
    }

    /// The header of a whole order, unless its lengths are at odds with each other or with the message's.
    pub fn decode(order: &[u8]) -> Option<Self> {
        let words: [[u8; 8]; 6] = *order.as_chunks().0.first_chunk()?;
        let [action, offset, count, datatype_len, data_len, reply_len] = words.map(usize::from_le_bytes);
        let (action, offset) = (Action::all().nth(action)?, offset as i64);
        let header = Self { action, offset, count, datatype_len, data_len, reply_len };
        let is_consistent = match action {
            Action::Put => reply_len == 0,
            Action::Get | Action::Update(Operation::NoOp) => data_len == 0,
            Action::Update(_) => reply_len == 0 || reply_len >= data_len,
            Action::Swap => reply_len <= MOST_COMPARED && data_len == 2 * reply_len,
            _ => header == Self::bare(action),
        };
        (is_consistent && order.len() == header.order_len()).then_some(header)
    }

    pub fn holds_datatype(&self) -> bool {
        self.datatype_len <= ORDER_ROOM - Self::SIZE
    }

    pub fn holds_data(&self) -> bool {
        self.data_len <= ORDER_ROOM - Self::SIZE - if self.holds_datatype() { self.datatype_len } else { 0 }
    }

    pub fn order_len(&self) -> usize {
        let held = |is_held, len| if is_held { len } else { 0 };
        Self::SIZE + held(self.holds_datatype(), self.datatype_len) + held(self.holds_data(), self.data_len)
    }

    /// The ranges of the data that follow in messages of their own.
    pub fn sequels(&self) -> impl Iterator<Item = std::ops::Range<usize>> + use<> {
        let len = if self.holds_data() { 0 } else { self.data_len };
        let piece = if self.action == Action::Put { len.max(1) } else { OPERAND_PIECE };
        (0..len).step_by(piece).map(move |start| start..start + piece.min(len - start))
    }
}

impl Action {
    /// In the order of their numbers.
    fn all() -> impl Iterator<Item = Self> {
        PLAIN_ACTIONS.into_iter().chain(Operation::ALL.map(Self::Update))
    }
}

impl Span {
    pub fn to_verdict(self) -> Verdict {
        (u128::from(self.len) << 64 | u128::from(self.start as u64)).to_le_bytes()
    }

    pub fn from_verdict(verdict: Verdict) -> Self {
        let both = u128::from_le_bytes(verdict);
        Self { start: both as i64, len: (both >> 64) as u64 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(header: Header, len: usize) -> Vec<u8> {
        header.encode().into_iter().chain(std::iter::repeat(0)).take(len).collect()
    }

    #[test]
    fn only_a_whole_and_consistent_order_is_accepted() {
        for header in Action::all().map(Header::bare) {
            assert_eq!(Header::decode(&header.encode()), Some(header));
        }
        let put = Header { offset: -3, count: 9, datatype_len: 1, data_len: 9, ..Header::bare(Action::Put) };
        for len in 0..100 {
            assert_eq!(Header::decode(&order(put, len)), (len == 58).then_some(put));
        }
        for action in [Action::Get, Action::Swap, Action::Flush, Action::Update(Operation::NoOp)] {
            assert_eq!(Header::decode(&order(Header { action, ..put }, 58)), None);
        }
        assert_eq!(Header::decode(&[0xff; Header::SIZE]), None);
    }

    #[test]
    fn data_is_in_the_order_or_in_its_sequels() {
        let sum = Header { datatype_len: 1, ..Header::bare(Action::Update(Operation::Sum)) };
        for data_len in [0, 8143, 8144, OPERAND_PIECE, 2 * OPERAND_PIECE + 8] {
            let header = Header { data_len, ..sum };
            assert_eq!(header.order_len() + header.sequels().flatten().count(), Header::SIZE + 1 + data_len);
            assert!(
                header.order_len() <= ORDER_ROOM
                    && header.sequels().all(|piece| piece.len() <= OPERAND_PIECE)
            );
        }
    }
}
