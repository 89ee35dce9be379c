//! The handler for the signals of a crash.
//!
//! It allocates nothing and calls only what a handler may, apart from the unwinder, which before glibc 2.35 takes the
//! loader's lock. A timer ends it if that hangs, and a fault of its own only cuts the stack short.
//!
//! The first thread to crash makes itself the `REPORTER`, and only it touches `BUFFERS`. Any other waits for the end.

use std::borrow::Cow;
use std::cell::UnsafeCell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::io::{Cursor, Write};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::{mem, ptr};

use ferry_bootstrap::wire::Request;
use ferry_bootstrap::{Bootstrap, frame, threads};
use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, siginfo_t, ucontext_t};

use super::record;
use crate::site::{DEEPEST, python};

const SIGNALS: [c_int; 5] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT];
/// Ample, since a handler that the program installs later may run on it too.
const SPARE_STACK: usize = 1 << 20;
/// With less of a signal stack left, there is no report.
const STACK_NEEDED: usize = 20 << 10;
const RECORD: usize = 24 << 10;
const PATIENCE_SECONDS: libc::time_t = 30;

static SETUP: OnceLock<Setup> = OnceLock::new();
static REPORTER: AtomicI32 = AtomicI32::new(0);
/// The signal that the process dies of.
static CAUSE: AtomicI32 = AtomicI32::new(0);
static IS_UNWINDING: AtomicBool = AtomicBool::new(false);
/// A mark of the last crash for which a later handler called this one.
static LAST_CHAINED: AtomicUsize = AtomicUsize::new(0);
static ADDRESSES: [AtomicUsize; DEEPEST] = [const { AtomicUsize::new(0) }; DEEPEST];
static DEPTH: AtomicUsize = AtomicUsize::new(0);
static BUFFERS: Buffers = Buffers(UnsafeCell::new([[0; RECORD + 64]; 2]));

struct Setup {
    /// A forked child is not the rank.
    pid: u32,
    rank: u32,
    /// The connection to Ferry's launcher.
    launcher: Option<RawFd>,
    /// The `ferry` command and its flag, where there is no such launcher.
    command: Option<[CString; 2]>,
}

#[repr(align(16))]
struct Buffers(UnsafeCell<[[u8; RECORD + 64]; 2]>);

// SAFETY: see the module.
unsafe impl Sync for Buffers {}

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void)
    -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, was_interrupted: *mut c_int) -> usize;
}

/// Handles those of the signals that have their default action.
pub(crate) fn install(bootstrap: &dyn Bootstrap) {
    let launcher = bootstrap.crash_socket();
    let command = || {
        let path = Some(ferry_bootstrap::ferry_command()).filter(|path| path.is_absolute())?;
        Some([CString::new(path.into_os_string().into_vec()).ok()?, CString::new(super::FLAG).ok()?])
    };
    let command = launcher.is_none().then(command).flatten();
    if SETUP.set(Setup { pid: std::process::id(), rank: bootstrap.rank(), launcher, command }).is_err() {
        return;
    }
    python::prepare();
    for signal in SIGNALS.into_iter().filter(|signal| action_of(*signal).sa_sigaction == libc::SIG_DFL) {
        // SAFETY: all zeros is a valid action, and the handler has the form that `SA_SIGINFO` asks for.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = own_handler();
            action.sa_flags = libc::SA_SIGINFO | if signal == SIGSEGV { libc::SA_ONSTACK } else { 0 };
            libc::sigfillset(&mut action.sa_mask);
            libc::sigaction(signal, &action, ptr::null_mut());
        }
        if signal == SIGSEGV && signal_stack().ss_flags & libc::SS_DISABLE != 0 {
            add_signal_stack();
        }
    }
}

extern "C" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Some(setup) = SETUP.get() else { return };
    let action = action_of(signal);
    let is_installed = action.sa_sigaction == own_handler();
    // A handler that calls this one, or a `signal` that puts it back, may pass rubbish. The kernel's is on the stack.
    let is_on_stack = info.addr().wrapping_sub((&raw const action).addr()) < STACK_NEEDED;
    // SAFETY: it lies among this thread's frames.
    let details =
        (is_on_stack && info.is_aligned()).then(|| unsafe { &*info }).filter(|it| it.si_signo == signal);
    // SAFETY: every signal that a process sent has the sender's id.
    let is_abort = |it: &siginfo_t| signal == SIGABRT && unsafe { it.si_pid() } as u32 == std::process::id();
    let comes_again = details.is_none_or(|it| it.si_code > 0 || is_abort(it));
    // A later handler that calls this one may have more to do. If it only returns, the crash repeats.
    // SAFETY: it reads the bytes as a number, whatever they mean.
    let mark = (&raw const action).addr() ^ details.map_or(0, |it| unsafe { it.si_addr() }.addr());
    if !is_installed && comes_again && LAST_CHAINED.swap(mark, SeqCst) != mark {
        return;
    }
    let is_from_kernel = is_installed && action.sa_flags & libc::SA_SIGINFO != 0;
    let fault = details.filter(|it| is_from_kernel && it.si_code > 0);
    let is_first =
        setup.pid != std::process::id() || report(setup, signal, fault.map(|it| (it, context.cast())));
    let cause = if is_first { signal } else { CAUSE.load(SeqCst) };
    // SAFETY: these calls take only numbers.
    unsafe {
        libc::signal(cause, libc::SIG_DFL);
        // Either way the signal strikes where it first did, once this returns, so the core dump shows that place.
        if !(is_first && fault.is_some()) {
            mask(if is_first && is_installed { libc::SIG_BLOCK } else { libc::SIG_UNBLOCK });
            libc::raise(cause);
        }
    }
}

/// Gives `false` if the handler itself has faulted or hung.
fn report(setup: &Setup, signal: c_int, fault: Option<(&siginfo_t, *mut ucontext_t)>) -> bool {
    match REPORTER.compare_exchange(0, threads::current(), SeqCst, SeqCst) {
        Ok(_) => CAUSE.store(signal, SeqCst),
        Err(reporter) if reporter == threads::current() => {
            if IS_UNWINDING.swap(false, SeqCst) {
                mask(libc::SIG_UNBLOCK);
                deliver(setup);
            }
            return false;
        }
        Err(_) => loop {
            // SAFETY: it takes nothing.
            unsafe { libc::pause() };
        },
    }
    start_timer(signal);
    let stack = signal_stack();
    if stack.ss_flags & libc::SS_ONSTACK != 0 && (&raw const stack).addr() - stack.ss_sp.addr() < STACK_NEEDED
    {
        return true;
    }
    mask(libc::SIG_UNBLOCK);
    IS_UNWINDING.store(true, SeqCst);
    // SAFETY: the context is the kernel's, and is put back as it was. `visit` takes the flag for what it is.
    unsafe {
        let moved = fault.and_then(|(info, context)| Some((context, undo_wild_call(info, &mut *context)?)));
        _Unwind_Backtrace(visit, ptr::from_mut(&mut false).cast());
        moved.into_iter().for_each(|(context, registers)| (*context).uc_mcontext = registers);
    }
    IS_UNWINDING.store(false, SeqCst);
    deliver(setup);
    true
}

/// Notes one frame. The handler's own, which come before the interrupted one, are left out.
extern "C" fn visit(context: *mut c_void, has_begun: *mut c_void) -> c_int {
    let mut was_interrupted = 0;
    // SAFETY: the unwinder gives its context, and the flag that `report` passed.
    let (address, has_begun) =
        unsafe { (_Unwind_GetIPInfo(context, &mut was_interrupted), &mut *has_begun.cast::<bool>()) };
    *has_begun |= was_interrupted != 0;
    // A return address may belong to the next line.
    let address = address.checked_sub(usize::from(was_interrupted == 0)).filter(|_| *has_begun);
    c_int::from(address.is_some_and(|address| !push(address)))
}

fn push(address: usize) -> bool {
    let slot = ADDRESSES.get(DEPTH.load(SeqCst));
    slot.inspect(|slot| slot.store(address, SeqCst)).map(|_| DEPTH.fetch_add(1, SeqCst)).is_some()
}

/// After a call through a bad pointer there is no code to unwind. This notes the address, moves the context back to the
/// call, and gives the registers as they were.
///
/// # Safety
/// The context is that of the fault.
unsafe fn undo_wild_call(info: &siginfo_t, context: &mut ucontext_t) -> Option<libc::mcontext_t> {
    // SAFETY: a fault has an address.
    let (before, target) = (context.uc_mcontext, unsafe { info.si_addr() }.addr());
    let registers = &mut context.uc_mcontext;
    #[cfg(target_arch = "x86_64")]
    {
        let (counter, top) = (libc::REG_RIP as usize, libc::REG_RSP as usize);
        (info.si_signo == SIGSEGV && registers.gregs[counter] as usize == target).then(|| push(target))?;
        // SAFETY: the call has just written its return address there. If it was no call, the handler faults.
        let returns_to =
            unsafe { ptr::with_exposed_provenance::<i64>(registers.gregs[top] as usize).read_unaligned() };
        registers.gregs[counter] = returns_to.wrapping_sub(1);
        registers.gregs[top] += 8;
    }
    #[cfg(target_arch = "aarch64")]
    {
        (info.si_signo == SIGSEGV && registers.pc as usize == target).then(|| push(target))?;
        registers.pc = registers.regs[30].wrapping_sub(4);
    }
    Some(before)
}

/// Writes the record, and hands it to whatever can print it.
fn deliver(setup: &Setup) {
    // SAFETY: see the module. The reporter comes here once.
    let [text, scratch] = unsafe { &mut *BUFFERS.0.get() };
    let mut record = Cursor::new(&mut text[..RECORD]);
    python::frames().take(DEEPEST / 4).for_each(|frame| record::add_python(&mut record, &frame));
    for address in ADDRESSES.iter().take(DEPTH.load(SeqCst)) {
        record::add_address(&mut record, address.load(SeqCst), scratch);
    }
    let length = record.position() as usize;
    text[length] = 0;
    let text: &'static [u8] = text;
    if let Some(socket) = setup.launcher {
        let request = Request::Crashed { record: Cow::Borrowed(&text[..length]) };
        let bytes = frame::encode_into(&request, scratch).unwrap_or_default();
        // SAFETY: the pointer and length describe `bytes`.
        unsafe { libc::send(socket, bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) };
        return;
    }
    let mut heading = [0; 64];
    let _ = write!(&mut heading[..], "rank {} crashed with signal {}", setup.rank, CAUSE.load(SeqCst));
    let job = (setup, heading.as_ptr().cast::<c_char>(), text.as_ptr().cast::<c_char>());
    // SAFETY: this thread waits until the child has left its memory, so the child may use `job` and the scratch stack.
    unsafe {
        let (stack, job) = (scratch.as_mut_ptr_range().end.cast(), (&raw const job).cast_mut().cast());
        match libc::clone(print, stack, libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD, job) {
            -1 => print(job),
            child => libc::waitpid(child, ptr::null_mut(), 0),
        };
    }
}

/// In a child, becomes `ferry` to print the record with its lines. Failing that, it prints the record as it is.
extern "C" fn print(job: *mut c_void) -> c_int {
    // SAFETY: `deliver` passes this type, with two C strings.
    unsafe {
        let (setup, heading, record) = *job.cast::<(&Setup, *const c_char, *const c_char)>();
        if let Some([path, flag]) = setup.command.as_ref().filter(|_| setup.pid != std::process::id()) {
            let arguments = [path.as_ptr(), flag.as_ptr(), heading, record, ptr::null()];
            libc::execve(path.as_ptr(), arguments.as_ptr(), [ptr::null()].as_ptr());
        }
        let part = |text: *const c_char| libc::iovec {
            iov_base: text.cast_mut().cast(),
            iov_len: libc::strlen(text),
        };
        let parts = [c"ferry: ".as_ptr(), heading, c" in:\n".as_ptr(), record].map(part);
        libc::writev(libc::STDERR_FILENO, parts.as_ptr(), parts.len() as c_int);
    }
    0
}

/// Has the signal come to this thread again and again, in case the report hangs.
fn start_timer(signal: c_int) {
    let period = libc::timespec { tv_sec: PATIENCE_SECONDS, tv_nsec: 0 };
    let (times, mut timer) = (libc::itimerspec { it_interval: period, it_value: period }, 0 as c_int);
    // SAFETY: all zeros is a valid event, and the kernel writes only the timer's number. The C library would allocate.
    unsafe {
        let mut event: libc::sigevent = mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
        event.sigev_notify_thread_id = threads::current();
        if libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &raw const event, &raw mut timer) == 0
        {
            libc::syscall(libc::SYS_timer_settime, timer, 0, &raw const times, 0usize);
        }
    }
}

/// Blocks or unblocks the signals for which the program has no handler. A fault of the unwinder's must not reach one.
fn mask(how: c_int) {
    let is_ours = |signal: &c_int| [own_handler(), libc::SIG_DFL].contains(&action_of(*signal).sa_sigaction);
    // SAFETY: all zeros is an empty set.
    unsafe {
        let mut set = mem::zeroed();
        for signal in SIGNALS.into_iter().filter(is_ours) {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(how, &set, ptr::null_mut());
    }
}

/// Gives the calling thread a stack for signals, without which an overflow of its own could not be handled.
fn add_signal_stack() {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the memory is new, and is never unmapped. Its first page is a guard.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), SPARE_STACK, access, flags | libc::MAP_STACK, -1, 0);
        if start != libc::MAP_FAILED {
            libc::mprotect(start, rustix::param::page_size(), libc::PROT_NONE);
            libc::sigaltstack(
                &libc::stack_t { ss_sp: start, ss_flags: 0, ss_size: SPARE_STACK },
                ptr::null_mut(),
            );
        }
    }
}

fn own_handler() -> libc::sighandler_t {
    handle as extern "C" fn(c_int, *mut siginfo_t, *mut c_void) as libc::sighandler_t
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros is a valid action, and the call only fills it.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

fn signal_stack() -> libc::stack_t {
    // SAFETY: all zeros is a valid description, and the call only fills it.
    unsafe {
        let mut stack = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        stack
    }
}
