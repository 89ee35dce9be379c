//! The runtime, as the algorithms see it.

use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll, ready};

use ferry_collective::{Area, Call, Choices, Kind, Mismatch, Network, Placement};
use ferry_datatype::Region;

use crate::{Channel, Comm, Error, ErrorClass, MAX_TAG, Mode, Request, Runtime, Source};

/// From the lowest bits up: the kind of call, whether the message goes between an intercommunicator's groups,
/// the form, and a number that wraps.
#[derive(Clone, Copy)]
pub(super) struct Tag(pub u32);

const BETWEEN_GROUPS: u32 = 1 << Kind::BITS;
const FORM_SHIFT: u32 = Kind::BITS + 1;
const NUMBER_SHIFT: u32 = FORM_SHIFT + 2;

impl Tag {
    pub const BLOCKING: Self = Self::new(0, 0);
    pub const MAKING_AREA: Self = Self::new(1, 0);

    pub fn started(number: u32) -> Self {
        Self::new(2, number)
    }

    pub fn persistent(number: u32) -> Self {
        Self::new(3, number)
    }

    #[inline]
    pub fn of(self, call: &Call) -> Self {
        Self(self.0 | call.kind() as u32)
    }

    const fn new(form: u32, number: u32) -> Self {
        Self((number << NUMBER_SHIFT | form << FORM_SHIFT) & MAX_TAG)
    }
}

/// One call on one rank.
pub(super) struct Run<'a> {
    comm: &'a Comm,
    placement: &'a Placement,
    tag: Tag,
    area: Option<&'a Area>,
    error: &'a OnceLock<Error>,
}

pub(super) struct Transfer<'a> {
    runtime: &'a Runtime,
    request: Request,
    error: &'a OnceLock<Error>,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn new(comm: &'a Comm, tag: Tag, area: Option<&'a Area>, error: &'a OnceLock<Error>) -> Self {
        Self { comm, placement: comm.placement(), tag, area, error }
    }

    /// The channel to one of the algorithms' ranks, its rank in that channel, and the tag.
    fn route(&self, rank: usize) -> (Channel<'a>, u32, u32) {
        let (comm, rank) = (self.comm, rank as u32);
        let (group, rank, tag) = match comm.remote_group() {
            Some(remote) if rank >= comm.size() => (remote, rank - comm.size(), self.tag.0 | BETWEEN_GROUPS),
            _ => (comm.group(), rank, self.tag.0),
        };
        (Channel::new(comm.runtime(), comm.collective_channel().context(), comm.rank(), group), rank, tag)
    }

    fn transfer(&self, request: Request) -> Transfer<'a> {
        Transfer { runtime: self.comm.runtime(), request, error: self.error }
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
        &self.comm.runtime().shared.collectives.choices
    }

    #[inline(never)]
    fn send(&self, to: usize, data: Region) -> Transfer<'a> {
        let (channel, to, tag) = self.route(to);
        self.transfer(channel.isend(data, to, tag, Mode::Standard))
    }

    #[inline(never)]
    fn receive(&self, from: usize, space: Region) -> Transfer<'a> {
        let (channel, from, tag) = self.route(from);
        self.transfer(channel.ireceive(space, Some(from), Some(tag)))
    }

    #[inline]
    fn area(&self) -> Option<&Area> {
        self.area
    }

    #[inline]
    fn until(&self, ready: impl FnMut() -> bool + Send + Unpin) -> impl Future<Output = ()> {
        self.comm.runtime().until(ready)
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
        let class =
            if mismatch.sent > mismatch.expected { ErrorClass::Truncate } else { ErrorClass::NotSame };
        self.error.get_or_init(|| Error::new(class, format!("{mismatch}; {ADVICE}")));
    }
}

const ADVICE: &str = "make the ranks' counts and datatypes agree";

impl Future for Transfer<'_> {
    type Output = ();

    #[inline(never)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let finished = ready!(self.runtime.poll_request(self.request, context));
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
