//! What a proved connection carries: frames of an 8-byte header, a head and a payload.
//!
//! The header holds the kind, the head's length, two zeroes, and the payload's length in 32 bits. Numbers are
//! little-endian.

use ferry_protocol::MAX_HEAD;

pub const HEADER: usize = 8;
/// It bounds the receiver's buffer, and how long a small message waits behind a large one.
pub const LONGEST_PAYLOAD: usize = 1 << 20;
/// The number of an exposed buffer and an offset in it, 64 bits each.
pub const WRITE_HEAD: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// For the engine.
    Packet = 1,
    /// Its payload goes straight into an exposed buffer.
    Write = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub head: usize,
    pub payload: usize,
}

impl Header {
    #[inline]
    pub fn encode(self) -> [u8; HEADER] {
        (self.kind as u64 | (self.head as u64) << 8 | (self.payload as u64) << 32).to_le_bytes()
    }

    #[inline]
    pub fn decode(bytes: [u8; HEADER]) -> Option<Self> {
        let word = u64::from_le_bytes(bytes);
        let (head, payload) = ((word as u32 >> 8) as usize, (word >> 32) as usize);
        let kind = match bytes[0] {
            1 if head <= MAX_HEAD => Kind::Packet,
            2 if head == WRITE_HEAD => Kind::Write,
            _ => return None,
        };
        (payload <= LONGEST_PAYLOAD).then_some(Self { kind, head, payload })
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
            let mut bytes =
                Header { kind, head: WRITE_HEAD, payload: random.usize(..=LONGEST_PAYLOAD) }.encode();
            bytes[random.usize(..HEADER)] = random.u8(..);
            let Some(header) = Header::decode(bytes) else { continue };
            assert!(header.head <= MAX_HEAD && header.payload <= LONGEST_PAYLOAD);
            assert_eq!(header.encode(), bytes);
            accepted += 1;
        }
        assert!((10_000..90_000).contains(&accepted), "{accepted}");
    }
}
