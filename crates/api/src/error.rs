//! Errors: a kind to match on, and a sentence for the user.

use std::fmt;

use ferry_runtime::ErrorClass;

/// What most calls return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Its text names the cause and the fix.
#[derive(Clone)]
pub struct Error(Box<(ErrorKind, String)>);

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank, tag, range or shape that cannot be.
    InvalidArgument,
    /// Another rank used another type of element.
    TypeMismatch,
    /// More arrived than there is room for, or ranks disagree on a count.
    LengthMismatch,
    /// Bytes that are no value of the type, such as a `bool` of 2.
    InvalidValue,
    /// The request was withdrawn by [`Request::cancel`](crate::Request::cancel).
    Cancelled,
    /// The communicator is in another collective, or the window in another epoch.
    Busy,
    /// The job has ended.
    Ended,
    /// A rank that the call needs has died. See [`Comm::shrink`](crate::Comm::shrink).
    ProcessFailed,
    /// Some rank has called [`Comm::revoke`](crate::Comm::revoke).
    Revoked,
    /// A file does not exist.
    NotFound,
    /// A file exists already.
    AlreadyExists,
    /// A file may not be used in that way.
    PermissionDenied,
    /// Anything else. Later versions may give such an error a kind of its own.
    Other,
}

impl Error {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// Whether it is [`ErrorKind::ProcessFailed`] or [`ErrorKind::Revoked`], after which the survivors can carry on.
    pub fn calls_for_recovery(&self) -> bool {
        matches!(self.kind(), ErrorKind::ProcessFailed | ErrorKind::Revoked)
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new((kind, message.into())))
    }

    #[cold]
    pub(crate) fn argument(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// Not `From`, which would make the runtime's type public.
    #[cold]
    pub(crate) fn of(error: ferry_runtime::Error) -> Self {
        use ErrorClass::*;
        let kind = match error.class() {
            Type => ErrorKind::TypeMismatch,
            Truncate | NotSame => ErrorKind::LengthMismatch,
            Arg | Count | Dims | Group | Rank | RmaRange | Amode | BadFile => ErrorKind::InvalidArgument,
            RmaSync => ErrorKind::Busy,
            ProcFailed | ProcFailedPending => ErrorKind::ProcessFailed,
            Revoked => ErrorKind::Revoked,
            NoSuchFile => ErrorKind::NotFound,
            FileExists => ErrorKind::AlreadyExists,
            Access | ReadOnly => ErrorKind::PermissionDenied,
            _ => ErrorKind::Other,
        };
        Self::new(kind, error.message())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.1)
    }
}

/// `main` and `unwrap` show this form, so it is readable too.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}
