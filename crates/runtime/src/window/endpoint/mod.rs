//! The RMA endpoint: put, get, atomic and flush on one target, by the best way that reaches it.
//!
//! This is the only module that chooses among the ways. [`ferry_transport::rma::ordering`] states the memory
//! ordering, which is the same for all of them.
//!
//! | route | put and get | atomics | lock |
//! |---|---|---|---|
//! | [`Route::Mapped`] | loads and stores | the processor's, or under the gate | in shared memory |
//! | [`Route::Cma`] | target-assisted copy, or CMA | the same, under the gate | in shared memory |
//! | [`Route::Remote`] | RDMA, or active messages | active messages | active messages, off the host |
//!
//! In a window that uses adapter atomics, those do all the atomics on every route.

mod cma;
mod operations;
mod rdma;
mod resources;

pub(super) use operations::{Endpoint, Route};
pub(super) use rdma::Registrations;
pub(super) use resources::Resources;
