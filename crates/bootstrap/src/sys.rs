//! The few system calls that the standard library lacks.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::mpsc;
use std::time::Duration;

pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    // SAFETY: the pointer and length describe `bytes`.
    match unsafe { libc::getentropy(bytes.as_mut_ptr().cast(), N) } {
        0 => Ok(bytes),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The process at the other end of a Unix socket, unless it is outside our PID namespace.
pub fn peer_pid(socket: BorrowedFd) -> Option<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the pointer and length describe `peer`.
    let result = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut length,
        )
    };
    (result == 0 && peer.pid > 0).then_some(peer.pid as u32)
}

pub fn parent_of(pid: u32) -> Option<u32> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The command's name, in brackets, may hold any byte. The state and the parent follow it.
    let fields = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(fields).ok()?.split_whitespace().nth(1)?.parse().ok()
}

/// Writes out what the program has printed. A thread that waits for input holds a stream's lock
/// for as long as it likes, so this gives up after a while.
pub(crate) fn flush_streams() {
    let (done, wait) = mpsc::channel();
    let _ = std::thread::Builder::new().spawn(move || {
        let _ = io::Write::flush(&mut io::stdout());
        // SAFETY: a null stream means all of them.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        let _ = done.send(());
    });
    let _ = wait.recv_timeout(Duration::from_secs(2));
}

/// Exits without running the program's exit handlers, which may call MPI.
pub(crate) fn exit(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(crate::exit_status(code).into()) }
}
