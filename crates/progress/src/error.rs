//! Errors: one of the standard's classes, and a sentence for the user.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// One pointer wide, so that a `Result` costs the fast paths nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(ErrorClass, String, Option<u64>)>);

/// The discriminants are those of the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i32)]
pub enum ErrorClass {
    Buffer = 1,
    Count = 2,
    Type = 3,
    Tag = 4,
    Comm = 5,
    Rank = 6,
    Request = 7,
    Root = 8,
    Group = 9,
    Op = 10,
    Topology = 11,
    Dims = 12,
    Arg = 13,
    Unknown = 14,
    Truncate = 15,
    Other = 16,
    Intern = 17,
    Pending = 18,
    InStatus = 19,
    Access = 20,
    Amode = 21,
    Assert = 22,
    BadFile = 23,
    Base = 24,
    Conversion = 25,
    Disp = 26,
    DupDatarep = 27,
    FileExists = 28,
    FileInUse = 29,
    File = 30,
    InfoKey = 31,
    InfoNokey = 32,
    InfoValue = 33,
    Info = 34,
    Io = 35,
    Keyval = 36,
    Locktype = 37,
    Name = 38,
    NoMem = 39,
    NotSame = 40,
    NoSpace = 41,
    NoSuchFile = 42,
    Port = 43,
    Quota = 44,
    ReadOnly = 45,
    RmaAttach = 46,
    RmaConflict = 47,
    RmaRange = 48,
    RmaShared = 49,
    RmaSync = 50,
    Service = 51,
    Size = 52,
    Spawn = 53,
    UnsupportedDatarep = 54,
    UnsupportedOperation = 55,
    Win = 56,
    RmaFlavor = 57,
    ProcAborted = 58,
    ValueTooLarge = 59,
    Session = 60,
    Errhandler = 61,
    Abi = 62,
    /// This and the next two belong to fault tolerance, which the standard lacks. They have MPICH's numbers.
    ProcFailed = 101,
    ProcFailedPending = 102,
    Revoked = 103,
}

impl Error {
    #[cold]
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self(Box::new((class, message.into(), None)))
    }

    /// Names the context that it belongs to, for a caller that has only a request.
    pub fn in_context(mut self, context: u64) -> Self {
        self.0.2 = Some(context);
        self
    }

    pub fn context(&self) -> Option<u64> {
        self.0.2
    }

    pub fn class(&self) -> ErrorClass {
        self.0.0
    }

    pub fn message(&self) -> &str {
        &self.0.1
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

impl std::error::Error for Error {}
