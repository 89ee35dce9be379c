//! The messages of recovery, as little-endian words of 64 bits.

use super::agreement::{AgreementId, Key, Vote};
use super::members::{Members, Run};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Message {
    Revoke(u64, Members),
    Vote(Key, Vote),
    Decision(Key, Vote),
    /// Asks for the second agreement's decision, now or once there is one.
    Ask(AgreementId),
}

impl Message {
    pub fn encode(&self) -> Vec<u8> {
        let words: Vec<u64> = match self {
            Self::Revoke(context, members) => {
                let runs = members.0.iter().flat_map(|run| [run.first, run.step, run.end as u64]);
                [0, *context].into_iter().chain(runs).collect()
            }
            Self::Ask((context, number)) => vec![1, *context, *number],
            Self::Vote(((context, number), is_second), vote)
            | Self::Decision(((context, number), is_second), vote) => {
                let kind = if matches!(self, Self::Vote(..)) { 2 } else { 4 } + u64::from(*is_second);
                let names = vote.dead.iter().chain(&vote.acknowledged).copied();
                [kind, *context, *number, vote.bits, vote.dead.len() as u64]
                    .into_iter()
                    .chain(names)
                    .collect()
            }
        };
        words.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (words, []) = bytes.as_chunks() else { return None };
        match Vec::from_iter(words.iter().copied().map(u64::from_le_bytes))[..] {
            [0, context, ref runs @ ..] => {
                let (runs, []) = runs.as_chunks::<3>() else { return None };
                let ends = || runs.iter().map(|[.., end]| *end);
                let is_proper =
                    ends().is_sorted_by(|one, next| one < next) && ends().all(|end| end >> 32 == 0);
                let runs = runs.iter().map(|&[first, step, end]| Run { first, step, end: end as usize });
                is_proper.then(|| Self::Revoke(context, Members(runs.collect())))
            }
            [1, context, number] => Some(Self::Ask((context, number))),
            [kind @ 2..=5, context, number, bits, deaths, ref names @ ..] => {
                let (dead, acknowledged) = names.split_at_checked(deaths.try_into().ok()?)?;
                let [dead, acknowledged] = [dead, acknowledged].map(|names| names.iter().copied().collect());
                let message = if kind < 4 { Self::Vote } else { Self::Decision };
                Some(message(((context, number), kind % 2 == 1), Vote { bits, dead, acknowledged }))
            }
            _ => None,
        }
    }
}
