//! One thread's log of its calls. An untimed call takes no lock, and changes only its own thread's figures.

use std::cell::Cell;
use std::collections::HashMap;
use std::path::Path;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

use ferry_report::{Span, Spans};

use super::clock::now;
use super::profiler::{self, Profiler};
use super::row::{Figure, Place, Row};
use crate::call::Origin;
use crate::guard::guard;
use crate::site::{Frame, Role, Site};

/// A call with a buffer of this size is always timed.
const LARGE: usize = 32 << 10;
const CACHED_SITES: usize = 256;

thread_local! {
    static LOCAL: Local = const { Local { log: Cell::new(None), sites: [const { Cell::new(None) }; _] } };
    static LEASE: Lease = const { Lease };
}

/// It has no destructor, so calls from exit handlers are logged too.
struct Local {
    log: Cell<Option<&'static Log>>,
    sites: [Cell<Option<&'static CallSite>>; CACHED_SITES],
}

/// Frees the log for a later thread when this one ends.
struct Lease;

/// Logs and rows last as long as the process. Instants are zero when unset.
pub(super) struct Log {
    profiler: &'static Profiler,
    pub thread: u32,
    pub is_leased: AtomicBool,
    /// By the addresses of the name and the site.
    sites: Mutex<HashMap<(usize, usize), &'static CallSite>>,
    python_rows: Mutex<HashMap<(usize, Site), &'static Row>>,
    pub spans: Option<Mutex<Spans>>,
    /// One more than the row of the outermost call that the thread is in.
    open: Figure,
    /// Since when that call has been timed, how long it has been idle, and how much of that was waiting.
    since: Figure,
    idle: Figure,
    waiting: Figure,
    /// The present stretch of idleness, and how many nested waits share it.
    idle_since: Figure,
    idle_depth: Figure,
    is_transferring: AtomicBool,
    is_traced: AtomicBool,
}

struct CallSite {
    name: &'static str,
    address: usize,
    route: Route,
}

/// How to get from a return address to its row.
enum Route {
    Here(&'static Row),
    /// It is in a binding, whose frame holds the next address.
    Outward(Frame),
    /// It is an extension's, so each call asks for its Python line. This row is for those that have none.
    Python(&'static Row),
    /// A binding makes the call for its own ends.
    Nowhere,
}

/// A call that has been counted, and must be [ended](Self::end).
#[derive(Clone, Copy)]
pub(crate) struct Logged {
    log: &'static Log,
    row: &'static Row,
    timing: Timing,
}

#[derive(Clone, Copy)]
enum Timing {
    /// With the runtime's count of empty tests.
    Turn(u32),
    OutOfTurn,
    /// Its time belongs to the call that it is within. It has a start if it is traced.
    Nested(Option<u64>),
}

#[inline(always)]
pub(crate) fn begin(name: &'static str, origin: Origin) -> Option<Logged> {
    if !profiler::is_on() {
        return None;
    }
    let (log, row) = LOCAL.with(|local| {
        let log = local.log.get().or_else(|| local.lease())?;
        match local.cached(name, origin.address()) {
            Some(CallSite { route: Route::Here(row), .. }) => Some((log, *row)),
            _ => Some((log, local.find_row(log, name, origin)?)),
        }
    })?;
    row.count.add(1);
    if log.open.get() != 0 {
        return Some(Logged { log, row, timing: Timing::Nested(log.is_traced.load(Relaxed).then(now)) });
    }
    log.open.set(u64::from(row.number) + 1);
    Some(Logged { log, row, timing: if row.take_turn() { log.begin_turn() } else { Timing::OutOfTurn } })
}

/// The present call has a buffer of this size.
#[inline(always)]
pub(crate) fn note_buffer(bytes: usize) {
    if bytes >= LARGE
        && let Some(log) = open_log().filter(|log| log.since.get() == 0)
    {
        log.since.set(now());
    }
}

/// The present call has been `idle` for so many nanoseconds. That is waiting, unless its data is on the way.
pub(crate) fn begin_idle(idle: u64, is_transferring: impl FnOnce() -> bool) {
    let Some(log) = open_log() else { return };
    log.idle_depth.add(1);
    if log.idle_depth.get() == 1 {
        let start = (now() - idle).max(log.since.get());
        if log.since.get() == 0 {
            log.since.set(start);
        }
        log.is_transferring.store(is_transferring(), Relaxed);
        log.idle_since.set(start);
    }
}

pub(crate) fn end_idle() {
    let Some(log) = open_log().filter(|log| log.idle_depth.get() > 0) else { return };
    log.idle_depth.set(log.idle_depth.get() - 1);
    if log.idle_depth.get() == 0 {
        let length = now() - log.idle_since.take();
        log.idle.add(length);
        log.waiting.add(if log.is_transferring.load(Relaxed) { 0 } else { length });
    }
}

/// The calling thread's number and the start of its call, if it is in one that the trace will have.
pub(super) fn traced_call() -> Option<(u32, u64)> {
    open_log().filter(|log| log.is_traced.load(Relaxed)).map(|log| (log.thread, log.since.get()))
}

fn open_log() -> Option<&'static Log> {
    LOCAL.with(|local| local.log.get()).filter(|log| log.open.get() != 0)
}

impl Logged {
    #[inline(always)]
    pub fn end(self, bytes: usize) {
        self.row.bytes.add(bytes as u64);
        if matches!(self.timing, Timing::OutOfTurn) && self.log.since.get() == 0 {
            self.row.untimed.add(1);
            return self.log.open.set(0);
        }
        self.end_timed(bytes as u64);
    }

    #[inline(never)]
    fn end_timed(self, bytes: u64) {
        let Self { log, row, timing } = self;
        let trace = |span| log.profiler.tracer.iter().for_each(|tracer| tracer.add_call(span, bytes));
        if let Timing::Nested(start) = timing {
            return start.into_iter().for_each(|start| trace(single(row.number, start, now(), 0)));
        }
        let mut span = single(row.number, log.since.take(), now(), log.waiting.take());
        let (idle, is_traced) = (log.idle.take(), log.is_traced.load(Relaxed));
        log.open.set(0);
        log.is_traced.store(false, Relaxed);
        let found_nothing =
            |before| row.is_poll && ![0, before].contains(&log.profiler.runtime.empty_tests());
        let is_empty_poll = matches!(timing, Timing::Turn(before) if found_nothing(before));
        if is_empty_poll {
            span.waiting = span.nanos;
        }
        if is_traced {
            trace(span);
        }
        if let Timing::Turn(_) = timing {
            // Where ranks take turns, much time lies in the few calls that lose the processor.
            let may_sample = !is_traced && !log.profiler.runtime.is_crowded();
            let (untimed, estimate) = row.end_turn((span.start, span.end), span.nanos - idle, may_sample);
            (span.count, span.nanos) = (1 + untimed, span.nanos + estimate);
            span.waiting += if is_empty_poll { estimate } else { 0 };
        }
        row.nanos.add(span.nanos);
        row.waiting.add(span.waiting);
        log.spans.iter().for_each(|spans| guard(spans).push(span));
    }
}

impl Log {
    pub fn new(profiler: &'static Profiler, thread: u32, spans: Option<Spans>) -> Self {
        let (sites, python_rows, is_transferring, is_traced) = Default::default();
        let [open, since, idle, waiting, idle_since, idle_depth] = Default::default();
        let (is_leased, spans) = (true.into(), spans.map(Mutex::new));
        Self {
            profiler,
            thread,
            is_leased,
            sites,
            python_rows,
            spans,
            open,
            since,
            idle,
            waiting,
            idle_since,
            idle_depth,
            is_transferring,
            is_traced,
        }
    }

    /// The timed call that the thread is in, so far, and whether it is traced. Any thread may ask.
    pub fn open_call(&self) -> Option<(Span, bool)> {
        let (row, start) = (self.open.get().checked_sub(1)?, Some(self.since.get()).filter(|it| *it != 0)?);
        let (waited, idle_since, end) = (self.waiting.get(), self.idle_since.get(), now());
        let is_waiting = idle_since != 0 && !self.is_transferring.load(Relaxed);
        let waiting = waited + if is_waiting { end - idle_since } else { 0 };
        Some((single(row as u32, start, end, waiting), self.is_traced.load(Relaxed)))
    }

    #[inline(never)]
    fn begin_turn(&self) -> Timing {
        self.is_traced.store(self.profiler.tracer.as_ref().is_some_and(|it| it.has_room()), Relaxed);
        self.since.set(now());
        Timing::Turn(self.profiler.runtime.empty_tests())
    }

    fn route(&self, name: &'static str, origin: Origin, is_first: bool) -> Route {
        let row = |place| self.profiler.add_row(self.thread, name, place);
        let back = match origin {
            Origin::Return(back) => back,
            Origin::Source(location) => {
                let file = Path::new(location.file()).file_name().unwrap_or_default().display();
                return Route::Here(row(Place::Line(format!("{file}:{}", location.line()))));
            }
        };
        let frame = match Role::of(back) {
            Role::BindingsOwn if is_first => return Route::Nowhere,
            Role::Binding | Role::BindingsOwn => Frame::of(back),
            Role::Program => None,
        };
        let own = || row(Site::of_return_address(back.address()).map_or(Place::Unknown, Place::Site));
        match frame {
            Some(frame) => Route::Outward(frame),
            None if Site::of_python().is_some() => Route::Python(own()),
            None => Route::Here(own()),
        }
    }

    fn python_row(&self, name: &'static str) -> Option<&'static Row> {
        let add =
            |(_, site): &(usize, Site)| self.profiler.add_row(self.thread, name, Place::Site(site.clone()));
        Some(
            *guard(&self.python_rows)
                .entry((name.as_ptr().addr(), Site::of_python()?))
                .or_insert_with_key(add),
        )
    }
}

impl Local {
    #[inline(always)]
    fn slot(&self, address: usize) -> &Cell<Option<&'static CallSite>> {
        &self.sites[(address ^ address >> 8) % CACHED_SITES]
    }

    #[inline(always)]
    fn cached(&self, name: &'static str, address: usize) -> Option<&'static CallSite> {
        self.slot(address)
            .get()
            .filter(|site| site.address == address && ptr::eq(site.name.as_ptr(), name.as_ptr()))
    }

    #[inline(never)]
    fn find_row(&self, log: &Log, name: &'static str, mut origin: Origin) -> Option<&'static Row> {
        let mut is_first = true;
        loop {
            let address = origin.address();
            let site = self.cached(name, address).unwrap_or_else(|| {
                let new = || {
                    &*Box::leak(Box::new(CallSite {
                        name,
                        address,
                        route: log.route(name, origin, is_first),
                    }))
                };
                let site = *guard(&log.sites).entry((name.as_ptr().addr(), address)).or_insert_with(new);
                self.slot(address).set(Some(site));
                site
            });
            (origin, is_first) = match (&site.route, origin) {
                (Route::Here(row), _) => return Some(row),
                (Route::Python(row), _) => return log.python_row(name).or(Some(row)),
                (Route::Outward(frame), Origin::Return(back)) => {
                    // SAFETY: the site's address is that of the call.
                    (Origin::Return(unsafe { frame.leave(back) }), false)
                }
                _ => return None,
            };
        }
    }

    #[cold]
    fn lease(&self) -> Option<&'static Log> {
        self.log.set(Some(Profiler::get()?.lease_log()));
        let _ = LEASE.try_with(|_| ());
        self.log.get()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        LOCAL.with(|local| {
            if let Some(log) = local.log.get().filter(|log| log.open.get() == 0) {
                local.log.set(None);
                local.sites.iter().for_each(|site| site.set(None));
                log.is_leased.store(false, Release);
            }
        });
    }
}

fn single(call: u32, start: u64, end: u64, waiting: u64) -> Span {
    let nanos = end - start;
    Span { start, end, nanos, waiting: waiting.min(nanos), count: 1, call, longest: nanos }
}
