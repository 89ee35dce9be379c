//! A simulated thread: a function with a stack of its own, which can suspend itself at any depth.

use std::cell::Cell;

use corosensei::stack::DefaultStack;
use corosensei::{CoroutineResult, Yielder};

const STACK: usize = 256 << 10;

thread_local! {
    /// That of the coroutine that runs now, or null.
    static RUNNING: Cell<*const Yielder<(), ()>> = const { Cell::new(std::ptr::null()) };
}

/// Dropping one that has not ended unwinds its stack.
pub(super) struct Coroutine(corosensei::Coroutine<(), (), ()>);

impl Coroutine {
    pub fn new(body: impl FnOnce() + 'static) -> Self {
        let stack = DefaultStack::new(STACK).expect("there is memory for a stack");
        Self(corosensei::Coroutine::with_stack(stack, |yielder, ()| {
            RUNNING.set(yielder);
            body();
        }))
    }

    /// Tells whether it has ended.
    pub fn resume(&mut self) -> bool {
        let result = self.0.resume(());
        RUNNING.set(std::ptr::null());
        result == CoroutineResult::Return(())
    }
}

/// Returns at once in a coroutine that unwinds, whose destructors may still read the clock.
pub(super) fn suspend() {
    let yielder = RUNNING.replace(std::ptr::null());
    if !yielder.is_null() && !std::thread::panicking() {
        // SAFETY: only the running coroutine sets the pointer, to its own yielder, which lives as long as it does.
        unsafe { &*yielder }.suspend(());
        RUNNING.set(yielder);
    }
}
