//! The tags that keep the messages of different collective calls apart.

use ferry_collective::{Call, Kind};

use crate::MAX_TAG;

/// From the lowest bits up: the kind of call, whether the message goes between an intercommunicator's groups,
/// the form, and a number that wraps.
#[derive(Clone, Copy)]
pub(crate) struct Tag(pub u32);

const BETWEEN_GROUPS: u32 = 1 << Kind::BITS;
const FORM_SHIFT: u32 = Kind::BITS + 1;
const NUMBER_SHIFT: u32 = FORM_SHIFT + 2;

impl Tag {
    pub const BLOCKING: Self = Self::new(0, 0);

    pub fn started(number: u32) -> Self {
        Self::new(1, number)
    }

    pub fn persistent(number: u32) -> Self {
        Self::new(2, number)
    }

    #[inline]
    pub fn of(self, call: &Call) -> Self {
        Self(self.0 | call.kind() as u32)
    }

    /// For the exchange that makes an area before a call. No kind of call has its bits.
    pub fn making_area(self) -> Self {
        Self(self.0 | (BETWEEN_GROUPS - 1))
    }

    /// The same call's tag for a message to or from an intercommunicator's other group.
    pub fn between_groups(self) -> Self {
        Self(self.0 | BETWEEN_GROUPS)
    }

    pub fn is_between_groups(self) -> bool {
        self.0 & BETWEEN_GROUPS != 0
    }

    const fn new(form: u32, number: u32) -> Self {
        Self((number << NUMBER_SHIFT | form << FORM_SHIFT) & MAX_TAG)
    }
}
