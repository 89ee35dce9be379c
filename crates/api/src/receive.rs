//! Receiving and probing.

use std::sync::{Arc, Mutex};

use ferry_runtime::Finished;

use crate::comm::check_tag;
use crate::job::{self, runtime, without_unwinding};
use crate::relay::lock;
use crate::request::{Kind, cancelled};
use crate::transfer::{self, Incoming, packed_size};
use crate::{BufferMut, Comm, Element, Error, Message, Request, Result, Status, observed};

/// Whom a receive accepts messages from. A `usize` converts to a rank, and `None` to nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// Only this rank.
    Rank(usize),
    /// Every rank.
    Any,
    /// An empty message arrives at once, which suits the edge of a grid.
    Nobody,
}

/// Which messages to receive. [`Comm::from`] makes one.
///
/// A message goes to the oldest receive that accepts it. The blocking [`receive_vec`](Self::receive_vec) and
/// [`claim`](Self::claim) come after any receive that another thread starts while they wait.
///
/// A message of the wrong type or length is consumed, and gives an error. The buffer then holds values that are
/// valid and meaningless.
#[derive(Clone, Copy, Debug)]
#[must_use = "it receives nothing by itself"]
pub struct Receiver<'a> {
    comm: &'a Comm,
    source: Source,
    tag: Option<u32>,
}

impl From<usize> for Source {
    #[inline(always)]
    fn from(rank: usize) -> Self {
        Self::Rank(rank)
    }
}

impl From<Option<usize>> for Source {
    #[inline(always)]
    fn from(rank: Option<usize>) -> Self {
        rank.map_or(Self::Nobody, Self::Rank)
    }
}

impl Comm {
    /// Selects the messages from a rank, or from [`Source::Any`], that have tag 0.
    #[inline(always)]
    pub fn from(&self, source: impl Into<Source>) -> Receiver<'_> {
        Receiver { comm: self, source: source.into(), tag: Some(0) }
    }
}

impl Receiver<'_> {
    /// Selects this tag instead.
    #[inline(always)]
    pub fn tag(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Selects every tag.
    #[inline(always)]
    pub fn any_tag(self) -> Self {
        Self { tag: None, ..self }
    }

    /// Receives a message of exactly one element.
    #[inline(always)]
    #[track_caller]
    pub fn receive<T: Element>(self) -> Result<(T, Status)> {
        let _call = observed::enter_with("MPI_Recv", || T::PACKED_SIZE);
        let mut space = std::mem::MaybeUninit::<T>::uninit();
        if !T::IS_PLAIN {
            return self.start_receive()?.wait();
        }
        // SAFETY: the receive ends, with no unwinding, before the space does.
        let finished = unsafe {
            self.receive_region(ferry_datatype::Region::bytes(space.as_mut_ptr().cast(), size_of::<T>()))?
        };
        let status = Status::of_one::<T>(finished)?;
        // SAFETY: all its bytes arrived, and any bytes are a plain element.
        Ok((unsafe { space.assume_init() }, status))
    }

    /// Receives a message of any length.
    #[track_caller]
    pub fn receive_vec<T: Element>(self) -> Result<(Vec<T>, Status)> {
        let _call = observed::enter("MPI_Recv");
        let message = self.claim()?;
        observed::add_bytes(message.status().bytes());
        message.receive_vec()
    }

    /// Receives into the start of `space`. A shorter message leaves the rest alone, and a longer one is an error.
    #[inline(always)]
    #[track_caller]
    pub fn receive_into<B: BufferMut + ?Sized>(self, space: &mut B) -> Result<Status> {
        let _call = observed::enter_with("MPI_Recv", || packed_size(space));
        // SAFETY: the receive ends, with no unwinding, before the borrow does.
        let (finished, incoming) = unsafe {
            let incoming = Incoming::borrowing(space, false);
            (self.receive_region(incoming.region())?, incoming)
        };
        Status::deliver(finished, incoming, space)
    }

    /// Starts a [`receive`](Self::receive).
    #[track_caller]
    pub fn start_receive<T: Element>(self) -> Result<Request<(T, Status)>> {
        let _call = observed::enter_with("MPI_Irecv", || T::PACKED_SIZE);
        let mut fresh = transfer::Fresh::<T>::new(1)?;
        // SAFETY: the request keeps the space until the receive has ended.
        let raw = unsafe { self.post(fresh.region())? };
        Ok(Request::new(raw, Kind::Receive, move |finished| {
            let status = Status::of_one::<T>(finished)?;
            // SAFETY: one element arrived.
            Ok((unsafe { fresh.into_vec() }?[0], status))
        }))
    }

    /// Starts a [`receive_vec`](Self::receive_vec).
    #[track_caller]
    pub fn start_receive_vec<T: Element>(self) -> Result<Request<(Vec<T>, Status)>> {
        let _call = observed::enter("MPI_Irecv");
        let Some(from) = self.check()? else { return Ok(Request::ended(Message::NOBODYS.receive_vec())) };
        let (probe, slot) = (self.comm.raw.channel().post_mprobe(from, self.tag), Arc::new(Mutex::new(None)));
        let filled = slot.clone();
        let raw = runtime().spawn_with_part(self.comm.raw.context(), probe, async move {
            let receiving = probed(probe).await.and_then(Message::start_receive_vec);
            if let Ok(receiving) = &receiving {
                receiving.ending().await;
            }
            *lock(&filled) = Some(receiving);
            Finished::EMPTY
        });
        Ok(Request::new(raw, Kind::Receive, move |_| lock(&slot).take().expect("the task has ended")?.wait()))
    }

    /// Starts a [`receive_into`](Self::receive_into), which owns `space` and gives it back. To lend a buffer, see
    /// [`scope`](crate::scope).
    ///
    /// ```compile_fail,E0382
    /// fn peek(world: ferry::Comm, space: Vec<u8>) -> u8 {
    ///     let _receiving = world.from(0).start_receive_into(space);
    ///     space[0]
    /// }
    /// ```
    #[inline]
    #[track_caller]
    pub fn start_receive_into<B: BufferMut + Send + 'static>(
        self,
        mut space: B,
    ) -> Result<Request<(B, Status)>> {
        let _call = observed::enter_with("MPI_Irecv", || packed_size(&space));
        // SAFETY: the request keeps both until the receive has ended.
        let (raw, incoming) = unsafe {
            let incoming = Incoming::owning(&mut space, false);
            (self.post(incoming.region())?, incoming)
        };
        Ok(Request::new(raw, Kind::Receive, move |finished| {
            Status::deliver(finished, incoming, &mut space).map(|status| (space, status))
        }))
    }

    /// Waits for a message, and describes it without receiving it. Another thread may then take it, unlike one
    /// that is [claimed](Self::claim).
    #[track_caller]
    pub fn probe(self) -> Result<Status> {
        let _call = observed::enter("MPI_Probe");
        let Some(from) = self.check()? else { return Ok(Status::NOBODYS) };
        self.comm.raw.channel().probe(from, self.tag).map(Status::new).map_err(Error::of)
    }

    /// Like [`probe`](Self::probe), but gives `None` if no such message has arrived.
    #[track_caller]
    pub fn try_probe(self) -> Result<Option<Status>> {
        let _call = observed::enter("MPI_Iprobe");
        let Some(from) = self.check()? else { return Ok(Some(Status::NOBODYS)) };
        Ok(self.comm.raw.channel().iprobe(from, self.tag).map_err(Error::of)?.map(Status::new))
    }

    /// Waits for a message, and sets it aside to be examined and then received.
    #[track_caller]
    pub fn claim(self) -> Result<Message> {
        let _call = observed::enter("MPI_Mprobe");
        let Some(from) = self.check()? else { return Ok(Message::NOBODYS) };
        self.comm.raw.channel().mprobe(from, self.tag).map(Message::new).map_err(Error::of)
    }

    /// Like [`claim`](Self::claim), but gives `None` if no such message has arrived.
    #[track_caller]
    pub fn try_claim(self) -> Result<Option<Message>> {
        let _call = observed::enter("MPI_Improbe");
        let Some(from) = self.check()? else { return Ok(Some(Message::NOBODYS)) };
        Ok(self.comm.raw.channel().improbe(from, self.tag).map_err(Error::of)?.map(Message::new))
    }

    /// Posts the receive, does something else, and then waits for the receive. If that fails, it is withdrawn.
    #[inline(always)]
    pub(crate) fn receive_during<B: BufferMut + ?Sized>(
        self,
        space: &mut B,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<Status> {
        let runtime = self.comm.raw.runtime();
        // SAFETY: the receive ends, with no unwinding, before the borrow does.
        let incoming = unsafe { Incoming::borrowing(space, false) };
        let finished = without_unwinding(|| {
            // SAFETY: as above.
            let raw = unsafe { self.post(incoming.region())? };
            let outcome =
                meanwhile().inspect_err(|_| runtime.cancel(raw).expect("the request was just made"));
            let finished = runtime.wait(raw).expect("the request was just made");
            outcome.map(|()| finished)
        })?;
        Status::deliver(finished, incoming, space)
    }

    /// # Safety
    /// The memory must be kept until the request has ended.
    #[inline(always)]
    pub(crate) unsafe fn post(self, space: ferry_datatype::Region) -> Result<ferry_runtime::Request> {
        let Some(from) = self.check()? else { return Ok(ferry_runtime::Request::NO_PEER) };
        Ok(without_unwinding(|| self.comm.raw.channel().ireceive(space, from, self.tag)))
    }

    /// # Safety
    /// The memory must be writable for the length of the call.
    #[inline(always)]
    unsafe fn receive_region(self, space: ferry_datatype::Region) -> Result<Finished> {
        let Some(from) = self.check()? else { return Ok(Finished::NO_PEER) };
        Ok(without_unwinding(|| self.comm.raw.channel().receive(space, from, self.tag)))
    }

    /// Gives nothing for nobody, and otherwise the runtime's form of the source.
    #[inline(always)]
    fn check(self) -> Result<Option<Option<u32>>> {
        job::check_running()?;
        check_tag(self.tag.unwrap_or(0))?;
        Ok(match self.source {
            Source::Rank(rank) => Some(Some(self.comm.check_rank(rank)?)),
            Source::Any => Some(None),
            Source::Nobody => None,
        })
    }
}

/// Waits for a posted matched probe, and takes its message.
async fn probed(probe: ferry_runtime::Request) -> Result<Message> {
    let status = runtime().ending(probe).await.into_result().map_err(Error::of)?;
    Ok(Message::new((runtime().probed_by(probe).ok_or_else(cancelled)?, status)))
}
