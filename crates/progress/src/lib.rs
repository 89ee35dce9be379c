//! The progress core: requests, waiting, background tasks, the helper thread and shut-down.
//!
//! Internal to Ferry: no stable interface. [`Progress`] keeps the protocol engine under one lock and drives it,
//! from the application's own calls and from a helper thread between them. It reaches the link, the clock and the
//! doorbells only through a [`Platform`], so the simulator runs the code that ships. What it cannot decide, such as
//! whether a lost peer ends the job, it asks of a [`Supervisor`].

mod blocked;
mod error;
mod failure;
mod helper;
mod idle;
mod lock;
mod messages;
mod pace;
mod platform;
mod polling;
mod real;
mod request;
mod shutdown;
mod sleep;
mod state;
mod wait;

pub use blocked::{Awaited, BlockedWait, BlockedWaits, Doubt, Subject};
pub use error::{Error, ErrorClass, Result};
pub use idle::{EmptyPoll, Sample};
pub use lock::{BiasedLock, Guard, prepare_bias};
pub use messages::Message;
pub use platform::{Doorbell, Gate, Platform, Supervisor, WaitableLink, Watched};
pub use real::ThreadGate;
pub use request::{AnyOf, Completing, Finished, Lookout, Request, Runner, Source, Standing, Status};
pub use shutdown::World;
pub use state::{Buffer, Progress, State};
