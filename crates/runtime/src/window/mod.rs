//! One-sided communication. `docs/one-sided.md` says what each call guarantees.
//!
//! A window checks epochs and takes locks, and leaves the moving of bytes to one *endpoint* for each target. Each
//! module uses only those below it.
//!
//! | module | its job |
//! |---|---|
//! | `create`, `serve` | making and freeing a window, and running its active-message handler |
//! | `access` | the checks of put, get and the accumulating calls |
//! | `active`, `passive` | fence, post and start; locks and flushes |
//! | `state`, `epoch` | the window, and which accesses it allows now |
//! | `targets`, `parts` | the targets touched so far, and what it takes to make the others |
//! | `endpoint` | put, get, atomic and flush, by the best way to each target |
//! | [`am`] | active messages, for what an origin cannot do by itself |
//! | `segment`, `control` | the shared memory of one host, and each rank's lock and gate in it |
//! | `mapped`, `update` | accumulating into memory of this process |
//! | `bounds`, `attached` | which bytes a target exposes |

mod access;
mod active;
pub mod am;
mod attached;
mod bounds;
mod control;
mod create;
mod endpoint;
mod epoch;
mod failure;
mod mapped;
mod parts;
mod passive;
mod segment;
mod serve;
mod state;
mod targets;
mod update;

pub use bounds::{Bounds, Place, Span};
pub use control::{Control, Controls};
pub use create::WindowSpec;
pub use ferry_transport::rma::LockKind;
pub(crate) use serve::IdleHandlers;
pub use state::{Flavor, Part, Window};
pub use update::Update;
