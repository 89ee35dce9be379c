//! One-sided calls.

use std::sync::Arc;

use ferry_datatype::Operation;
use ferry_runtime::strict::{Access, AccessKind, Assertions, Buffers, Transfer, WindowChecks};
use ferry_runtime::window::Place;

use super::arguments::{reading, writing};
use super::checks;
use crate::calls::windows::{self as bodies, access, synchronisation};
use crate::prelude::*;

/// What an access gives: a request, or nothing.
trait Given: Sized {
    const IS_REQUEST: bool;
    fn into_request(self) -> Option<Request>;
    fn from_request(request: Option<Request>) -> Self;
}

pub fn win_create(
    base: Buffer,
    size: usize,
    unit: usize,
    hints: &Hints,
    comm: &Object<Communicator>,
) -> Result<Window> {
    checks().check_window_memory(bodies::window_memory(base, size)?.addr(), size);
    bodies::win_create(base, size, unit, hints, comm)
}

pub fn win_attach(win: &Object<Window>, base: Buffer, size: usize) -> Result<()> {
    checks().check_window_memory(bodies::window_memory(base, size)?.addr(), size);
    bodies::win_attach(win, base, size)
}

pub fn put(origin: Data, target: Target, win: &Object<Window>) -> Result<()> {
    moving(AccessKind::Put, origin, target, win, || access::put(origin, target, win))
}

pub fn rput(origin: Data, target: Target, win: &Object<Window>) -> Result<Request> {
    moving(AccessKind::Put, origin, target, win, || access::rput(origin, target, win))
}

pub fn get(origin: Data, target: Target, win: &Object<Window>) -> Result<()> {
    moving(AccessKind::Get, origin, target, win, || access::get(origin, target, win))
}

pub fn rget(origin: Data, target: Target, win: &Object<Window>) -> Result<Request> {
    moving(AccessKind::Get, origin, target, win, || access::rget(origin, target, win))
}

pub fn accumulate(origin: Data, target: Target, op: &Object<Op>, win: &Object<Window>) -> Result<()> {
    updating(&|| Ok(origin), None, target, access::predefined(op)?, win, || {
        access::accumulate(origin, target, op, win)
    })
}

pub fn raccumulate(origin: Data, target: Target, op: &Object<Op>, win: &Object<Window>) -> Result<Request> {
    updating(&|| Ok(origin), None, target, access::predefined(op)?, win, || {
        access::raccumulate(origin, target, op, win)
    })
}

pub fn get_accumulate(
    origin: Later<Data>,
    result: Data,
    target: Target,
    op: &Object<Op>,
    win: &Object<Window>,
) -> Result<()> {
    updating(origin, Some(result), target, access::predefined(op)?, win, || {
        access::get_accumulate(origin, result, target, op, win)
    })
}

pub fn rget_accumulate(
    origin: Later<Data>,
    result: Data,
    target: Target,
    op: &Object<Op>,
    win: &Object<Window>,
) -> Result<Request> {
    updating(origin, Some(result), target, access::predefined(op)?, win, || {
        access::rget_accumulate(origin, result, target, op, win)
    })
}

pub fn fetch_and_op(
    origin: Buffer,
    result: Buffer,
    datatype: &'static Object<Type>,
    rank: Option<u32>,
    displacement: i64,
    op: &Object<Op>,
    win: &Object<Window>,
) -> Result<()> {
    let run = || access::fetch_and_op(origin, result, datatype, rank, displacement, op, win);
    let Ok(fetched) = result.data(1, datatype) else { return run() };
    let target = Target { rank, displacement, count: 1, datatype };
    updating(&|| origin.data(1, datatype), Some(fetched), target, access::predefined(op)?, win, run)
}

pub fn compare_and_swap(
    origin: Buffer,
    compare: Buffer,
    result: Buffer,
    datatype: &'static Object<Type>,
    rank: Option<u32>,
    displacement: i64,
    win: &Object<Window>,
) -> Result<()> {
    let run = || access::compare_and_swap(origin, compare, result, datatype, rank, displacement, win);
    let Ok(fetched) = result.data(1, datatype) else { return run() };
    let target = Target { rank, displacement, count: 1, datatype };
    updating(&|| origin.data(1, datatype), Some(fetched), target, Operation::Replace, win, run)
}

pub fn win_fence(assertion: i32, win: &Object<Window>) -> Result<()> {
    synchronisation::check(assertion, synchronisation::FENCE_ASSERTIONS)?;
    of(win)?.fence(assertions(assertion), || synchronisation::win_fence(assertion, win))
}

pub fn win_post(group: &Object<ProcessGroup>, assertion: i32, win: &Object<Window>) -> Result<()> {
    synchronisation::check(assertion, abi::MODE_NOCHECK | abi::MODE_NOSTORE | abi::MODE_NOPUT)?;
    of(win)?.posting(group, assertions(assertion));
    synchronisation::win_post(group, assertion, win)
}

pub fn win_start(group: &Object<ProcessGroup>, assertion: i32, win: &Object<Window>) -> Result<()> {
    synchronisation::check(assertion, abi::MODE_NOCHECK)?;
    of(win)?.starting(group, assertions(assertion).no_check);
    synchronisation::win_start(group, assertion, win)
}

pub fn win_complete(win: &Object<Window>) -> Result<()> {
    of(win)?.completing();
    synchronisation::win_complete(win)
}

pub fn win_wait(win: &Object<Window>) -> Result<()> {
    synchronisation::win_wait(win)?;
    of(win).map(|checks| checks.waited())
}

pub fn win_test(win: &Object<Window>) -> Result<bool> {
    let has_ended = synchronisation::win_test(win)?;
    if has_ended {
        of(win)?.waited();
    }
    Ok(has_ended)
}

pub fn win_lock(lock_type: i32, rank: Option<u32>, assertion: i32, win: &Object<Window>) -> Result<()> {
    synchronisation::win_lock(lock_type, rank, assertion, win)?;
    if rank.is_some() {
        of(win)?.locked(rank, lock_type == abi::LOCK_EXCLUSIVE, assertions(assertion).no_check);
    }
    Ok(())
}

pub fn win_unlock(rank: Option<u32>, win: &Object<Window>) -> Result<()> {
    if rank.is_some() {
        of(win)?.unlocking(rank);
    }
    synchronisation::win_unlock(rank, win)
}

pub fn win_lock_all(assertion: i32, win: &Object<Window>) -> Result<()> {
    synchronisation::win_lock_all(assertion, win)?;
    of(win).map(|checks| checks.locked(None, false, assertions(assertion).no_check))
}

pub fn win_unlock_all(win: &Object<Window>) -> Result<()> {
    of(win)?.unlocking(None);
    synchronisation::win_unlock_all(win)
}

pub fn win_flush(rank: Option<u32>, win: &Object<Window>) -> Result<()> {
    if rank.is_some() {
        of(win)?.flushing(rank, false);
    }
    synchronisation::win_flush(rank, win)
}

pub fn win_flush_local(rank: Option<u32>, win: &Object<Window>) -> Result<()> {
    if rank.is_some() {
        of(win)?.flushing(rank, true);
    }
    synchronisation::win_flush_local(rank, win)
}

pub fn win_flush_all(win: &Object<Window>) -> Result<()> {
    of(win)?.flushing(None, false);
    synchronisation::win_flush_all(win)
}

pub fn win_flush_local_all(win: &Object<Window>) -> Result<()> {
    of(win)?.flushing(None, true);
    synchronisation::win_flush_local_all(win)
}

pub fn win_sync(win: &Object<Window>) -> Result<()> {
    of(win)?.synchronised();
    synchronisation::win_sync(win)
}

fn of(win: &Window) -> Result<Arc<WindowChecks>> {
    let Some(checks) = WindowChecks::of(win) else { fail!(ERR_WIN, "win has been freed") };
    Ok(checks)
}

fn assertions(bits: i32) -> Assertions {
    Assertions {
        no_check: bits & abi::MODE_NOCHECK != 0,
        no_store: bits & abi::MODE_NOSTORE != 0,
        no_put: bits & abi::MODE_NOPUT != 0,
        no_precede: bits & abi::MODE_NOPRECEDE != 0,
        no_succeed: bits & abi::MODE_NOSUCCEED != 0,
    }
}

/// A put or a get.
fn moving<T: Given>(
    kind: AccessKind,
    origin: Data,
    target: Target,
    win: &Window,
    run: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(place) = access::place(target) else { return run() };
    let (checks, is_get) = (of(win)?, kind == AccessKind::Get);
    let transfer = Transfer::new(if is_get { writing(&origin) } else { reading(&origin) });
    let bytes = origin.size().min(size(place));
    let access = Access { transfer, kind, place, bytes, is_awaited: T::IS_REQUEST && is_get };
    checks.check_types(&access, &origin.datatype().layout);
    checks.access(access, || run().map(T::into_request)).map(T::from_request)
}

/// An accumulating call, whose body compares the types itself.
fn updating<T: Given>(
    origin: Later<Data>,
    result: Option<Data>,
    target: Target,
    operation: Operation,
    win: &Window,
    run: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(place) = access::place(target) else { return run() };
    let origin = (operation != Operation::NoOp).then(origin).transpose()?;
    let bytes = origin.map_or(size(place), |origin| origin.size().min(size(place)));
    // Programs fetch into their operand, which no library minds.
    let read = origin.filter(|origin| result.is_none_or(|result| result.address() != origin.address()));
    let [read, written] = [read, result].map(|data| Vec::from_iter(data.map(|data| data.region())));
    let access = Access {
        transfer: Transfer::new(Buffers { read, written }),
        kind: AccessKind::update(place.datatype.element(), operation, result.is_some()),
        place,
        bytes,
        is_awaited: T::IS_REQUEST && result.is_some(),
    };
    of(win)?.access(access, || run().map(T::into_request)).map(T::from_request)
}

fn size(place: Place<'_>) -> usize {
    place.count * place.datatype.size()
}

impl Given for () {
    const IS_REQUEST: bool = false;

    fn into_request(self) -> Option<Request> {
        None
    }

    fn from_request(_: Option<Request>) {}
}

impl Given for Request {
    const IS_REQUEST: bool = true;

    fn into_request(self) -> Option<Request> {
        Some(self)
    }

    fn from_request(request: Option<Request>) -> Self {
        request.expect("the access gave one")
    }
}
