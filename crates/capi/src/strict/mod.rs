//! What `--strict` checks in a call. The checks themselves are in [`ferry_runtime::strict`].
//!
//! A `pub fn` in a module here has a function's name in lower case and its body's signature. It runs in place of that
//! body. What needs no such twin is in `arguments`, `leaks` and `threads`, which the hook calls.

pub(crate) mod arguments;
pub(crate) mod leaks;
pub mod messages;
pub mod requests;
pub(crate) mod threads;
pub mod windows;

use ferry_runtime::strict::Strict;

use crate::process;

/// A call that is under way.
pub(crate) struct Entered {
    _turn: threads::Turn,
}

#[cold]
pub(crate) fn enter(name: &str) -> Entered {
    Entered { _turn: threads::enter(name) }
}

impl Drop for Entered {
    fn drop(&mut self) {
        arguments::forget();
    }
}

fn checks() -> Strict<'static> {
    process::started_runtime().expect("the runtime has turned the hook on").strict()
}
