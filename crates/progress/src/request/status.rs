//! What is known of an operation once it has ended.

use ferry_protocol::{Arrival, Breach, Failure, Outcome};

use crate::{Error, ErrorClass, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub source: Source,
    pub tag: Option<u32>,
    /// The bytes that were stored, or that a probed message has.
    pub len: usize,
    /// What the sender gave as its label's fingerprint, or zero.
    pub fingerprint: u32,
    pub cancelled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Nothing was received.
    Any,
    /// `MPI_PROC_NULL`.
    NoPeer,
    Rank(u32),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finished {
    /// Filled in even where there is an error.
    pub status: Status,
    pub error: Option<Error>,
    /// The context of the communicator or other object that an error belongs to.
    pub context: u64,
    /// Whether the request lives on, to be started again.
    pub persistent: bool,
}

impl Status {
    pub const EMPTY: Self = Self { source: Source::Any, tag: None, len: 0, fingerprint: 0, cancelled: false };
    pub const NO_PEER: Self = Self { source: Source::NoPeer, ..Self::EMPTY };
}

impl From<Arrival> for Status {
    #[inline(always)]
    fn from(Arrival { source, tag, fingerprint, len }: Arrival) -> Self {
        Self { source: Source::Rank(source), tag: Some(tag), len, fingerprint, cancelled: false }
    }
}

impl Finished {
    pub const EMPTY: Self = Self::plain(Status::EMPTY, 0);
    pub const NO_PEER: Self = Self::plain(Status::NO_PEER, 0);

    #[inline(always)]
    pub fn into_result(self) -> Result<Status> {
        self.error.map_or(Ok(self.status), Err)
    }

    #[inline(always)]
    pub(crate) fn new(outcome: Outcome, context: u64) -> Self {
        match outcome {
            Outcome::Sent => Self::plain(Status::EMPTY, context),
            Outcome::Cancelled => Self::plain(Status { cancelled: true, ..Status::EMPTY }, context),
            Outcome::Failed(failure) => {
                Self { error: Some(Error::failed(failure)), ..Self::plain(Status::EMPTY, context) }
            }
            Outcome::Received { arrival, stored } => Self {
                status: Status { len: stored, ..arrival.into() },
                error: (stored < arrival.len).then(|| truncated(arrival, stored)),
                context,
                persistent: false,
            },
        }
    }

    /// That of an interrupted receive, whose request lives on.
    pub(crate) fn interrupted(context: u64) -> Self {
        let error =
            Error::new(ErrorClass::ProcFailedPending, Error::failed(Failure::Unacknowledged).message());
        Self { error: Some(error), persistent: true, ..Self::plain(Status::EMPTY, context) }
    }

    const fn plain(status: Status, context: u64) -> Self {
        Self { status, error: None, context, persistent: false }
    }
}

impl From<Result<Status>> for Finished {
    fn from(result: Result<Status>) -> Self {
        match result {
            Ok(status) => Self::plain(status, 0),
            Err(error) => Self { error: Some(error), ..Self::EMPTY },
        }
    }
}

impl Error {
    /// The error of an operation whose peer or context has failed.
    #[cold]
    pub fn failed(failure: Failure) -> Self {
        let message = match failure {
            Failure::Peer(peer) => {
                &format!("process {peer} has failed, so no message can pass to or from it")
            }
            Failure::Context(Breach::Collectives) => {
                "a member has failed, so no collective can run; call MPIX_Comm_shrink"
            }
            Failure::Context(Breach::Everything) => {
                "a member of the window has failed; free it, and make another"
            }
            Failure::Context(Breach::Revoked) => {
                return Self::new(
                    ErrorClass::Revoked,
                    "the communicator has been revoked, so no message can pass on it",
                );
            }
            Failure::Unacknowledged => {
                "a process that could have sent the message has failed; call MPIX_Comm_ack_failed to go on"
            }
        };
        Self::new(ErrorClass::ProcFailed, message)
    }
}

#[cold]
fn truncated(Arrival { source, tag, len, .. }: Arrival, room: usize) -> Error {
    let message = format!(
        "the message from rank {source} with tag {tag} has {len} bytes, and the receive has room for {room}; \
         raise its count, or probe for the size first"
    );
    Error::new(ErrorClass::Truncate, message)
}
