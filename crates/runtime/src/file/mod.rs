//! Files. `docs/files.md` says what each call guarantees. Each module uses only those below it.
//!
//! | module | its job |
//! |---|---|
//! | `access`, `operation` | the forms of reading and writing, and one rank's part in one of them |
//! | `pointers` | setting the view, and moving the file pointers |
//! | `open` | opening, closing, resizing and syncing, which all ranks do together |
//! | `state` | the open file |
//! | `two_phase`, `chunk`, `direct` | moving the bytes, through aggregators or alone |
//! | `exchange` | the messages of a collective call |
//! | `shared_pointer` | the shared file pointer, and the lock of atomic mode |
//! | `view` | which bytes of the file an access means |
//! | `representation`, `stream` | the program's items as the bytes that the file holds |
//! | `system` | every system call |
//!
//! No byte is written that the program did not give, and no `fcntl` lock is taken.

mod access;
mod chunk;
mod direct;
mod exchange;
mod hints;
mod mode;
mod open;
mod operation;
mod pointers;
mod refuse;
mod representation;
mod shared_pointer;
mod state;
mod stream;
mod system;
mod two_phase;
mod view;

pub use hints::Hints;
pub use mode::{Direction, Mode};
pub use operation::{Access, Position};
pub use pointers::Whence;
pub use representation::{Conversion, Representation};
pub use state::File;
pub use stream::Items;
pub use view::View;
