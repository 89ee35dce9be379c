//! The waker of futures that are polled in a loop, and so need no waking.

use std::task::{RawWaker, RawWakerVTable, Waker};

/// A static has one address, so its wakers can be told from all others, which `Waker::noop` cannot.
static NOTHING: RawWakerVTable = RawWakerVTable::new(|data| RawWaker::new(data, &NOTHING), drop, drop, drop);

pub(crate) fn polling_waker() -> Waker {
    // SAFETY: no function of the table uses the pointer.
    unsafe { Waker::new(std::ptr::null(), &NOTHING) }
}
