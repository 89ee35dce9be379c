//! Files. `docs/files.md` says what each call guarantees. Each module uses only those below it.
//!
//! | module | its job |
//! |---|---|
//! | `access`, `operation` | the forms of reading and writing, and one rank's part in one of them |
//! | `pointers` | setting the view, and moving the file pointers |
//! | `open` | opening, closing, resizing and syncing, which all ranks do together |
//! | `state` | the open file |
//! | `two_phase`, `chunk`, `direct` | moving the bytes, through aggregators or alone |
//! | `aggregators` | which ranks those are |
//! | `exchange` | the messages of a collective call |
//! | `shared_pointer` | the shared file pointer, and the lock of atomic mode |
//! | `view` | which bytes of the file an access means |
//! | `representation`, `stream` | the program's items as the bytes that the file holds |
//! | `system` | one rank's descriptor, and the error class of each failure |
//! | `lookup`, `cache` | getting past what a host remembers of names, and of a file's bytes |
//! | `turn` | keeping the writes of separate opens apart, where caches write back whole pages |
//! | `striping` | how a file is spread over its servers |
//! | `mount` | which kind of file system a file is on |
//!
//! No byte is written that the program did not give, and only `turn` takes an `fcntl` lock.

mod access;
mod aggregators;
mod cache;
mod chunk;
mod direct;
mod exchange;
mod hints;
mod lookup;
mod mode;
mod mount;
mod open;
mod operation;
mod pointers;
mod refuse;
mod representation;
mod shared_pointer;
mod state;
mod stream;
mod striping;
mod system;
mod turn;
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
