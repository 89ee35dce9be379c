//! What a proved connection carries: frames of an 8-byte header, a head, a gap and a payload.
//!
//! The header holds the kind, the head's length, the gap's, a zero, and the payload's length in 32 bits. Numbers
//! are little-endian.

use ferry_protocol::MAX_HEAD;

pub const HEADER: usize = 8;
/// The longest payload of one frame. It bounds the receiver's buffer, and how long a small message waits behind a
/// large one.
pub const LONGEST_PAYLOAD: usize = 1 << 20;
/// The number of an exposed buffer and an offset in it, 64 bits each.
pub const WRITE_HEAD: usize = 16;
/// What a long payload is aligned to.
///
/// On AMD processors the kernel's copies are several times slower when the target lies less than this further into
/// its page than the source. So a long payload is aligned in its frame as in the sender's memory, and frames are
/// read into aligned memory.
pub const ALIGNMENT: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// For the engine.
    Packet = 1,
    /// Its payload goes straight into an exposed buffer.
    Write = 2,
    /// Its sender's last frame on this connection. It is only a header.
    Close = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub head: usize,
    pub gap: usize,
    pub payload: usize,
}

impl Header {
    /// With the gap that suits a payload at `address`.
    pub fn aligned_with(self, address: usize) -> Self {
        Self { gap: address.wrapping_sub(HEADER + self.head) % ALIGNMENT, ..self }
    }

    #[inline]
    pub fn encode(self) -> [u8; HEADER] {
        let Self { kind, head, gap, payload } = self;
        (kind as u64 | (head as u64) << 8 | (gap as u64) << 16 | (payload as u64) << 32).to_le_bytes()
    }

    #[inline]
    pub fn decode(bytes: [u8; HEADER]) -> Option<Self> {
        let word = u64::from_le_bytes(bytes);
        let (head, gap, payload) = (bytes[1].into(), (word as u32 >> 16) as usize, (word >> 32) as usize);
        let kind = match bytes[0] {
            1 if head <= MAX_HEAD => Kind::Packet,
            2 if head == WRITE_HEAD => Kind::Write,
            3 if word == 3 => Kind::Close,
            _ => return None,
        };
        (gap < ALIGNMENT && payload <= LONGEST_PAYLOAD).then_some(Self { kind, head, gap, payload })
    }
}

/// Two numbers as 16 bytes.
pub fn join(first: u64, second: u64) -> [u8; 16] {
    (u128::from(second) << 64 | u128::from(first)).to_le_bytes()
}

pub fn split(bytes: [u8; 16]) -> (u64, u64) {
    let both = u128::from_le_bytes(bytes);
    (both as u64, (both >> 64) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_decodes_is_within_bounds_and_encodes_to_the_same_bytes() {
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..100_000 {
            let kind = [Kind::Packet, Kind::Write][random.usize(..2)];
            let header = Header { kind, head: WRITE_HEAD, gap: 0, payload: random.usize(..=LONGEST_PAYLOAD) };
            let mut bytes = header.aligned_with(random.usize(..)).encode();
            bytes[random.usize(..HEADER)] = random.u8(..);
            let Some(header) = Header::decode(bytes) else { continue };
            assert!(header.head <= MAX_HEAD && header.gap < ALIGNMENT && header.payload <= LONGEST_PAYLOAD);
            assert_eq!(header.encode(), bytes);
            accepted += 1;
        }
        assert!((10_000..90_000).contains(&accepted), "{accepted}");
    }
}
