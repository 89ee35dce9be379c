//! Info objects.

use crate::prelude::*;

pub fn info_create() -> Result<Hints> {
    Ok(Hints::default())
}

pub fn info_create_env(arguments: &[OsString]) -> Result<Hints> {
    let mut hints = Object::<Info>::predefined(abi::INFO_ENV).hints().clone();
    if !arguments.is_empty() {
        hints.remove("argv");
    }
    Hints::environment(arguments.to_vec()).iter().for_each(|(key, value)| hints.set(key, value));
    if hints.get("maxprocs").is_none() {
        hints.set("maxprocs", ferry_runtime::expected_size().to_string());
    }
    Ok(hints)
}

pub fn info_dup(info: &Object<Info>) -> Result<Hints> {
    Ok(info.hints().clone())
}

pub fn info_free(_info: &Object<Info>) -> Result<()> {
    Ok(())
}

pub fn info_set(info: &Object<Info>, key: &OsStr, value: &OsStr, caller: &Abi) -> Result<()> {
    check_key(key, caller.constants.max_info_key)?;
    let limit = caller.constants.max_info_val as usize;
    if value.len() > limit {
        fail!(ERR_INFO_VALUE, "value has {} bytes, but the limit is {}", value.len(), limit);
    }
    info.hints().set(key, value);
    Ok(())
}

pub fn info_delete(info: &Object<Info>, key: &OsStr) -> Result<()> {
    check_key(key, abi::MAX_INFO_KEY)?;
    if info.hints().remove(key).is_none() {
        fail!(ERR_INFO_NOKEY, "key is {key:?}, which info does not have");
    }
    Ok(())
}

pub fn info_get_string(info: &Object<Info>, key: &OsStr) -> Result<(Option<OsString>, bool)> {
    check_key(key, abi::MAX_INFO_KEY)?;
    let value = info.hints().get(key).map(OsString::from);
    let found = value.is_some();
    Ok((value, found))
}

pub fn info_get(info: &Object<Info>, key: &OsStr, _room: usize) -> Result<(Option<OsString>, bool)> {
    info_get_string(info, key)
}

pub fn info_get_valuelen(info: &Object<Info>, key: &OsStr, unchanged: i32) -> Result<(i32, bool)> {
    let (value, found) = info_get_string(info, key)?;
    Ok((value.map_or(unchanged, |value| value.len() as i32), found))
}

pub fn info_get_nkeys(info: &Object<Info>) -> Result<usize> {
    Ok(info.hints().iter().len())
}

pub fn info_get_nthkey(info: &Object<Info>, n: usize) -> Result<OsString> {
    let hints = info.hints();
    let Some(key) = hints.nth_key(n) else {
        fail!(ERR_ARG, "n is {n}, but info has {} keys", hints.iter().len())
    };
    Ok(key.clone())
}

fn check_key(key: &OsStr, room: i32) -> Result<()> {
    if !(1..room as usize).contains(&key.len()) {
        fail!(ERR_INFO_KEY, "key has {} bytes, but must have 1 to {}", key.len(), room - 1);
    }
    Ok(())
}
