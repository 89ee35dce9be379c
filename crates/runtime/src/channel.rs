//! Point-to-point messages within one context.

use ferry_datatype::Region;
use ferry_protocol::{Envelope, Label, Pattern, Selector};
use ferry_transport::Memory;

use crate::{Finished, Group, Message, Request, Result, Runtime, Status};

pub use ferry_protocol::SendMode;

pub const MAX_TAG: u32 = i32::MAX as u32;

/// Ranks are those of `peers`. A source or tag of `None` is a wildcard.
#[derive(Clone, Copy)]
pub struct Channel<'a> {
    runtime: &'a Runtime,
    context: u64,
    /// What receivers know this process as.
    rank: u32,
    peers: &'a Group,
    fingerprint: u32,
}

impl<'a> Channel<'a> {
    #[inline(always)]
    pub(crate) fn new(runtime: &'a Runtime, context: u64, rank: u32, peers: &'a Group) -> Self {
        Self { runtime, context, rank, peers, fingerprint: 0 }
    }

    /// Marks what is sent through the result, for the receiver's status to show.
    #[inline(always)]
    pub fn with_fingerprint(self, fingerprint: u32) -> Self {
        Self { fingerprint, ..self }
    }

    #[inline(always)]
    pub fn runtime(self) -> &'a Runtime {
        self.runtime
    }

    #[inline(always)]
    pub fn context(self) -> u64 {
        self.context
    }

    #[inline(always)]
    pub fn send(self, data: Region, to: u32, tag: u32, mode: SendMode) -> Result<()> {
        self.runtime.send(self.peers.peer(to), self.label(tag), Memory(data), mode)
    }

    #[inline(always)]
    pub fn isend(self, data: Region, to: u32, tag: u32, mode: SendMode) -> Request {
        self.runtime.isend(self.peers.peer(to), self.label(tag), Memory(data), mode)
    }

    /// A message that is too long is an error, with as much of it stored as fits.
    #[inline(always)]
    pub fn receive(self, space: Region, from: Option<u32>, tag: Option<u32>) -> Finished {
        self.runtime.receive(self.selector(from, tag), Memory(space))
    }

    #[inline(always)]
    pub fn ireceive(self, space: Region, from: Option<u32>, tag: Option<u32>) -> Request {
        self.runtime.ireceive(self.selector(from, tag), Memory(space))
    }

    /// Both at once, so that a ring of such calls cannot deadlock.
    #[inline]
    pub fn send_receive(
        self,
        (data, to, tag): (Region, u32, u32),
        (space, from, wanted): (Region, Option<u32>, Option<u32>),
    ) -> Finished {
        // A large send makes progress as it starts, and what arrives then should find its receive.
        let mut error = None;
        let send = || error = self.send(data, to, tag, SendMode::Standard).err();
        let received = self.runtime.receive_around(self.selector(from, wanted), Memory(space), send);
        Finished { error: received.error.or(error), ..received }
    }

    /// Gives an error if a send to this rank would fail.
    pub(crate) fn check_alive(self, to: u32) -> Result<()> {
        self.runtime.check_alive(self.context, Some(self.peers.peer(to)))
    }

    /// Trades one message of any length with a peer that does the same.
    pub(crate) fn swap_bytes(self, own: &[u8], with: u32, tag: u32) -> Result<Vec<u8>> {
        // SAFETY: a send only reads, and this one ends before the borrow does.
        let send = self.isend(
            unsafe { Region::bytes(own.as_ptr().cast_mut(), own.len()) },
            with,
            tag,
            SendMode::Standard,
        );
        let theirs = self.receive_bytes(with, Some(tag));
        self.runtime.wait_for_own(send).and(theirs)
    }

    /// Receives one message of any length.
    pub(crate) fn receive_bytes(self, from: u32, tag: Option<u32>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.probe(Some(from), tag)?.len];
        // SAFETY: the receive blocks, so the vector outlives it.
        let received =
            self.receive(unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) }, Some(from), tag);
        received.into_result().map(|_| bytes)
    }

    pub fn iprobe(self, from: Option<u32>, tag: Option<u32>) -> Result<Option<Status>> {
        self.runtime.iprobe(self.selector(from, tag))
    }

    pub fn probe(self, from: Option<u32>, tag: Option<u32>) -> Result<Status> {
        self.runtime.probe(self.selector(from, tag))
    }

    /// A matched probe: only `receive_message` can then have the message.
    pub fn improbe(self, from: Option<u32>, tag: Option<u32>) -> Result<Option<(Message, Status)>> {
        self.runtime.improbe(self.selector(from, tag))
    }

    pub fn mprobe(self, from: Option<u32>, tag: Option<u32>) -> Result<(Message, Status)> {
        self.runtime.mprobe(self.selector(from, tag))
    }

    /// Starts a matched probe that takes its turn among the posted receives.
    pub fn post_mprobe(self, from: Option<u32>, tag: Option<u32>) -> Request {
        self.runtime.post_mprobe(self.selector(from, tag), Memory(Region::EMPTY))
    }

    #[inline(always)]
    fn label(self, tag: u32) -> Label {
        Label {
            envelope: Envelope { context: self.context, source: self.rank, tag },
            fingerprint: self.fingerprint,
        }
    }

    #[inline(always)]
    fn selector(self, from: Option<u32>, tag: Option<u32>) -> Selector {
        Selector {
            pattern: Pattern::new(self.context, from, tag),
            peer: from.map(|rank| self.peers.peer(rank)),
        }
    }
}
