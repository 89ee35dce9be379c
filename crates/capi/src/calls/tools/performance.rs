//! Performance variables: the figures of this rank's report.
//!
//! The runtime counts from the first reading on. Starting, stopping and resetting only change what a handle subtracts.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use ferry_report::Report;
use ferry_runtime::Runtime;
use ferry_settings::Transport;

use super::{TOOLS, Tools, count_of, index_of, item_at, load, no_such_handle, store, tools};
use crate::prelude::*;
use crate::process;

pub(super) static VARIABLES: LazyLock<Vec<Variable>> = LazyLock::new(declare);

const NANOS: f64 = 1e9;

pub(super) type Gauges = BTreeMap<Handle, Gauge>;

pub(super) struct Variable {
    name: String,
    help: String,
    class: i32,
    /// A timer gives nanoseconds.
    read: Box<dyn Fn(&Reading) -> u64 + Send + Sync>,
}

/// One handle's view of a variable.
pub(super) struct Gauge {
    variable: &'static Variable,
    /// Its value when it last started, stopped or was written.
    base: u64,
    /// The variable's own value then, if the handle is started.
    origin: Option<u64>,
}

#[derive(Default)]
struct Reading {
    report: Report,
    unexpected_bytes: usize,
}

pub fn t_pvar_get_num() -> Result<usize> {
    count_of(&VARIABLES)
}

pub fn t_pvar_get_index(name: &str, class: i32) -> Result<usize> {
    index_of(&VARIABLES, |variable| variable.name == name && variable.class == class)
}

#[allow(clippy::type_complexity, reason = "the standard fixes the outputs")]
pub fn t_pvar_get_info(
    index: i32,
) -> Result<(&'static str, i32, i32, Held<Type>, Handle, &'static str, i32, bool, bool, bool)> {
    let variable @ Variable { name, help, class, .. } = item_at(&VARIABLES, index)?;
    let datatype =
        Object::predefined(if variable.is_timer() { abi::DOUBLE } else { abi::UNSIGNED_LONG_LONG });
    let (verbosity, is_sum) = (abi::T_VERBOSITY_USER_BASIC, variable.is_sum());
    let (is_readonly, is_continuous, is_atomic) = (!is_sum, !is_sum, is_sum);
    let (enumeration, bind) = (abi::T_ENUM_NULL, abi::T_BIND_NO_OBJECT);
    Ok((name, verbosity, *class, datatype, enumeration, help, bind, is_readonly, is_continuous, is_atomic))
}

pub fn t_pvar_session_create() -> Result<Handle> {
    let mut tools = tools()?;
    let session = tools.new_handle();
    tools.sessions.insert(session, Gauges::new());
    Ok(session)
}

pub fn t_pvar_session_free(session: Handle) -> Result<Handle> {
    tools()?.sessions.remove(&session).map(|_| abi::T_PVAR_SESSION_NULL).ok_or_else(no_such_session)
}

pub fn t_pvar_handle_alloc(session: Handle, index: i32, _object: Buffer) -> Result<(Handle, i32)> {
    let variable = item_at(&VARIABLES, index)?;
    let mut tools = tools()?;
    let (handle, origin) = (tools.new_handle(), (!variable.is_sum()).then_some(0));
    tools.gauges(session)?.insert(handle, Gauge { variable, base: 0, origin });
    Ok((handle, 1))
}

pub fn t_pvar_handle_free(session: Handle, handle: Handle) -> Result<Handle> {
    tools()?.gauges(session)?.remove(&handle).map(|_| abi::T_PVAR_HANDLE_NULL).ok_or_else(no_such_handle)
}

pub fn t_pvar_start(session: Handle, handle: Handle) -> Result<()> {
    change_sums(session, handle, abi::T_ERR_PVAR_NO_STARTSTOP, |gauge, now| {
        gauge.origin.get_or_insert(now);
    })
}

pub fn t_pvar_stop(session: Handle, handle: Handle) -> Result<()> {
    change_sums(session, handle, abi::T_ERR_PVAR_NO_STARTSTOP, |gauge, now| {
        (gauge.base, gauge.origin) = (gauge.value(now), None);
    })
}

pub fn t_pvar_reset(session: Handle, handle: Handle) -> Result<()> {
    change_sums(session, handle, abi::T_ERR_PVAR_NO_WRITE, |gauge, now| gauge.set(0, now))
}

pub fn t_pvar_read(session: Handle, handle: Handle, buffer: Buffer) -> Result<()> {
    with_gauge(session, handle, |gauge, now| gauge.copy_to(buffer, now))
}

pub fn t_pvar_readreset(session: Handle, handle: Handle, buffer: Buffer) -> Result<()> {
    with_gauge(session, handle, |gauge, now| {
        gauge.variable.require_sum(abi::T_ERR_PVAR_NO_WRITE)?;
        gauge.copy_to(buffer, now).map(|()| gauge.set(0, now))
    })
}

pub fn t_pvar_write(session: Handle, handle: Handle, buffer: Buffer) -> Result<()> {
    with_gauge(session, handle, |gauge, now| {
        gauge.variable.require_sum(abi::T_ERR_PVAR_NO_WRITE)?;
        let bytes = load(buffer)?;
        let is_timer = gauge.variable.is_timer();
        gauge.set(
            if is_timer { (f64::from_ne_bytes(bytes) * NANOS) as u64 } else { u64::from_ne_bytes(bytes) },
            now,
        );
        Ok(())
    })
}

/// A tool may have started its variables before there was a runtime.
pub(crate) fn count_for_early_tools(runtime: &Runtime) {
    if !lock(&TOOLS).sessions.is_empty() {
        ferry_runtime::Counters::of(runtime).start();
    }
}

impl Tools {
    fn gauges(&mut self, session: Handle) -> Result<&mut Gauges> {
        self.sessions.get_mut(&session).ok_or_else(no_such_session)
    }
}

impl Variable {
    fn is_timer(&self) -> bool {
        self.class == abi::T_PVAR_CLASS_TIMER
    }

    /// Any other is continuous and read-only.
    fn is_sum(&self) -> bool {
        [abi::T_PVAR_CLASS_COUNTER, abi::T_PVAR_CLASS_AGGREGATE, abi::T_PVAR_CLASS_TIMER]
            .contains(&self.class)
    }

    fn require_sum(&self, class: i32) -> Result<()> {
        if self.is_sum() { Ok(()) } else { Err(Error::new(class, format!("{} can only be read", self.name))) }
    }
}

impl Gauge {
    fn value(&self, now: u64) -> u64 {
        self.base.wrapping_add(self.origin.map_or(0, |origin| now.saturating_sub(origin)))
    }

    fn set(&mut self, value: u64, now: u64) {
        (self.base, self.origin) = (value, self.origin.map(|_| now));
    }

    fn copy_to(&self, buffer: Buffer, now: u64) -> Result<()> {
        let value = self.value(now);
        store(
            buffer,
            &if self.variable.is_timer() {
                (value as f64 / NANOS).to_ne_bytes()
            } else {
                value.to_ne_bytes()
            },
        )
    }
}

impl Reading {
    fn of(runtime: &Runtime) -> Self {
        ferry_runtime::Counters::of(runtime).start();
        Self {
            report: ferry_runtime::Counters::of(runtime).read(),
            unexpected_bytes: ferry_runtime::Counters::of(runtime).unexpected_bytes(),
        }
    }

    /// All zero until the rank joins its job.
    fn now() -> Self {
        process::started_runtime().map(Self::of).unwrap_or_default()
    }
}

fn declare() -> Vec<Variable> {
    let sums = ferry_report::sums(&Transport::NAMES).into_iter().map(|sum| Variable {
        name: format!("ferry_{}", sum.name),
        help: sum.help,
        class: if sum.is_bytes { abi::T_PVAR_CLASS_AGGREGATE } else { abi::T_PVAR_CLASS_COUNTER },
        read: Box::new(move |reading| (sum.read)(&reading.report)),
    });
    let other = |name: &str, class, help: &str, read: fn(&Reading) -> u64| Variable {
        name: name.into(),
        help: help.into(),
        class,
        read: Box::new(read),
    };
    let others = [
        other(
            "ferry_unexpected_bytes",
            abi::T_PVAR_CLASS_LEVEL,
            "The memory that unexpected messages hold now.",
            |it| it.unexpected_bytes as u64,
        ),
        // A high watermark would have to start afresh with each handle.
        other(
            "ferry_unexpected_peak_bytes",
            abi::T_PVAR_CLASS_GENERIC,
            "The most that unexpected messages have held.",
            |it| it.report.unexpected.peak_bytes,
        ),
        other(
            "ferry_waiting_seconds",
            abi::T_PVAR_CLASS_TIMER,
            "The time that this rank has spent in long waits.",
            |it| (it.report.waiting.total_seconds * NANOS) as u64,
        ),
    ];
    sums.chain(others).collect()
}

/// `act` also gets the variable's own value.
fn with_gauge(
    session: Handle,
    handle: Handle,
    act: impl FnOnce(&mut Gauge, u64) -> Result<()>,
) -> Result<()> {
    let mut tools = tools()?;
    let gauge = tools.gauges(session)?.get_mut(&handle).ok_or_else(no_such_handle)?;
    act(gauge, (gauge.variable.read)(&Reading::now()))
}

/// `MPI_T_PVAR_ALL_HANDLES` passes over the variables that are no sums. One that is named gives the `refusal`.
fn change_sums(
    session: Handle,
    handle: Handle,
    refusal: i32,
    change: impl Fn(&mut Gauge, u64),
) -> Result<()> {
    if handle != abi::T_PVAR_ALL_HANDLES {
        return with_gauge(session, handle, |gauge, now| {
            gauge.variable.require_sum(refusal).map(|()| change(gauge, now))
        });
    }
    let (mut tools, reading) = (tools()?, Reading::now());
    for gauge in tools.gauges(session)?.values_mut().filter(|gauge| gauge.variable.is_sum()) {
        change(gauge, (gauge.variable.read)(&reading));
    }
    Ok(())
}

fn no_such_session() -> Error {
    Error::new(abi::T_ERR_INVALID_SESSION, "the session is not a live one".into())
}
