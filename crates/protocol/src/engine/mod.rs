//! One rank's side of every message.
//!
//! `state` holds the engine's data, whose parts are in `operation`, `message`, `failures`, `peer`, `transfer`, `note` and `wave`.
//! Each of the other files adds one job's methods to it, starting with `calls`, which has what the runtime calls most.

mod arrive;
mod calls;
mod census;
mod credit;
mod deadlock;
mod deliver;
mod failure;
mod failures;
mod inspect;
mod message;
mod note;
mod operation;
mod peer;
mod posted_probe;
mod presence;
mod rendezvous;
mod stall;
mod state;
mod transfer;
mod transmit;
mod wave;

pub use calls::MessageId;
pub use failures::{Breach, Failure};
pub use inspect::{Aim, Operation, Unreceived};
pub use note::{Question, SendId};
pub use operation::{Arrival, Op, Outcome, SendMode};
pub use peer::Presence;
pub use stall::Stall;
pub use state::{Engine, Fault, News};
