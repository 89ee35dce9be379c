//! Error handlers, classes, codes and strings.

use std::sync::atomic::Ordering::Relaxed;

use crate::abi::Family;
use crate::error::{self, Added, CODES, Codes};
use crate::prelude::*;
use crate::raise::{self, Scope};

pub fn comm_create_errhandler(function: Callback) -> Result<Errhandler> {
    Errhandler::for_kind::<Communicator>(function)
}

pub fn win_create_errhandler(function: Callback) -> Result<Errhandler> {
    Errhandler::for_kind::<Window>(function)
}

pub fn session_create_errhandler(function: Callback) -> Result<Errhandler> {
    Errhandler::for_kind::<Session>(function)
}

pub fn file_create_errhandler(function: Callback) -> Result<Errhandler> {
    Errhandler::for_kind::<File>(function)
}

pub fn comm_set_errhandler(comm: &Object<Communicator>, handler: &Object<Errhandler>) -> Result<()> {
    comm.set_errhandler(handler)
}

pub fn win_set_errhandler(win: &Object<Window>, handler: &Object<Errhandler>) -> Result<()> {
    win.set_errhandler(handler)
}

pub fn session_set_errhandler(session: &Object<Session>, handler: &Object<Errhandler>) -> Result<()> {
    session.set_errhandler(handler)
}

pub fn file_set_errhandler(file: Option<&Object<File>>, handler: &Object<Errhandler>) -> Result<()> {
    file.map_or_else(|| set_default_file_handler(handler), |file| file.set_errhandler(handler))
}

pub fn comm_get_errhandler(comm: &Object<Communicator>) -> Result<Held<Errhandler>> {
    Ok(comm.errhandler())
}

pub fn win_get_errhandler(win: &Object<Window>) -> Result<Held<Errhandler>> {
    Ok(win.errhandler())
}

pub fn session_get_errhandler(session: &Object<Session>) -> Result<Held<Errhandler>> {
    Ok(session.errhandler())
}

pub fn file_get_errhandler(file: Option<&Object<File>>) -> Result<Held<Errhandler>> {
    Ok(file.map_or_else(default_file_handler, Object::errhandler))
}

pub fn comm_call_errhandler(comm: &Object<Communicator>, code: i32, caller: &Abi) -> Result<()> {
    call_errhandler("MPI_Comm_call_errhandler", Scope::Communicator(comm.handle()), code, caller)
}

pub fn win_call_errhandler(win: &Object<Window>, code: i32, caller: &Abi) -> Result<()> {
    call_errhandler("MPI_Win_call_errhandler", Scope::Window(win.handle()), code, caller)
}

pub fn session_call_errhandler(session: &Object<Session>, code: i32, caller: &Abi) -> Result<()> {
    call_errhandler("MPI_Session_call_errhandler", Scope::Session(session.handle()), code, caller)
}

pub fn file_call_errhandler(file: Option<&Object<File>>, code: i32, caller: &Abi) -> Result<()> {
    call_errhandler(
        "MPI_File_call_errhandler",
        Scope::File(file.map_or(abi::FILE_NULL, Object::handle)),
        code,
        caller,
    )
}

pub fn errhandler_free(_handler: &Object<Errhandler>) -> Result<()> {
    Ok(())
}

pub fn error_class(code: i32) -> Result<i32> {
    error::class_of(code).ok_or_else(|| unknown(code))
}

pub fn error_string(code: i32) -> Result<OsString> {
    error::string_of(code).ok_or_else(|| unknown(code))
}

pub fn add_error_class() -> Result<i32> {
    Ok(add(None))
}

pub fn add_error_code(class: i32) -> Result<i32> {
    if class == abi::SUCCESS || error::class_of(class) != Some(class) {
        fail!(ERR_ARG, "errorclass is {class}, which is not an error class");
    }
    Ok(add(Some(class)))
}

pub fn add_error_string(code: i32, string: &OsStr, caller: &Abi) -> Result<()> {
    let room = caller.constants.max_error_string as usize;
    if string.len() >= room {
        fail!(ERR_ARG, "string has {} bytes, but the limit is {}", string.len(), room - 1);
    }
    added(&mut lock(&CODES), code)?.string = Some(string.into());
    Ok(())
}

pub fn remove_error_string(code: i32) -> Result<()> {
    if added(&mut lock(&CODES), code)?.string.take().is_none() {
        fail!(ERR_ARG, "errorcode is {code}, which has no string");
    }
    Ok(())
}

pub fn remove_error_code(code: i32) -> Result<()> {
    let mut codes = lock(&CODES);
    if added(&mut codes, code)?.class == code {
        fail!(ERR_ARG, "errorcode is {code}, which is a class; use MPI_Remove_error_class");
    }
    remove(&mut codes, code)
}

pub fn remove_error_class(class: i32) -> Result<()> {
    let mut codes = lock(&CODES);
    if codes.added.get(&class).is_none_or(|added| added.class != class) {
        fail!(ERR_ARG, "errorclass is {class}, which MPI_Add_error_class did not give");
    }
    if let Some((code, _)) = codes.added.iter().find(|(code, added)| added.class == class && **code != class)
    {
        fail!(ERR_ARG, "errorclass {class} still has the code {code}; remove that first");
    }
    remove(&mut codes, class)
}

fn call_errhandler(call: &str, scope: Scope, code: i32, caller: &Abi) -> Result<()> {
    let string = error::string_of(caller.import_value(Family::ErrorCode, code)).unwrap_or_default();
    raise::invoke(scope, code, &format!("{call}: errorcode is {code}: {}", string.display()), caller);
    Ok(())
}

/// Adds a code to `class`, or a new class.
fn add(class: Option<i32>) -> i32 {
    let mut codes = lock(&CODES);
    let code = last_code(&codes) + 1;
    codes.added.insert(code, Added { class: class.unwrap_or(code), string: None });
    publish_last_code(&codes);
    code
}

fn remove(codes: &mut Codes, code: i32) -> Result<()> {
    if added(codes, code)?.string.is_some() {
        fail!(ERR_ARG, "{code} still has a string; call MPI_Remove_error_string first");
    }
    codes.added.remove(&code);
    publish_last_code(codes);
    Ok(())
}

/// Updates the attribute `MPI_LASTUSEDCODE`.
fn publish_last_code(codes: &Codes) {
    for abi in abi::ALL {
        abi.last_used_code.store(abi.export_value(Family::ErrorCode, last_code(codes)), Relaxed);
    }
}

fn last_code(codes: &Codes) -> i32 {
    codes.added.last_key_value().map_or(abi::ERR_LASTCODE, |(&code, _)| code)
}

fn added(codes: &mut Codes, code: i32) -> Result<&mut Added> {
    let Some(added) = codes.added.get_mut(&code) else {
        fail!(ERR_ARG, "errorcode is {code}, which the program did not add")
    };
    Ok(added)
}

fn unknown(code: i32) -> Error {
    Error::new(abi::ERR_ARG, format!("errorcode is {code}, which is not an error code"))
}
