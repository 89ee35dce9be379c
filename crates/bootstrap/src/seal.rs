//! Hides one message from those who can read the channel that carries it, by an X25519 exchange.

use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

use crate::proof;

/// What each end shows the other.
pub type Public = [u8; 32];

/// One end's secret.
pub struct Seal([u8; 32]);

impl Seal {
    pub fn new(random: [u8; 32]) -> Self {
        Self(random)
    }

    pub fn public(&self) -> Public {
        x25519(self.0, X25519_BASEPOINT_BYTES)
    }

    /// Seals a message, or opens a sealed one. Two ends may pass only one message this way.
    pub fn toggle(&self, theirs: Public, message: &mut [u8]) {
        let shared = x25519(self.0, theirs);
        for (number, block) in (0u64..).zip(message.chunks_mut(shared.len())) {
            let mask = proof::derive(&shared, &number.to_le_bytes());
            block.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
