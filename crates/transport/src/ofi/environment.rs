//! Keeps what libfabric does as it starts from reaching the program.

use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use ferry_bootstrap::{JobKey, proof};

use super::Native;
use crate::rdma::foreign::Library;

pub const UNSAFE_CACHE: &str = "the program has loaded libfabric itself, whose cache may then send old bytes; \
                                set FI_MR_CACHE_MONITOR=disabled";

/// Whether the program may have started libfabric with an unsafe cache. It reads its variables once, so Ferry's
/// would come too late. Ask before loading it.
pub fn may_have_unsafe_cache() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| !monitor_is_safe() && Library::is_loaded(super::provider::LIBRARY))
}

/// Whether libfabric's own cache is off or reliable. Its other monitors patch the C library, and miss raw system calls.
fn monitor_is_safe() -> bool {
    matches!(std::env::var("FI_MR_CACHE_MONITOR").as_deref(), Ok("disabled" | "userfaultfd" | "kdreg2"))
}

/// What libfabric must find in the environment. A user's own value stands, unless it could cost wrong bytes.
pub fn variables(
    key: &JobKey,
    ranks: u32,
    fork_is_safe: bool,
    native: Option<Native>,
) -> Vec<(&'static str, String)> {
    // Omni-Path keeps jobs apart by this.
    let id = format!(
        "{:032x}",
        u128::from_le_bytes(*proof::derive(key, b"ofi job").first_chunk().expect("32 bytes"))
    );
    let id = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
    let mut variables = vec![
        ("FI_UNIVERSE_SIZE", ranks.max(2).to_string()),
        ("FI_PSM2_UUID", id.clone()),
        ("FI_PSM3_UUID", id.clone()),
        ("FI_OPX_UUID", id),
        // It would otherwise fall back on sockets, unannounced.
        ("PSM3_HAL", "verbs".into()),
        // By default an endpoint stops for good once its adapter has run out of match entries.
        ("FI_CXI_RX_MATCH_MODE", "hybrid".into()),
    ];
    variables.retain(|(name, _)| std::env::var_os(name).is_none());
    if !monitor_is_safe() {
        variables.extend(cache_variables(native).iter().map(|(name, value)| (*name, (*value).into())));
    }
    if !fork_is_safe {
        variables.extend(["RDMAV_FORK_SAFE", "FI_EFA_FORK_SAFE"].map(|name| (name, "1".into())));
    }
    variables
}

/// Keeps the program's memory out of libfabric's cache. Even its `userfaultfd` monitor misses changes to shared memory.
fn cache_variables(native: Option<Native>) -> &'static [(&'static str, &'static str)] {
    match native {
        // With no cache, `cxi` calls its driver twice for each packet. Ferry's two pools fill this one.
        Some(Native::Slingshot) => &[("FI_MR_CACHE_MONITOR", "userfaultfd"), ("FI_MR_CACHE_MAX_COUNT", "2")],
        // `opx` does not open without a monitor. It ignores the count, but caches only for its expected receives,
        // whose switch has had three names.
        Some(Native::OmniPath) => &[
            ("FI_MR_CACHE_MONITOR", "userfaultfd"),
            ("FI_MR_CACHE_MAX_COUNT", "0"),
            ("FI_OPX_EXPECTED_RECEIVE_ENABLE", "0"),
            ("FI_OPX_TID_DISABLE", "1"),
            ("FI_OPX_TID", "0"),
        ],
        Some(Native::Efa) | None => &[("FI_MR_CACHE_MONITOR", "disabled")],
    }
}

/// Runs `start` with every signal blocked, so that the provider's threads take none, and with `variables` in the
/// environment. Then it restores those and the signal handlers, which some of the
/// libraries that libfabric loads replace.
pub fn contained<T>(variables: &[(&str, String)], start: impl FnOnce() -> T) -> T {
    let replaced: Vec<_> = variables.iter().map(|(name, _)| (name, std::env::var_os(name))).collect();
    let handlers: Vec<_> =
        (1..=libc::SIGRTMAX()).filter_map(|signal| Some((signal, handler(signal)?))).collect();
    // SAFETY: zeroes are valid sets. The environment is libfabric's only way of taking these settings, and
    // changing it is safe unless another thread reads it during start-up, as with any MPI library.
    unsafe {
        let (mut all, mut mask) = (zeroed(), zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut mask);
        variables.iter().for_each(|(name, value)| std::env::set_var(name, value));
        let result = start();
        for (name, before) in replaced {
            match before {
                Some(value) => std::env::set_var(name, value),
                None => std::env::remove_var(name),
            }
        }
        for (signal, before) in handlers {
            if handler(signal).is_some_and(|now| now.sa_sigaction != before.sa_sigaction) {
                libc::sigaction(signal, &before, null_mut());
            }
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &mask, null_mut());
        result
    }
}

/// `None` for the signals that the C library keeps for itself.
fn handler(signal: c_int) -> Option<libc::sigaction> {
    // SAFETY: zeroes are a valid action, and the call only fills it.
    unsafe {
        let mut action = zeroed();
        (libc::sigaction(signal, null(), &mut action) == 0).then_some(action)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(name: &str, key: u8, fork_is_safe: bool) -> Option<String> {
        variables(&[key; 32], 2, fork_is_safe, None).into_iter().find(|it| it.0 == name).map(|it| it.1)
    }

    #[test]
    fn each_job_has_its_own_omni_path_id() {
        let [one, again, other] = [1, 1, 2].map(|key| value("FI_PSM2_UUID", key, true).unwrap());
        assert!(one == again && one != other);
        assert!(one.split('-').map(str::len).eq([8, 4, 4, 4, 12]));
    }

    #[test]
    fn providers_guard_against_fork_only_where_the_kernel_does_not() {
        for name in ["RDMAV_FORK_SAFE", "FI_EFA_FORK_SAFE"] {
            assert_eq!([false, true].map(|is_safe| value(name, 1, is_safe)), [Some("1".into()), None]);
        }
    }
}
