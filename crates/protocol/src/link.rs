//! What the engine asks of whatever moves its bytes.

use crate::limits::{Direct, Limits};

/// A process, numbered from zero. A job's ranks come first, in order.
pub type PeerId = u32;

/// The most rails that one peer is reached by.
pub const MAX_RAILS: usize = 8;

/// All the ways in which one rank reaches its peers. A link knows nothing of tags or protocols.
///
/// It is reliable, and keeps two orders:
/// - packets to one peer on one rail arrive in the order of sending;
/// - a packet sent on a rail after a write on that rail arrives after the write's bytes are in memory.
///
/// No call blocks. What is refused for now is offered again after a later [`poll`](Link::poll).
pub trait Link {
    type Buffer: Buffer;

    /// Gives the protocol limits for a peer. It is called once, before the first packet to it.
    fn limits(&mut self, peer: PeerId) -> Limits;

    /// Sends one packet: a head, and a payload within the peer's limits. Both are copied by the time it returns
    /// `true`; `false` means "try again".
    ///
    /// A head has at most [`PLAIN_HEAD`](crate::PLAIN_HEAD) bytes, plus one ticket that this link has
    /// [issued](Link::expose). So a link with tickets of 8 bytes, such as shared memory, need take only 48.
    fn send(
        &mut self,
        peer: PeerId,
        rail: usize,
        head: &[u8],
        payload: Option<Payload<'_, Self::Buffer>>,
    ) -> bool;

    /// Hands what has happened to `sink`, a bounded amount at a time. Tells whether anything moved.
    fn poll(&mut self, sink: &mut impl Sink) -> bool;

    /// How many rails reach the peer now: from 1 to [`MAX_RAILS`]. If the count falls, the link still takes packets
    /// for the rails that have gone. They follow all that those rails carried, but not necessarily each other.
    fn rails(&mut self, peer: PeerId) -> usize;

    /// Which direct transfers beat copying through packets.
    fn direct(&mut self, peer: PeerId) -> Direct;

    /// Lets `peer` read or write the first `len` bytes of `buffer` until the ticket is revoked.
    /// `None` makes the engine copy instead.
    fn expose(&mut self, peer: PeerId, buffer: &Self::Buffer, len: usize, access: Access) -> Option<Ticket>;

    /// Ends the access that a ticket gave.
    fn revoke(&mut self, peer: PeerId, ticket: &Ticket);

    /// Starts one piece of a direct read or write.
    fn transfer(&mut self, piece: Piece<'_, Self::Buffer>) -> Started;
}

/// The bytes of one send or receive, in packed order, wherever they lie.
pub trait Buffer {
    fn size(&self) -> usize;

    /// Copies bytes in. The engine keeps `offset + bytes.len()` within [`size`](Buffer::size).
    fn store(&mut self, offset: usize, bytes: &[u8]);

    /// Stores a piece of a large message, while messages of `_inflow` bytes in all are arriving.
    fn store_bulk(&mut self, offset: usize, bytes: &[u8], _inflow: usize) {
        self.store(offset, bytes);
    }
}

/// A range of a buffer that rides in a packet.
pub struct Payload<'a, B> {
    pub buffer: &'a B,
    pub offset: usize,
    pub len: usize,
}

/// Receives the packets, completions and losses that a poll finds.
pub trait Sink {
    /// A whole packet has arrived. It is consumed whatever the answer.
    fn packet(&mut self, peer: PeerId, head: &[u8], payload: &[u8]) -> Flow;

    /// A piece that was [`Started::Pending`] no longer needs its local buffer; a read's bytes are in it.
    ///
    /// [`Engine::fail_peer`](crate::Engine::fail_peer) ends an operation only once its pieces are reported. So for
    /// a job to outlive a peer, the link must report the pieces that it gives up, too.
    fn transferred(&mut self, token: u32);

    /// The peer is lost. `cause` is a sentence for the user, naming the host or device where it can.
    fn failed(&mut self, peer: PeerId, cause: String);
}

/// Whether a link should deliver more packets in this poll. Going on regardless is slower, not wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    /// The application has what it waited for. Later packets are better left until it posts their receives.
    Pause,
}

/// What the holder of a ticket does to the exposed buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// Part of a direct transfer. Both buffers are addressed by the same offset.
pub struct Piece<'a, B> {
    pub peer: PeerId,
    pub rail: usize,
    pub access: Access,
    /// Stays valid until the piece is reported. A link may keep a copy of the handle until then.
    pub local: Payload<'a, B>,
    pub remote: &'a Ticket,
    /// Given back to [`Sink::transferred`]. The pieces of one transfer share it.
    pub token: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Started {
    /// Already over; it will not be reported.
    Finished,
    Pending,
    /// Try again, or try another rail.
    Busy,
    /// Not with this buffer or peer. The engine copies from this piece on.
    Unable,
}

/// A link's own description of an exposed buffer, carried to the peer as it is: an address for cross-memory
/// attach (CMA), or an address and remote keys for RDMA.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket(Box<[u8]>);

impl Ticket {
    /// Room for an address, a handle, and a 64-bit key for each rail.
    pub const CAPACITY: usize = 16 + 8 * MAX_RAILS;

    /// `None` unless there are from 1 to [`CAPACITY`](Self::CAPACITY) bytes.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        (1..=Self::CAPACITY).contains(&bytes.len()).then(|| Self(bytes.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}
