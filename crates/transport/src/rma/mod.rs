//! The parts of one-sided communication that depend on the hardware and not on MPI.
//!
//! | module | its job |
//! |---|---|
//! | [`ordering`] | the memory ordering of every way to reach a target, and the fences that give it |
//! | `gate` | makes updates of one target's memory atomic with each other |
//! | `lock` | a fair reader-writer lock in shared memory |
//! | `rdma` | one origin's reads, writes and atomics on one target's rails |

mod atomic;
mod gate;
mod lock;
pub mod ordering;
mod rdma;

pub use gate::{GateGuard, Hazard, UpdateGate};
pub use lock::{FairLock, LockKind, LockRequest};
pub use rdma::{RdmaEndpoint, RdmaOperation};
