//! Keeps the latest record of each rank that has a report or a trace, so that a rank may die at any moment.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use super::{Connection, Event, PmiServer};
use crate::wire::Record;

/// Ranks are asked again after a tenth of the time so far, within these bounds.
const LEAST_PERIOD: Duration = Duration::from_millis(50);
const MOST_PERIOD: Duration = Duration::from_secs(1);
/// How long ranks that are about to be ended have to answer. A stopped one never does.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Records {
    /// By how many programs have been the rank, and by its index.
    latest: BTreeMap<(u32, usize), Record>,
    /// When the first record came, and when the next are due.
    times: Option<(Instant, Instant)>,
}

/// What a connection's recorder is doing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Recorder {
    /// It has sent no record, or its last.
    Absent,
    Ready,
    Asked,
}

impl Records {
    pub fn keep(&mut self, whose: (u32, usize), Record { summary, events, is_last }: Record) {
        let kept = self.latest.entry(whose).or_default();
        (kept.summary, kept.is_last) = (summary, is_last);
        kept.events.extend(events);
        self.times.get_or_insert_with(|| (Instant::now(), Instant::now() + LEAST_PERIOD));
    }

    pub fn due(&self) -> Option<Instant> {
        self.times.map(|(_, due)| due)
    }

    /// Whether it is time to ask the ranks.
    pub fn take_due(&mut self) -> bool {
        let now = Instant::now();
        let Some((first, due)) = self.times.as_mut().filter(|(_, due)| *due <= now) else { return false };
        *due = now + ((now - *first) / 10).clamp(LEAST_PERIOD, MOST_PERIOD);
        true
    }
}

impl PmiServer {
    /// Asks the ranks for their records, and serves them until they have answered. Call it before ending them.
    pub fn refresh_records(&mut self) -> Vec<Event> {
        let (deadline, mut events) = (Instant::now() + PATIENCE, Vec::new());
        self.connections.iter_mut().for_each(Connection::ask_for_record);
        while self.connections.iter().any(|connection| connection.recorder == Recorder::Asked) {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { break };
            let Ok(more) = self.serve_within(left) else { break };
            events.extend(more);
        }
        events
    }

    /// Each rank's latest record, with all its events. Those of earlier programs come first.
    pub fn take_records(&mut self) -> impl Iterator<Item = Record> + use<> {
        mem::take(&mut self.store.records).latest.into_values()
    }
}
