//! Notes: what engines tell each other about deadlocks and their own ends, outside the budget and the count of packets.
//!
//! A note travels in the heads of as many packets as it needs, in order on the first rail.

use std::collections::BTreeMap;

use super::State;
use super::arrive::Checked;
use super::waves::{Offer, Question, Tally};
use crate::wire::{Head, NOTE_PIECE};
use crate::{Buffer, PeerId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Note {
    Ask(Question),
    Tally(Tally),
    Accounts(Vec<u8>),
    Rescue(Vec<Offer>),
    /// Whether the sender may now exit at any moment.
    Leaving(bool),
}

/// The notes of which only a part has come.
#[derive(Default)]
pub(super) struct Unfinished(BTreeMap<PeerId, Vec<u8>>);

impl<B: Buffer> State<B> {
    pub(super) fn send_note(&mut self, peer: PeerId, note: &Note) {
        let bytes = note.encode();
        let mut pieces = bytes.chunks(NOTE_PIECE).peekable();
        while let Some(piece) = pieces.next() {
            self.tell(peer, Head::Note { last: pieces.peek().is_none(), piece: piece.into() });
        }
    }

    #[cold]
    pub(super) fn note_piece(&mut self, peer: PeerId, last: bool, piece: &[u8]) -> Checked {
        self.packets_received -= 1;
        self.unfinished_notes.0.entry(peer).or_default().extend_from_slice(piece);
        if !last {
            return Some(());
        }
        let bytes = self.unfinished_notes.0.remove(&peer)?;
        self.hear(peer, Note::decode(&bytes)?)
    }
}

impl Note {
    fn encode(&self) -> Vec<u8> {
        match self {
            Note::Ask(Question::Count) => vec![1],
            Note::Ask(Question::Account) => vec![2],
            Note::Tally(Tally { sent, received, all_still, all_leaving }) => {
                let flags = [3, u8::from(*all_still), u8::from(*all_leaving)];
                [&flags[..], &sent.to_le_bytes(), &received.to_le_bytes()].concat()
            }
            Note::Leaving(is_leaving) => vec![6, u8::from(*is_leaving)],
            Note::Accounts(bytes) => [&[4], &bytes[..]].concat(),
            Note::Rescue(offers) => {
                let words = offers.iter().flat_map(|offer| [offer.sender, offer.receiver, offer.send]);
                [5].into_iter().chain(words.flat_map(u32::to_le_bytes)).collect()
            }
        }
    }

    fn decode(bytes: &[u8]) -> Option<Note> {
        Some(match bytes {
            [1] => Note::Ask(Question::Count),
            [2] => Note::Ask(Question::Account),
            [3, still @ (0 | 1), leaving @ (0 | 1), counts @ ..] => {
                let (&[sent, received], []) = counts.as_chunks() else { return None };
                let [sent, received] = [sent, received].map(u64::from_le_bytes);
                Note::Tally(Tally { sent, received, all_still: *still == 1, all_leaving: *leaving == 1 })
            }
            [4, accounts @ ..] => Note::Accounts(accounts.into()),
            [5, offers @ ..] if offers.len().is_multiple_of(12) => {
                let offers = offers.as_chunks().0.as_chunks().0.iter();
                let offers = offers.map(|words: &[[u8; 4]; 3]| words.map(u32::from_le_bytes));
                Note::Rescue(
                    offers.map(|[sender, receiver, send]| Offer { sender, receiver, send }).collect(),
                )
            }
            [6, is_leaving @ (0 | 1)] => Note::Leaving(*is_leaving == 1),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arbitrary_notes_are_refused_or_encode_back_to_themselves() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut kinds_seen = std::collections::BTreeSet::new();
        for _ in 0..20_000 {
            let bytes: Vec<u8> = (0..random.usize(..27)).map(|_| random.u8(..7)).collect();
            if let Some(note) = Note::decode(&bytes) {
                assert_eq!(note.encode(), bytes);
                kinds_seen.insert(bytes[0]);
            }
        }
        assert_eq!(kinds_seen, (1..=6).collect());
    }
}
