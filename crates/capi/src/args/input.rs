//! Checks and converts each kind of input. The generator's `kinds.rs` says which function serves which kind.
//!
//! What a transfer needs is inlined, and leaves the wording of errors to cold functions.

use std::ffi::{CStr, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;

use super::buffer::too_large;
use super::{
    Address, Buffer, Callback, Data, KeptInt, Pointer, Ranks, RequestHandle, RequestSlot, Requests, Root,
    Source, Status, Statuses, Target, Value,
};
use crate::abi::{self, Abi, Handle};
use crate::error::{Error, Result};
use crate::fail;
use crate::objects::{Communicator, Held, Hints, Info, Kind, Object, Type};

#[inline]
pub fn int(int: Value) -> Result<i32> {
    Ok(int.value as i32)
}

#[inline]
pub fn long(long: Value) -> Result<i64> {
    Ok(long.value)
}

#[inline]
pub fn flag(flag: Value) -> Result<bool> {
    Ok(flag.value != 0)
}

pub fn kept_int(int: Pointer) -> Result<KeptInt> {
    int.require().map(|()| KeptInt(int))
}

#[inline(always)]
pub fn count(count: Value) -> Result<usize> {
    at_least(0, count, abi::ERR_COUNT)
}

pub fn natural(natural: Value) -> Result<usize> {
    at_least(0, natural, abi::ERR_ARG)
}

pub fn dimension(dimension: Value) -> Result<usize> {
    at_least(0, dimension, abi::ERR_DIMS)
}

pub fn size(size: Value) -> Result<usize> {
    at_least(0, size, abi::ERR_SIZE)
}

pub fn disp_unit(unit: Value) -> Result<usize> {
    at_least(1, unit, abi::ERR_DISP)
}

/// Every `int` from zero up is a tag.
#[inline(always)]
pub fn tag(tag: Value) -> Result<u32> {
    at_least(0, tag, abi::ERR_TAG).map(|tag| tag as u32)
}

#[inline(always)]
pub fn any_tag(value: Value) -> Result<Option<u32>> {
    if value.value == i64::from(value.abi.constants.any_tag) { Ok(None) } else { tag(value).map(Some) }
}

#[inline(always)]
pub fn rank<K: Kind + Ranks>(rank: Value, scope: &Object<K>) -> Result<u32> {
    within(rank, scope.peers(), K::NAME, abi::ERR_RANK)
}

/// `None` is `MPI_PROC_NULL`.
#[inline(always)]
pub fn dest<K: Kind + Ranks>(dest: Value, scope: &Object<K>) -> Result<Option<u32>> {
    if dest.value == i64::from(dest.abi.constants.proc_null) { Ok(None) } else { rank(dest, scope).map(Some) }
}

#[inline(always)]
pub fn source(source: Value, comm: &Object<Communicator>) -> Result<Source> {
    match source.value as i32 {
        rank if rank == source.abi.constants.any_source => Ok(Source::Rank(None)),
        rank if rank == source.abi.constants.proc_null => Ok(Source::Nobody),
        _ => Ok(Source::Rank(Some(rank(source, comm)?))),
    }
}

#[inline]
pub fn root(root: Value, comm: &Object<Communicator>) -> Result<Root> {
    match root.value as i32 {
        rank if rank == root.abi.constants.root && comm.is_inter() => Ok(Root::Here),
        rank if rank == root.abi.constants.proc_null && comm.is_inter() => Ok(Root::Bystander),
        _ => within(root, comm.peers(), Communicator::NAME, abi::ERR_ROOT).map(Root::Rank),
    }
}

/// The root of a call that takes only an intracommunicator.
pub fn own_root(root: Value, comm: &Object<Communicator>) -> Result<u32> {
    within(root, comm.peers(), Communicator::NAME, abi::ERR_ROOT)
}

#[inline(always)]
pub fn target<K: Kind + Ranks>(
    rank: Value,
    displacement: Value,
    items: Value,
    datatype: Value,
    scope: &Object<K>,
) -> Result<Target> {
    let (rank, (count, datatype)) = (dest(rank, scope)?, counted("the target", items, datatype)?);
    Ok(Target { rank, displacement: displacement.value, count, datatype })
}

#[inline(always)]
pub fn object<K: Kind>(handle: Value) -> Result<&'static Object<K>> {
    find(handle).map_or_else(|| find_slowly(handle.name, handle.value, handle.abi), Ok)
}

/// Keeps the object of a handle alive, if there is one. Predefined ones need no keeping.
#[inline]
pub fn hold<K: Kind>(handle: i64, abi: &Abi) -> Option<Held<K>> {
    let handle = abi.import_quickly(handle);
    Object::<K>::find_made(handle).map(Object::hold)
}

#[inline(always)]
pub fn committed(handle: Value) -> Result<&'static Object<Type>> {
    let datatype = object::<Type>(handle)?;
    if datatype.is_committed() { Ok(datatype) } else { Err(uncommitted(handle.name, handle.value)) }
}

pub fn hints(handle: Value) -> Result<Hints> {
    Ok(object_or_null::<Info>(handle)?.map(|info| info.hints().clone()).unwrap_or_default())
}

pub fn object_or_null<K: Kind>(handle: Value) -> Result<Option<&'static Object<K>>> {
    if handle.abi.import(K::NULL, handle.value) == K::NULL { Ok(None) } else { object(handle).map(Some) }
}

/// Held, because a delete callback could free the handle while the body runs.
pub fn freeable<K: Kind>(handle: Pointer) -> Result<Held<K>> {
    let object = object::<K>(handle.value()?)?;
    if object.is_predefined() && !K::FREES_PREDEFINED {
        let message = format!(
            "{} is {}, which is predefined and cannot be freed",
            handle.name,
            object.name().display()
        );
        return Err(Error::new(K::CLASS, message));
    }
    Ok(object.hold())
}

pub fn take<K: Kind>(handle: Pointer) -> Result<Held<K>> {
    let object = freeable::<K>(handle)?;
    super::output::free(handle, object.clone());
    Ok(object)
}

#[inline]
pub fn request(handle: Value) -> Result<RequestHandle> {
    Ok(RequestHandle::import(handle.value, handle.abi))
}

#[inline(always)]
pub fn request_array(array: Pointer, length: usize) -> Result<Requests> {
    array.require_for(length).map(|()| Requests { array, length })
}

#[inline(always)]
pub fn request_to_change(handle: Pointer) -> Result<RequestSlot> {
    Ok(request_array(handle, 1)?.at(0))
}

pub fn status(status: Pointer) -> Result<Status> {
    let Some(found) = status_to_fill(status)? else {
        fail!(ERR_ARG, "{} is MPI_STATUS_IGNORE, but this call needs a status", status.name)
    };
    Ok(found)
}

#[inline(always)]
pub fn status_to_fill(status: Pointer) -> Result<Option<Status>> {
    Ok(statuses_to_fill(status, 1)?.map(|one| one.at(0)))
}

#[inline(always)]
pub fn statuses_to_fill(statuses: Pointer, length: usize) -> Result<Option<Statuses>> {
    if statuses.is(statuses.abi.constants.statuses_ignore) {
        return Ok(None);
    }
    statuses.require_for(length).map(|()| Some(Statuses(statuses)))
}

#[inline(always)]
pub fn buffer(buffer: Pointer) -> Result<Buffer> {
    Ok(Buffer(buffer))
}

#[inline(always)]
pub fn data(buffer: Pointer, items: Value, datatype: Value) -> Result<Data> {
    let (count, datatype) = counted(buffer.name, items, datatype)?;
    Buffer(buffer).accepted(count, datatype)
}

/// The blocks of a `v` collective, whose displacements count extents.
pub fn block_array(
    buffer: Pointer,
    counts: Pointer,
    starts: Pointer,
    datatype: Value,
    length: usize,
) -> Result<Vec<Data>> {
    let datatype = committed(datatype)?;
    starts.require_for(length)?;
    items(counts, length, |at| {
        let start = starts.read(at).value;
        let Some(bytes) = start.checked_mul(datatype.layout.extent() as i64) else {
            fail!(ERR_ARG, "{} is {start}, which overflows as a number of bytes", starts.name)
        };
        Buffer(buffer).data_at(bytes, count(counts.read(at))?, datatype)
    })
}

/// The blocks of a `w` collective, whose displacements count bytes.
pub fn typed_block_array(
    buffer: Pointer,
    counts: Pointer,
    starts: Pointer,
    types: Pointer,
    length: usize,
) -> Result<Vec<Data>> {
    starts.require_for(length)?;
    types.require_for(length)?;
    items(counts, length, |at| {
        let (count, start) = (count(counts.read(at))?, starts.read(at).value);
        // Programs leave the type of an empty block null.
        let datatype = committed(if count == 0 {
            Value::new(types.name, abi::BYTE, &abi::STANDARD)
        } else {
            types.read(at)
        })?;
        Buffer(buffer).data_at(start, count, datatype)
    })
}

pub fn address(pointer: Pointer) -> Result<Address> {
    Ok(Address(pointer.address))
}

pub fn callback(function: Pointer) -> Result<Callback> {
    Ok(Callback {
        relayed: (Address::NULL, Address::NULL),
        name: function.name,
        function: Address(function.address),
        large: function.wide,
        abi: function.abi,
    })
}

pub fn array<T>(array: Pointer, length: usize, convert: fn(Value) -> Result<T>) -> Result<Vec<T>> {
    items(array, length, |at| convert(array.read(at)))
}

pub fn range_array(ranges: Pointer, length: usize) -> Result<&'static [[i32; 3]]> {
    ranges.slice(length)
}

/// `None` is `MPI_UNWEIGHTED`.
pub fn weight_array(weights: Pointer, length: usize) -> Result<Option<Vec<usize>>> {
    if weights.is(weights.abi.constants.weights_empty) && length > 0 {
        fail!(ERR_ARG, "{} is MPI_WEIGHTS_EMPTY, but there are {length} edges", weights.name);
    }
    if weights.is(weights.abi.constants.unweighted) {
        Ok(None)
    } else {
        array(weights, length, natural).map(Some)
    }
}

pub fn string(string: Pointer) -> Result<String> {
    os_string(string).map(|string| string.to_string_lossy().into_owned())
}

pub fn os_string(string: Pointer) -> Result<OsString> {
    string.require()?;
    // SAFETY: the argument is a C string.
    Ok(OsStr::from_bytes(unsafe { CStr::from_ptr(string.address.cast::<c_char>()) }.to_bytes()).into())
}

pub fn word_array(strings: Pointer, length: usize) -> Result<Vec<OsString>> {
    items(strings, length, |at| os_string(follow(strings, at)))
}

/// A list of strings that ends at a null one. A null list is empty.
pub fn words(list: Pointer) -> Result<Vec<OsString>> {
    words_up_to(list, usize::MAX)
}

pub fn words_array(lists: Pointer, length: usize) -> Result<Vec<Vec<OsString>>> {
    if lists.is(abi::ARGVS_NULL) {
        return Ok(vec![vec![]; length]);
    }
    items(lists, length, |at| words(follow(lists, at)))
}

pub fn arguments(argc: Value, argv: Pointer) -> Result<Vec<OsString>> {
    words_up_to(argv, natural(argc)?)
}

fn words_up_to(list: Pointer, most: usize) -> Result<Vec<OsString>> {
    let strings = (0..if list.address.is_null() { 0 } else { most }).map(|at| follow(list, at));
    strings.take_while(|string| !string.address.is_null()).map(os_string).collect()
}

/// An item of an array of pointers.
fn follow(array: Pointer, at: usize) -> Pointer {
    let address = Pointer { wide: true, ..array }.read(at).value;
    Pointer { address: std::ptr::with_exposed_provenance_mut(address as usize), ..array }
}

/// Converts each item, and says which one was bad.
fn items<T>(array: Pointer, length: usize, convert: impl Fn(usize) -> Result<T>) -> Result<Vec<T>> {
    array.require_for(length)?;
    let mut items = Vec::new();
    if items.try_reserve_exact(length).is_err() {
        fail!(ERR_NO_MEM, "{} has {length} items, which is more than memory holds", array.name);
    }
    for at in 0..length {
        items.push(convert(at).map_err(|error| at_index(error, at))?);
    }
    Ok(items)
}

/// Finds most objects. The rest are left to [`find_slowly`].
#[inline(always)]
fn find<K: Kind>(handle: Value) -> Option<&'static Object<K>> {
    Object::published(handle.abi.import_quickly(handle.value))
}

/// For another ABI's handle, the first use of a predefined one, or an error.
#[cold]
#[inline(never)]
fn find_slowly<K: Kind>(name: &str, handle: i64, abi: &Abi) -> Result<&'static Object<K>> {
    let handle = abi.import(K::NULL, handle);
    Object::find(handle).ok_or_else(|| bad_handle::<K>(name, handle))
}

/// One comparison checks the count's sign, the commit and the size.
#[inline(always)]
fn counted(buffer: &'static str, count: Value, datatype: Value) -> Result<(usize, &'static Object<Type>)> {
    let object = match find::<Type>(datatype) {
        Some(object) => object,
        None => type_or_null(count.value, datatype.name, datatype.value, datatype.abi)?,
    };
    if object.accepts(count.value as usize) {
        return Ok((count.value as usize, object));
    }
    Err(not_accepted(buffer, count.name, count.value, datatype.name, object))
}

#[inline(always)]
fn at_least(least: i64, number: Value, class: i32) -> Result<usize> {
    if number.value >= least {
        Ok(number.value as usize)
    } else {
        Err(too_small(number.name, number.value, least, class))
    }
}

#[inline(always)]
fn within(rank: Value, ranks: u32, scope: &'static str, class: i32) -> Result<u32> {
    let value = rank.value as i32;
    if (value as u32) < ranks {
        Ok(value as u32)
    } else {
        Err(bad_rank(rank.name, value, ranks, scope, class))
    }
}

/// Programs written for MPICH leave the type of an empty buffer null.
#[cold]
#[inline(never)]
fn type_or_null(count: i64, name: &str, handle: i64, abi: &Abi) -> Result<&'static Object<Type>> {
    let is_untyped = count == 0 && abi.import(Type::NULL, handle) == Type::NULL;
    find_slowly(name, if is_untyped { abi.export(abi::BYTE) } else { handle }, abi)
}

#[cold]
#[inline(never)]
fn too_small(name: &str, value: i64, least: i64, class: i32) -> Error {
    Error::new(class, format!("{name} is {value}, but must be at least {least}"))
}

#[cold]
#[inline(never)]
fn not_accepted(
    buffer: &str,
    count_name: &str,
    count: i64,
    type_name: &str,
    datatype: &Object<Type>,
) -> Error {
    match usize::try_from(count) {
        Err(_) => too_small(count_name, count, 0, abi::ERR_COUNT),
        Ok(_) if !datatype.is_committed() => uncommitted(type_name, datatype.handle()),
        Ok(count) => too_large(buffer, count),
    }
}

#[cold]
#[inline(never)]
fn bad_rank(name: &str, value: i32, ranks: u32, scope: &str, class: i32) -> Error {
    Error::new(class, format!("{name} is {value}, but the {scope} has ranks 0 to {}", i64::from(ranks) - 1))
}

#[cold]
#[inline(never)]
fn bad_handle<K: Kind>(name: &str, handle: Handle) -> Error {
    let world_model = K::NAME == Communicator::NAME && [abi::COMM_WORLD, abi::COMM_SELF].contains(&handle);
    let message = match handle {
        _ if handle == K::NULL => format!("{name} is {}", K::NULL_NAME),
        _ if world_model => format!("{name} exists only after MPI_Init and before MPI_Finalize"),
        _ if matches!(crate::calls::lifecycle::finalized(), Ok(true)) => {
            format!("{name} is {handle:#x}, which is no {} now that MPI_Finalize has been called", K::NAME)
        }
        _ => format!("{name} is {handle:#x}, which is no {} or has been freed", K::NAME),
    };
    Error::new(K::CLASS, message)
}

#[cold]
#[inline(never)]
fn uncommitted(name: &str, handle: Handle) -> Error {
    Error::new(
        abi::ERR_TYPE,
        format!("{name} is {handle:#x}, which is not committed; call MPI_Type_commit first"),
    )
}

#[cold]
#[inline(never)]
fn at_index(error: Error, at: usize) -> Error {
    Error::new(error.class(), format!("at index {at}, {}", error.message()))
}
