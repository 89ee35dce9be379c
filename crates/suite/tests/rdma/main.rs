//! The RDMA transports on a real kernel stack. These run only inside `labs/rdma`, whose two rails they break.

mod choice;
mod closing;
mod lab;
mod ofi;
mod recovery;
mod report;
mod session;
mod verbs;
mod window;
