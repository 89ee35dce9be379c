//! The messages that arrived before their receives.
//!
//! A whole message takes one small entry, with a tiny payload inside it. One whose bytes are not all here has a
//! second entry, a [`Partial`], for as long as that lasts.

use std::collections::BTreeMap;

use super::operation::Arrival;
use crate::list::Queue;
use crate::matching::Unexpected;
use crate::{Label, MESSAGE_OVERHEAD, Pattern, PeerId, Slab, Ticket};

/// Tables that a flood has stretched past this many entries are given back once it is over.
const KEPT_ENTRIES: usize = 16 << 10;

/// The longest payload that needs no allocation.
const INLINE: usize = 30;

#[derive(Default)]
pub(super) struct Messages {
    table: Slab<Message>,
    partials: Slab<Partial>,
    /// The messages that a receive or a probe can still find, and the envelopes of all.
    unexpected: Unexpected,
    /// Whether a matched probe has set each message aside. It is only as long as that needs.
    probed: Vec<bool>,
    /// For each [`Backlog`], its partials in order.
    backlogs: [Queue; 2],
    /// Counts the times that the first stalled sender has gone on.
    served: u64,
    /// Each RTS by its sender and the sender's id. The first cancellation builds it.
    by_send: Option<BTreeMap<(PeerId, u32), u32>>,
}

pub(super) struct Message {
    pub peer: PeerId,
    fingerprint: u32,
    pub body: Body,
}

pub(super) enum Body {
    Whole(Bytes),
    Partial(u32),
    /// Its bytes are gone through a failure, and a matched probe's handle still names it.
    Failed,
}

pub(super) struct Partial {
    message: u32,
    pub len: usize,
    /// How much of the budget it holds.
    pub charged: usize,
    pub bytes: Bytes,
    pub rest: Rest,
    backlog: Option<Backlog>,
}

/// Where the bytes that are not here yet are.
pub(super) enum Rest {
    Segments,
    /// Only an RTS has come.
    WithSender {
        send: u32,
        ticket: Option<Ticket>,
        standard: bool,
    },
    /// A receive that is posted meanwhile waits for the fetch to end.
    Fetching {
        missing: usize,
        receive: Option<u32>,
    },
}

/// Why a send that needs no match has not been fetched.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Backlog {
    AwaitingRoom,
    /// It is larger than the whole budget.
    TooLarge,
}

/// What is left of a message once its bytes have been taken out of the tables.
pub(super) struct Contents {
    pub bytes: Bytes,
    /// How much of the budget it held.
    pub charged: usize,
    /// `None` if it was whole.
    pub rest: Option<Rest>,
}

pub(super) enum Bytes {
    Inline { len: u8, bytes: [u8; INLINE] },
    Heap(Vec<u8>),
}

impl Messages {
    pub fn add_whole(&mut self, peer: PeerId, label: &Label, bytes: &[u8]) -> u32 {
        let body = Body::Whole(Bytes::new(bytes, bytes.len()));
        let id = self.table.insert(Message { peer, fingerprint: label.fingerprint, body });
        self.unexpected.push(id, label.envelope);
        id
    }

    pub fn add_partial(
        &mut self,
        peer: PeerId,
        label: &Label,
        len: usize,
        contents: (Bytes, usize, Rest),
    ) -> u32 {
        let (message, (bytes, charged, rest)) = (self.add_whole(peer, label, &[]), contents);
        if let (Some(by_send), Rest::WithSender { send, .. }) = (&mut self.by_send, &rest) {
            by_send.insert((peer, *send), message);
        }
        let partial = self.partials.insert(Partial { message, len, charged, bytes, rest, backlog: None });
        self.table[message].body = Body::Partial(partial);
        message
    }

    /// The oldest message that the pattern accepts.
    #[inline(always)]
    pub fn find(&mut self, pattern: &Pattern) -> Option<u32> {
        self.unexpected.find(pattern)
    }

    /// Hides a message from receives and probes.
    pub fn unlist(&mut self, id: u32) {
        self.unexpected.remove(id);
    }

    /// The messages that receives and probes can find.
    pub fn listed(&self) -> impl Iterator<Item = u32> {
        self.unexpected.iter()
    }

    pub fn all(&self) -> impl Iterator<Item = u32> {
        self.table.iter().map(|(id, _)| id)
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    pub fn get(&self, id: u32) -> &Message {
        &self.table[id]
    }

    pub fn label(&self, id: u32) -> Label {
        Label { envelope: self.unexpected.envelope(id), fingerprint: self.table[id].fingerprint }
    }

    pub fn arrival(&self, id: u32) -> Arrival {
        let len = match &self.table[id].body {
            Body::Whole(bytes) => bytes.as_slice().len(),
            Body::Partial(partial) => self.partials[*partial].len,
            Body::Failed => 0,
        };
        Arrival::new(&self.label(id), len)
    }

    /// Whether a matched probe has set the message aside. Any id may be given.
    pub fn is_probed(&self, id: u32) -> bool {
        self.probed.get(id as usize) == Some(&true)
    }

    pub fn set_probed(&mut self, id: u32, is_probed: bool) {
        self.probed.resize(self.probed.len().max(id as usize + 1), false);
        self.probed[id as usize] = is_probed;
    }

    /// `None` unless the id is that of a message with bytes still to come.
    pub fn partial(&self, id: u32) -> Option<&Partial> {
        Some(&self.partials[self.partial_id(id)?])
    }

    pub fn partial_mut(&mut self, id: u32) -> Option<&mut Partial> {
        self.partial_id(id).map(|partial| &mut self.partials[partial])
    }

    /// Takes a message's bytes out, and leaves it [`Body::Failed`].
    pub fn take_contents(&mut self, id: u32) -> Contents {
        self.close_rts(id);
        match std::mem::replace(&mut self.table[id].body, Body::Failed) {
            Body::Whole(bytes) => {
                Contents { charged: bytes.as_slice().len() + MESSAGE_OVERHEAD, bytes, rest: None }
            }
            Body::Partial(partial) => {
                let Partial { bytes, charged, rest, .. } = self.partials.remove(partial).expect("a live id");
                Contents { bytes, charged, rest: Some(rest) }
            }
            Body::Failed => Contents { bytes: Bytes::new(&[], 0), charged: 0, rest: None },
        }
    }

    /// Makes a message whole once its last byte is stored and all of it is charged.
    pub fn complete(&mut self, id: u32) {
        self.table[id].body = Body::Whole(self.take_contents(id).bytes);
    }

    /// Frees the entry of an unlisted message whose contents have been taken.
    pub fn remove(&mut self, id: u32) {
        self.table.discard(id);
        if self.table.is_empty() && self.table.high_water() > KEPT_ENTRIES {
            *self = Self { served: self.served, ..Self::default() };
        }
    }

    /// Frees the hash tables.
    pub fn drop_indexes(&mut self) {
        self.unexpected.drop_indexes();
    }

    /// The message for which only this RTS has come.
    pub fn find_rts(&mut self, peer: PeerId, send: u32) -> Option<u32> {
        let entry = |(_, partial): (u32, &Partial)| match partial.rest {
            Rest::WithSender { send, .. } => {
                Some(((self.table[partial.message].peer, send), partial.message))
            }
            _ => None,
        };
        let by_send = self.by_send.get_or_insert_with(|| self.partials.iter().filter_map(entry).collect());
        by_send.get(&(peer, send)).copied()
    }

    /// Takes an RTS that is being answered out of its backlog, and out of reach of cancellation.
    #[inline]
    pub fn close_rts(&mut self, id: u32) {
        let Some(partial) = self.partial_id(id) else { return };
        self.served += u64::from(self.first_stalled() == Some(partial));
        self.move_to(partial, None);
        if let (Some(by_send), Rest::WithSender { send, .. }) =
            (&mut self.by_send, &self.partials[partial].rest)
        {
            by_send.remove(&(self.table[id].peer, *send));
        }
    }

    /// Queues an RTS to be fetched. `fits` tells whether the budget could ever hold a given cost.
    pub fn queue_for_fetch(&mut self, id: u32, fits: impl Fn(usize) -> bool) {
        if let Some(partial) = self.partial_id(id) {
            self.queue(partial, fits);
        }
    }

    /// Sorts the queued sends anew, after a change in what the budget could ever hold.
    pub fn requeue(&mut self, fits: impl Fn(usize) -> bool) {
        let queued: Vec<_> = self.backlogs.iter().flat_map(Queue::iter).collect();
        queued.into_iter().for_each(|partial| self.queue(partial, &fits));
    }

    /// Queues every standard send, for a rescue: the urgent ones, then those that were queued, then the rest.
    pub fn queue_standard_sends(
        &mut self,
        is_urgent: impl Fn(PeerId, u32) -> bool,
        fits: impl Fn(usize) -> bool,
    ) {
        let is_new = |partial: &Partial| {
            partial.backlog.is_none() && matches!(partial.rest, Rest::WithSender { standard: true, .. })
        };
        let new = self.partials.iter().filter(|(_, partial)| is_new(partial)).map(|(id, _)| id);
        let mut queued: Vec<_> = self.backlogs.iter().flat_map(Queue::iter).chain(new).collect();
        queued.sort_by_key(|partial| {
            let Partial { message, rest, .. } = &self.partials[*partial];
            !matches!(rest, Rest::WithSender { send, .. } if is_urgent(self.table[*message].peer, *send))
        });
        queued.into_iter().for_each(|partial| self.queue(partial, &fits));
    }

    #[inline(always)]
    pub fn is_any_awaiting_room(&self) -> bool {
        !self.backlogs[Backlog::AwaitingRoom as usize].is_empty()
    }

    /// The next message to fetch, and what that would add to the budget.
    pub fn first_awaiting_room(&self) -> Option<(u32, usize)> {
        let partial = &self.partials[self.backlogs[Backlog::AwaitingRoom as usize].first()?];
        Some((partial.message, partial.cost_of_fetch()))
    }

    /// While a sender is stalled on the budget, a count that changes whenever the first of them goes on.
    pub fn served(&self) -> Option<u64> {
        self.first_stalled().map(|_| self.served)
    }

    /// The sender of each send that is stalled on the budget.
    pub fn stalled_senders(&self) -> impl Iterator<Item = PeerId> {
        self.backlogs
            .iter()
            .flat_map(Queue::iter)
            .map(|partial| self.table[self.partials[partial].message].peer)
    }

    fn first_stalled(&self) -> Option<u32> {
        self.backlogs.iter().find_map(Queue::first)
    }

    #[inline]
    fn partial_id(&self, id: u32) -> Option<u32> {
        if let Body::Partial(partial) = self.table.get(id)?.body { Some(partial) } else { None }
    }

    fn queue(&mut self, partial: u32, fits: impl Fn(usize) -> bool) {
        let fits = fits(self.partials[partial].len + MESSAGE_OVERHEAD);
        self.move_to(partial, Some(if fits { Backlog::AwaitingRoom } else { Backlog::TooLarge }));
    }

    fn move_to(&mut self, partial: u32, backlog: Option<Backlog>) {
        if let Some(old) = std::mem::replace(&mut self.partials[partial].backlog, backlog) {
            self.backlogs[old as usize].remove(partial);
        }
        if let Some(new) = backlog {
            self.backlogs[new as usize].push(partial);
        }
    }
}

impl Partial {
    /// What fetching the rest would add to the budget.
    pub fn cost_of_fetch(&self) -> usize {
        self.len + MESSAGE_OVERHEAD - self.charged
    }
}

impl Bytes {
    pub fn new(first: &[u8], capacity: usize) -> Self {
        if capacity > INLINE {
            let mut bytes = Vec::with_capacity(capacity);
            append(&mut bytes, first);
            return Bytes::Heap(bytes);
        }
        let mut bytes = [0; INLINE];
        bytes[..first.len()].copy_from_slice(first);
        Bytes::Inline { len: first.len() as u8, bytes }
    }

    pub fn as_slice(&self) -> &[u8] {
        match self {
            Bytes::Inline { len, bytes } => &bytes[..usize::from(*len)],
            Bytes::Heap(bytes) => bytes,
        }
    }

    /// Stores a piece. They may come in any order, within the capacity.
    pub fn store(&mut self, offset: usize, piece: &[u8]) {
        let end = offset + piece.len();
        match self {
            Bytes::Inline { len, bytes } => {
                bytes[offset..end].copy_from_slice(piece);
                *len = (*len).max(end as u8);
            }
            Bytes::Heap(bytes) if offset == bytes.len() => append(bytes, piece),
            Bytes::Heap(bytes) => {
                bytes.resize(end.max(bytes.len()), 0);
                bytes[offset..end].copy_from_slice(piece);
            }
        }
    }
}

/// Appends in steps that the C library copies with vectors. Its way with longer ones is ten times slower on some
/// processors between a link's aligned buffers and the allocator's.
fn append(bytes: &mut Vec<u8>, piece: &[u8]) {
    piece.chunks(2048).for_each(|step| bytes.extend_from_slice(step));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Envelope;

    #[test]
    fn the_charge_covers_what_a_tiny_message_takes() {
        let (links, hash_slots_at_worst) = (2 * size_of::<u32>(), 21);
        let listed = size_of::<Option<Message>>() + size_of::<Envelope>() + links;
        assert!(listed + links + hash_slots_at_worst <= MESSAGE_OVERHEAD);
    }
}
