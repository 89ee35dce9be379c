//! Turns an access, a lock or a flush into sends, and into receives for the target's replies.

use std::ops::Range;

use ferry_datatype::{Basic, Region};

use super::channel::{Carrier, Channel};
use super::pending::{Message, Role, Staged};
use super::wire::{Ack, Action, Header, tag};
use crate::Request;
use crate::window::bounds::{Bounds, Place, Span};

/// An access that has passed the origin's checks, and moves at least one byte.
#[derive(Clone, Copy)]
pub struct Transfer<'a> {
    pub action: Action,
    pub target: &'a Bounds,
    pub place: Place<'a>,
    pub data: &'a Region,
    /// For [`Action::Swap`].
    pub expected: Option<&'a Region>,
    /// Exactly as long as the data to fetch.
    pub result: Option<&'a Region>,
    /// The packed bytes at the start of an update that are already done.
    pub skip: usize,
}

impl Transfer<'_> {
    /// Posts the access, and gives the sends that are still under way and then the receives.
    pub(super) fn post<P: Carrier>(&self, channel: &Channel<P>) -> Vec<Message> {
        let (rank, skip, (header, span, mut message)) = (self.target.rank, self.skip, self.encode());
        let datatype_apart = (!header.holds_datatype()).then(|| message.split_off(Header::SIZE));
        for part in [self.data]
            .into_iter()
            .chain(self.expected)
            .filter(|part| header.holds_data() && part.len() > skip)
        {
            let start = message.len();
            message.resize(start + part.len() - skip, 0);
            part.pack(skip, &mut message[start..]);
        }

        let within_access = |piece: Range<usize>| skip + piece.start..skip + piece.end;
        let mut messages = Vec::new();
        if let Some(result) = self.result {
            let receive = |piece| self.receive_piece(channel, span, result, within_access(piece));
            messages.extend(header.replies().map(receive));
        }
        let receives = messages.len();
        messages.extend(send_bytes(channel, rank, tag::ACTIVE, message));
        messages.extend(datatype_apart.and_then(|bytes| send_bytes(channel, rank, tag::CONTINUATION, bytes)));
        messages.extend(
            header.continuations().filter_map(|piece| self.send_piece(channel, within_access(piece))),
        );
        messages.rotate_left(receives);
        messages
    }

    /// The header, the bytes that the access spans, and a message with the header and the datatype.
    fn encode(&self) -> (Header, Span, Vec<u8>) {
        let Self { action, skip, place: Place { displacement, count, datatype, .. }, .. } = *self;
        let offset = self.target.offset(displacement);
        let span = Span::of(offset, count, datatype);
        // Items in a row travel as their elements, whatever their type's construction.
        let (offset, count, datatype) = match datatype.element().unwrap_or(Basic::Byte).datatype() {
            element if datatype.is_contiguous() && element.is_contiguous() => {
                (span.start, span.len as usize / element.size(), element)
            }
            _ => (offset, count, datatype),
        };
        let mut message = Vec::with_capacity(256);
        message.resize(Header::SIZE, 0);
        datatype.encode(&mut message);
        let rest = |region: &Region| region.len().saturating_sub(skip);
        let (data_len, reply_len) =
            (rest(self.data) + self.expected.map_or(0, rest), self.result.map_or(0, rest));
        let datatype_len = message.len() - Header::SIZE;
        let header = Header { action, offset, count, skip, datatype_len, data_len, reply_len };
        message[..Header::SIZE].copy_from_slice(&header.encode());
        (header, span, message)
    }

    fn send_piece<P: Carrier>(&self, channel: &Channel<P>, piece: Range<usize>) -> Option<Message> {
        let rank = self.target.rank;
        if let Some(data) = slice(self.data, &piece) {
            return under_way(channel.send(data, rank, tag::CONTINUATION), Vec::new());
        }
        let mut bytes = vec![0; piece.len()];
        self.data.pack(piece.start, &mut bytes);
        send_bytes(channel, rank, tag::CONTINUATION, bytes)
    }

    fn receive_piece<P: Carrier>(
        &self,
        channel: &Channel<P>,
        span: Span,
        result: &Region,
        piece: Range<usize>,
    ) -> Message {
        let mut staged = None;
        let space = slice(result, &piece).unwrap_or_else(|| {
            let stage = Staged { bytes: vec![0; piece.len()], result: result.clone(), offset: piece.start };
            // SAFETY: the message keeps the vector until it has ended.
            unsafe { Region::bytes(staged.insert(Box::new(stage)).bytes.as_mut_ptr(), piece.len()) }
        });
        let request = channel.receive(space, Some(self.target.rank), tag::REPLY);
        Message { request, role: Role::Reply { target: *self.target, span, staged } }
    }
}

/// Posts a lock, an unlock or a flush, and gives its send, if that is still under way, and its receive.
pub(super) fn post_acknowledged<P: Carrier>(
    channel: &Channel<P>,
    target: &Bounds,
    action: Action,
) -> impl Iterator<Item = Message> + use<P> {
    let mut ack = Box::<Ack>::default();
    // SAFETY: the message keeps the box until it has ended.
    let space = unsafe { Region::bytes(ack.as_mut_ptr(), ack.len()) };
    let request = channel.receive(space, Some(target.rank), tag::REPLY);
    post_bare(channel, target, action)
        .into_iter()
        .chain([Message { request, role: Role::Ack { target: *target, ack } }])
}

/// Posts an action that names no memory, and gives its send if that is still under way.
pub(super) fn post_bare<P: Carrier>(
    channel: &Channel<P>,
    target: &Bounds,
    action: Action,
) -> Option<Message> {
    send_bytes(channel, target.rank, tag::ACTIVE, Header::bare(action).encode().into())
}

/// Gives `None` if the send has already ended.
fn send_bytes<P: Carrier>(channel: &Channel<P>, rank: u32, tag: u32, mut bytes: Vec<u8>) -> Option<Message> {
    // SAFETY: the message keeps the vector until it has ended.
    let data = unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) };
    under_way(channel.send(data, rank, tag), bytes)
}

fn under_way(request: Request, bytes: Vec<u8>) -> Option<Message> {
    (request != Request::SENT).then_some(Message { request, role: Role::Send { _bytes: bytes } })
}

/// A range of a region's packed bytes, if a region can describe it.
fn slice(region: &Region, range: &Range<usize>) -> Option<Region> {
    if range.start == 0 {
        return Some(region.clone().truncated(range.end));
    }
    // SAFETY: the range lies in the region, whose promise covers it.
    region.as_contiguous().map(|start| unsafe { Region::bytes(start.add(range.start), range.len()) })
}
