//! Stores each kind of result. The checker has already refused null pointers.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::{Address, Pointer, RequestHandle};
use crate::abi;
use crate::error::Result;
use crate::objects::{Held, Hints, Info, Kind, Object};

/// What a body may return for an integer. `None`, and a value too large for the C type, become `MPI_UNDEFINED`.
pub trait Integer {
    fn widen(self) -> i64;
}

/// What a body may return for a handle: a new value, a held object, or `None` for the null handle.
pub trait Output<K: Kind> {
    fn into_object(self) -> Result<Option<Held<K>>>;
}

/// What a body may return for a string. `None` leaves the program's string alone.
pub trait Text {
    fn bytes(&self) -> Option<&[u8]>;
}

#[inline]
pub fn integer(to: Pointer, value: impl Integer) -> Result<()> {
    to.write(0, value.widen());
    Ok(())
}

/// Stores as many as there is room for.
pub fn integer_array(to: Pointer, values: Vec<impl Integer>, room: usize) -> Result<()> {
    values.into_iter().take(room).enumerate().for_each(|(at, value)| to.write(at, value.widen()));
    Ok(())
}

pub fn weight_array(to: Pointer, weights: Vec<impl Integer>, room: usize) -> Result<()> {
    if to.is(to.abi.constants.unweighted) || to.is(to.abi.constants.weights_empty) {
        Ok(())
    } else {
        integer_array(to, weights, room)
    }
}

pub fn object<K: Kind>(to: Pointer, object: impl Output<K>) -> Result<()> {
    to.write(0, to.abi.export(export(object)?));
    Ok(())
}

pub fn object_array<K: Kind>(to: Pointer, objects: Vec<impl Output<K>>, room: usize) -> Result<()> {
    for (at, object) in objects.into_iter().take(room).enumerate() {
        to.write(at, to.abi.export(export(object)?));
    }
    Ok(())
}

/// Stores the null handle for a call that has failed, perhaps because this very pointer is null.
pub fn null<K: Kind>(to: Pointer) {
    if to.require().is_ok() {
        to.write(0, to.abi.export(K::NULL));
    }
}

pub fn free<K: Kind>(handle: Pointer, object: Held<K>) {
    Object::free(object);
    handle.write(0, handle.abi.export(K::NULL));
}

#[inline(always)]
pub fn request(to: Pointer, request: impl Into<RequestHandle>) -> Result<()> {
    to.write(0, request.into().handle());
    Ok(())
}

/// `None` leaves the program's pointer alone.
pub fn address(to: Pointer, address: impl Into<Option<Address>>) -> Result<()> {
    if let Some(address) = address.into() {
        to.slice_mut(1)?[0] = address;
    }
    Ok(())
}

/// `room` counts the terminator. A longer text is cut short.
pub fn string(to: Pointer, text: impl Text, room: usize) -> Result<()> {
    text.bytes().map_or(Ok(()), |bytes| copy(to, bytes, room).map(drop))
}

pub fn string_and_length(to: Pointer, length: Pointer, text: impl Text, room: usize) -> Result<()> {
    integer(length, copy(to, text.bytes().unwrap_or_default(), room)?)
}

pub fn room_and_string(room: Pointer, to: Pointer, text: impl Text) -> Result<()> {
    let available = super::input::natural(room.value()?)?;
    let Some(bytes) = text.bytes() else { return Ok(()) };
    copy(to, bytes, available)?;
    integer(room, bytes.len() + 1)
}

/// The tool interface's way, in which either pointer may be null.
pub fn string_and_room(to: Pointer, room: Pointer, text: impl Text) -> Result<()> {
    match (room.address.is_null(), to.address.is_null()) {
        (true, _) => Ok(()),
        (false, true) => integer(room, text.bytes().unwrap_or_default().len() + 1),
        (false, false) => room_and_string(room, to, text),
    }
}

fn export<K: Kind>(object: impl Output<K>) -> Result<abi::Handle> {
    let Some(object) = object.into_object()? else { return Ok(K::NULL) };
    if crate::hook::is_strict() {
        crate::strict::leaks::note(&object);
    }
    Ok(object.export())
}

/// Gives the number of bytes copied, without the terminator.
fn copy(to: Pointer, bytes: &[u8], room: usize) -> Result<usize> {
    let Some((terminator, text)) = to.slice_mut(room.min(bytes.len() + 1))?.split_last_mut() else {
        return Ok(0);
    };
    text.copy_from_slice(&bytes[..text.len()]);
    *terminator = 0_u8;
    Ok(text.len())
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Integer for $type {
            #[inline]
            fn widen(self) -> i64 {
                i64::try_from(i128::from(self)).unwrap_or(abi::UNDEFINED.into())
            }
        }
    )*};
}
integers!(bool i32 u32 i64 u64);

impl Integer for usize {
    #[inline]
    fn widen(self) -> i64 {
        (self as u64).widen()
    }
}

impl Integer for isize {
    #[inline]
    fn widen(self) -> i64 {
        self as i64
    }
}

impl<T: Integer> Integer for Option<T> {
    #[inline]
    fn widen(self) -> i64 {
        self.map_or(abi::UNDEFINED.into(), T::widen)
    }
}

impl<K: Kind> Output<K> for K {
    fn into_object(self) -> Result<Option<Held<K>>> {
        Object::create(self).map(Some)
    }
}

impl<K: Kind> Output<K> for Held<K> {
    fn into_object(self) -> Result<Option<Held<K>>> {
        Ok(Some(self))
    }
}

impl<K: Kind> Output<K> for Option<K> {
    fn into_object(self) -> Result<Option<Held<K>>> {
        self.map(Object::create).transpose()
    }
}

impl<K: Kind> Output<K> for Option<Held<K>> {
    fn into_object(self) -> Result<Option<Held<K>>> {
        Ok(self)
    }
}

impl Output<Info> for Hints {
    fn into_object(self) -> Result<Option<Held<Info>>> {
        Info::from(self).into_object()
    }
}

impl Text for &str {
    fn bytes(&self) -> Option<&[u8]> {
        Some(self.as_bytes())
    }
}

impl Text for String {
    fn bytes(&self) -> Option<&[u8]> {
        Some(self.as_bytes())
    }
}

impl Text for OsString {
    fn bytes(&self) -> Option<&[u8]> {
        Some(self.as_bytes())
    }
}

impl<T: Text> Text for Option<T> {
    fn bytes(&self) -> Option<&[u8]> {
        self.as_ref()?.bytes()
    }
}
