//! Shared memory: packets through rings, and large messages by one CMA copy where that wins.

mod blocked;
mod distance;
mod extent;
mod fairness;
mod incoming;
mod link;
mod mailbox;
#[cfg(all(test, not(loom)))]
mod model_tests;
mod outgoing;
mod pool;
mod prefetch;
mod repair;
mod ring;
mod state;
#[cfg(all(test, not(loom)))]
mod tests;
mod trial;

pub use state::Shm;
