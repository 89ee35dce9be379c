//! Makes this rank's record, and gets it to whoever writes the report.
//!
//! Ferry's launcher keeps each rank's latest record, and asks for a newer one now and then and before it ends the ranks.
//! So no rank needs another, nor a signal handler. Under other launchers, rank 0 gathers them in `MPI_Finalize`.

use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use ferry_bootstrap::wire::Record;
use ferry_bootstrap::{Bootstrap, frame};
use ferry_datatype::Region;
use ferry_report::{Event, Findings, Profile};
use ferry_settings::Settings;
use ferry_transport::spawn_without_signals;
use serde::{Deserialize, Serialize};

use super::counters::Totals;
use super::profiler::{self, Profiler};
use super::row::Place;
use super::wishes::Wishes;
use super::{Collector, Counters, clock, log};
use crate::guard::guard;
use crate::{Channel, Group, Runtime, SendMode};

/// The context of the report's messages. It is odd, like all of the library's own, and too small to be derived for a communicator.
const CONTEXT: u64 = 7;

pub(crate) struct Reporter {
    wishes: Wishes,
    pub(super) began: Instant,
    pub(super) waited_nanos: AtomicU64,
    /// Whether the program reads the counters, so that `MPI_Pcontrol` must leave them running.
    pub(super) has_reader: AtomicBool,
    /// Whether the last record has been made. It is held while one is made and sent.
    is_over: Mutex<bool>,
}

/// All that a rank has recorded, but for the events of its trace. It is enough for a report by itself.
#[derive(Serialize, Deserialize)]
pub(super) struct Summary {
    pub job: String,
    pub wishes: Wishes,
    pub findings: Findings,
    pub profile: Profile,
    /// One for each of the profile's calls.
    pub places: Vec<Place>,
    /// For the calls that have not returned.
    pub open_events: Vec<Event>,
}

impl Reporter {
    /// Call it before the job's first fence.
    pub fn new(settings: &Settings, bootstrap: &dyn Bootstrap) -> Result<Self, String> {
        if bootstrap.rank() == 0 {
            Wishes::publish(settings, bootstrap)?;
        }
        let (wishes, waited_nanos, has_reader, is_over) = Default::default();
        Ok(Self { wishes, began: Instant::now(), waited_nanos, has_reader, is_over })
    }

    /// Call it after the job's first fence.
    pub fn learn_wishes(&mut self, bootstrap: &dyn Bootstrap) {
        self.wishes = Wishes::fetch(bootstrap);
    }

    pub fn is_wanted(&self) -> bool {
        self.wishes.any()
    }

    /// A wait has been `idle` for so long.
    pub fn begin_wait(&self, idle: Duration, is_transferring: impl FnOnce() -> bool) {
        if self.is_wanted() {
            log::begin_idle(idle.as_nanos() as u64, is_transferring);
        }
    }

    pub fn end_wait(&self, length: Duration) {
        if self.is_wanted() {
            log::end_idle();
        }
        if !self.is_wanted() || profiler::is_on() || self.has_reader.load(Relaxed) {
            self.waited_nanos.fetch_add(length.as_nanos() as u64, Relaxed);
        }
    }
}

impl Runtime {
    /// `MPI_Pcontrol`: stops or resumes this rank's part of the report and the trace.
    pub fn set_profiling(&self, is_on: bool) {
        if let Some(profiler) = Profiler::get() {
            profiler.switch(is_on);
            self.lock().engine.set_counting(is_on || self.platform().reporter.has_reader.load(Relaxed));
        }
    }

    /// Every rank calls it, once the helper runs.
    pub(crate) fn start_reporting(&self) {
        let wishes = &self.platform().reporter.wishes;
        if !wishes.any() {
            return;
        }
        let (everyone, has_timeline) =
            (Group::first(self.size()), wishes.trace.is_some() || wishes.has_page());
        let clock = has_timeline.then(|| clock::align(Channel::new(self, CONTEXT, self.rank(), &everyone)));
        Profiler::start(self, wishes, clock.unwrap_or_default());
        self.lock().engine.set_counting(true);
        if self.bootstrap().record_keeper().is_none() {
            return;
        }
        self.hand_in(None);
        let runtime = self.clone();
        let answer = move || {
            while runtime.bootstrap().record_keeper().is_some_and(|keeper| keeper.await_request()) {
                runtime.hand_in(None);
            }
        };
        if let Err(error) = spawn_without_signals("ferry-recorder", answer) {
            self.abort(1, &format!("cannot start a thread: {error}"));
        }
    }

    /// Every rank calls it after the last fence of the program, when all that it sent has left.
    pub(crate) fn report(&self, totals: &Totals) {
        if !self.platform().reporter.is_wanted() {
            return;
        }
        if self.bootstrap().record_keeper().is_some() {
            return self.hand_in(Some(totals));
        }
        let records = self.gather(self.record(Some(totals)));
        if self.rank() == 0 {
            let mut collector = Collector::default();
            records.into_iter().for_each(|record| collector.add(record));
            // The program's own last lines come first.
            ferry_bootstrap::sys::flush_streams();
            collector.write().iter().for_each(|message| say(message));
        }
        // Without it, a rank could close a link that still holds its part.
        self.bootstrap().fence();
    }

    /// For a job that has used only sessions, whose ranks never meet at the end.
    pub(crate) fn report_on_sessions(&self) {
        if self.bootstrap().record_keeper().is_some() || self.size() == 1 {
            self.report(&Counters::of(self).totals());
        } else if self.platform().reporter.is_wanted() && self.rank() == 0 {
            say(
                "there is no report, because the program did not call MPI_Init and MPI_Finalize. Use Ferry's mpiexec",
            );
        }
    }

    /// Gives the launcher a record. The last one has `totals`.
    fn hand_in(&self, totals: Option<&Totals>) {
        let mut is_over = guard(&self.platform().reporter.is_over);
        if let (Some(keeper), false) = (self.bootstrap().record_keeper(), *is_over) {
            keeper.keep(self.record(totals));
            *is_over = totals.is_some();
        }
    }

    fn record(&self, totals: Option<&Totals>) -> Record {
        let (counters, profiler) = (Counters::of(self), Profiler::get().expect("a report is wanted"));
        let mut report = totals.map_or_else(|| counters.read(), |totals| counters.read_with(totals));
        report.command = std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
        // The events come first, so that the profile has every call that they name.
        let events = profiler.tracer.as_ref().map_or_else(Vec::new, |tracer| tracer.take_events());
        let (mut profile, places, open_events) = profiler.read();
        profile.host = report.hosts.concat();
        let (is_crowded, is_strict) = (self.is_crowded(), self.settings().is_strict());
        let summary = Summary {
            job: self.bootstrap().job_name().into(),
            wishes: self.platform().reporter.wishes.clone(),
            findings: Findings { report, is_crowded, is_strict, ..Findings::default() },
            profile,
            places,
            open_events,
        };
        let events = if events.is_empty() { Vec::new() } else { frame::encode(&events) };
        Record { summary: frame::encode(&summary), events, is_last: totals.is_some() }
    }

    /// Gathers up a binomial tree, so that no rank needs more than a few connections. Rank 0 gets them all.
    fn gather(&self, own: Record) -> Vec<Record> {
        let (rank, everyone, mut records) = (self.rank(), Group::first(self.size()), vec![own]);
        let channel = Channel::new(self, CONTEXT, rank, &everyone);
        let children = (0..rank.trailing_zeros()).map_while(|bit| rank.checked_add(1 << bit));
        for child in children.take_while(|child| *child < self.size()) {
            // A rank that has failed is left out.
            let bytes = channel.receive_bytes(child, None).unwrap_or_default();
            let mut rest = &bytes[..];
            records.extend(std::iter::from_fn(|| frame::read::<Record>(&mut rest).ok()));
        }
        if rank > 0 {
            send_bytes(
                channel,
                &records.iter().flat_map(frame::encode).collect::<Vec<_>>(),
                rank & (rank - 1),
            );
        }
        records
    }
}

/// It does not mind if the receiver has failed.
pub(super) fn send_bytes(channel: Channel<'_>, bytes: &[u8], to: u32) {
    // SAFETY: a send only reads, and this one ends before the borrow does.
    let message = unsafe { Region::bytes(bytes.as_ptr().cast_mut(), bytes.len()) };
    let _ = channel.send(message, to, 0, SendMode::Standard);
}

fn say(message: &str) {
    let _ = io::stderr().write_all(format!("ferry: {message}\n").as_bytes());
}
