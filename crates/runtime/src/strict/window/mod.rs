//! Checks a window's accesses and assertions.
//!
//! An origin tells the target of each access, lock and flush by a synchronous [`Notice`](target::Notice), and the target
//! takes its notices one at a time. So it sees them in an order that agrees with every way in which the ranks may have
//! synchronised, and two accesses that it sees open together really are.

mod origin;
mod target;

use ferry_datatype::{Basic, Operation};
pub use origin::WindowChecks;
use serde::{Deserialize, Serialize};

use super::{Transfer, signature};
use crate::window::Place;

/// A one-sided call.
pub struct Access<'a> {
    pub transfer: Transfer,
    pub kind: AccessKind,
    pub place: Place<'a>,
    /// How many of the place's packed bytes it touches.
    pub bytes: usize,
    /// Whether the origin can know, with no flush, that the target has carried it out.
    pub is_awaited: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AccessKind {
    Get,
    Put,
    /// An atomic one, on elements of one kind.
    Update {
        element: Option<u8>,
        writes: bool,
        fetches: bool,
    },
}

/// The `MPI_MODE_` bits of a synchronisation call.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Assertions {
    pub no_check: bool,
    pub no_store: bool,
    pub no_put: bool,
    pub no_precede: bool,
    pub no_succeed: bool,
}

impl AccessKind {
    pub fn update(element: Option<Basic>, operation: Operation, fetches: bool) -> Self {
        Self::Update { element: element.map(signature::kind), writes: operation != Operation::NoOp, fetches }
    }

    fn writes(self) -> bool {
        matches!(self, Self::Put | Self::Update { writes: true, .. })
    }

    fn fetches(self) -> bool {
        matches!(self, Self::Get | Self::Update { fetches: true, .. })
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Put => "writes",
            _ if self.writes() => "updates",
            _ => "reads",
        }
    }
}
