//! The few system calls that the standard library lacks.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicPtr, Ordering};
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

/// Who is at the other end of a Unix socket.
pub(crate) struct Credentials {
    pub user: u32,
    /// `None` outside our PID namespace.
    pub pid: Option<u32>,
}

/// The process at the other end of a Unix socket, unless it is outside our PID namespace.
pub fn peer_pid(socket: BorrowedFd) -> Option<u32> {
    peer_credentials(socket)?.pid
}

pub(crate) fn peer_credentials(socket: BorrowedFd) -> Option<Credentials> {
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
    (result == 0).then_some(Credentials { user: peer.uid, pid: (peer.pid > 0).then_some(peer.pid as u32) })
}

pub(crate) fn own_user() -> u32 {
    // SAFETY: the call takes nothing, and cannot fail.
    unsafe { libc::geteuid() }
}

/// A descriptor that becomes readable when the process exits. `None` before Linux 5.3.
pub fn pidfd(pid: u32) -> Option<OwnedFd> {
    // SAFETY: the call takes only numbers, and a descriptor that it gives is new, so ours.
    unsafe {
        let descriptor = libc::syscall(libc::SYS_pidfd_open, pid, 0);
        (descriptor >= 0).then(|| OwnedFd::from_raw_fd(descriptor as libc::c_int))
    }
}

/// Has the kernel kill the command when the calling thread ends, however it ends.
pub fn die_with_parent(command: &mut Command) {
    let parent = std::process::id();
    let arrange = move || {
        // SAFETY: the call takes only numbers.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
        if std::os::unix::process::parent_id() == parent {
            Ok(())
        } else {
            Err(io::ErrorKind::BrokenPipe.into())
        }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(arrange) };
}

/// Leaves a descriptor open in the command, under the same number. Ours closes when the command is dropped.
pub fn bequeath(command: &mut Command, file: OwnedFd) {
    let arrange = move || {
        // SAFETY: the call takes only numbers.
        match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFD, 0) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(arrange) };
}

/// Has C's standard output write each line as it is finished, if it is a pipe and the program has left it buffered.
/// A rank that is killed then loses no finished line.
pub(crate) fn buffer_output_by_line() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn __fbufsize(stream: *mut libc::FILE) -> usize;
    }
    const SIZE: usize = 4096;
    /// glibc forgets the buffer before a leak checker looks.
    #[used]
    static BUFFER: AtomicPtr<libc::c_char> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: all zeros is a valid `stat`, `stdout` is the C library's, and the buffer is never freed.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        let is_pipe = libc::fstat(libc::fileno(stdout), &mut status) == 0
            && status.st_mode & libc::S_IFMT == libc::S_IFIFO;
        if is_pipe && __fbufsize(stdout) != 1 {
            // Only a new buffer makes glibc flush, and change a stream that has been used.
            let buffer = libc::malloc(SIZE).cast();
            BUFFER.store(buffer, Ordering::Relaxed);
            libc::setvbuf(stdout, buffer, libc::_IOLBF, SIZE);
        }
    }
}

/// The error of a call that starts a process or a thread, with the limit to raise if one caused it.
pub fn with_remedy(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EAGAIN) => {
            "too many processes and threads. Raise `ulimit -u`, or the cgroup's pids.max".into()
        }
        Some(libc::EMFILE) => "too few file descriptors. Raise `ulimit -n`".into(),
        _ => error.to_string(),
    }
}

/// Whether `/proc` belongs to this PID namespace. The numbers in another's would name the wrong processes.
pub fn proc_is_ours() -> bool {
    std::fs::read_link("/proc/self")
        .is_ok_and(|link| link.as_os_str() == std::process::id().to_string().as_str())
}

pub fn parent_of(pid: u32) -> Option<u32> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The command's name, in brackets, may hold any byte. The state and the parent follow it.
    let fields = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(fields).ok()?.split_whitespace().nth(1)?.parse().ok()
}

/// This process's parent, its parent, and so on.
pub(crate) fn ancestors() -> impl Iterator<Item = u32> {
    ancestors_from(std::os::unix::process::parent_id())
}

/// A process, its parent, and so on.
pub(crate) fn ancestors_from(pid: u32) -> impl Iterator<Item = u32> {
    // The bound matters only in a /proc of another PID namespace, where the chain could loop.
    std::iter::successors(Some(pid), |&pid| parent_of(pid)).take(256)
}

/// A copy of a socket that the launcher left open. Children inherit neither it nor the copy.
pub(crate) fn inherited_socket(number: u32) -> io::Result<OwnedFd> {
    let number = number as libc::c_int;
    let (mut kind, mut length): (libc::c_int, libc::socklen_t) = (0, 4);
    // SAFETY: the pointer and length describe `kind`; a bad number only fails; and the copy is new, so ours.
    unsafe {
        if libc::getsockopt(number, libc::SOL_SOCKET, libc::SO_TYPE, (&raw mut kind).cast(), &mut length) != 0
        {
            return Err(io::Error::last_os_error());
        }
        libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC);
        match libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) {
            -1 => Err(io::Error::last_os_error()),
            copy => Ok(OwnedFd::from_raw_fd(copy)),
        }
    }
}

/// The library or program that this code was loaded from.
pub(crate) fn own_file() -> Option<PathBuf> {
    // SAFETY: all zeros is a valid `Dl_info`, and the name that it is given lasts while this code is loaded.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(own_file as *const _, &mut found) != 0 && !found.dli_fname.is_null();
        is_found.then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}

/// Makes a call with every signal blocked, so that a thread which it starts takes none of the program's signals.
pub(crate) fn with_signals_blocked<T>(call: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros is a valid set, and both sets outlive the calls that use them.
    let before = unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        before
    };
    let result = call();
    // SAFETY: `before` was filled in above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    result
}

/// Writes out what the program has printed. A thread that waits for input holds a stream's lock
/// for as long as it likes, so this gives up after a while.
pub fn flush_streams() {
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
    unsafe { libc::_exit(exit_status(code).into()) }
}

/// The exit status for an abort code. A failure never wraps round to success.
pub fn exit_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}

/// Locks a mutex, poisoned or not. No code under these locks leaves a half-made change behind when it panics.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
