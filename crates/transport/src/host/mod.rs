//! What the ranks of one host have in common, whichever transports they use: a memory file, doorbells, and
//! access to each other's memory.
//!
//! The file holds the roster, then each rank's `Presence`, then the start-up board, then the mailboxes
//! of the shared-memory transport and the staging of collectives, then a heap of [`Segment`]s.

mod assist;
mod bells;
mod board;
mod cma;
mod doorbell;
mod mapping;
mod presence;
mod roster;
mod segment;
mod segment_server;
mod sleep_flags;
mod turns;

pub use assist::{Assist, MOST_ASSISTED};
pub use bells::Sleeper;
pub(crate) use board::Notice;
pub use cma::admit_descendants_of;
pub use mapping::Mapping;
pub(crate) use mapping::Shareable;
pub use roster::{Applicant, Host, Local, STAGING_BYTES};
pub use segment::Segment;
pub use segment_server::{Password, is_same_user};
#[cfg(all(test, loom))]
pub(crate) use sleep_flags::loom_tests::Modelled;
pub use sleep_flags::register_for_barriers;
pub(crate) use sleep_flags::{Barrier, FenceCount, SleepFlags};
