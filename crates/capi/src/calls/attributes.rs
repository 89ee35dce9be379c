//! Attributes and names.

use std::os::unix::ffi::OsStrExt;

use super::lifecycle::predefined_attribute;
use crate::prelude::*;

pub fn comm_create_keyval(copy: Callback, delete: Callback, state: Address) -> Result<Handle> {
    create_keyval::<Communicator>(copy, delete, state)
}

pub fn type_create_keyval(copy: Callback, delete: Callback, state: Address) -> Result<Handle> {
    create_keyval::<Type>(copy, delete, state)
}

pub fn win_create_keyval(copy: Callback, delete: Callback, state: Address) -> Result<Handle> {
    create_keyval::<Window>(copy, delete, state)
}

pub fn comm_free_keyval(keyval: i32) -> Result<i32> {
    free_keyval::<Communicator>(keyval)
}

pub fn type_free_keyval(keyval: i32) -> Result<i32> {
    free_keyval::<Type>(keyval)
}

pub fn win_free_keyval(keyval: i32) -> Result<i32> {
    free_keyval::<Window>(keyval)
}

pub fn comm_set_attr(comm: &Object<Communicator>, keyval: i32, value: Address) -> Result<()> {
    comm.set_attribute(Keyval::find::<Communicator>(keyval)?, value)
}

pub fn type_set_attr(datatype: &Object<Type>, keyval: i32, value: Address) -> Result<()> {
    datatype.set_attribute(Keyval::find::<Type>(keyval)?, value)
}

pub fn win_set_attr(win: &Object<Window>, keyval: i32, value: Address) -> Result<()> {
    win.set_attribute(Keyval::find::<Window>(keyval)?, value)
}

pub fn comm_get_attr(
    comm: &Object<Communicator>,
    keyval: i32,
    caller: &'static Abi,
) -> Result<(Option<Address>, bool)> {
    predefined_attribute(keyval, caller)
        .map_or_else(|| get_attr(comm, keyval), |value| Ok((value, value.is_some())))
}

pub fn type_get_attr(datatype: &Object<Type>, keyval: i32) -> Result<(Option<Address>, bool)> {
    get_attr(datatype, keyval)
}

pub fn win_get_attr(
    win: &Object<Window>,
    keyval: i32,
    caller: &'static Abi,
) -> Result<(Option<Address>, bool)> {
    win.predefined_attribute(keyval, caller)
        .map_or_else(|| get_attr(win, keyval), |value| Ok((Some(value), true)))
}

pub fn comm_delete_attr(comm: &Object<Communicator>, keyval: i32) -> Result<()> {
    delete_attr(comm, keyval)
}

pub fn type_delete_attr(datatype: &Object<Type>, keyval: i32) -> Result<()> {
    delete_attr(datatype, keyval)
}

pub fn win_delete_attr(win: &Object<Window>, keyval: i32) -> Result<()> {
    delete_attr(win, keyval)
}

pub fn comm_set_name(comm: &Object<Communicator>, name: &OsStr) -> Result<()> {
    ferry_runtime::Comm::set_name(comm, &name.to_string_lossy());
    set_name(comm, name)
}

pub fn type_set_name(datatype: &Object<Type>, name: &OsStr) -> Result<()> {
    set_name(datatype, name)
}

pub fn win_set_name(win: &Object<Window>, name: &OsStr) -> Result<()> {
    set_name(win, name)
}

pub fn comm_get_name(comm: Option<&Object<Communicator>>) -> Result<OsString> {
    Ok(get_name(comm))
}

pub fn type_get_name(datatype: Option<&Object<Type>>) -> Result<OsString> {
    Ok(get_name(datatype))
}

pub fn win_get_name(win: Option<&Object<Window>>) -> Result<OsString> {
    Ok(get_name(win))
}

fn create_keyval<K: Kind>(copy: Callback, delete: Callback, state: Address) -> Result<Handle> {
    Ok(Object::create(Keyval::new::<K>(copy, delete, state))?.export())
}

fn free_keyval<K: Kind>(keyval: i32) -> Result<i32> {
    Object::free(Keyval::find::<K>(keyval)?.hold());
    Ok(abi::KEYVAL_INVALID)
}

fn get_attr<K: Kind>(object: &Object<K>, keyval: i32) -> Result<(Option<Address>, bool)> {
    let value = object.attribute(&*object.key(keyval)?);
    Ok((value, value.is_some()))
}

fn delete_attr<K: Kind>(object: &Object<K>, keyval: i32) -> Result<()> {
    object.delete_attribute(&*object.key(keyval)?)
}

/// Trailing blanks are not part of a name.
fn set_name<K: Kind>(object: &Object<K>, name: &OsStr) -> Result<()> {
    object.set_name(OsStr::from_bytes(name.as_bytes().trim_ascii_end()));
    Ok(())
}

fn get_name<K: Kind>(object: Option<&Object<K>>) -> OsString {
    object.map_or(K::NULL_NAME.into(), Object::name)
}
