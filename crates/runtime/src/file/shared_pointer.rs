//! The shared file pointer, and the lock of atomic mode.
//!
//! Both are in a window, so they need no second file and no help from the file system. They are on different
//! ranks, so that moving the pointer never waits for an access.

use std::sync::{Arc, Mutex};

use ferry_datatype::{Basic, Operation, Region};

use super::mode::Direction;
use crate::guard::guard;
use crate::window::{Flavor, LockKind, Place, Update, Window, WindowSpec};
use crate::{Comm, Result};

const POINTER_RANK: u32 = 0;
const LOCK_RANK: u32 = 1;

/// One rank's way to both.
///
/// A process may lock a rank of a window only once, so its threads take turns. No task calls anything here.
pub(super) struct SharedPointer {
    /// A file of one rank needs none.
    window: Option<Arc<Window>>,
    /// Held while a thread uses the pointer. Where there is no window, it is the pointer.
    pointer: Mutex<u64>,
    lock: Mutex<()>,
}

impl SharedPointer {
    /// Makes the window. Collective. The pointer has no value yet.
    pub fn new(comm: &Comm) -> Result<Self> {
        let size = if comm.rank() == POINTER_RANK { 8 } else { 0 };
        let spec = WindowSpec { flavor: Flavor::Allocated, size, ..WindowSpec::NOTHING };
        // SAFETY: the window allocates its own memory.
        let window = (comm.size() > 1).then(|| unsafe { Window::new(comm, spec) }).transpose()?;
        Ok(Self { window, pointer: 0.into(), lock: ().into() })
    }

    /// Collective.
    pub fn free(&self) -> Result<()> {
        self.window.as_ref().map_or(Ok(()), |window| window.free())
    }

    /// Frees it with no other rank's call, since only some may have made it.
    pub fn call_off(&self) {
        self.window.iter().for_each(|window| window.comm().revoke());
        let _ = self.free();
    }

    /// Moves the shared pointer on, and gives where it was.
    pub fn advance(&self, etypes: u64) -> Result<u64> {
        self.update(Operation::Sum, etypes)
    }

    pub fn set(&self, position: u64) -> Result<()> {
        self.update(Operation::Replace, position).map(drop)
    }

    /// Runs an access while no other that conflicts with it runs.
    pub fn atomically<T>(&self, direction: Direction, access: impl FnOnce() -> Result<T>) -> Result<T> {
        let _turn = guard(&self.lock);
        let Some(window) = &self.window else { return access() };
        let kind = if direction == Direction::Read { LockKind::Shared } else { LockKind::Exclusive };
        window.lock(kind, LOCK_RANK, true)?;
        let result = access();
        window.unlock(LOCK_RANK).and(result)
    }

    fn update(&self, operation: Operation, mut operand: u64) -> Result<u64> {
        let mut pointer = guard(&self.pointer);
        let Some(window) = &self.window else {
            let base = if operation == Operation::Sum { *pointer } else { 0 };
            return Ok(std::mem::replace(&mut pointer, base.wrapping_add(operand)));
        };
        let mut before = 0_u64;
        // SAFETY: the unlock ends the update while both words are alive.
        let [operand, result] =
            [&raw mut operand, &raw mut before].map(|word| unsafe { Region::bytes(word.cast(), 8) });
        let place =
            Place { rank: POINTER_RANK, displacement: 0, count: 1, datatype: Basic::Int64.datatype() };
        window.lock(LockKind::Shared, POINTER_RANK, false)?;
        let updated = window
            .update(Update { operation, operand: &operand, expected: None, result: Some(&result) }, place);
        window.unlock(POINTER_RANK).and(updated)?;
        Ok(before)
    }
}
