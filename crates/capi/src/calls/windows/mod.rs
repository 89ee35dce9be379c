//! Making, describing and freeing windows.

pub mod access;
pub mod synchronisation;

use ferry_runtime::strict::WindowChecks;
use ferry_runtime::window::{self, Flavor, WindowSpec};

use super::environment::least_alignment;
use crate::prelude::*;

/// A key of the standard's, its default, and which values it takes.
type Hint = (&'static str, &'static str, fn(&str) -> bool);

/// Ferry gives the strongest behaviour whatever these say, so they may change at any time.
const PROMISES: [Hint; 6] = [
    ("no_locks", "false", is_flag),
    ("accumulate_ordering", "rar,raw,war,waw", is_ordering),
    ("accumulate_ops", "same_op_no_op", |value| matches!(value, "same_op" | "same_op_no_op")),
    ("mpi_accumulate_granularity", "0", |value| value.parse::<u64>().is_ok()),
    ("same_size", "false", is_flag),
    ("same_disp_unit", "false", is_flag),
];

const GAPS: &str = "alloc_shared_noncontig";
const ADAPTER_ATOMICS: &str = "ferry_adapter_atomics";

pub fn win_create(
    base: Buffer,
    size: usize,
    unit: usize,
    hints: &Hints,
    comm: &Object<Communicator>,
) -> Result<Window> {
    let base = window_memory(base, size)?;
    create(WindowSpec { flavor: Flavor::Created, base, size, unit, ..WindowSpec::NOTHING }, hints, comm)
}

pub fn win_allocate(
    size: usize,
    unit: usize,
    hints: &Hints,
    comm: &Object<Communicator>,
) -> Result<(Address, Window)> {
    allocate(WindowSpec { flavor: Flavor::Allocated, size, unit, ..WindowSpec::NOTHING }, hints, comm)
}

pub fn win_allocate_shared(
    size: usize,
    unit: usize,
    hints: &Hints,
    comm: &Object<Communicator>,
) -> Result<(Address, Window)> {
    let allows_gaps = hints.text(GAPS) == Some("true");
    let spec = WindowSpec { flavor: Flavor::Shared, size, unit, allows_gaps, ..WindowSpec::NOTHING };
    let (base, win) = allocate(spec, hints, comm)?;
    lock(&win.hints).set(GAPS, allows_gaps.to_string());
    Ok((base, win))
}

pub fn win_create_dynamic(hints: &Hints, comm: &Object<Communicator>) -> Result<Window> {
    create(WindowSpec::NOTHING, hints, comm)
}

pub fn win_shared_query(win: &Object<Window>, rank: Option<u32>) -> Result<(usize, usize, Address)> {
    if win.flavor() == Flavor::Dynamic {
        fail!(ERR_RMA_FLAVOR, "win is dynamic, so its ranks have no one base and size");
    }
    let part = win.part(rank.or_else(|| win.first_with_memory()).unwrap_or(0));
    Ok((part.size, part.unit, Address(part.base.cast())))
}

pub fn win_attach(win: &Object<Window>, base: Buffer, size: usize) -> Result<()> {
    let base = window_memory(base, size)?;
    // SAFETY: the program promises the memory until it is detached.
    Ok(unsafe { win.attach(base, size) }?)
}

pub fn win_detach(win: &Object<Window>, base: Buffer) -> Result<()> {
    Ok(win.detach(base.address().0.cast())?)
}

pub fn win_free(win: &Object<Window>) -> Result<()> {
    // A callback may free the memory, which other ranks can access until then.
    win.end()?;
    win.delete_attributes()?;
    WindowChecks::detach(win);
    Ok(window::Window::free(win)?)
}

pub fn win_get_group(win: &Object<Window>) -> Result<Held<ProcessGroup>> {
    ProcessGroup::object_for(win.comm().group().clone(), &win.session_buffer)
}

pub fn win_set_info(win: &Object<Window>, hints: &Hints) -> Result<()> {
    keep_promises(win, hints);
    Ok(())
}

pub fn win_get_info(win: &Object<Window>) -> Result<Hints> {
    Ok(lock(&win.hints).clone())
}

fn allocate(spec: WindowSpec, hints: &Hints, comm: &Object<Communicator>) -> Result<(Address, Window)> {
    let win = create(WindowSpec { alignment: least_alignment(hints)?, ..spec }, hints, comm)?;
    Ok((win.base(), win))
}

fn create(spec: WindowSpec, hints: &Hints, comm: &Object<Communicator>) -> Result<Window> {
    let spec = WindowSpec { updates_only_words: hints.text(ADAPTER_ATOMICS) == Some("true"), ..spec };
    // SAFETY: the program promises its memory until the window is freed.
    let win = Window::new(unsafe { window::Window::new(comm, spec) }?, comm.session_buffer.clone());
    WindowChecks::attach(&win, true);
    PROMISES.iter().for_each(|(key, default, _)| lock(&win.hints).set(key, default));
    keep_promises(&win, hints);
    lock(&win.hints).set_memory_kinds();
    lock(&win.hints).set(ADAPTER_ATOMICS, win.uses_adapter_atomics().to_string());
    Ok(win)
}

/// A value that makes no sense is ignored, as a hint may be.
fn keep_promises(win: &Window, hints: &Hints) {
    for (key, _, takes) in PROMISES {
        if let Some(value) = hints.text(key).filter(|value| takes(value)) {
            lock(&win.hints).set(key, value);
        }
    }
}

pub(crate) fn window_memory(base: Buffer, size: usize) -> Result<*mut u8> {
    base.check_bytes(size)?;
    Ok(base.address().0.cast())
}

fn is_flag(value: &str) -> bool {
    matches!(value, "true" | "false")
}

fn is_ordering(value: &str) -> bool {
    value == "none" || value.split(',').all(|order| matches!(order.trim(), "rar" | "raw" | "war" | "waw"))
}
