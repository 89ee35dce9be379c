//! Put, get and the accumulating calls. With `MPI_PROC_NULL` as the target, each does nothing.

use ferry_datatype::{Operation, Region};
use ferry_runtime::window::{Place, Update};

use crate::prelude::*;

#[inline(always)]
pub fn put(origin: Data, target: Target, win: &Object<Window>) -> Result<()> {
    let Some(place) = place(target) else { return Ok(()) };
    Ok(win.put(&origin.region(), place)?)
}

pub fn rput(origin: Data, target: Target, win: &Object<Window>) -> Result<Request> {
    let Some(place) = place(target) else { return Ok(Request::SENT) };
    Ok(win.start_put(&origin.region(), place)?)
}

#[inline(always)]
pub fn get(origin: Data, target: Target, win: &Object<Window>) -> Result<()> {
    let Some(place) = place(target) else { return Ok(()) };
    Ok(win.get(&origin.region(), place)?)
}

pub fn rget(origin: Data, target: Target, win: &Object<Window>) -> Result<Request> {
    let Some(place) = place(target) else { return Ok(Request::SENT) };
    Ok(win.start_get(&origin.region(), place)?)
}

pub fn accumulate(origin: Data, target: Target, op: &Object<Op>, win: &Object<Window>) -> Result<()> {
    accumulating(&|| Ok(origin), None, target, op, |update, place| win.update(update, place)).map(drop)
}

pub fn raccumulate(origin: Data, target: Target, op: &Object<Op>, win: &Object<Window>) -> Result<Request> {
    let request =
        accumulating(&|| Ok(origin), None, target, op, |update, place| win.start_update(update, place))?;
    Ok(request.unwrap_or(Request::SENT))
}

pub fn get_accumulate(
    origin: Later<Data>,
    result: Data,
    target: Target,
    op: &Object<Op>,
    win: &Object<Window>,
) -> Result<()> {
    accumulating(origin, Some(result), target, op, |update, place| win.update(update, place)).map(drop)
}

pub fn rget_accumulate(
    origin: Later<Data>,
    result: Data,
    target: Target,
    op: &Object<Op>,
    win: &Object<Window>,
) -> Result<Request> {
    let request =
        accumulating(origin, Some(result), target, op, |update, place| win.start_update(update, place))?;
    Ok(request.unwrap_or(Request::SENT))
}

#[inline(always)]
pub fn fetch_and_op(
    origin: Buffer,
    result: Buffer,
    datatype: &'static Object<Type>,
    rank: Option<u32>,
    displacement: i64,
    op: &Object<Op>,
    win: &Object<Window>,
) -> Result<()> {
    let operation = predefined(op)?;
    let Some(place) = place(Target { rank, displacement, count: 1, datatype }) else { return Ok(()) };
    let origin = if operation == Operation::NoOp { None } else { Some(origin.data(1, datatype)?) };
    let result = result.data(1, datatype)?;
    if let Some(origin) = origin.filter(|_| operation == Operation::Sum)
        // SAFETY: it is called only for a 64-bit type, of which the buffer holds one.
        && let Some(before) = win.fetch_add(|| unsafe { origin.address().cast::<u64>().read_unaligned() }, place)
    {
        // SAFETY: as above.
        unsafe { result.address().cast::<u64>().write_unaligned(before) };
        return Ok(());
    }
    let (operand, result) = (&origin.map_or(Region::EMPTY, |origin| origin.region()), Some(&result.region()));
    Ok(win.update(Update { operation, operand, expected: None, result }, place)?)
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
    let Some(place) = place(Target { rank, displacement, count: 1, datatype }) else { return Ok(()) };
    let one = |buffer: Buffer| buffer.data(1, datatype).map(|data| data.region());
    let (operand, expected, result) = (&one(origin)?, Some(&one(compare)?), Some(&one(result)?));
    Ok(win.update(Update { operation: Operation::Replace, operand, expected, result }, place)?)
}

#[inline(always)]
pub(crate) fn place(Target { rank, displacement, count, datatype }: Target) -> Option<Place<'static>> {
    rank.map(|rank| Place { rank, displacement, count, datatype: &datatype.layout })
}

/// Checks the arguments and calls `start`, unless there is no target.
#[inline(always)]
fn accumulating<T>(
    origin: Later<Data>,
    result: Option<Data>,
    target: Target,
    op: &Object<Op>,
    start: impl FnOnce(Update, Place) -> ferry_runtime::Result<T>,
) -> Result<Option<T>> {
    let operation = predefined(op)?;
    if operation == Operation::NoOp && result.is_none() {
        fail!(ERR_OP, "op is MPI_NO_OP, which only the calls that fetch take");
    }
    let origin = (operation != Operation::NoOp).then(origin).transpose()?;
    let Some(place) = place(target) else { return Ok(None) };
    let region = |name, data: Option<Data>| data.map(|data| check_elements(name, data, target)).transpose();
    let (operand, result) = (&region("origin", origin)?.unwrap_or_default(), region("result", result)?);
    Ok(Some(start(Update { operation, operand, expected: None, result: result.as_ref() }, place)?))
}

/// Types that differ only in name, such as `MPI_LONG` and `MPI_INT64_T`, pass for each other.
#[inline]
fn check_elements(name: &str, data: Data, target: Target) -> Result<Region> {
    let [ours, theirs] = [data.datatype(), target.datatype].map(|datatype| datatype.layout.element());
    let [our_kind, their_kind] = [ours, theirs].map(|basic| basic.map(|basic| (basic.class(), basic.size())));
    if our_kind != their_kind && data.size() > 0 && target.count > 0 {
        let [ours, theirs] = [ours, theirs].map(|basic| basic.map_or("several types", |basic| basic.name()));
        fail!(
            ERR_TYPE,
            "{name}_datatype is made of {ours} and target_datatype of {theirs}, but they must agree"
        );
    }
    Ok(data.region())
}

#[inline(always)]
pub(crate) fn predefined(op: &Op) -> Result<Operation> {
    let Op::Predefined(operation) = op else {
        fail!(ERR_OP, "op is from MPI_Op_create, but one-sided calls take only predefined operations")
    };
    Ok(*operation)
}
