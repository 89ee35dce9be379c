//! Where in the program a thread is. The stack says which call it is in and from which line, so calls record nothing.
//!
//! | Step | Cost |
//! |---|---|
//! | [`Site::of_python`] | under a microsecond, and one load where there is no Python |
//! | [`Stack::capture`] | about a microsecond a frame |
//! | [`Site::of_return_address`], [`Stack::call`] | a search of a file's exported symbols for each address |
//! | [`Lines::find`] | reads the files' debug information. Any process that sees the same files may do it |

mod binding;
pub mod crash;
mod lines;
mod loaded;
pub(crate) mod maps;
mod python;
mod sample;
mod stack;

use std::ffi::OsString;

pub use binding::Return;
pub(crate) use binding::{Frame, Role};
pub use lines::Lines;
pub use sample::Sampler;
use serde::{Deserialize, Serialize};
pub use stack::{Stack, is_in_program, is_in_wrapper};

/// The most frames in a stack.
const DEEPEST: usize = 96;

/// A place in the program. It is the same in every process that runs the same files.
///
/// Different sites can be on one line, so merge by [`Lines::get`] before showing them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Site {
    /// An instruction, at its address within a program or a library.
    Code {
        file: OsString,
        address: u64,
    },
    /// A stack within a program that has Ferry linked in, the innermost call first. Only the debug information
    /// tells which frame is the program's: the first whose source is neither Rust's nor under `crates`.
    Linked {
        file: OsString,
        addresses: Vec<u64>,
        crates: String,
    },
    Python {
        file: String,
        line: u32,
    },
}

impl Site {
    /// The call that returns to this address. `None` outside any loaded file.
    pub fn of_return_address(address: usize) -> Option<Self> {
        loaded::Caller::of(address).map(loaded::Caller::site)
    }

    /// The Python line that the calling thread runs, outside mpi4py's own modules. It does not need the GIL.
    pub fn of_python() -> Option<Self> {
        python::sites().next()
    }
}

/// `FILE:LINE` of the calling thread's MPI call, if the program has debug information.
pub fn current_line() -> Option<String> {
    let site = Stack::capture().site()?;
    Lines::find([&site]).get(&site).map(String::from)
}
