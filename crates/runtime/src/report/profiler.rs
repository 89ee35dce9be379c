//! The logs of all of a process's threads.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Mutex, OnceLock};

use ferry_report::{Clock, Event, Profile, Spans};

use super::clock::now;
use super::log::Log;
use super::row::{Place, Row};
use super::tracer::Tracer;
use super::wishes::Wishes;
use crate::Runtime;
use crate::guard::guard;

/// The spans that a page's tracks share, and the bounds for one.
const SPANS_A_PAGE: usize = 32 << 10;
const SPANS_A_TRACK: (usize, usize) = (512, 8 << 10);

/// Calls know only their thread, so the process has one profiler, for the first runtime that wants it.
static PROFILER: OnceLock<Profiler> = OnceLock::new();
static IS_ON: AtomicBool = AtomicBool::new(false);

pub(super) struct Profiler {
    pub runtime: Runtime,
    pub tracer: Option<Tracer>,
    /// For each thread, if a page is wanted.
    most_spans: Option<usize>,
    clock: Clock,
    began: u64,
    /// The time until it was last switched off, and when it was last switched on if it is on.
    time_on: Mutex<(u64, Option<u64>)>,
    logs: Mutex<Vec<&'static Log>>,
    rows: Mutex<Vec<&'static Row>>,
}

#[inline(always)]
pub(super) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

impl Profiler {
    pub fn start(runtime: &Runtime, wishes: &Wishes, clock: Clock) {
        let (size, (least, most)) = (runtime.size() as usize, SPANS_A_TRACK);
        let profiler = PROFILER.get_or_init(|| Self {
            runtime: runtime.clone(),
            tracer: wishes.trace.as_ref().map(|_| Tracer::new(wishes.trace_limit / size)),
            most_spans: wishes.has_page().then(|| (SPANS_A_PAGE / size).clamp(least, most)),
            clock,
            began: now(),
            time_on: Mutex::default(),
            logs: Mutex::default(),
            rows: Mutex::default(),
        });
        if let Some(tracer) = &profiler.tracer {
            runtime.lock().engine.observe(tracer.observer(runtime.rank()));
        }
        profiler.switch(true);
    }

    pub fn get() -> Option<&'static Self> {
        PROFILER.get()
    }

    pub fn switch(&self, is_on: bool) {
        let (mut time_on, now) = (guard(&self.time_on), now());
        *time_on = (time_on.0 + time_on.1.map_or(0, |since| now - since), is_on.then_some(now));
        IS_ON.store(is_on, Relaxed);
    }

    /// A log that no other thread has.
    pub fn lease_log(&'static self) -> &'static Log {
        let mut logs = guard(&self.logs);
        logs.iter().copied().find(|log| !log.is_leased.swap(true, Acquire)).unwrap_or_else(|| {
            let log =
                &*Box::leak(Box::new(Log::new(self, logs.len() as u32, self.most_spans.map(Spans::new))));
            logs.push(log);
            log
        })
    }

    pub fn add_row(&self, thread: u32, name: &'static str, place: Place) -> &'static Row {
        let mut rows = guard(&self.rows);
        let row = &*Box::leak(Box::new(Row::new(rows.len() as u32, thread, name, place)));
        rows.push(row);
        row
    }

    /// The profile so far, the place of each of its calls, and the trace's events for the calls that have not returned.
    /// The threads go on meanwhile, so a call that returns just then may be missed.
    pub fn read(&self) -> (Profile, Vec<Place>, Vec<Event>) {
        let logs = guard(&self.logs).clone();
        let spans = |log: &&Log| log.spans.as_ref().map_or_else(Vec::new, |it| guard(it).as_slice().to_vec());
        let mut threads: Vec<_> = logs.iter().map(spans).collect();
        let (mut calls, places): (Vec<_>, _) =
            guard(&self.rows).iter().map(|row| (row.read(), row.place.clone())).unzip();
        let mut events = Vec::new();
        for (log, spans) in logs.iter().zip(&mut threads) {
            let Some((span, is_traced)) = log.open_call() else { continue };
            let Some(call) = calls.get_mut(span.call as usize) else { continue };
            (call.nanos, call.waiting) = (call.nanos + span.nanos, call.waiting + span.waiting);
            spans.extend(self.most_spans.map(|_| span));
            events.extend(is_traced.then_some(Event::Call { span, bytes: 0 }));
        }
        let (before, since) = *guard(&self.time_on);
        let profile = Profile {
            rank: self.runtime.rank(),
            host: String::new(),
            ranks_a_processor: self.runtime.host().ranks_a_processor(),
            clock: self.clock,
            began: self.began,
            nanos: before + since.map_or(0, |since| now() - since),
            calls,
            threads,
            messages_sent: self.tracer.as_ref().map_or(0, Tracer::messages_sent),
            trace_ended: self.tracer.as_ref().and_then(Tracer::ended),
        };
        (profile, places, events)
    }
}
