//! Notes: control messages about deadlocks, warnings, exits and `--strict`. They cost no credit and are not counted as packets.
//!
//! A note travels in the heads of as many packets as it needs, in order on the first rail.

use super::wave::TreeId;
use crate::PeerId;

/// What a wave asks of each rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// Answer with [`count`](crate::Engine::count).
    Count,
    /// The job is deadlocked. Answer with [`give_dump`](crate::Engine::give_dump).
    Dump,
}

/// Names a send whose RTS has reached its receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SendId {
    pub sender: PeerId,
    pub receiver: PeerId,
    pub send: u32,
}

/// A subtree's answer to [`Question::Count`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tally {
    pub sent: u64,
    pub received: u64,
    /// No rank has changed since its last answer.
    pub all_still: bool,
    /// Ranks that only wait for each other to finish are waiting for the launcher.
    pub all_leaving: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Note {
    Ask(Question),
    Tally(Tally),
    Dumps(Vec<u8>),
    Rescue(Vec<SendId>),
    /// Whether the sender may now exit at any moment.
    Leaving(bool),
    /// A text on its way up the tree, for rank 0 to print.
    Warning(Vec<u8>),
    /// A message of [`Recovery`](crate::Recovery). It can end a wait, so it counts as one packet.
    Recovery(Vec<u8>),
    /// A rank of the sender's subtree has long been idle.
    Suspicion,
    /// Asks for state dumps at once, whatever the ranks are doing.
    Census,
    /// A subtree's answer to that.
    Counted(Vec<u8>),
    /// A note that [follows the tree](Self::follows_tree), once a rank has died.
    InTree(TreeId, Box<Note>),
    /// Under `--strict`, what the fingerprint of later messages stands for. The engine only carries it.
    Declaration(Vec<u8>),
}

impl Note {
    /// Whether it makes sense only between a parent and a child.
    pub fn follows_tree(&self) -> bool {
        use Note::*;
        matches!(self, Ask(_) | Tally(_) | Dumps(_) | Rescue(_) | Suspicion | Census | Counted(_))
    }

    pub fn encode(&self) -> Vec<u8> {
        match self {
            Note::Ask(Question::Count) => vec![1],
            Note::Ask(Question::Dump) => vec![2],
            Note::Tally(Tally { sent, received, all_still, all_leaving }) => {
                let flags = [3, u8::from(*all_still), u8::from(*all_leaving)];
                [&flags[..], &sent.to_le_bytes(), &received.to_le_bytes()].concat()
            }
            Note::Leaving(is_leaving) => vec![6, u8::from(*is_leaving)],
            Note::Dumps(bytes) => [&[4], &bytes[..]].concat(),
            Note::Warning(text) => [&[7], &text[..]].concat(),
            Note::Recovery(bytes) => [&[8], &bytes[..]].concat(),
            Note::Suspicion => vec![9],
            Note::Census => vec![10],
            Note::Counted(bytes) => [&[11], &bytes[..]].concat(),
            Note::InTree(tree, note) => {
                [&[12][..], &tree.deaths.to_le_bytes(), &tree.hash.to_le_bytes(), &note.encode()].concat()
            }
            Note::Declaration(bytes) => [&[13], &bytes[..]].concat(),
            Note::Rescue(sends) => {
                let words = sends.iter().flat_map(|it| [it.sender, it.receiver, it.send]);
                [5].into_iter().chain(words.flat_map(u32::to_le_bytes)).collect()
            }
        }
    }

    pub fn decode(bytes: &[u8]) -> Option<Note> {
        Some(match bytes {
            [1] => Note::Ask(Question::Count),
            [2] => Note::Ask(Question::Dump),
            [3, still @ (0 | 1), leaving @ (0 | 1), counts @ ..] => {
                let (&[sent, received], []) = counts.as_chunks() else { return None };
                let [sent, received] = [sent, received].map(u64::from_le_bytes);
                Note::Tally(Tally { sent, received, all_still: *still == 1, all_leaving: *leaving == 1 })
            }
            [4, dumps @ ..] => Note::Dumps(dumps.into()),
            [5, sends @ ..] if sends.len().is_multiple_of(12) => {
                let sends = sends.as_chunks().0.as_chunks().0.iter();
                let sends = sends.map(|words: &[[u8; 4]; 3]| words.map(u32::from_le_bytes));
                Note::Rescue(
                    sends.map(|[sender, receiver, send]| SendId { sender, receiver, send }).collect(),
                )
            }
            [6, is_leaving @ (0 | 1)] => Note::Leaving(*is_leaving == 1),
            [7, text @ ..] => Note::Warning(text.into()),
            [8, bytes @ ..] => Note::Recovery(bytes.into()),
            [9] => Note::Suspicion,
            [10] => Note::Census,
            [11, dumps @ ..] => Note::Counted(dumps.into()),
            [12, rest @ ..] => {
                let (deaths, rest) = rest.split_first_chunk()?;
                let (hash, note) = rest.split_first_chunk().filter(|(_, note)| !note.starts_with(&[12]))?;
                let [deaths, hash] = [*deaths, *hash].map(u32::from_le_bytes);
                Note::InTree(TreeId { deaths, hash }, Note::decode(note)?.into())
            }
            [13, bytes @ ..] => Note::Declaration(bytes.into()),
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
        for _ in 0..300_000 {
            let bytes: Vec<u8> = (0..random.usize(..27)).map(|_| random.u8(..14)).collect();
            if let Some(note) = Note::decode(&bytes) {
                assert_eq!(note.encode(), bytes);
                kinds_seen.insert(bytes[0]);
            }
        }
        assert_eq!(kinds_seen, (1..=13).collect());
    }
}
