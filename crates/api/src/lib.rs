//! Message passing between processes, in the manner of MPI, with no `unsafe` and nothing to install.
//!
//! ```
//! use ferry::op::Sum;
//!
//! fn main() -> ferry::Result<()> {
//!     // On 4 ranks, unless a launcher such as `ferry run` or `srun` has started some other number.
//!     ferry::run_on(4, |world| {
//!         let (rank, size) = (world.rank(), world.size());
//!         let sending = world.to((rank + 1) % size).start_send(vec![rank; rank + 1])?;
//!         let (arrived, _status) = world.from((rank + size - 1) % size).receive_vec::<usize>()?;
//!         sending.wait()?;
//!         assert_eq!(world.all_reduce(&arrived.len(), Sum)?, size * (size + 1) / 2);
//!         Ok(())
//!     })
//! }
//! ```
//!
//! | To | See |
//! |---|---|
//! | start a job, or test on several ranks | [`run`], [`run_on`], [`macro@test`] |
//! | send and receive | [`Comm::to`], [`Comm::from`] |
//! | say what travels | [`Element`], [`Buffer`], [`Strided`] |
//! | overlap transfers with work | [`Request`], [`scope`] |
//! | broadcast, gather and reduce | [`Comm`], [`op`] |
//! | arrange ranks | [`Comm::split`], [`Grid`] |
//! | read and write other ranks' memory | [`Window`] |
//! | read and write one file together | [`File`] |
//! | carry on after a rank has died | [`Comm::revoke`], [`Comm::agree`], [`Comm::shrink`] |
//! | see limits and traffic | [`Comm::limits`], [`Comm::counters`] |
//!
//! The `serde` feature adds `encode` and `decode`, for values that are not plain data.

#![deny(missing_docs)]

mod buffer;
mod collective;
mod comm;
mod counters;
mod element;
#[cfg(feature = "serde")]
mod encoded;
mod epoch;
mod error;
#[cfg(test)]
mod failure_tests;
mod file;
mod grid;
mod job;
mod launch;
mod message;
mod observed;
pub mod op;
mod receive;
mod recovery;
mod relay;
mod request;
mod run;
mod scope;
mod send;
mod strided;
mod transfer;
mod window;

pub use buffer::{Buffer, BufferMut};
pub use comm::{Comm, Limits};
pub use counters::Counters;
pub use element::Element;
#[cfg(feature = "serde")]
pub use encoded::{Encoded, decode, encode};
pub use epoch::Epoch;
pub use error::{Error, ErrorKind, Result};
/// Makes an [`Element`](trait@Element) of a struct of elements, or of an enum whose variants have no fields.
pub use ferry_macros::Element;
/// Runs a test on several ranks, under plain `cargo test` or nextest.
///
/// The function takes the world communicator, and returns nothing or a `Result`. If any rank fails, the test fails
/// with that rank's output. `#[should_panic]` and `#[ignore]` go below this attribute.
///
/// | Option | Default | Meaning |
/// |---|---|---|
/// | `ranks` | 2 | how many processes run the body |
/// | `timeout` | 120 | the seconds after which the test fails |
///
/// ```
/// #[ferry::test(ranks = 3)]
/// fn ranks_add_up(world: ferry::Comm) -> ferry::Result<()> {
///     assert_eq!(world.all_reduce(&world.rank(), ferry::op::Sum)?, 3);
///     Ok(())
/// }
/// ```
pub use ferry_macros::test;
pub use file::{Cursor, File};
pub use grid::{Axis, Grid};
pub use message::{Message, Status};
pub use receive::{Receiver, Source};
pub use request::{Request, all, any, wait_all, wait_any};
pub use run::{run, run_on};
pub use scope::{Receiving, Scope, Sending, scope};
pub use send::{MAX_TAG, Sender};
pub use strided::Strided;
pub use window::Window;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;

/// What the macros expand to. It is no part of the interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::element::fingerprint::fingerprint;
    pub use crate::element::lies_packed;
    pub use crate::launch::testing::test;
}
