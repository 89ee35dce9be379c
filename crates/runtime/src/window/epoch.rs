//! Which kind of epoch a window has open, and the errors for calls that do not fit it.
//!
//! A fence and `lock_all` open each target at its first use, so closing an epoch costs by the targets touched.

use crate::{Error, ErrorClass, Request, Result};

#[derive(Default)]
pub(super) struct Epochs {
    pub access: Epoch,
    /// The targets that are not closed.
    pub touched: Vec<u32>,
    pub null_locks: usize,
    /// After a post: a receive for each origin that has yet to complete.
    pub exposure: Option<Vec<Request>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Epoch {
    #[default]
    None,
    /// A fence opens one only if an access follows it.
    Fence,
    Start,
    Locks,
    LockAll {
        checked: bool,
    },
}

impl Epochs {
    /// Whether another kind of epoch may begin.
    pub fn is_idle(&self) -> bool {
        matches!(self.access, Epoch::None | Epoch::Fence) && self.touched.is_empty()
    }

    /// Unless `is_allowed`, gives an error that names the open epoch.
    pub fn expect(&self, is_allowed: bool) -> Result<()> {
        Err(out_of_turn(match self.access {
            _ if is_allowed => return Ok(()),
            Epoch::None | Epoch::Fence => {
                "accesses since the last fence are open; call MPI_Win_fence first".into()
            }
            Epoch::Start => "a start is open; call MPI_Win_complete first".into(),
            Epoch::Locks => format!("rank {} is locked; call MPI_Win_unlock first", self.touched[0]),
            Epoch::LockAll { .. } => String::from("all ranks are locked; call MPI_Win_unlock_all first"),
        }))
    }

    pub fn expect_unexposed(&self) -> Result<()> {
        self.exposure.as_ref().map_or(Ok(()), |_| Err(out_of_turn("a post is open; call MPI_Win_wait first")))
    }
}

#[cold]
pub(super) fn out_of_turn(message: impl Into<String>) -> Error {
    Error::new(ErrorClass::RmaSync, message)
}
