//! Reading this rank's inbox and the fast boxes that are open to it.

use ferry_datatype::prefetch_for_read;
use ferry_protocol::{Flow, Sink};

use super::blocked;
use super::extent::Extent;
use super::mailbox::QUEUE_SLOTS;
use super::ring::{Origin, Packet};
use super::state::{Incoming, Notice, Shm, Source};
use super::trial::{Method, Trial};
use crate::Local;

/// Packets from one ring in one poll.
const BURST: usize = 64;

/// The bytes of a payload that are fetched while the engine finds its receive.
const PREFETCHED: usize = 2048;

/// With every fast box taken, they are reviewed each time the inbox has carried this many packets.
/// One is taken from its writer if it carried under a sixty-fourth as many.
const REVIEW_PERIOD: u32 = 4096;

/// An inbox that stays busy wakes one of its blocked writers after each run of this many packets, or of its window.
const PACKETS_A_TURN: u32 = 64;

/// What came of looking at a ring.
enum Found {
    Packet(Flow),
    Notice { sender: Local, notice: Notice },
}

impl Shm {
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let Incoming { sources, next, .. } = &self.incoming;
        let is_ready = |source: &Source| source.channel.queue.has_packet(&source.reader);
        let (before, after) = sources.split_at(*next);
        let ready =
            after.iter().position(is_ready).map(|at| next + at).or_else(|| before.iter().position(is_ready));
        match ready {
            Some(first) => self.read_from(first, sink),
            None if self.prefetch.is_due() => self.prefetch_some(),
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
            let flow = self.read_burst(at, sink);
            if self.incoming.fairness.is_on() && at == 0 {
                self.end_inbox_turn();
            }
            if flow == Flow::Pause {
                return;
            }
        }
    }

    #[inline(always)]
    fn read_burst(&mut self, at: usize, sink: &mut impl Sink) -> Flow {
        for _ in 0..BURST {
            let Some(found) = self.read_one(at, sink) else { break };
            if !self.incoming.sources[at].channel.blocked.any.is_clear(&self.host.barrier) {
                self.wake_blocked_writers(at);
            }
            match found {
                Found::Notice { sender, notice } => {
                    self.heed(at, sender, notice);
                    break;
                }
                Found::Packet(flow) => {
                    if at == 0 || self.incoming.fairness.is_on() {
                        self.count_packet(at);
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
        let (host, mailboxes, trial, mut sampled) = (&self.host, &self.mailboxes, &mut self.trial, false);
        // SAFETY: a rank alone reads its mailbox, with one reader a ring. A pooled payload is read within `pop`.
        let found = unsafe {
            channel.queue.pop(
                reader,
                #[inline(always)]
                |Packet { origin: Origin { sender, is_pooled }, head, mut payload }| {
                    if head.is_empty() {
                        return Found::Notice { sender, notice: Notice::decode(payload) };
                    }
                    if is_pooled {
                        payload = mailboxes.pool(sender).read(Extent::decode(payload));
                        payload.iter().take(PREFETCHED).step_by(64).for_each(|line| prefetch_for_read(line));
                    }
                    sampled = Trial::cares_about(payload.len());
                    let began = if sampled { trial.start(Method::Copy) } else { None };
                    let flow = sink.packet(host.peer(sender), head, payload);
                    if sampled {
                        trial.finish(Method::Copy, payload.len(), began);
                    }
                    Found::Packet(flow)
                },
            )
        };
        if sampled {
            self.publish_preference();
        }
        found
    }

    /// Wakes the writers that sleep on a ring from which a packet was just taken.
    ///
    /// Waking all of an inbox's writers for each free slot would cost the reader a system call apiece, mostly in vain.
    /// So they take turns while it has packets, and all wake once it is empty.
    #[cold]
    #[inline(never)]
    fn wake_blocked_writers(&mut self, at: usize) {
        let (host, source) = (&self.host, &mut self.incoming.sources[at]);
        let wake =
            |bit| (bit..host.size()).step_by(blocked::BITS).for_each(|it| host.wake_writer(it as Local));
        if source.fast_box.is_some() || !source.channel.queue.has_packet(&source.reader) {
            source.channel.blocked.take_all(&source.fences, &host.barrier, wake);
        } else if source
            .reader
            .packets()
            .is_multiple_of(source.channel.queue.window().unwrap_or(PACKETS_A_TURN))
            && let Some(bit) = source.channel.blocked.take_next(source.last_woken)
        {
            source.last_woken = bit;
            wake(bit);
        }
    }

    /// Acts on a notice from the source at `at`, which may be gone afterwards.
    #[cold]
    #[inline(never)]
    fn heed(&mut self, at: usize, sender: Local, notice: Notice) {
        match notice {
            Notice::Open(number) => {
                let channel = self.mailboxes.fast_box(self.host.me(), number);
                channel.queue.set_window(self.incoming.fairness.windows(QUEUE_SLOTS as u32)[1]);
                self.incoming.sources.push(Source::new(channel, Some((sender, number)), &self.host));
            }
            Notice::Close => {
                self.incoming.sources.swap_remove(at).channel.release();
                self.incoming.next = 0;
            }
            Notice::Evict(number) => self.leave_fast_box(sender, number),
            Notice::Filler => {}
        }
    }

    #[inline(never)]
    fn count_packet(&mut self, at: usize) {
        if self.incoming.sources[0].packets_since_review() >= REVIEW_PERIOD {
            self.review_fast_boxes();
        }
        let Incoming { sources, fairness, .. } = &mut self.incoming;
        if !fairness.note_packet(at == 0) {
            return;
        }
        // While a fast box is free, a writer that is refused will soon take it.
        let (refused, is_none_free) =
            (sources[0].channel.refused.take_count(), sources.len() > self.mailboxes.fast_boxes().into());
        if fairness.set_writers(if is_none_free { refused } else { 0 }) {
            let windows = fairness.windows(QUEUE_SLOTS as u32);
            sources
                .iter()
                .for_each(|it| it.channel.queue.set_window(windows[usize::from(it.fast_box.is_some())]));
        }
    }

    #[cold]
    fn end_inbox_turn(&mut self) {
        let Incoming { sources, next, fairness } = &mut self.incoming;
        if fairness.repeats_inbox(sources[0].channel.queue.has_packet(&sources[0].reader)) {
            *next = 0;
        }
    }

    /// Asks quiet writers to give up their fast boxes, if none is free.
    #[cold]
    fn review_fast_boxes(&mut self) {
        let fast_boxes = &self.incoming.sources[1..];
        if fast_boxes.len() == usize::from(self.mailboxes.fast_boxes()) {
            let quiet = fast_boxes.iter().filter(|source| source.packets_since_review() < REVIEW_PERIOD / 64);
            for (writer, number) in quiet.filter_map(|source| source.fast_box).collect::<Vec<_>>() {
                self.notify(writer, Notice::Evict(number));
            }
        }
        self.incoming
            .sources
            .iter_mut()
            .for_each(|source| source.packets_at_review = source.reader.packets());
    }
}
