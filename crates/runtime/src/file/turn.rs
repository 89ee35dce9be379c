//! Has the writers of separate opens take turns, by a record lock of the file system's.
//!
//! The lock is on one byte beyond any data, since on SMB a lock also bars access to its bytes. It belongs to an open file
//! description, so it orders one process's opens too, and outlasts the closes that flush and drop a cache.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::{fs, io};

const LOCKED_BYTE: i64 = 1 << 62;

/// The right to write, until it is dropped. It has its own descriptor, since the file's may be reopened meanwhile.
pub(super) struct Turn(fs::File);

impl Turn {
    /// Whether the file system has record locks.
    pub fn is_offered(file: &fs::File) -> bool {
        Self::new(file).and_then(|turn| turn.try_lock()).is_ok()
    }

    /// Waits for the turn. Its holder waits for no other rank, so this cannot deadlock.
    ///
    /// It does not wait for a lock that a program has put on the whole file, which may be held until this write is over.
    pub fn take(file: &fs::File) -> io::Result<Self> {
        let turn = Self::new(file)?;
        if !turn.try_lock()? {
            let holder = turn.control(libc::F_OFD_GETLK, libc::F_WRLCK)?;
            if (holder.l_start, holder.l_len) == (LOCKED_BYTE, 1)
                || c_int::from(holder.l_type) == libc::F_UNLCK
            {
                turn.control(libc::F_OFD_SETLKW, libc::F_WRLCK)?;
            }
        }
        Ok(turn)
    }

    fn new(file: &fs::File) -> io::Result<Self> {
        file.try_clone().map(Self)
    }

    fn try_lock(&self) -> io::Result<bool> {
        match self.control(libc::F_OFD_SETLK, libc::F_WRLCK) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
            locked => locked.map(|_| true),
        }
    }

    fn control(&self, command: c_int, kind: c_int) -> io::Result<libc::flock> {
        let (l_type, l_whence) = (kind as _, libc::SEEK_SET as _);
        let mut lock = libc::flock { l_type, l_whence, l_start: LOCKED_BYTE, l_len: 1, l_pid: 0 };
        // SAFETY: the descriptor is open, and each of the commands takes a `flock`.
        while unsafe { libc::fcntl(self.0.as_raw_fd(), command, &raw mut lock) } < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        Ok(lock)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Closing is not enough while another descriptor shares the description. If this fails, the last close unlocks.
        let _ = self.control(libc::F_OFD_SETLK, libc::F_UNLCK);
    }
}
