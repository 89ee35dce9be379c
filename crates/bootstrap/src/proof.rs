//! Both ends of a connection prove that they know the job's key, without sending it.
//!
//! ```text
//! caller   -> greeting
//! listener -> greeting, proof
//! caller   -> proof              (and its first data, at once)
//! ```
//!
//! A greeting is `FERRY\0`, the wire version (16 bits, little-endian), 16 bytes of data and a 16-byte
//! nonce. A proof is HMAC-SHA-256, under the key, of the prover's role and both greetings. This layout
//! is the same in every wire version, so that a mismatch can be told from a stranger.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};

use hmac::{Hmac, Mac};
use sha2::Sha256;

use crate::{JobKey, WIRE_VERSION, sys};

/// How every greeting starts, before the wire version.
pub const MAGIC: &[u8; 6] = b"FERRY\0";
const GREETING: usize = 40;
const PROOF: usize = 32;

/// What one end says about itself, such as its rank, the rank it wants and the rail. The proof covers it.
pub type GreetingData = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Caller,
    Listener,
}

/// One end's progress. It works on blocking and non-blocking sockets, and reads no byte past the proof.
pub struct Handshake {
    key: JobKey,
    role: Role,
    greeting: [u8; GREETING],
    received: [u8; GREETING + PROOF],
    received_length: usize,
    unsent: Vec<u8>,
}

#[derive(Debug)]
pub enum Refusal {
    /// Not Ferry, or not this job. Drop the connection quietly.
    Stranger,
    /// This job's key, but another wire version. The job cannot go on.
    OtherVersion(u16),
    Io(io::Error),
}

impl Handshake {
    pub fn new(key: &JobKey, role: Role, data: GreetingData) -> io::Result<Self> {
        Self::of_version(key, role, data, WIRE_VERSION)
    }

    /// A handshake that states any wire version.
    pub fn of_version(key: &JobKey, role: Role, data: GreetingData, version: u16) -> io::Result<Self> {
        let mut greeting = [0; GREETING];
        greeting[..6].copy_from_slice(MAGIC);
        greeting[6..8].copy_from_slice(&version.to_le_bytes());
        greeting[8..24].copy_from_slice(&data);
        greeting[24..].copy_from_slice(&sys::random::<16>()?);
        let unsent = if role == Role::Caller { greeting.to_vec() } else { Vec::new() };
        Ok(Self { key: *key, role, greeting, received: [0; GREETING + PROOF], received_length: 0, unsent })
    }

    /// A listener's end, whose key depends on who calls. Drive it with [`Self::advance_choosing_key`].
    pub fn without_key() -> io::Result<Self> {
        Self::new(&sys::random()?, Role::Listener, GreetingData::default())
    }

    /// Goes as far as the socket allows, and gives the peer's data once it is proved.
    ///
    /// After `None`, call again when the socket is readable, or writable if [`Self::wants_to_write`].
    pub fn advance(&mut self, socket: &mut (impl Read + Write)) -> Result<Option<GreetingData>, Refusal> {
        let own = (self.key, data_of(&self.greeting));
        self.advance_choosing_key(socket, |_| Some(own))
    }

    /// Like [`Self::advance`]. Once a caller has greeted, `credentials` is given its private data, and answers with
    /// the key and this end's own data, or with `None` for a stranger.
    pub fn advance_choosing_key(
        &mut self,
        socket: &mut (impl Read + Write),
        mut credentials: impl FnMut(GreetingData) -> Option<(JobKey, GreetingData)>,
    ) -> Result<Option<GreetingData>, Refusal> {
        while self.wants_to_write() || self.received_length < self.received.len() {
            match self.step(socket, &mut credentials) {
                Err(Refusal::Io(error)) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(Refusal::Io(error)) if error.kind() == ErrorKind::Interrupted => {}
                other => other?,
            }
        }
        if self.received[6..8] != self.greeting[6..8] {
            return Err(Refusal::OtherVersion(u16::from_le_bytes([self.received[6], self.received[7]])));
        }
        Ok(self.peer_data())
    }

    /// What the other end's greeting says, once that has arrived. It is unproved until the handshake succeeds.
    pub fn peer_data(&self) -> Option<GreetingData> {
        (self.received_length >= GREETING).then(|| data_of(&self.received))
    }

    pub fn wants_to_write(&self) -> bool {
        !self.unsent.is_empty()
    }

    fn step(
        &mut self,
        socket: &mut (impl Read + Write),
        credentials: impl FnOnce(GreetingData) -> Option<(JobKey, GreetingData)>,
    ) -> Result<(), Refusal> {
        if self.wants_to_write() {
            let written = moved(socket.write(&self.unsent)?)?;
            self.unsent.drain(..written);
            return Ok(());
        }
        let before = self.received_length;
        let after = before + moved(socket.read(&mut self.received[before..])?)?;
        if !MAGIC.starts_with(&self.received[..after.min(MAGIC.len())]) {
            return Err(Refusal::Stranger);
        }
        if self.role == Role::Listener && before < GREETING && after >= GREETING {
            let (key, data) = credentials(data_of(&self.received)).ok_or(Refusal::Stranger)?;
            self.key = key;
            self.greeting[8..24].copy_from_slice(&data);
            self.unsent =
                [&self.greeting[..], &self.proof_by(Role::Listener).finalize().into_bytes()].concat();
        }
        if after == self.received.len() {
            let peer = if self.role == Role::Caller { Role::Listener } else { Role::Caller };
            self.proof_by(peer).verify_slice(&self.received[GREETING..]).map_err(|_| Refusal::Stranger)?;
            if self.role == Role::Caller {
                self.unsent = self.proof_by(Role::Caller).finalize().into_bytes().to_vec();
            }
        }
        // Only now, so that a refused handshake can never look complete.
        self.received_length = after;
        Ok(())
    }

    fn proof_by(&self, prover: Role) -> Hmac<Sha256> {
        let (ours, theirs) = (&self.greeting[..], &self.received[..GREETING]);
        let (caller, listener) = if self.role == Role::Caller { (ours, theirs) } else { (theirs, ours) };
        keyed(&self.key).chain_update([prover as u8]).chain_update(caller).chain_update(listener)
    }
}

/// A public name for the job with this key.
pub fn job_name(key: &JobKey) -> String {
    hex::encode(&derive(key, b"name")[..8])
}

/// A secret for one purpose, which tells nothing about the key.
pub fn derive(key: &JobKey, purpose: &[u8]) -> [u8; 32] {
    keyed(key).chain_update(b"derive ").chain_update(purpose).finalize().into_bytes().into()
}

/// The first 64 bits of [`derive`].
pub fn derive_number(key: &JobKey, purpose: &[u8]) -> u64 {
    u64::from_le_bytes(*derive(key, purpose).first_chunk().expect("32 bytes"))
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stranger => f.write_str("the other end does not belong to this job"),
            Self::OtherVersion(theirs) => {
                write!(
                    f,
                    "the other end is a Ferry of wire version {theirs}, and this one has {WIRE_VERSION}"
                )
            }
            Self::Io(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Refusal {}

fn data_of(greeting: &[u8]) -> GreetingData {
    *greeting[8..].first_chunk().expect("a whole greeting")
}

fn keyed(key: &JobKey) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

fn moved(bytes: usize) -> io::Result<usize> {
    if bytes == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(bytes) }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    type Outcome = Result<Option<GreetingData>, Refusal>;

    fn pair() -> (UnixStream, UnixStream) {
        let (near, far) = UnixStream::pair().unwrap();
        near.set_nonblocking(true).unwrap();
        far.set_nonblocking(true).unwrap();
        (near, far)
    }

    fn end(key: u8, role: Role) -> Handshake {
        Handshake::new(&[key; 32], role, [role as u8 + 1; 16]).unwrap()
    }

    /// Relays one byte at a time, flipping the byte numbered `damage`. Also gives what the caller sent.
    fn run(caller: Handshake, listener: Handshake, damage: Option<usize>) -> ([Outcome; 2], Vec<u8>) {
        let mut ends = [(caller, pair()), (listener, pair())];
        let mut outcomes = [Ok(None), Ok(None)];
        let (mut relayed, mut sent) = (0, Vec::new());
        for side in (0..2).cycle().take(400) {
            let (handshake, (socket, relay)) = &mut ends[side];
            if matches!(outcomes[side], Ok(None)) {
                outcomes[side] = handshake.advance(socket);
            }
            let mut byte = [0];
            if relay.read(&mut byte).is_ok() {
                sent.extend((side == 0).then_some(byte[0]));
                ends[1 - side].1.1.write_all(&[byte[0] ^ u8::from(damage == Some(relayed))]).unwrap();
                relayed += 1;
            }
        }
        (outcomes, sent)
    }

    fn listener_given(bytes: &[u8]) -> Outcome {
        let (mut near, mut far) = pair();
        far.write_all(bytes).unwrap();
        end(9, Role::Listener).advance(&mut near)
    }

    #[test]
    fn ends_of_one_job_learn_each_others_data_and_a_replay_fails() {
        let (outcomes, sent) = run(end(9, Role::Caller), end(9, Role::Listener), None);
        assert_eq!(outcomes.map(Result::unwrap), [Some([2; 16]), Some([1; 16])]);
        assert!(matches!(listener_given(&sent), Err(Refusal::Stranger)));
    }

    #[test]
    fn another_job_and_another_protocol_are_strangers() {
        let (outcomes, _) = run(end(8, Role::Caller), end(9, Role::Listener), None);
        assert!(matches!(outcomes, [Err(Refusal::Stranger), Ok(None)]));
        assert!(matches!(listener_given(b"G"), Err(Refusal::Stranger)));
    }

    #[test]
    fn no_damaged_byte_gets_past_the_listener() {
        for at in 0..2 * (GREETING + PROOF) {
            let ([_, listener], _) = run(end(9, Role::Caller), end(9, Role::Listener), Some(at));
            assert!(matches!(listener, Ok(None) | Err(Refusal::Stranger)), "byte {at}");
        }
    }

    #[test]
    fn both_ends_report_another_version() {
        let caller = Handshake::of_version(&[9; 32], Role::Caller, [0; 16], 999).unwrap();
        let (outcomes, _) = run(caller, end(9, Role::Listener), None);
        assert!(matches!(
            outcomes,
            [Err(Refusal::OtherVersion(WIRE_VERSION)), Err(Refusal::OtherVersion(999))]
        ));
    }
}
