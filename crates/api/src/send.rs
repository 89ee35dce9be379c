//! Sending.

use ferry_runtime::SendMode;

use crate::comm::check_tag;
use crate::job::{self, without_unwinding};
use crate::transfer::{Outgoing, packed_size};
use crate::{Buffer, BufferMut, Comm, Element, Error, Receiver, Request, Result, Status, observed};

/// The largest tag.
pub const MAX_TAG: u32 = ferry_runtime::MAX_TAG;

/// Whom to send to, and how. [`Comm::to`] makes one.
///
/// Messages from one rank to another with one tag arrive in the order in which they were started.
#[derive(Clone, Copy, Debug)]
#[must_use = "it sends nothing by itself"]
pub struct Sender<'a> {
    comm: &'a Comm,
    rank: Option<usize>,
    tag: u32,
    manner: Manner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Manner {
    Standard,
    Synchronous,
    Buffered,
}

impl Comm {
    /// Addresses a rank, with tag 0. Sending to `None` does nothing, which suits the edge of a grid.
    ///
    /// ```
    /// ferry::run_on(2, |world| {
    ///     if world.rank() == 0 {
    ///         world.to(1).tag(7).send(&[1.5, 2.5])?;
    ///     } else {
    ///         let (numbers, status) = world.from(0).any_tag().receive_vec::<f64>()?;
    ///         assert_eq!((numbers, status.tag()), (vec![1.5, 2.5], 7));
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), ferry::Error>(())
    /// ```
    #[inline(always)]
    pub fn to(&self, rank: impl Into<Option<usize>>) -> Sender<'_> {
        Sender { comm: self, rank: rank.into(), tag: 0, manner: Manner::Standard }
    }
}

impl Sender<'_> {
    /// Sends with this tag, which is at most [`MAX_TAG`].
    #[inline(always)]
    pub fn tag(self, tag: u32) -> Self {
        Self { tag, ..self }
    }

    /// A send ends only once a receive has matched it.
    #[inline(always)]
    pub fn synchronous(self) -> Self {
        Self { manner: Manner::Synchronous, ..self }
    }

    /// A send ends at once, and a copy of the data goes in the background.
    #[inline(always)]
    pub fn buffered(self) -> Self {
        Self { manner: Manner::Buffered, ..self }
    }

    /// Sends, and returns once `data` is no longer needed. That may be only when a receive has matched it.
    #[inline(always)]
    #[track_caller]
    pub fn send<B: Buffer + ?Sized>(self, data: &B) -> Result<()> {
        let _call = observed::enter_with(self.name(false), || packed_size(data));
        // SAFETY: the send ends, with no unwinding, before the borrow does.
        unsafe {
            let outgoing = Outgoing::borrowing(data);
            without_unwinding(|| self.post::<B::Element>(&outgoing).and_then(|raw| wait(self.comm, raw)))
        }
    }

    /// Starts a send, which owns `data` and gives it back. To lend a buffer, see [`scope`](crate::scope).
    ///
    /// If the request is dropped, the message still goes.
    #[inline]
    #[track_caller]
    pub fn start_send<B: Buffer + Send + 'static>(self, data: B) -> Result<Request<B>> {
        let _call = observed::enter_with(self.name(true), || packed_size(&data));
        // SAFETY: the request keeps both until the send has ended.
        let (raw, outgoing) = unsafe {
            let outgoing = Outgoing::owning(&data);
            (without_unwinding(|| self.post::<B::Element>(&outgoing))?, outgoing)
        };
        Ok(Request::of_send(raw, outgoing, data))
    }

    /// Sends `data` and receives into `space` at once, so that a ring of such calls cannot deadlock.
    #[inline]
    #[track_caller]
    pub fn send_receive<B, S>(self, data: &B, from: Receiver<'_>, space: &mut S) -> Result<Status>
    where
        B: Buffer + ?Sized,
        S: BufferMut + ?Sized,
    {
        let _call = observed::enter_with("MPI_Sendrecv", || packed_size(data));
        self.check()?;
        from.receive_during(space, || self.send(data))
    }

    /// # Safety
    /// `outgoing` and its buffer must be kept until the request has ended.
    #[inline(always)]
    pub(crate) unsafe fn post<T: Element>(self, outgoing: &Outgoing) -> Result<ferry_runtime::Request> {
        let Some(rank) = self.check()? else { return Ok(ferry_runtime::Request::SENT) };
        let channel = self.comm.raw.channel().with_fingerprint(T::FINGERPRINT);
        let mode = match self.manner {
            Manner::Standard => SendMode::Standard,
            Manner::Synchronous => SendMode::Synchronous,
            Manner::Buffered => return self.post_copy(channel, outgoing, rank),
        };
        Ok(channel.isend(outgoing.region(), rank, self.tag, mode))
    }

    /// A buffer that is dropped leaves its messages to go.
    #[inline(never)]
    fn post_copy(
        self,
        channel: ferry_runtime::Channel<'_>,
        outgoing: &Outgoing,
        rank: u32,
    ) -> Result<ferry_runtime::Request> {
        let sent =
            ferry_runtime::SendBuffer::new(usize::MAX).send(channel, &outgoing.region(), rank, self.tag);
        sent.map(|()| ferry_runtime::Request::SENT).map_err(Error::of)
    }

    #[inline(always)]
    fn name(self, is_started: bool) -> &'static str {
        let names = match self.manner {
            Manner::Standard => ["MPI_Send", "MPI_Isend"],
            Manner::Synchronous => ["MPI_Ssend", "MPI_Issend"],
            Manner::Buffered => ["MPI_Bsend", "MPI_Ibsend"],
        };
        names[usize::from(is_started)]
    }

    #[inline(always)]
    fn check(self) -> Result<Option<u32>> {
        job::check_running()?;
        check_tag(self.tag)?;
        self.rank.map(|rank| self.comm.check_rank(rank)).transpose()
    }
}

#[inline(always)]
fn wait(comm: &Comm, raw: ferry_runtime::Request) -> Result<()> {
    if raw == ferry_runtime::Request::SENT {
        Ok(())
    } else {
        comm.raw.runtime().wait_for_own(raw).map_err(Error::of)
    }
}
