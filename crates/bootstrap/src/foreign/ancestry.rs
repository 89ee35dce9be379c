//! Tells a rank from its own children, which inherit its invitation.
//!
//! A second process that used the invitation would corrupt the job, and these launchers cannot refuse
//! it. So a rank binds a socket named after itself and its invitation, and looks for such an ancestor first.

use std::os::fd::IntoRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::{env, fs};

use super::client::short_name;
use crate::sys;

const INVITATION: [&str; 6] = ["PMI_FD", "PMI_PORT", "PMI_ID", "PMI_RANK", "PMIX_NAMESPACE", "PMIX_RANK"];

/// Marks this process as the rank. False if an ancestor below `launcher` already is.
pub(super) fn become_rank(launcher: Option<u32>) -> bool {
    let job =
        short_name(&format!("{:?}", (INVITATION.map(env::var_os), fs::read_link("/proc/self/ns/pid").ok())));
    let address = |pid: u32| SocketAddr::from_abstract_name(format!("{job}-{pid}"));
    let is_rank =
        |pid| address(pid).and_then(|address| UnixDatagram::unbound()?.connect_addr(&address)).is_ok();
    if sys::ancestors().take_while(|&pid| Some(pid) != launcher).any(is_rank) {
        return false;
    }
    // Held until the process exits.
    let _ = address(std::process::id())
        .and_then(|address| UnixDatagram::bind_addr(&address))
        .map(IntoRawFd::into_raw_fd);
    true
}
