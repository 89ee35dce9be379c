//! Keeps a host's cache of a file from giving wrong bytes, where the file system does not.
//!
//! Such a cache may hold writes back, serve old bytes or an old size, and write back a whole page over what another
//! host put in the rest of it. So a rank *flushes* before others may look at its writes, and *expires* its cache
//! before it looks at theirs. An expired cache is dropped at the next access.

use std::ffi::{CStr, c_int};
use std::fs::{self, OpenOptions};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::sync::Mutex;

use super::mode::Mode;
use super::mount::FileSystem;
use crate::guard::guard;

/// What a file needs. The last two add to `Flush`, for caches that write back whole pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coherence {
    Trust,
    Flush,
    /// `O_DIRECT` keeps the data out of the kernel's cache.
    Direct,
    /// Every access is as in atomic mode, and writes take turns with those of other opens.
    Lock,
}

pub(super) struct Cache {
    coherence: Coherence,
    file_system: FileSystem,
    mode: Mode,
    /// Whether ranks on other hosts may write meanwhile. If not, only a sync expires the cache.
    has_rivals: bool,
    /// Held throughout a flush or a drop, so that no other thread takes it for done.
    state: Mutex<State>,
}

struct State {
    holds_writes: bool,
    is_expired: bool,
}

impl Coherence {
    const NAMES: [(Self, &str); 4] =
        [(Self::Trust, "trust"), (Self::Flush, "flush"), (Self::Direct, "direct"), (Self::Lock, "lock")];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(_, known)| *known == name).map(|(coherence, _)| *coherence)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

impl Cache {
    /// `chosen` is the user's choice. `is_shared` tells whether another host may use the file.
    pub fn new(
        file: &fs::File,
        file_system: FileSystem,
        mode: Mode,
        chosen: Option<Coherence>,
        is_shared: impl Fn() -> bool,
    ) -> io::Result<Self> {
        let is_trusted = file_system.is_coherent() || chosen == Some(Coherence::Trust);
        let is_shared = !is_trusted && (chosen.is_some() || is_shared());
        let has_rivals = is_shared && mode.write;
        let mut coherence = match file_system {
            _ if is_trusted => Coherence::Trust,
            _ if !has_rivals => Coherence::Flush,
            // It writes back only the bytes that were written.
            FileSystem::BeeGfs => chosen.unwrap_or(Coherence::Flush),
            FileSystem::Nfs | FileSystem::Remote => chosen.unwrap_or(Coherence::Direct),
            _ => chosen.unwrap_or(Coherence::Lock),
        };
        if prepare(file, coherence).is_err() {
            coherence = Coherence::Lock;
            prepare(file, coherence)?;
        }
        // Not every file system looks for changes at an open.
        let state = State { holds_writes: false, is_expired: is_shared }.into();
        Ok(Self { coherence, file_system, mode, has_rivals, state })
    }

    pub fn coherence(&self) -> Coherence {
        self.coherence
    }

    pub fn note_write(&self) {
        if self.has_rivals {
            guard(&self.state).holds_writes = true;
        }
    }

    /// Passes this rank's writes on to the server, which need not put them on its device.
    pub fn flush(&self, file: &fs::File) -> io::Result<()> {
        if self.has_rivals { self.flush_locked(file, &mut guard(&self.state)) } else { Ok(()) }
    }

    /// Later accesses see what other ranks have flushed by then.
    pub fn expire(&self) {
        if self.has_rivals {
            guard(&self.state).is_expired = true;
        }
    }

    /// Runs a sync, which stands for a flush. Later accesses see what any process has synced by then.
    pub fn sync(&self, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let mut state = guard(&self.state);
        *state = State { holds_writes: false, is_expired: true };
        sync()
    }

    /// Drops the cache if it has expired. Call it before each access.
    #[inline]
    pub fn refresh(&self, file: &fs::File) -> io::Result<()> {
        if self.coherence == Coherence::Trust {
            return Ok(());
        }
        let mut state = guard(&self.state);
        if state.is_expired {
            self.flush_locked(file, &mut state)?;
            // A cache outside the kernel's pages is dropped by a close and an open, or on BeeGFS by a sync too.
            // The open fails if the file's permissions no longer allow it.
            if self.file_system != FileSystem::Nfs && self.reopen(file).is_err() {
                sync_data(file)?;
            }
            revalidate(file.as_raw_fd(), c"")?;
            advise(file, libc::POSIX_FADV_DONTNEED)?;
            state.is_expired = false;
        }
        Ok(())
    }

    pub fn size(&self, file: &fs::File) -> io::Result<u64> {
        if self.coherence == Coherence::Trust {
            return Ok(file.metadata()?.len());
        }
        self.refresh(file)?;
        revalidate(file.as_raw_fd(), c"")
    }

    fn flush_locked(&self, file: &fs::File, state: &mut State) -> io::Result<()> {
        match self.file_system {
            _ if !std::mem::take(&mut state.holds_writes) => Ok(()),
            // These flush whenever a descriptor is closed, which spares the wait for the device.
            FileSystem::Nfs | FileSystem::BeeGfs => close(file.try_clone()?),
            _ => sync_data(file),
        }
    }

    /// Opens the file anew under the same descriptor, whatever has become of its name.
    fn reopen(&self, file: &fs::File) -> io::Result<()> {
        let path = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
        let _stdio = ferry_bootstrap::stdio::reserve();
        let fresh = OpenOptions::new().read(self.mode.read).write(self.mode.write).open(path)?;
        prepare(&fresh, self.coherence)?;
        // SAFETY: both are open and ours. The number is never free meanwhile, so other threads may be using it.
        checked(unsafe { libc::dup3(fresh.as_raw_fd(), file.as_raw_fd(), libc::O_CLOEXEC) })
    }
}

/// Closes a descriptor. A network file system reports here the writes that its server refused.
pub(super) fn close(file: fs::File) -> io::Result<()> {
    // SAFETY: the descriptor is open and ours. Linux closes it whatever the result.
    match checked(unsafe { libc::close(file.into_raw_fd()) }) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
        closed => closed,
    }
}

/// Has the host ask the server about a path, or about the descriptor if the path is empty. Gives the size.
pub(super) fn revalidate(from: RawFd, path: &CStr) -> io::Result<u64> {
    let flags = libc::AT_EMPTY_PATH | libc::AT_STATX_FORCE_SYNC;
    let mut facts = MaybeUninit::<libc::statx>::uninit();
    // SAFETY: the path ends in a zero, and a call that succeeds has filled `facts`.
    unsafe {
        checked(libc::statx(from, path.as_ptr(), flags, libc::STATX_SIZE, facts.as_mut_ptr()))?;
        Ok(facts.assume_init().stx_size)
    }
}

/// A file that cannot be synced holds nothing back.
fn sync_data(file: &fs::File) -> io::Result<()> {
    file.sync_data()
        .or_else(|error| if error.raw_os_error() == Some(libc::EINVAL) { Ok(()) } else { Err(error) })
}

fn prepare(file: &fs::File, coherence: Coherence) -> io::Result<()> {
    match coherence {
        // Given to the open, the flag would reach the server's own file, which may need aligned accesses.
        // SAFETY: the descriptor is open, and the call touches no memory of ours.
        Coherence::Direct => checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_DIRECT) }),
        // Read-ahead would go on after the lock is released, and leave old pages that no drop has seen.
        Coherence::Lock => advise(file, libc::POSIX_FADV_RANDOM),
        Coherence::Trust | Coherence::Flush => Ok(()),
    }
}

fn advise(file: &fs::File, advice: c_int) -> io::Result<()> {
    // SAFETY: the descriptor is open, and the call touches no memory of ours.
    match unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, advice) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

fn checked(result: c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
