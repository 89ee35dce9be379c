//! The heads of packets, to and from bytes. `docs/wire-protocol.md` has the layouts.
//!
//! Raise `ferry_bootstrap::WIRE_VERSION` with any change to them.

use crate::Breach;
use crate::envelope::{Envelope, Label};
use crate::link::Ticket;

/// The longest head with no ticket, which every link takes.
pub const PLAIN_HEAD: usize = 40;

/// The longest head on any link: an RTS with the longest ticket.
pub const MAX_HEAD: usize = PLAIN_HEAD + Ticket::CAPACITY;

/// The most of a note that one head carries.
pub const NOTE_PIECE: usize = PLAIN_HEAD - 8;

const EAGER_HEAD: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Head {
    /// A whole message.
    Eager(Label),
    /// The first segment of a message of `len` bytes.
    First { label: Label, len: usize },
    /// The next segment of the message that this peer last began.
    Segment,
    /// Request to send: announces a rendezvous. The payload is its prefix.
    Rts { label: Label, len: usize, send: u32, flags: RtsFlags, ticket: Option<Ticket> },
    /// Clear to send: asks for bytes `from..to`, written where the ticket says, or else as `Data`.
    Cts { send: u32, target: Target, from: usize, to: usize, ticket: Option<Ticket> },
    /// Like `Cts`, but the receiver reads the rest meanwhile, so a `Fin` or a `Cts` follows.
    SplitCts { send: u32, receive: u32, from: usize, to: usize, ticket: Option<Ticket> },
    /// A piece of a copied rendezvous.
    Data { target: Target, offset: usize },
    /// The sender's FIN: it has written so many bytes on the rail that carries this.
    WriteFin { target: Target, len: usize },
    /// The receiver's FIN: it needs nothing more of the send.
    Fin { send: u32 },
    /// Grants credit.
    Credit { amount: usize },
    /// Asks for all unspent credit back.
    Recall,
    /// Answers a `Recall`.
    Refund { amount: usize },
    /// Withdraws an RTS, unless it has been matched or fetched.
    Cancel { send: u32 },
    /// The receiver has dropped an RTS.
    Cancelled { send: u32 },
    /// The context has failed, so its receiver fails it too.
    Revoke { context: u64, breach: Breach },
    /// Part of a note, which is a message between engines.
    Note { last: bool, piece: Box<[u8]> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RtsFlags {
    /// The sender spent credit on the header and the prefix.
    pub paid: bool,
    /// The receiver may fetch the message before it is matched.
    pub fetchable: bool,
    /// It is a standard send, so a rescue may fetch it whatever its size.
    pub standard: bool,
}

/// Where the receiver of a rendezvous puts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Receive(u32),
    Unexpected(u32),
}

mod kind {
    pub const EAGER: u32 = 1;
    pub const FIRST: u32 = 2;
    pub const SEGMENT: u32 = 3;
    pub const RTS: u32 = 4;
    pub const CTS: u32 = 5;
    pub const DATA: u32 = 6;
    pub const WRITE_FIN: u32 = 7;
    pub const FIN: u32 = 8;
    pub const CREDIT: u32 = 9;
    pub const RECALL: u32 = 10;
    pub const REFUND: u32 = 11;
    pub const CANCEL: u32 = 12;
    pub const CANCELLED: u32 = 13;
    pub const NOTE: u32 = 14;
    pub const SPLIT_CTS: u32 = 15;
    pub const REVOKE: u32 = 16;
}

const UNEXPECTED_BIT: u32 = 1 << 31;

/// [`Head::Eager`] at a length that the compiler knows, for the small-message path.
#[inline(always)]
pub fn encode_eager(label: &Label) -> [u8; EAGER_HEAD] {
    let mut writer = Writer::<EAGER_HEAD>::new();
    writer.word(kind::EAGER).label(label);
    writer.bytes
}

#[inline(always)]
pub fn decode_eager(head: &[u8]) -> Option<Label> {
    let mut reader = Reader(<&[u8; EAGER_HEAD]>::try_from(head).ok()?);
    if reader.word()? == kind::EAGER { reader.label() } else { None }
}

impl Head {
    /// Gives the bytes. Inlined so that the bytes are written in place. Moving them would wait for every earlier store, and the
    /// last packet's has just missed the cache.
    #[inline(always)]
    pub fn encode(&self) -> Writer<MAX_HEAD> {
        let mut out = Writer::new();
        self.write(&mut out);
        out
    }

    /// `None` for anything that [`encode`](Self::encode) cannot give.
    pub fn decode(bytes: &[u8]) -> Option<Head> {
        let mut from = Reader(bytes);
        let head = match from.word()? {
            kind::EAGER => Head::Eager(from.label()?),
            kind::FIRST => Head::First { label: from.label()?, len: from.size()? },
            kind::SEGMENT => Head::Segment,
            kind::RTS => Head::Rts {
                label: from.label()?,
                len: from.size()?,
                send: from.word()?,
                flags: from.flags()?,
                ticket: from.ticket(),
            },
            kind::CTS => Head::Cts {
                send: from.word()?,
                target: from.target()?,
                from: from.size()?,
                to: from.size()?,
                ticket: from.ticket(),
            },
            kind::SPLIT_CTS => Head::SplitCts {
                send: from.word()?,
                receive: from.word()?,
                from: from.size()?,
                to: from.size()?,
                ticket: from.ticket(),
            },
            kind::DATA => Head::Data { target: from.target()?, offset: from.size()? },
            kind::WRITE_FIN => Head::WriteFin { target: from.target()?, len: from.size()? },
            kind::FIN => Head::Fin { send: from.word()? },
            kind::CREDIT => Head::Credit { amount: from.size()? },
            kind::RECALL => Head::Recall,
            kind::REFUND => Head::Refund { amount: from.size()? },
            kind::CANCEL => Head::Cancel { send: from.word()? },
            kind::REVOKE => Head::Revoke {
                breach: *Breach::ALL.get(from.word()? as usize)?,
                context: u64::from_le_bytes(from.take()?),
            },
            kind::CANCELLED => Head::Cancelled { send: from.word()? },
            kind::NOTE if from.0.len() <= 4 + NOTE_PIECE => Head::Note {
                last: from.word().filter(|last| *last < 2)? == 1,
                piece: std::mem::take(&mut from.0).into(),
            },
            _ => return None,
        };
        from.0.is_empty().then_some(head)
    }

    fn write(&self, out: &mut Writer<MAX_HEAD>) {
        match self {
            Head::Eager(label) => out.word(kind::EAGER).label(label),
            Head::First { label, len } => out.word(kind::FIRST).label(label).size(*len),
            Head::Segment => out.word(kind::SEGMENT),
            Head::Rts { label, len, send, flags, ticket } => {
                let flags =
                    u32::from(flags.paid) | u32::from(flags.fetchable) << 1 | u32::from(flags.standard) << 2;
                out.word(kind::RTS).label(label).size(*len).word(*send).word(flags).ticket(ticket)
            }
            Head::Cts { send, target, from, to, ticket } => {
                out.word(kind::CTS).word(*send).target(*target).size(*from).size(*to).ticket(ticket)
            }
            Head::SplitCts { send, receive, from, to, ticket } => {
                out.word(kind::SPLIT_CTS).word(*send).word(*receive).size(*from).size(*to).ticket(ticket)
            }
            Head::Data { target, offset } => out.word(kind::DATA).target(*target).size(*offset),
            Head::WriteFin { target, len } => out.word(kind::WRITE_FIN).target(*target).size(*len),
            Head::Fin { send } => out.word(kind::FIN).word(*send),
            Head::Credit { amount } => out.word(kind::CREDIT).size(*amount),
            Head::Recall => out.word(kind::RECALL),
            Head::Refund { amount } => out.word(kind::REFUND).size(*amount),
            Head::Cancel { send } => out.word(kind::CANCEL).word(*send),
            Head::Revoke { context, breach } => {
                out.word(kind::REVOKE).word(*breach as u32).put(&context.to_le_bytes())
            }
            Head::Cancelled { send } => out.word(kind::CANCELLED).word(*send),
            Head::Note { last, piece } => out.word(kind::NOTE).word(u32::from(*last)).put(piece),
        };
    }
}

pub struct Writer<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Writer<N> {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    #[inline(always)]
    fn new() -> Self {
        Self { bytes: [0; N], len: 0 }
    }

    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
        self
    }

    #[inline(always)]
    fn word(&mut self, value: u32) -> &mut Self {
        self.put(&value.to_le_bytes())
    }

    fn size(&mut self, value: usize) -> &mut Self {
        self.put(&(value as u64).to_le_bytes())
    }

    #[inline(always)]
    fn envelope(&mut self, envelope: &Envelope) -> &mut Self {
        self.put(&envelope.context.to_le_bytes()).word(envelope.source).word(envelope.tag)
    }

    #[inline(always)]
    fn label(&mut self, label: &Label) -> &mut Self {
        self.word(label.fingerprint).envelope(&label.envelope)
    }

    fn target(&mut self, target: Target) -> &mut Self {
        match target {
            Target::Receive(id) => self.word(id),
            Target::Unexpected(id) => self.word(id | UNEXPECTED_BIT),
        }
    }

    fn ticket(&mut self, ticket: &Option<Ticket>) -> &mut Self {
        self.put(ticket.as_ref().map_or(&[], Ticket::bytes))
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    #[inline(always)]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    #[inline(always)]
    fn word(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    /// Reads a size. No buffer is larger than `isize::MAX`, so two sizes can always be added.
    fn size(&mut self) -> Option<usize> {
        usize::try_from(i64::from_le_bytes(self.take()?)).ok()
    }

    #[inline(always)]
    fn envelope(&mut self) -> Option<Envelope> {
        Some(Envelope { context: u64::from_le_bytes(self.take()?), source: self.word()?, tag: self.word()? })
    }

    #[inline(always)]
    fn label(&mut self) -> Option<Label> {
        Some(Label { fingerprint: self.word()?, envelope: self.envelope()? })
    }

    fn flags(&mut self) -> Option<RtsFlags> {
        let bits = self.word().filter(|bits| *bits < 8)?;
        Some(RtsFlags { paid: bits & 1 != 0, fetchable: bits & 2 != 0, standard: bits & 4 != 0 })
    }

    fn target(&mut self) -> Option<Target> {
        let id = self.word()?;
        Some(if id & UNEXPECTED_BIT == 0 {
            Target::Receive(id)
        } else {
            Target::Unexpected(id & !UNEXPECTED_BIT)
        })
    }

    /// A ticket is all that is left. One that is too long stays unread, which fails the head.
    fn ticket(&mut self) -> Option<Ticket> {
        Ticket::new(self.0).inspect(|_| self.0 = &[])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eager_layout_is_as_documented() {
        let label = Label {
            envelope: Envelope { context: 0x0807_0605_0403_0201, source: 9, tag: 10 },
            fingerprint: 11,
        };
        let bytes = [1, 0, 0, 0, 11, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 0, 0, 10, 0, 0, 0];
        assert_eq!(encode_eager(&label), bytes);
        assert_eq!(Head::Eager(label).encode().bytes(), bytes);
        assert_eq!(decode_eager(&bytes), Some(label));
    }

    #[test]
    fn arbitrary_bytes_are_refused_or_encode_back_to_themselves() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut kinds_seen = std::collections::BTreeSet::new();
        for _ in 0..100_000 {
            let len = if random.bool() { 4 * random.usize(..14) } else { random.usize(..MAX_HEAD + 9) };
            let mut bytes: Vec<u8> =
                (0..len).map(|_| if random.u8(..4) == 0 { random.u8(..) } else { 0 }).collect();
            bytes.iter_mut().take(1).for_each(|kind| *kind = random.u8(..18));
            if let Some(head) = Head::decode(&bytes) {
                assert_eq!(head.encode().bytes(), bytes);
                let ticket = match &head {
                    Head::Rts { ticket, .. } | Head::Cts { ticket, .. } | Head::SplitCts { ticket, .. } => {
                        ticket.as_ref()
                    }
                    _ => None,
                };
                assert!(bytes.len() <= PLAIN_HEAD + ticket.map_or(0, |ticket| ticket.bytes().len()));
                kinds_seen.insert(bytes[0]);
            }
        }
        assert_eq!(kinds_seen, (1..=16).collect());
    }
}
