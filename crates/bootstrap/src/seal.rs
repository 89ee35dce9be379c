//! Hides a message from those who can read the channel that carries it: by an X25519 exchange, or by a job's key.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

use crate::{JobKey, frame, proof, sys};

/// What each end shows the other.
pub type Public = [u8; 32];

/// One end's secret.
pub struct Seal([u8; 32]);

/// A message for those who have a job's key.
#[derive(Serialize, Deserialize)]
pub struct Sealed {
    nonce: [u8; 16],
    bytes: Vec<u8>,
}

impl Seal {
    pub fn new(random: [u8; 32]) -> Self {
        Self(random)
    }

    pub fn public(&self) -> Public {
        x25519(self.0, X25519_BASEPOINT_BYTES)
    }

    /// A key that only this end and the owner of `theirs` can compute. Each gets the same.
    pub fn shared_key(&self, theirs: Public) -> JobKey {
        proof::derive(&x25519(self.0, theirs), b"shared key")
    }

    /// Seals a message, or opens a sealed one. Two ends may pass only one message this way.
    pub fn toggle(&self, theirs: Public, message: &mut [u8]) {
        toggle(&x25519(self.0, theirs), message);
    }
}

impl Sealed {
    pub fn new(key: &JobKey, message: &impl Serialize) -> Self {
        let (nonce, mut bytes) =
            (sys::random().expect("the key came from the same source"), frame::encode(message));
        toggle(&Self::key(key, nonce), &mut bytes);
        Self { nonce, bytes }
    }

    pub fn open<T: DeserializeOwned>(mut self, key: &JobKey) -> io::Result<T> {
        toggle(&Self::key(key, self.nonce), &mut self.bytes);
        frame::read(&mut &self.bytes[..])
    }

    fn key(key: &JobKey, nonce: [u8; 16]) -> JobKey {
        proof::derive(key, &[&b"seal "[..], &nonce].concat())
    }
}

fn toggle(key: &JobKey, message: &mut [u8]) {
    for (number, block) in (0u64..).zip(message.chunks_mut(key.len())) {
        let mask = proof::derive(key, &number.to_le_bytes());
        block.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_jobs_key_opens_a_sealed_message() {
        let seal = || Sealed::new(&[1; 32], &"a port's name");
        assert_ne!(seal().bytes, seal().bytes);
        assert_eq!(seal().open::<String>(&[1; 32]).unwrap(), "a port's name");
        assert!(seal().open::<String>(&[2; 32]).is_err());
    }

    #[test]
    fn only_the_other_end_opens_a_message() {
        let [sender, receiver, stranger] = [8, 16, 24].map(|byte| Seal::new([byte; 32]));
        let mut sealed = [0; 70];
        sender.toggle(receiver.public(), &mut sealed);
        assert_ne!(sealed[..32], sealed[32..64]);
        let opened_by = |end: &Seal| {
            let mut message = sealed;
            end.toggle(sender.public(), &mut message);
            message
        };
        assert_eq!(opened_by(&receiver), [0; 70]);
        assert_ne!(opened_by(&stranger), [0; 70]);
    }
}
