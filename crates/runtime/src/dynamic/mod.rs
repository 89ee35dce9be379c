//! Intercommunicators and other jobs: starting them, connecting to them, and noticing their ends.
//! `docs/processes.md` is the manual.

mod connect;
mod forget;
mod intercomm;
mod launcher;
mod liveness;
mod names;
mod ports;
mod spawn;

pub use connect::{close_port, open_port};
pub use ferry_bootstrap::wire::MOST_RANKS;
pub use intercomm::Bridge;
pub(crate) use liveness::{check_for_ended_peers, judge_loss, may_hear_from_other_job};
pub use names::Names;
pub(crate) use ports::Ports;
pub use spawn::Command;
