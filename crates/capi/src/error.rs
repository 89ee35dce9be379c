//! Errors, and the codes and strings that stand for them in C.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Mutex;

use crate::abi::{self, Class};
use crate::objects::lock;
use crate::raise::Scope;

pub type Result<T> = std::result::Result<T, Error>;

/// Returns an error of the class that is named without `MPI_`: `fail!(ERR_RANK, "dest is {dest}")`.
///
/// The message names the argument and its value. The call's name is added when the error is raised.
#[macro_export]
macro_rules! fail {
    ($class:ident, $($message:tt)+) => {
        return Err($crate::error::Error::formatted($crate::abi::$class, format_args!($($message)+)))
    };
}

/// One pointer, so that a `Result` stays in registers.
pub struct Error(Box<Failure>);

struct Failure {
    /// A class, or whatever a callback returned.
    code: i32,
    message: String,
    scope: Option<Scope>,
}

impl Error {
    #[cold]
    pub fn new(class: i32, message: String) -> Error {
        Error(Box::new(Failure { code: class, message, scope: None }))
    }

    #[cold]
    #[inline(never)]
    pub fn formatted(class: i32, message: std::fmt::Arguments) -> Error {
        Error::new(class, message.to_string())
    }

    /// Raises the error on this object, in place of the one among the call's arguments.
    pub fn on(mut self, scope: Scope) -> Error {
        self.0.scope = Some(scope);
        self
    }

    pub fn scope(&self) -> Option<Scope> {
        self.0.scope
    }

    pub fn class(&self) -> i32 {
        class_of(self.0.code).unwrap_or(abi::ERR_OTHER)
    }

    /// Whether a process's failure or a revocation caused it.
    pub fn calls_for_recovery(&self) -> bool {
        matches!(self.0.code, abi::ERR_PROC_FAILED | abi::ERR_PROC_FAILED_PENDING | abi::ERR_REVOKED)
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The message, with the call's name before it and the class's after it.
    pub fn describe(&self, call: &str) -> String {
        match predefined(self.class()) {
            Some(class) => format!("{call}: {} ({})", self.0.message, class.name),
            None => format!("{call}: {} (error code {})", self.0.message, self.0.code),
        }
    }

    /// A code that has this error's class, and whose string is its description.
    pub fn to_code(&self, call: &str) -> i32 {
        let class = self.0.code;
        // Programs compare these with the return value itself.
        let is_bare = matches!(class, abi::ERR_IN_STATUS | abi::ERR_PENDING) || self.calls_for_recovery();
        if predefined(class).is_none() || is_bare {
            return class;
        }
        let description = self.describe(call);
        let mut codes = lock(&CODES);
        codes.serial = if codes.serial >= LAST_SERIAL { FIRST_SERIAL } else { codes.serial + 1 };
        let serial = codes.serial;
        codes.recent.insert(serial, (class, description));
        join_code(serial, class)
    }
}

impl From<ferry_runtime::Error> for Error {
    #[cold]
    #[inline(never)]
    fn from(error: ferry_runtime::Error) -> Error {
        let (code, scope) = (error.class() as i32, error.context().map(Scope::of_context));
        Error(Box::new(Failure { code, message: error.message().into(), scope }))
    }
}

impl From<ferry_datatype::Error> for Error {
    #[cold]
    fn from(error: ferry_datatype::Error) -> Error {
        let class = match error {
            ferry_datatype::Error::Overflow => abi::ERR_COUNT,
            ferry_datatype::Error::Argument(_) => abi::ERR_ARG,
            ferry_datatype::Error::Unsuited(..) | ferry_datatype::Error::Mixed(_) => abi::ERR_OP,
            ferry_datatype::Error::Conversion(_) => abi::ERR_CONVERSION,
            ferry_datatype::Error::NoMemory(_) => abi::ERR_NO_MEM,
            _ => abi::ERR_TYPE,
        };
        Error::new(class, error.to_string())
    }
}

/// A code that Ferry returns is a serial number above a class. The range of serial numbers keeps it clear of the tool
/// interface's classes and within `MPI_ERR_LASTCODE`.
const CLASS_BITS: u32 = 7;
const FIRST_SERIAL: i32 = 8;
const LAST_SERIAL: i32 = 127;

pub(crate) static CODES: Mutex<Codes> =
    Mutex::new(Codes { serial: LAST_SERIAL, recent: BTreeMap::new(), added: BTreeMap::new() });

pub(crate) struct Codes {
    serial: i32,
    /// The class and the description of the latest error with each serial number.
    recent: BTreeMap<i32, (i32, String)>,
    /// The program's own codes and classes.
    pub added: BTreeMap<i32, Added>,
}

pub(crate) struct Added {
    /// A class is its own class.
    pub class: i32,
    pub string: Option<OsString>,
}

/// The serial number, or zero, and what is left. Every ABI's codes are made this way.
pub(crate) fn split_code(code: i32) -> (i32, i32) {
    let has_serial = (FIRST_SERIAL..=LAST_SERIAL).contains(&(code >> CLASS_BITS));
    if has_serial { (code >> CLASS_BITS, code & ((1 << CLASS_BITS) - 1)) } else { (0, code) }
}

/// The tool interface's classes may not fit below a serial number, and go without.
pub(crate) fn join_code(serial: i32, class: i32) -> i32 {
    if class >> CLASS_BITS == 0 { serial << CLASS_BITS | class } else { class }
}

/// The class of a code, unless it is no code.
pub(crate) fn class_of(code: i32) -> Option<i32> {
    if code > abi::ERR_LASTCODE {
        return lock(&CODES).added.get(&code).map(|added| added.class);
    }
    if code == abi::ERR_LASTCODE {
        return Some(code);
    }
    let (serial, class) = split_code(code);
    predefined(class).map(|class| class.value).filter(|&class| serial == 0 || class != abi::SUCCESS)
}

/// The string of a code, unless it is no code.
pub(crate) fn string_of(code: i32) -> Option<OsString> {
    let class = class_of(code)?;
    let codes = lock(&CODES);
    if let Some(added) = codes.added.get(&code) {
        return Some(added.string.clone().unwrap_or_default());
    }
    match codes.recent.get(&(code >> CLASS_BITS)) {
        _ if code == abi::ERR_LASTCODE => Some("the last predefined error code (MPI_ERR_LASTCODE)".into()),
        Some((recent, description)) if *recent == class => Some(description.into()),
        _ => predefined(class).map(|class| format!("{} ({})", meaning(class.value), class.name).into()),
    }
}

pub(crate) fn predefined(class: i32) -> Option<&'static Class> {
    abi::CLASSES.iter().find(|known| known.value == class)
}

fn meaning(class: i32) -> &'static str {
    match class {
        abi::SUCCESS => "no error",
        abi::ERR_BUFFER => "bad buffer",
        abi::ERR_COUNT => "bad count",
        abi::ERR_TYPE => "bad datatype",
        abi::ERR_TAG => "bad tag",
        abi::ERR_COMM => "bad communicator",
        abi::ERR_RANK => "bad rank",
        abi::ERR_REQUEST => "bad request",
        abi::ERR_ROOT => "bad root",
        abi::ERR_GROUP => "bad group",
        abi::ERR_OP => "bad operation",
        abi::ERR_TOPOLOGY => "the communicator has no such topology",
        abi::ERR_DIMS => "bad dimensions",
        abi::ERR_ARG => "bad argument",
        abi::ERR_TRUNCATE => "the message was truncated to fit the receive buffer",
        abi::ERR_INTERN => "a fault in the library",
        abi::ERR_PENDING => "the request has not finished",
        abi::ERR_IN_STATUS => "the statuses hold the errors",
        abi::ERR_ACCESS => "access was denied",
        abi::ERR_AMODE => "bad access mode",
        abi::ERR_ASSERT => "bad assertion",
        abi::ERR_BAD_FILE => "bad file name",
        abi::ERR_BASE => "bad base address",
        abi::ERR_CONVERSION => "a conversion function failed",
        abi::ERR_DISP => "bad displacement",
        abi::ERR_DUP_DATAREP => "the data representation is already registered",
        abi::ERR_FILE_EXISTS => "the file exists",
        abi::ERR_FILE_IN_USE => "the file is in use",
        abi::ERR_FILE => "bad file handle",
        abi::ERR_INFO_KEY => "bad info key",
        abi::ERR_INFO_NOKEY => "no such info key",
        abi::ERR_INFO_VALUE => "bad info value",
        abi::ERR_INFO => "bad info object",
        abi::ERR_IO => "input or output failed",
        abi::ERR_KEYVAL => "bad attribute key",
        abi::ERR_LOCKTYPE => "bad lock type",
        abi::ERR_NAME => "no such service name",
        abi::ERR_NO_MEM => "out of memory",
        abi::ERR_NOT_SAME => "the ranks' arguments differ",
        abi::ERR_NO_SPACE => "the device is full",
        abi::ERR_NO_SUCH_FILE => "no such file",
        abi::ERR_PORT => "bad port name",
        abi::ERR_QUOTA => "the quota is used up",
        abi::ERR_READ_ONLY => "the file or its file system is read-only",
        abi::ERR_RMA_ATTACH => "the memory cannot be attached",
        abi::ERR_RMA_CONFLICT => "accesses to the window conflict",
        abi::ERR_RMA_RANGE => "the access is outside the window",
        abi::ERR_RMA_SHARED => "the memory cannot be shared",
        abi::ERR_RMA_SYNC => "the call does not suit the window's epoch",
        abi::ERR_RMA_FLAVOR => "the call does not suit this kind of window",
        abi::ERR_SERVICE => "the service is not published",
        abi::ERR_SIZE => "bad size",
        abi::ERR_SPAWN => "processes could not be started",
        abi::ERR_UNSUPPORTED_DATAREP => "unknown data representation",
        abi::ERR_UNSUPPORTED_OPERATION => "the operation is not supported",
        abi::ERR_WIN => "bad window",
        abi::ERR_PROC_ABORTED => "a peer has ended",
        abi::ERR_VALUE_TOO_LARGE => "the value is too large to store",
        abi::ERR_SESSION => "bad session",
        abi::ERR_ERRHANDLER => "bad error handler",
        abi::ERR_ABI => "the ABI setting cannot be made",
        abi::ERR_OTHER => "an error of no other class",
        abi::ERR_UNKNOWN => "an error of unknown cause",
        abi::ERR_PROC_FAILED => "a process has failed",
        abi::ERR_PROC_FAILED_PENDING => "a process has failed, and the request is still pending",
        abi::ERR_REVOKED => "the communicator has been revoked",
        _ => "an error in the tool interface",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_keeps_its_class_and_stays_within_the_last_code() {
        let classes = abi::CLASSES
            .iter()
            .filter(|class| class.name.contains("_ERR_") && !class.name.starts_with("MPI_T_"));
        for class in classes.cycle().take(1000) {
            let code = Error::new(class.value, "text".into()).to_code("MPI_Call");
            assert_eq!(class_of(code), Some(class.value));
            assert!(code <= abi::ERR_LASTCODE);
            assert!(string_of(code).is_some_and(|string| string.to_string_lossy().contains(class.name)));
        }
    }
}
