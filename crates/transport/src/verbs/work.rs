//! The id of a work request, which says what its completion is for.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Packet {
        slot: u32,
    },
    HandshakeReceived {
        slot: u32,
    },
    HandshakeSent {
        slot: u32,
    },
    /// A connection's request, and all its earlier ones.
    Posted {
        connection: u32,
        serial: u32,
    },
}

impl Work {
    #[inline]
    pub fn id(self) -> u64 {
        let (high, low) = match self {
            Work::Packet { slot } => (0, slot),
            Work::HandshakeReceived { slot } => (1, slot),
            Work::HandshakeSent { slot } => (2, slot),
            Work::Posted { connection, serial } => (connection + 3, serial),
        };
        u64::from(high) << 32 | u64::from(low)
    }

    #[inline]
    pub fn of(id: u64) -> Self {
        match ((id >> 32) as u32, id as u32) {
            (0, slot) => Work::Packet { slot },
            (1, slot) => Work::HandshakeReceived { slot },
            (2, slot) => Work::HandshakeSent { slot },
            (high, serial) => Work::Posted { connection: high - 3, serial },
        }
    }
}
