//! Process plumbing, and all of the commands' `unsafe`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::termios;
use nix::unistd::{self, Pid};

use crate::control::TerminalSize;

/// The limit on open files that the user had.
#[derive(Clone, Copy)]
pub struct FileLimit {
    pub soft: u64,
    pub hard: u64,
}

pub enum Reaped {
    Child(Pid, ExitStatus),
    NoneYet,
    NoChildren,
}

/// Lets this process open as many files as the system allows it.
pub fn raise_file_limit() -> io::Result<FileLimit> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    Ok(FileLimit { soft, hard })
}

/// The major and minor version of the C library that this process runs on.
pub fn glibc_version() -> [u32; 2] {
    // SAFETY: it takes nothing, and gives a constant string.
    let text = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let mut numbers = text.split('.').map(|number| number.parse().unwrap_or(0));
    [(); 2].map(|()| numbers.next().unwrap_or(0))
}

pub fn reap() -> Reaped {
    let mut status = 0;
    // SAFETY: `status` is a live integer. nix's wrapper would lose a death by a real-time signal.
    match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
        0 => Reaped::NoneYet,
        -1 => Reaped::NoChildren,
        pid => Reaped::Child(Pid::from_raw(pid), ExitStatus::from_raw(status)),
    }
}

/// The child's id in the parent, and `None` in the child.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, no lock can be held across the fork.
    Ok(match unsafe { unistd::fork() }? {
        unistd::ForkResult::Parent { child } => Some(child),
        unistd::ForkResult::Child => None,
    })
}

/// Undoes an inherited "ignore".
pub fn restore_default(which: Signal) {
    // SAFETY: this installs no handler.
    let _ = unsafe { signal(which, SigHandler::SigDfl) };
}

pub fn is_ignored(which: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(which as i32, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Gives a rank the signals and limits of an ordinary command, and its CPUs.
pub fn prepare_rank(command: &mut Command, files: FileLimit, cpus: Option<CpuSet>) {
    let arrange = move || {
        for which in [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2] {
            restore_default(which);
        }
        SigSet::empty().thread_set_mask()?;
        setrlimit(Resource::RLIMIT_NOFILE, files.soft, files.hard)?;
        // The default binding only helps speed, and the agent has checked that any other is allowed.
        let _ = cpus.map(|cpus| sched_setaffinity(Pid::from_raw(0), &cpus));
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe { command.pre_exec(arrange) };
}

pub fn set_nonblocking(file: impl AsFd, on: bool) -> io::Result<()> {
    let mut flags = OFlag::from_bits_retain(fcntl(&file, FcntlArg::F_GETFL)?);
    flags.set(OFlag::O_NONBLOCK, on);
    fcntl(&file, FcntlArg::F_SETFL(flags))?;
    Ok(())
}

/// The reading and writing ends of a pseudo-terminal that changes no byte.
pub fn raw_terminal(size: TerminalSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let terminal = nix::pty::openpty(None, None)?;
    resize_terminal(&terminal.master, size);
    let mut modes = termios::tcgetattr(&terminal.slave)?;
    termios::cfmakeraw(&mut modes);
    termios::tcsetattr(&terminal.slave, termios::SetArg::TCSANOW, &modes)?;
    for end in [&terminal.master, &terminal.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok((terminal.master, terminal.slave))
}

/// `None` unless the file is a terminal. One that was never given a size has the usual 80 columns.
pub fn terminal_size(file: impl AsFd) -> Option<TerminalSize> {
    let mut size: TerminalSize = [0; 4];
    // SAFETY: a `winsize` is four 16-bit numbers.
    let is_terminal = unsafe { libc::ioctl(file.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &mut size) } == 0;
    is_terminal.then_some(if size[1] == 0 { [24, 80, 0, 0] } else { size })
}

/// Does nothing to a file that is no terminal.
pub fn resize_terminal(file: impl AsFd, size: TerminalSize) {
    // SAFETY: a `winsize` is four 16-bit numbers.
    unsafe { libc::ioctl(file.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &size) };
}

/// Takes over a descriptor that the front end left open for this process. Call it once for each.
pub fn inherited(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: a bad number only fails. A good one came through `exec`, so nothing here owns it yet.
    unsafe {
        nix::errno::Errno::result(libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(number))
    }
}

/// The local date and time, to the millisecond.
pub fn time_stamp() -> String {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    // SAFETY: all zeros is a valid `tm`, and both pointers are to live values.
    let libc::tm { tm_year, tm_mon, tm_mday, tm_hour, tm_min, tm_sec, .. } = unsafe {
        let mut parts = std::mem::zeroed();
        libc::localtime_r(&(now.as_secs() as libc::time_t), &mut parts);
        parts
    };
    let (year, month, milliseconds) = (tm_year + 1900, tm_mon + 1, now.subsec_millis());
    format!("{year}-{month:02}-{tm_mday:02} {tm_hour:02}:{tm_min:02}:{tm_sec:02}.{milliseconds:03}")
}

pub fn host_name() -> String {
    unistd::gethostname().map_or_else(|_| "localhost".into(), |name| name.to_string_lossy().into())
}

/// An error and its causes on one line, with the limit to raise where one caused it.
pub fn describe(error: &anyhow::Error) -> String {
    let text = |cause: &(dyn std::error::Error + 'static)| {
        cause.downcast_ref().map_or_else(|| cause.to_string(), ferry_bootstrap::sys::with_remedy)
    };
    error.chain().map(text).collect::<Vec<_>>().join(": ")
}
