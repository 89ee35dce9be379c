//! Turns the bytes of one connection back into packets, and into writes to exposed buffers.

use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use ferry_datatype::Region;
use ferry_protocol::{Flow, PeerId, Sink, Ticket};

use super::frame::{self, ALIGNMENT, HEADER, Header, Kind};
use super::pool::Pool;
use super::socket;

/// How much a read asks for beyond the frame that it is in. A write's bytes that come this way are copied twice.
const SHORT_LOOK: usize = 4 << 10;
/// Between frames, when no write is expected.
const LONG_LOOK: usize = 65 << 10;
/// A limit on one turn, so that a busy connection cannot starve the others.
const READS_A_TURN: usize = 8;

/// The receives' buffers that peers may write to. Numbers are never reused, so a stale one opens nothing.
#[derive(Default)]
pub struct Exposed {
    buffers: BTreeMap<u64, (PeerId, Region)>,
    issued: u64,
}

pub struct Inbox {
    peer: PeerId,
    /// Empty, or the start of a frame after `skew` bytes that align it.
    bytes: Vec<u8>,
    skew: usize,
    /// How much of that frame is known to be missing.
    missing: usize,
    /// The exposed buffer and the range of it that the next bytes belong in.
    landing: Option<(u64, Range<usize>)>,
    /// Whether the peer's Close has come.
    pub is_closed: bool,
}

impl Exposed {
    /// Opens a buffer to a peer's writes. `None` for a scattered buffer.
    pub fn add(&mut self, peer: PeerId, region: Region) -> Option<Ticket> {
        region.as_contiguous()?;
        self.issued += 1;
        self.buffers.insert(self.issued, (peer, region));
        Ticket::new(&self.issued.to_le_bytes())
    }

    pub fn remove(&mut self, ticket: &Ticket) {
        number_of(ticket).and_then(|number| self.buffers.remove(&number));
    }

    fn range(
        &mut self,
        peer: PeerId,
        number: u64,
        range: &Range<usize>,
    ) -> io::Result<&mut [MaybeUninit<u8>]> {
        let open =
            self.buffers.get(&number).filter(|(writer, region)| *writer == peer && range.end <= region.len());
        let start = open.and_then(|(_, region)| region.as_contiguous());
        let start = start.ok_or_else(|| senseless("a write outside the buffers that are open to it"))?;
        // SAFETY: the range is within a buffer whose receive is under way, which nothing else may touch.
        Ok(unsafe { std::slice::from_raw_parts_mut(start.add(range.start).cast(), range.len()) })
    }
}

pub fn number_of(ticket: &Ticket) -> Option<u64> {
    ticket.bytes().try_into().ok().map(u64::from_le_bytes)
}

impl Inbox {
    pub fn new(peer: PeerId) -> Self {
        Self { peer, bytes: Vec::new(), skew: 0, missing: 0, landing: None, is_closed: false }
    }

    /// Delivers what the socket holds. Tells whether it held anything.
    #[inline]
    pub fn read(
        &mut self,
        socket: BorrowedFd<'_>,
        pool: &mut Pool,
        exposed: &mut Exposed,
        sink: &mut impl Sink,
    ) -> io::Result<bool> {
        let mut moved = false;
        pool.lend(&mut self.bytes);
        for _ in 0..READS_A_TURN {
            let (got, has_more) = match self.landing.take() {
                Some((number, range)) => self.land(socket, exposed, number, range)?,
                None => self.read_frames(socket, exposed, sink)?,
            };
            moved |= got > 0;
            if !has_more {
                break;
            }
        }
        pool.reclaim(&mut self.bytes);
        Ok(moved)
    }

    fn land(
        &mut self,
        socket: BorrowedFd<'_>,
        exposed: &mut Exposed,
        number: u64,
        range: Range<usize>,
    ) -> io::Result<(usize, bool)> {
        let got = socket::receive(socket, exposed.range(self.peer, number, &range)?)?;
        self.landing = (got < range.len()).then_some((number, range.start + got..range.end));
        Ok((got, self.landing.is_none()))
    }

    #[inline]
    fn read_frames(
        &mut self,
        socket: BorrowedFd<'_>,
        exposed: &mut Exposed,
        sink: &mut impl Sink,
    ) -> io::Result<(usize, bool)> {
        let is_free = self.missing < SHORT_LOOK && exposed.buffers.is_empty();
        let wanted = self.missing + if is_free { LONG_LOOK } else { SHORT_LOOK };
        self.bytes.reserve(ALIGNMENT + wanted);
        let mut filler = 0;
        if self.bytes.is_empty() {
            filler = self.bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
            self.skew = filler;
        }
        let room = self.bytes.spare_capacity_mut();
        let got = socket::receive(socket, &mut room[filler..][..wanted])?;
        if got == 0 {
            return Ok((0, false));
        }
        room[..filler].fill(MaybeUninit::new(0));
        // SAFETY: the kernel has filled the rest of that much.
        unsafe { self.bytes.set_len(self.bytes.len() + filler + got) };
        let flow = self.deliver(exposed, sink)?;
        Ok((got, got == wanted && flow == Flow::Continue))
    }

    /// Takes every whole frame, whatever the sink says: one left here would not make the socket readable.
    #[inline]
    fn deliver(&mut self, exposed: &mut Exposed, sink: &mut impl Sink) -> io::Result<Flow> {
        let (mut rest, mut flow) = (&self.bytes[self.skew..], Flow::Continue);
        self.missing = 0;
        while let Some((header, body)) = rest.split_first_chunk::<HEADER>() {
            let header =
                Header::decode(*header).ok_or_else(|| senseless("a frame of no known kind or length"))?;
            let needed =
                header.head + header.gap + if header.kind == Kind::Packet { header.payload } else { 0 };
            if body.len() < needed {
                self.missing = needed - body.len();
                break;
            }
            let (head, body) = (&body[..header.head], &body[header.head + header.gap..]);
            let (payload, after) = body.split_at(header.payload.min(body.len()));
            rest = after;
            match header.kind {
                Kind::Packet if sink.packet(self.peer, head, payload) == Flow::Pause => flow = Flow::Pause,
                Kind::Packet => {}
                Kind::Close => self.is_closed = true,
                Kind::Write => {
                    let (number, offset) = frame::split(head.try_into().expect("the header's check"));
                    let range = offset as usize..(offset as usize).saturating_add(header.payload);
                    exposed.range(self.peer, number, &range)?[..payload.len()].write_copy_of_slice(payload);
                    let left = range.start + payload.len()..range.end;
                    self.landing = (!left.is_empty()).then_some((number, left));
                }
            }
        }
        let taken = if rest.is_empty() { 0 } else { self.skew }..self.bytes.len() - rest.len();
        self.bytes.drain(taken);
        Ok(flow)
    }
}

fn senseless(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("it sent {what}"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    const OPEN: Range<usize> = 100..9100;

    #[derive(Default, Debug, PartialEq)]
    struct Packets(Vec<(Vec<u8>, Vec<u8>)>);

    impl Sink for Packets {
        fn packet(&mut self, _: PeerId, head: &[u8], payload: &[u8]) -> Flow {
            self.0.push((head.into(), payload.into()));
            if head.len().is_multiple_of(2) { Flow::Pause } else { Flow::Continue }
        }

        fn transferred(&mut self, _: u32) {
            unreachable!("an inbox sends nothing");
        }

        fn failed(&mut self, _: PeerId, _: String) {
            unreachable!("an inbox returns its errors");
        }
    }

    /// Random frames, where each starts, and the packets and memory that they should give.
    fn traffic(random: &mut fastrand::Rng) -> (Vec<u8>, Vec<usize>, Packets, Vec<u8>) {
        let (mut wire, mut starts, mut packets) = (Vec::new(), Vec::new(), Packets::default());
        let mut memory = vec![0; OPEN.end + 100];
        for _ in 0..8 {
            let longest = [1, 40, OPEN.len()][random.usize(..3)];
            let mut payload = vec![0; random.usize(..=longest)];
            random.fill(&mut payload);
            let (kind, head) = if random.bool() {
                let offset = random.usize(..=OPEN.len() - payload.len());
                memory[OPEN.start + offset..][..payload.len()].copy_from_slice(&payload);
                (Kind::Write, frame::join(1, offset as u64).to_vec())
            } else {
                let head = vec![random.u8(..); random.usize(..=ferry_protocol::MAX_HEAD)];
                packets.0.push((head.clone(), payload.clone()));
                (Kind::Packet, head)
            };
            starts.push(wire.len());
            let gap = random.usize(..ALIGNMENT);
            wire.extend(Header { kind, head: head.len(), gap, payload: payload.len() }.encode());
            wire.extend([head, vec![0; gap], payload].concat());
        }
        (wire, starts, packets, memory)
    }

    /// Feeds an inbox in random cuts. Buffer 1 is open to its peer, and buffer 2, all the memory, to another.
    fn feed(mut wire: &[u8], random: &mut fastrand::Rng) -> (io::Result<Packets>, Vec<u8>) {
        let (mut memory, mut exposed) = (vec![0; OPEN.end + 100], Exposed::default());
        let start = memory.as_mut_ptr();
        // SAFETY: the memory outlives both regions.
        unsafe {
            exposed.add(7, Region::bytes(start.add(OPEN.start), OPEN.len()));
            exposed.add(8, Region::bytes(start, OPEN.end + 100));
        }
        let (mut inbox, mut pool, mut packets) = (Inbox::new(7), Pool::default(), Packets::default());
        let (mut near, far) = UnixStream::pair().unwrap();
        far.set_nonblocking(true).unwrap();
        let mut run = || {
            while !wire.is_empty() {
                let longest = [3, 50, 20_000][random.usize(..3)].min(wire.len());
                near.write_all(wire.split_off(..random.usize(1..=longest)).unwrap())?;
                while inbox.read(far.as_fd(), &mut pool, &mut exposed, &mut packets)? {}
            }
            Ok(())
        };
        (run().map(|()| packets), memory)
    }

    #[test]
    fn frames_arrive_whole_however_the_stream_is_cut() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (wire, _, packets, memory) = traffic(&mut random);
            let (arrived, written) = feed(&wire, &mut random);
            assert!(arrived.unwrap() == packets && written == memory, "seed {seed}");
        }
    }

    #[test]
    fn a_damaged_frame_never_touches_memory_that_is_not_open_to_its_sender() {
        let mut refused = 0;
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut wire, starts, ..) = traffic(&mut random);
            let at = (starts[random.usize(..starts.len())] + random.usize(..24)).min(wire.len() - 1);
            wire[at] = [2, 0xff, random.u8(..)][random.usize(..3)];
            let (arrived, written) = feed(&wire, &mut random);
            assert!(
                written[..OPEN.start].iter().chain(&written[OPEN.end..]).all(|byte| *byte == 0),
                "seed {seed}"
            );
            refused += usize::from(arrived.is_err());
        }
        assert!(refused > 500, "{refused}");
    }
}
