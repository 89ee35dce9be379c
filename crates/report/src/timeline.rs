//! The page's timeline, as `timeline.js` reads it.

use std::collections::HashMap;

use serde::Serialize;

use crate::profile::Origin;
use crate::{Rank, Span, Timing};

const MOST_TRACKS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Timeline {
    /// Such as `MPI_Send at halo.c:31`.
    calls: Vec<String>,
    tracks: Vec<Track>,
    #[serde(skip)]
    pub tracks_left_out: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Track {
    label: String,
    /// Each one's distance from the start of the one before, width, time in calls and waiting, all in nanoseconds;
    /// its count of calls; and the longest of them.
    spans: Vec<[i64; 6]>,
}

impl Timeline {
    pub fn of(ranks: &[Rank], timing: &Timing) -> Self {
        let (origin, mut timeline, mut numbers) = (Origin::of(ranks), Self::default(), HashMap::new());
        let notable: Vec<_> = timing.notable_ranks(MOST_TRACKS).iter().map(|it| it.rank).collect();
        for rank in ranks {
            let threads = &rank.profile.threads;
            let room = if notable.contains(&rank.profile.rank) { MOST_TRACKS / notable.len() } else { 0 };
            timeline.tracks_left_out += threads.len().saturating_sub(room);
            for (thread, spans) in threads.iter().enumerate().take(room) {
                let mut previous = 0;
                let encode = |span: &Span| {
                    let (call, start) = (span.call as usize, origin.until(rank, span.start));
                    let key = (&rank.profile.calls[call].name, &rank.sites[call]);
                    let number = *numbers.entry(key).or_insert_with(|| {
                        timeline.calls.push(format!("{} at {}", key.0, key.1));
                        timeline.calls.len() as u64 - 1
                    });
                    let distance = start - std::mem::replace(&mut previous, start);
                    [distance as u64, span.end - span.start, span.nanos, span.waiting, span.count, number]
                        .map(u64::cast_signed)
                };
                let spans = spans.iter().map(encode).collect();
                let thread = if threads.len() > 1 { format!(", thread {thread}") } else { String::new() };
                timeline.tracks.push(Track { label: format!("rank {}{thread}", rank.profile.rank), spans });
            }
        }
        timeline
    }
}
