//! The runtime, as the algorithms see it.

use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll, ready};

use ferry_collective::{Area, Call, Choices, Kind, Mismatch, Network, NoMemory, Placement};
use ferry_datatype::Region;

use super::Typing;
use crate::{Channel, Comm, Error, ErrorClass, MAX_TAG, Mode, Request, Runtime, Source, Status};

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
    typing: Option<&'static Typing>,
}

pub(super) struct Transfer<'a> {
    runtime: &'a Runtime,
    request: Request,
    error: &'a OnceLock<Error>,
    /// For a receive that must fill its space with elements of one type.
    exactly: Option<(&'static Typing, Region)>,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn new(comm: &'a Comm, tag: Tag, area: Option<&'a Area>, error: &'a OnceLock<Error>) -> Self {
        Self { comm, placement: comm.placement(), tag, area, error, typing: None }
    }

    #[inline]
    pub fn typed(self, typing: Option<&'static Typing>) -> Self {
        Self { typing, ..self }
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

    fn transfer(&self, request: Request, exactly: Option<(&'static Typing, Region)>) -> Transfer<'a> {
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

    #[inline(never)]
    fn send(&self, to: usize, data: Region) -> Transfer<'a> {
        let (channel, to, tag) = self.route(to);
        self.transfer(channel.with_fingerprint(self.fingerprint()).isend(data, to, tag, Mode::Standard), None)
    }

    #[inline(never)]
    fn receive(&self, from: usize, space: Region) -> Transfer<'a> {
        let (channel, from, tag) = self.route(from);
        let exactly = self.typing.map(|typing| (typing, space.clone()));
        self.transfer(channel.ireceive(space, Some(from), Some(tag)), exactly)
    }

    #[inline]
    fn area(&self) -> Option<&Area> {
        self.area
    }

    #[inline]
    fn pack_for_peers(&self, region: &Region, offset: usize, out: &mut [MaybeUninit<u8>]) {
        match self.comm.collectives().area.stores() {
            Some(stores) => stores.pack(region, offset, out),
            None => region.pack_uninit(offset, out),
        }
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
        self.error.get_or_init(|| disagreement(mismatch));
    }

    fn fail_for_memory(&self, error: NoMemory) {
        self.error.get_or_init(|| Error::new(ErrorClass::NoMem, error.to_string()));
    }

    #[inline]
    fn fingerprint(&self) -> u32 {
        self.typing.map_or(0, |typing| typing.fingerprint)
    }

    #[inline]
    fn compare_fingerprint(&self, rank: usize, theirs: u32) {
        self.typing.into_iter().for_each(|typing| typing.compare(rank, theirs, self.error));
    }
}

impl Typing {
    #[inline]
    fn compare(&self, rank: usize, theirs: u32, error: &OnceLock<Error>) {
        // A rank with no typing leaves its last set-up's fingerprint in the shared area.
        if theirs != self.fingerprint && theirs > Self::SET_UP.fingerprint {
            error.get_or_init(|| Error::new(ErrorClass::Type, (self.describe_mismatch)(rank, theirs)));
        }
    }

    /// Zeroes whatever a short or failed message left unwritten, since the algorithm will go on to use it.
    fn check_arrival(&self, status: Status, space: &Region, error: &OnceLock<Error>) {
        const ZEROS: [u8; 1024] = [0; _];
        let (sent, expected) = (status.len, space.len());
        if let Source::Rank(from) = status.source {
            self.compare(from as usize, status.fingerprint, error);
            if sent < expected {
                error.get_or_init(|| disagreement(Mismatch { from: from as usize, sent, expected }));
            }
        }
        for offset in (sent..expected).step_by(ZEROS.len()) {
            space.unpack(offset, &ZEROS[..ZEROS.len().min(expected - offset)]);
        }
    }
}

fn disagreement(mismatch: Mismatch) -> Error {
    let class = if mismatch.sent > mismatch.expected { ErrorClass::Truncate } else { ErrorClass::NotSame };
    Error::new(class, format!("{mismatch}; {ADVICE}"))
}

const ADVICE: &str = "make the ranks' counts and datatypes agree";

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
        if let Some((typing, space)) = &self.exactly {
            typing.check_arrival(finished.status, space, self.error);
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
