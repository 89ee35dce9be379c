//! This rank's events for the trace. It keeps the first, up to its share.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;

use ferry_protocol::{Envelope, Observer, PeerId, Protocol};
use ferry_report::{Event, Span};

use super::clock::now;
use super::row::Figure;
use super::{log, profiler};
use crate::guard::guard;

/// Empty polls from one site that are no further apart than this, in nanoseconds, share an event.
const POLLING_GAP: u64 = 10_000;
/// Bounds the kinds of message that are told apart while `MPI_Pcontrol` has the trace off.
const MOST_STREAMS: usize = 1 << 20;

pub(super) struct Tracer {
    /// Those that the launcher does not have yet, and how many more may come.
    events: Mutex<(Vec<Event>, usize)>,
    ended: Figure,
    messages_sent: Figure,
}

/// Names each message alike at both its ends, with nothing added to the wire. Messages that agree in receiver, envelope
/// and length form a stream, and are received in the order in which they were sent.
struct Flows {
    tracer: &'static Tracer,
    rank: PeerId,
    /// The messages so far that were sent, and received, in each stream.
    streams: HashMap<u64, [u32; 2]>,
}

impl Tracer {
    pub fn new(most_events: usize) -> Self {
        Self {
            events: (Vec::new(), most_events).into(),
            ended: Figure::default(),
            messages_sent: Figure::default(),
        }
    }

    pub fn observer(&'static self, rank: PeerId) -> Box<dyn Observer> {
        Box::new(Flows { tracer: self, rank, streams: HashMap::new() })
    }

    pub fn has_room(&self) -> bool {
        self.ended.get() == 0
    }

    /// Takes a call that began while there was room, since its messages need it.
    pub fn add_call(&self, span: Span, bytes: u64) {
        let (mut events, is_idle) = (guard(&self.events), |span: &Span| span.waiting == span.nanos);
        match events.0.last_mut() {
            Some(Event::Call { span: last, .. })
                if last.call == span.call
                    && is_idle(last)
                    && is_idle(&span)
                    && span.start - last.end <= POLLING_GAP =>
            {
                (last.end, last.count) = (span.end, last.count + 1);
                (last.nanos, last.waiting) = (last.nanos + span.nanos, last.waiting + span.waiting);
            }
            _ => self.push(&mut events, Event::Call { span, bytes }),
        }
    }

    pub fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut guard(&self.events).0)
    }

    pub fn messages_sent(&self) -> u64 {
        self.messages_sent.get()
    }

    /// When it became full.
    pub fn ended(&self) -> Option<u64> {
        Some(self.ended.get()).filter(|ended| *ended != 0)
    }

    fn push(&self, (events, room): &mut (Vec<Event>, usize), event: Event) {
        events.push(event);
        *room = room.saturating_sub(1);
        if *room == 0 && self.has_room() {
            self.ended.set(now());
        }
    }
}

impl Flows {
    /// Counts a message at one of its ends, and gives its name if it belongs in the trace.
    fn name(&mut self, end: usize, to: PeerId, envelope: &Envelope, len: usize) -> Option<u64> {
        if !self.tracer.has_room() {
            return None;
        }
        let mut hasher = DefaultHasher::new();
        (to, envelope.context, envelope.source, envelope.tag, len).hash(&mut hasher);
        let stream = hasher.finish();
        if self.streams.len() >= MOST_STREAMS && !self.streams.contains_key(&stream) {
            return None;
        }
        let count = &mut self.streams.entry(stream).or_default()[end];
        *count = count.wrapping_add(1);
        profiler::is_on().then(|| stream.wrapping_add(u64::from(*count)))
    }
}

impl Observer for Flows {
    fn sent(&mut self, to: PeerId, envelope: &Envelope, protocol: Protocol, len: usize) {
        self.tracer.messages_sent.add(profiler::is_on().into());
        let Some(flow) = self.name(0, to, envelope, len) else { return };
        // The receiver may have it by now, but not before this call began.
        let (thread, at) =
            log::traced_call().map_or_else(|| (None, now()), |(it, start)| (Some(it), start + 1));
        let event =
            Event::Sent { flow, thread, at, tag: envelope.tag, bytes: len as u64, protocol: protocol as u8 };
        self.tracer.push(&mut guard(&self.tracer.events), event);
    }

    fn received(&mut self, envelope: &Envelope, len: usize) {
        let Some(flow) = self.name(1, self.rank, envelope, len) else { return };
        let event = Event::Received { flow, thread: log::traced_call().map(|(thread, _)| thread), at: now() };
        self.tracer.push(&mut guard(&self.tracer.events), event);
    }
}
