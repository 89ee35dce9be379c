//! Gives the algorithms their [`Network`]: a communicator's messages, placement and shared area.

use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::task::{Context, Poll, ready};

use ferry_collective::{Area, Choices, Mismatch, Network, NoMemory, Placement};
use ferry_datatype::Region;

use super::area::HostArea;
use super::signature::{ADVICE, TypeSignature, disagreement};
use super::tag::Tag;
use crate::{Channel, Comm, Error, ErrorClass, Request, Runtime, SendMode, Source};

/// A call in the background nudges the peer that holds it up once in so many looks, which take 100 µs or more.
const LOOKS_A_NUDGE: u32 = 2048;

/// One call on one rank.
pub(super) struct Run<'a> {
    comm: &'a Comm,
    placement: &'a Placement,
    tag: Tag,
    area: Option<&'a HostArea>,
    error: &'a OnceLock<Error>,
    signature: Option<&'static TypeSignature>,
}

pub(super) struct Transfer<'a> {
    runtime: &'a Runtime,
    request: Request,
    error: &'a OnceLock<Error>,
    /// For a receive that must fill its space with elements of one type.
    exactly: Option<(&'static TypeSignature, Region)>,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn new(comm: &'a Comm, tag: Tag, area: Option<&'a HostArea>, error: &'a OnceLock<Error>) -> Self {
        Self { comm, placement: comm.placement(), tag, area, error, signature: None }
    }

    #[inline]
    pub fn typed(self, signature: Option<&'static TypeSignature>) -> Self {
        Self { signature, ..self }
    }

    /// The channel to one of the algorithms' ranks, its rank in that channel, and the tag.
    fn route(&self, rank: usize) -> (Channel<'a>, u32, u32) {
        let (comm, rank) = (self.comm, rank as u32);
        let (group, rank, tag) = match comm.remote_group() {
            Some(remote) if rank >= comm.size() => (remote, rank - comm.size(), self.tag.between_groups().0),
            _ => (comm.group(), rank, self.tag.0),
        };
        (Channel::new(comm.runtime(), comm.collective_channel().context(), comm.rank(), group), rank, tag)
    }

    fn transfer(&self, request: Request, exactly: Option<(&'static TypeSignature, Region)>) -> Transfer<'a> {
        Transfer { runtime: self.comm.runtime(), request, error: self.error, exactly }
    }
}

impl<'a> Network for Run<'a> {
    type Transfer = Transfer<'a>;

    #[inline]
    fn rank(&self) -> usize {
        self.comm.rank() as usize
    }

    #[inline]
    fn size(&self) -> usize {
        self.comm.size() as usize
    }

    #[inline]
    fn remote_size(&self) -> usize {
        self.comm.remote_group().map_or(0, |remote| remote.size() as usize)
    }

    #[inline]
    fn placement(&self) -> &Placement {
        self.placement
    }

    #[inline]
    fn choices(&self) -> &Choices {
        &self.comm.runtime().platform().collectives.choices
    }

    #[inline]
    fn is_crowded(&self) -> bool {
        self.comm.runtime().is_crowded()
    }

    #[inline(never)]
    fn send(&self, to: usize, data: Region) -> Transfer<'a> {
        let (channel, to, tag) = self.route(to);
        self.transfer(
            channel.with_fingerprint(self.fingerprint()).isend(data, to, tag, SendMode::Standard),
            None,
        )
    }

    #[inline(never)]
    fn receive(&self, from: usize, space: Region) -> Transfer<'a> {
        let (channel, from, tag) = self.route(from);
        let exactly = self.signature.map(|signature| (signature, space.clone()));
        self.transfer(channel.ireceive(space, Some(from), Some(tag)), exactly)
    }

    #[inline]
    fn area(&self) -> Option<&Area> {
        self.area.map(|shared| &shared.area)
    }

    #[inline]
    fn pack_for_peers(&self, region: &Region, offset: usize, out: &mut [MaybeUninit<u8>]) {
        match self.area.and_then(|area| area.stores.as_ref()) {
            Some(stores) => stores.pack(region, offset, out),
            None => region.pack_uninit(offset, out),
        }
    }

    #[inline]
    fn until(&self, mut ready: impl FnMut() -> bool + Send + Unpin) -> impl Future<Output = ()> {
        let mut looks = 0_u32;
        self.comm.runtime().until(move || {
            ready()
                || self.area.filter(|area| area.in_background).is_some_and(|area| {
                    looks = looks.wrapping_add(1);
                    if looks.is_multiple_of(LOOKS_A_NUDGE) {
                        area.nudge_stalled(self.comm.runtime());
                    }
                    // This thread may now leave MPI while another sleeps. A peer that missed the note of what the call
                    // waits for will not wake that one, so its sign must be seen here.
                    fence(SeqCst);
                    ready()
                })
        })
    }

    #[inline]
    fn wake_if(&self, rank: usize, can_go_on: impl FnOnce() -> bool) {
        let host = self.comm.runtime().host();
        if let Some(mate) = host.local(self.comm.group().peer(rank as u32))
            && host.is_asleep(mate)
            && can_go_on()
        {
            host.wake(mate);
        }
    }

    fn fail(&self, mismatch: Mismatch) {
        self.error.get_or_init(|| disagreement(mismatch));
    }

    fn fail_for_memory(&self, error: NoMemory) {
        self.error.get_or_init(|| Error::new(ErrorClass::NoMem, error.to_string()));
    }

    #[inline]
    fn fingerprint(&self) -> u32 {
        self.signature.map_or(0, |signature| signature.fingerprint)
    }

    #[inline]
    fn compare_fingerprint(&self, rank: usize, theirs: u32) {
        self.signature.into_iter().for_each(|signature| signature.compare(rank, theirs, self.error));
    }
}

impl Future for Transfer<'_> {
    type Output = ();

    #[inline(never)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let finished = ready!(self.runtime.poll_request(self.request, context));
        self.request = Request::SENT;
        if finished.error.is_some() && self.runtime.check_alive(finished.context, None).is_err() {
            // The algorithm must not go on with bytes that never came. Its driver sees the failure, and drops it.
            return Poll::Pending;
        }
        if let Some((signature, space)) = &self.exactly {
            signature.check_arrival(finished.status, space, self.error);
        }
        let Some(error) = finished.error else { return Poll::Ready(()) };
        // The receive's own message speaks of a tag and a probe, which mean nothing to this caller.
        self.error.get_or_init(|| match (error.class(), finished.status.source, finished.status.len) {
            (class @ ErrorClass::Truncate, Source::Rank(from), room) => Error::new(
                class,
                format!("rank {from} gave more than the {room} bytes that this rank's count and datatype make; {ADVICE}"),
            ),
            _ => error,
        });
        Poll::Ready(())
    }
}

impl Drop for Transfer<'_> {
    /// Frees a request that was never collected, as when the context has failed.
    #[inline(always)]
    fn drop(&mut self) {
        if self.request != Request::SENT {
            let _ = self.runtime.free(self.request);
        }
    }
}
