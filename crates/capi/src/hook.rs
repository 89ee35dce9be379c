//! The one hook in the generated entries, on which the report, the trace and `--strict` hang.
//!
//! While it is off, a call pays one branch. While it is on, every front's stub leads through the trampoline, which
//! [notes the caller](note_caller), and a call runs the checker that [enters](enter) it and shows its [buffers].

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferry_runtime::site::Return;
use ferry_runtime::{Runtime, call};

use crate::args::Data;
use crate::error::Result;
use crate::objects::{Object, Type};
use crate::strict;

static IS_ON: AtomicBool = AtomicBool::new(false);
static IS_STRICT: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Where the call that last came through the trampoline returns to.
    static CALLER: Cell<Return> = const { Cell::new(Return::UNKNOWN) };
}

/// A converted argument that has one buffer or several.
pub trait Buffers {
    fn all(&self) -> &[Data];
}

/// Turns the hook on for good, if anything observes the runtime.
pub fn attach(runtime: &Runtime) {
    if runtime.is_observed() {
        IS_STRICT.store(runtime.settings().is_strict(), Relaxed);
        IS_ON.store(true, Relaxed);
        crate::front::watch_callers();
    }
}

#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Whether a call goes to its twin under `strict`, if it has one, and not to its body.
#[inline(always)]
pub fn is_strict() -> bool {
    IS_STRICT.load(Relaxed)
}

#[inline]
pub fn note_caller(back: Return) {
    CALLER.set(back);
}

#[inline]
pub fn enter(name: &'static str) -> Option<(call::Entered, Option<strict::Entered>)> {
    is_on().then(|| {
        (
            call::enter(name, call::Origin::Return(CALLER.replace(Return::UNKNOWN))),
            is_strict().then(|| strict::enter(name)),
        )
    })
}

/// Shows the observers an argument's buffers, once they have been checked.
#[inline]
pub fn buffers<B: Buffers>(is_written: bool, buffers: B) -> Result<B> {
    if is_on() {
        call::add_bytes(is_written, buffers.all().iter().map(Data::size).sum());
    }
    Ok(buffers)
}

/// The same for a call whose buffers share one count and datatype. It leaves errors to the body.
#[inline]
pub fn items(count: Result<usize>, datatype: Result<&Object<Type>>) {
    if let (Ok(count), Ok(datatype)) = (count, datatype) {
        call::add_bytes(false, count.saturating_mul(datatype.layout.size()));
    }
}

impl Buffers for Data {
    fn all(&self) -> &[Data] {
        std::slice::from_ref(self)
    }
}

impl Buffers for Vec<Data> {
    fn all(&self) -> &[Data] {
        self
    }
}
