//! What is known of a message, and the checks that it passes on arrival.

use std::any::type_name;

use ferry_datatype::Region;
use ferry_runtime::{Finished, Source};

use crate::element::{self, fingerprint};
use crate::job::{self, runtime, without_unwinding};
use crate::request::Kind;
use crate::transfer::{Fresh, Incoming};
use crate::{BufferMut, Element, Error, ErrorKind, Request, Result, observed};

const UNEVEN: &str = "no whole number of";

/// Who sent a message, with which tag, and how long it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    source: Option<u32>,
    tag: u32,
    bytes: usize,
    fingerprint: u32,
}

/// A message that [`Receiver::claim`](crate::Receiver::claim) has set aside. Dropping it discards the message.
#[derive(Debug)]
#[must_use = "dropping it discards the message"]
pub struct Message {
    /// `None` once it is received, or if it is nobody's.
    raw: Option<ferry_runtime::Message>,
    status: Status,
}

impl Status {
    pub(crate) const NOBODYS: Self = Self { source: None, tag: 0, bytes: 0, fingerprint: 0 };

    /// The sender's rank, which is `None` only for [`Source::Nobody`](crate::Source::Nobody).
    /// [`Comm::to`](crate::Comm::to) takes it as it is.
    #[inline]
    pub fn source(&self) -> Option<usize> {
        self.source.map(|rank| rank as usize)
    }

    /// The message's tag.
    #[inline]
    pub fn tag(&self) -> u32 {
        self.tag
    }

    /// The message's length in bytes, which counts no padding.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many elements of this type the message has. It fails if they are of another type.
    #[inline(always)]
    pub fn count<T: Element>(&self) -> Result<usize> {
        self.check_type::<T>()?;
        element::count::<T>(self.bytes).ok_or_else(|| self.wrong_length::<T>(UNEVEN))
    }

    #[inline(always)]
    pub(crate) fn new(raw: ferry_runtime::Status) -> Self {
        let source = if let Source::Rank(rank) = raw.source { Some(rank) } else { None };
        Self { source, tag: raw.tag.unwrap_or(0), bytes: raw.len, fingerprint: raw.fingerprint }
    }

    /// Ends a receive into a buffer.
    #[inline(always)]
    pub(crate) fn deliver<B: BufferMut + ?Sized>(
        finished: Finished,
        incoming: Incoming,
        space: &mut B,
    ) -> Result<Self> {
        let status = Self::check::<B::Element>(finished)?;
        incoming.deliver(space, status.bytes.div_ceil(B::Element::PACKED_SIZE.max(1))).map(|()| status)
    }

    /// Succeeds only if exactly one element's bytes were stored.
    #[inline(always)]
    pub(crate) fn of_one<T: Element>(finished: Finished) -> Result<Self> {
        let status = Self::check::<T>(finished)?;
        if status.bytes == T::PACKED_SIZE {
            Ok(status)
        } else {
            Err(status.wrong_length::<T>("less than one"))
        }
    }

    #[inline(always)]
    fn check<T: Element>(finished: Finished) -> Result<Self> {
        let status = Self::new(finished.status);
        if finished.error.is_some() || finished.status.cancelled {
            return Err(status.failure::<T>(finished.error));
        }
        status.check_type::<T>()?;
        if status.bytes.is_multiple_of(T::GRAIN) { Ok(status) } else { Err(status.wrong_length::<T>(UNEVEN)) }
    }

    /// An empty message has no type.
    #[inline(always)]
    fn check_type<T: Element>(&self) -> Result<()> {
        if fingerprint::matches::<T>(self.fingerprint) || self.bytes == 0 {
            Ok(())
        } else {
            Err(self.wrong_type::<T>())
        }
    }

    /// A wrong type explains a wrong length, so it is reported first.
    #[cold]
    fn failure<T: Element>(self, error: Option<ferry_runtime::Error>) -> Error {
        match error {
            None => crate::request::cancelled(),
            Some(_) if !fingerprint::matches::<T>(self.fingerprint) => self.wrong_type::<T>(),
            Some(error) => Error::of(error),
        }
    }

    #[cold]
    fn wrong_type<T: Element>(self) -> Error {
        let message = fingerprint::describe_mismatch::<T>(self.source().unwrap_or(0), self.fingerprint);
        Error::new(ErrorKind::TypeMismatch, message)
    }

    #[cold]
    fn wrong_length<T>(self, amount: &str) -> Error {
        let sender = self.source.map_or("nobody".into(), |rank| format!("rank {rank}"));
        let (tag, bytes, name) = (self.tag, self.bytes, type_name::<T>());
        let message =
            format!("the message from {sender} with tag {tag} has {bytes} bytes, which is {amount} {name}");
        Error::new(ErrorKind::LengthMismatch, message)
    }
}

impl Message {
    pub(crate) const NOBODYS: Self = Self { raw: None, status: Status::NOBODYS };

    /// Who sent it, with which tag, and how long it is.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it, whatever its length.
    #[track_caller]
    pub fn receive_vec<T: Element>(self) -> Result<(Vec<T>, Status)> {
        let _call = observed::enter_with("MPI_Mrecv", || self.status.bytes);
        self.start_receive_vec()?.wait()
    }

    /// Receives it into the start of `space`.
    #[track_caller]
    pub fn receive_into<B: BufferMut + ?Sized>(mut self, space: &mut B) -> Result<Status> {
        let _call = observed::enter_with("MPI_Mrecv", || self.status.bytes);
        job::check_running()?;
        // SAFETY: the receive ends, with no unwinding, before the borrow does.
        let (finished, incoming) = unsafe {
            let incoming = Incoming::borrowing(space, false);
            (without_unwinding(|| runtime().wait(self.post(incoming.region()))), incoming)
        };
        Status::deliver(finished.expect("the request was just made"), incoming, space)
    }

    /// Starts a [`receive_vec`](Self::receive_vec).
    #[track_caller]
    pub fn start_receive_vec<T: Element>(mut self) -> Result<Request<(Vec<T>, Status)>> {
        let _call = observed::enter_with("MPI_Imrecv", || self.status.bytes);
        job::check_running()?;
        let mut fresh = Fresh::<T>::new(self.status.count::<T>()?)?;
        // SAFETY: the request keeps the space until the receive has ended.
        let raw = unsafe { self.post(fresh.region()) };
        Ok(Request::new(raw, Kind::Receive, move |finished| {
            let status = Status::check::<T>(finished)?;
            let count = status.count::<T>()?;
            // SAFETY: that many elements arrived.
            Ok((unsafe { fresh.truncated(count).into_vec() }?, status))
        }))
    }

    pub(crate) fn new((raw, status): (ferry_runtime::Message, ferry_runtime::Status)) -> Self {
        Self { raw: Some(raw), status: Status::new(status) }
    }

    /// # Safety
    /// The memory must be kept until the request has ended.
    unsafe fn post(&mut self, space: Region) -> ferry_runtime::Request {
        let Some(raw) = self.raw.take() else { return ferry_runtime::Request::NO_PEER };
        without_unwinding(|| runtime().receive_message(raw, space).expect("only this value has the claim"))
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if self.raw.is_some() && job::check_running().is_ok() {
            // SAFETY: there is no memory to keep.
            runtime().free(unsafe { self.post(Region::EMPTY) }).expect("the request was just made");
        }
    }
}
