//! Who may talk to the PMI server, and so be given the job's key.
//!
//! Wrappers close descriptors and job scripts log their environment, so a rank can bring no secret with it. The
//! kernel says who has connected instead.

use std::fs;

use crate::sys::{self, Credentials};

/// The user id that the kernel shows for every user that a user namespace does not map.
const OVERFLOW_USER: u32 = 65534;

/// Admits the server's own user, root, and any process that the server's process started, such as one under `sudo -u`.
pub fn is_allowed(peer: &Credentials) -> bool {
    let is_own_user = peer.user == sys::own_user() && (peer.user != OVERFLOW_USER || all_users_are_mapped());
    is_own_user || peer.user == 0 || peer.pid.is_some_and(is_descendant)
}

fn all_users_are_mapped() -> bool {
    fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.contains("4294967295"))
}

fn is_descendant(pid: u32) -> bool {
    sys::proc_is_ours() && sys::ancestors_from(pid).any(|ancestor| ancestor == std::process::id())
}
