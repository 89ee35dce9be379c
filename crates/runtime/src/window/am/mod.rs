//! Active messages: accesses, locks and flushes that the target's processor carries out for an origin.
//!
//! They are ordinary messages in the window's own context. Everything here is generic over the progress core's
//! platform, so the simulator runs it.

mod backlog;
mod channel;
mod origin;
mod pending;
mod target;
mod transfer;
mod wire;

pub use channel::{Carrier, Channel};
pub use origin::{CompletedBy, Origin};
pub use target::{Exposure, Handler};
pub use transfer::Transfer;
pub(super) use wire::tag;
pub use wire::{Action, Signal};
