//! Keeps what libfabric does as it starts from reaching the program.

use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr::{null, null_mut};

/// Runs `start` with every signal blocked, so that the provider's threads take none, and with `defaults` in the
/// environment unless the user has set them. Then it restores those and the signal handlers, which some of the
/// libraries that libfabric loads replace.
pub fn contained<T>(defaults: &[(&str, String)], start: impl FnOnce() -> T) -> T {
    let added: Vec<_> = defaults.iter().filter(|(name, _)| std::env::var_os(name).is_none()).collect();
    let handlers: Vec<_> =
        (1..=libc::SIGRTMAX()).filter_map(|signal| Some((signal, handler(signal)?))).collect();
    // SAFETY: zeroes are valid sets. The environment is libfabric's only way of taking these settings, and
    // changing it is safe unless another thread reads it during start-up, as with any MPI library.
    unsafe {
        let (mut all, mut mask) = (zeroed(), zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut mask);
        added.iter().for_each(|(name, value)| std::env::set_var(name, value));
        let result = start();
        added.iter().for_each(|(name, _)| std::env::remove_var(name));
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
