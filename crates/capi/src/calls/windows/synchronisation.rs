//! Opening and closing a window's epochs. A call on `MPI_PROC_NULL` does nothing.

use ferry_runtime::window::LockKind;

use crate::prelude::*;

pub(crate) const FENCE_ASSERTIONS: i32 =
    abi::MODE_NOSTORE | abi::MODE_NOPUT | abi::MODE_NOPRECEDE | abi::MODE_NOSUCCEED;

pub fn win_fence(assertion: i32, win: &Object<Window>) -> Result<()> {
    check(assertion, FENCE_ASSERTIONS)?;
    Ok(win.fence(assertion & abi::MODE_NOSUCCEED == 0)?)
}

pub fn win_post(group: &Object<ProcessGroup>, assertion: i32, win: &Object<Window>) -> Result<()> {
    Ok(win.post(group, is_checked(assertion, abi::MODE_NOSTORE | abi::MODE_NOPUT)?)?)
}

pub fn win_start(group: &Object<ProcessGroup>, assertion: i32, win: &Object<Window>) -> Result<()> {
    Ok(win.start(group, is_checked(assertion, 0)?)?)
}

pub fn win_complete(win: &Object<Window>) -> Result<()> {
    Ok(win.complete()?)
}

pub fn win_wait(win: &Object<Window>) -> Result<()> {
    Ok(win.wait()?)
}

pub fn win_test(win: &Object<Window>) -> Result<bool> {
    Ok(win.test()?)
}

pub fn win_lock(lock_type: i32, rank: Option<u32>, assertion: i32, win: &Object<Window>) -> Result<()> {
    let kind = match lock_type {
        abi::LOCK_SHARED => LockKind::Shared,
        abi::LOCK_EXCLUSIVE => LockKind::Exclusive,
        _ => {
            fail!(ERR_LOCKTYPE, "lock_type is {lock_type}, but must be MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE")
        }
    };
    let checked = is_checked(assertion, 0)?;
    match rank {
        Some(rank) => win.lock(kind, rank, checked)?,
        None => win.lock_nobody(1),
    }
    Ok(())
}

pub fn win_unlock(rank: Option<u32>, win: &Object<Window>) -> Result<()> {
    match rank {
        Some(rank) => win.unlock(rank)?,
        None => win.lock_nobody(-1),
    }
    Ok(())
}

pub fn win_lock_all(assertion: i32, win: &Object<Window>) -> Result<()> {
    Ok(win.lock_all(is_checked(assertion, 0)?)?)
}

pub fn win_unlock_all(win: &Object<Window>) -> Result<()> {
    Ok(win.unlock_all()?)
}

#[inline(always)]
pub fn win_flush(rank: Option<u32>, win: &Object<Window>) -> Result<()> {
    let Some(rank) = rank else { return Ok(()) };
    Ok(win.flush(rank)?)
}

pub fn win_flush_local(rank: Option<u32>, win: &Object<Window>) -> Result<()> {
    let Some(rank) = rank else { return Ok(()) };
    Ok(win.flush_local(rank)?)
}

pub fn win_flush_all(win: &Object<Window>) -> Result<()> {
    Ok(win.flush_all()?)
}

pub fn win_flush_local_all(win: &Object<Window>) -> Result<()> {
    Ok(win.flush_local_all()?)
}

pub fn win_sync(win: &Object<Window>) -> Result<()> {
    win.sync();
    Ok(())
}

/// Whether the assertion lacks `MPI_MODE_NOCHECK`. It may also have `others`.
fn is_checked(assertion: i32, others: i32) -> Result<bool> {
    check(assertion, abi::MODE_NOCHECK | others)?;
    Ok(assertion & abi::MODE_NOCHECK == 0)
}

pub(crate) fn check(assertion: i32, allowed: i32) -> Result<()> {
    if assertion & !allowed != 0 {
        fail!(ERR_ASSERT, "assert is {assertion}, but this call takes only the bits of {allowed}");
    }
    Ok(())
}
