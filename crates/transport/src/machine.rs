//! Names the machine that this process runs on.

use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use ferry_bootstrap::{JobKey, proof};

/// Equal for processes that share a loopback interface, and only for those.
pub fn machine() -> u64 {
    static MACHINE: LazyLock<u64> = LazyLock::new(|| {
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host_name().into());
        let namespace = std::fs::read_link("/proc/self/ns/net").unwrap_or_default();
        proof::derive_number(&JobKey::default(), &[&boot, namespace.as_os_str().as_bytes()].concat())
    });
    *MACHINE
}

/// For messages only: hosts may be named alike.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
