//! What one rank has recorded of its calls. Times are nanoseconds, and instants are on the rank's own clock.

use serde::{Deserialize, Serialize};

use crate::Span;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    pub rank: u32,
    pub host: String,
    pub ranks_a_processor: u32,
    pub clock: Clock,
    pub began: u64,
    /// The time since then, without what `MPI_Pcontrol` left out.
    pub nanos: u64,
    /// Spans and events name a call by its place here.
    pub calls: Vec<CallFigures>,
    /// Each thread's timeline, which is empty unless a page is wanted.
    pub threads: Vec<Vec<Span>>,
    /// The point-to-point messages that the trace should have.
    pub messages_sent: u64,
    /// When the rank's share of the trace was used up.
    pub trace_ended: Option<u64>,
}

/// One thread's calls of one function from one site.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallFigures {
    pub name: String,
    pub thread: u32,
    pub count: u64,
    pub bytes: u64,
    pub nanos: u64,
    /// The part of `nanos` that was spent waiting for other ranks.
    pub waiting: u64,
    pub is_sampled: bool,
}

/// How a host's clock stands to rank 0's.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Clock {
    /// What to add to a reading.
    pub offset: i64,
    /// The most by which that may be wrong.
    pub error: u64,
}

/// An event of the trace. Both ends of a message give it the same `flow`, and `thread` is `None` outside any call.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Event {
    /// One call, or a run of polls that found nothing.
    Call {
        span: Span,
        bytes: u64,
    },
    Sent {
        flow: u64,
        thread: Option<u32>,
        at: u64,
        tag: u32,
        bytes: u64,
        protocol: u8,
    },
    Received {
        flow: u64,
        thread: Option<u32>,
        at: u64,
    },
}

/// A rank's record, once its sites have been looked up.
#[derive(Clone, Debug, Default)]
pub struct Rank {
    pub profile: Profile,
    /// One for each of the profile's calls.
    pub sites: Vec<String>,
    pub events: Vec<Event>,
    pub is_finished: bool,
}

/// The instant from which a job's timelines count: when its first rank began.
#[derive(Clone, Copy)]
pub(crate) struct Origin(i64);

impl Origin {
    pub fn of(ranks: &[Rank]) -> Self {
        Self(ranks.iter().map(|rank| Self(0).until(rank, rank.profile.began)).min().unwrap_or(0))
    }

    /// The nanoseconds to an instant on a rank's clock.
    pub fn until(self, rank: &Rank, instant: u64) -> i64 {
        instant as i64 + rank.profile.clock.offset - self.0
    }
}

#[cfg(test)]
impl Rank {
    /// One that ran for `seconds`, and waited in each call at its site for so long.
    pub(crate) fn spending(rank: u32, seconds: f64, waits: &[(&str, &str, f64)]) -> Self {
        let figures = |(name, _, seconds): &(&str, &str, f64)| {
            let nanos = (seconds * 1e9) as u64;
            CallFigures {
                name: name.to_string(),
                count: 1,
                bytes: 8,
                nanos,
                waiting: nanos,
                ..<_>::default()
            }
        };
        let (nanos, calls) = ((seconds * 1e9) as u64, waits.iter().map(figures).collect());
        let profile =
            Profile { rank, ranks_a_processor: 1, nanos, calls, threads: vec![vec![]], ..<_>::default() };
        Self {
            profile,
            sites: waits.iter().map(|it| it.1.into()).collect(),
            events: vec![],
            is_finished: true,
        }
    }
}
