//! Reading this rank's inbox and the lanes that are open to it.

use ferry_protocol::{Flow, Sink};

use super::mailbox::ChannelRef;
use super::ring::{Packet, Reader};
use super::trial::{Method, Trial};
use super::{Notice, Shm};
use crate::Local;

/// Packets from one ring in one poll.
const BURST: usize = 64;

/// With every lane taken, they are reviewed each time the inbox has carried this many packets.
/// One is taken from its writer if it carried under a sixty-fourth as many.
const REVIEW_PERIOD: u32 = 4096;

pub struct Incoming {
    /// The inbox first.
    sources: Vec<Source>,
    /// Where the next poll starts. It moves on, so that a busy ring starves no other.
    next: usize,
}

struct Source {
    channel: ChannelRef,
    reader: Reader,
    /// The writer and the number of a lane.
    lane: Option<(Local, u8)>,
    packets_at_review: u32,
}

/// What came of looking at a ring.
enum Found {
    Packet { sender: Local, flow: Flow },
    Notice { sender: Local, notice: Notice },
}

impl Incoming {
    pub fn new(inbox: ChannelRef) -> Self {
        Self { sources: vec![Source::new(inbox, None)], next: 0 }
    }
}

impl Source {
    fn new(channel: ChannelRef, lane: Option<(Local, u8)>) -> Self {
        let reader = channel.queue.resume_reading();
        Self { channel, packets_at_review: reader.packets(), reader, lane }
    }

    #[inline(always)]
    fn packets_since_review(&self) -> u32 {
        self.reader.packets().wrapping_sub(self.packets_at_review)
    }
}

impl Shm {
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let Incoming { sources, next } = &self.incoming;
        let is_ready = |source: &Source| source.channel.queue.has_packet(&source.reader);
        let (before, after) = sources.split_at(*next);
        let ready =
            after.iter().position(is_ready).map(|at| next + at).or_else(|| before.iter().position(is_ready));
        match ready {
            Some(first) => self.read_from(first, sink),
            None if !self.unclaimed.is_empty() => self.claim_some(),
            None => {}
        }
        ready.is_some()
    }

    /// Reads every ring once, starting at `first`, unless the sink has enough before that.
    #[inline(never)]
    fn read_from(&mut self, first: usize, sink: &mut impl Sink) {
        self.incoming.next = first;
        for _ in 0..self.incoming.sources.len() {
            let at = self.incoming.next;
            self.incoming.next = if at + 1 < self.incoming.sources.len() { at + 1 } else { 0 };
            if self.read_burst(at, sink) == Flow::Pause {
                return;
            }
        }
    }

    #[inline(always)]
    fn read_burst(&mut self, at: usize, sink: &mut impl Sink) -> Flow {
        for _ in 0..BURST {
            match self.read_one(at, sink) {
                None => break,
                Some(Found::Notice { sender, notice }) => {
                    self.heed(at, sender, notice);
                    break;
                }
                Some(Found::Packet { sender, flow }) => {
                    if self.host.presence(sender).wants_room() {
                        self.host.wake_sleepers(sender);
                    }
                    if at == 0 && self.incoming.sources[0].packets_since_review() >= REVIEW_PERIOD {
                        self.review_lanes();
                    }
                    if flow == Flow::Pause {
                        return flow;
                    }
                }
            }
        }
        Flow::Continue
    }

    #[inline(always)]
    fn read_one(&mut self, at: usize, sink: &mut impl Sink) -> Option<Found> {
        let Source { channel, reader, .. } = &mut self.incoming.sources[at];
        let (host, trial, mut sampled) = (&self.host, &mut self.trial, false);
        // SAFETY: a rank alone reads its mailbox, with one reader a ring.
        let found = unsafe {
            channel.queue.pop(
                reader,
                #[inline(always)]
                |Packet { sender, head, payload }| {
                    if head.is_empty() {
                        return Found::Notice { sender, notice: Notice::decode(payload) };
                    }
                    sampled = Trial::cares_about(payload.len());
                    let began = if sampled { trial.start(Method::Copy) } else { None };
                    let flow = sink.packet(host.peer(sender), head, payload);
                    if sampled {
                        trial.finish(Method::Copy, payload.len(), began);
                    }
                    Found::Packet { sender, flow }
                },
            )
        };
        if sampled {
            self.publish_preference();
        }
        found
    }

    /// The notice came by the source at `at`, which may be gone afterwards.
    #[cold]
    #[inline(never)]
    fn heed(&mut self, at: usize, sender: Local, notice: Notice) {
        match notice {
            Notice::Open(number) => {
                let channel = self.mailboxes.lane(self.host.me(), number);
                self.incoming.sources.push(Source::new(channel, Some((sender, number))));
            }
            Notice::Close => {
                self.incoming.sources.swap_remove(at).channel.release();
                self.incoming.next = 0;
            }
            Notice::Evict(number) => self.leave_lane(sender, number),
        }
    }

    #[cold]
    fn review_lanes(&mut self) {
        let lanes = &self.incoming.sources[1..];
        if lanes.len() == usize::from(self.mailboxes.lanes()) {
            let quiet = lanes.iter().filter(|source| source.packets_since_review() < REVIEW_PERIOD / 64);
            for (writer, number) in quiet.filter_map(|source| source.lane).collect::<Vec<_>>() {
                self.notify(writer, Notice::Evict(number));
            }
        }
        self.incoming
            .sources
            .iter_mut()
            .for_each(|source| source.packets_at_review = source.reader.packets());
    }
}
