//! CMA (cross-memory attach): copying straight to and from another rank's private memory by `process_vm_readv` and
//! `process_vm_writev`, where the kernel allows it.

use std::io;
use std::ops::ControlFlow::{Break, Continue};

use ferry_datatype::Region;

use super::assist::{Assist, MOST_ASSISTED, MOST_SKIPPED};
use super::roster::{Host, Local};

/// Has the same signature as `process_vm_writev`.
type CmaCall = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> isize;

impl Host {
    /// Whether [`read`](Self::read) and [`write`](Self::write) work with this rank. It finds out once.
    pub fn can_reach(&self, local: Local) -> bool {
        *self.members[usize::from(local)].reachable.get_or_init(|| self.try_reach(local).is_ok())
    }

    /// Tries to read the rank's token. A process id from another PID namespace names some other process, or none.
    pub fn try_reach(&self, local: Local) -> io::Result<()> {
        let member = &self.members[usize::from(local)];
        let mut token = 0u64;
        // SAFETY: `token` is eight writable bytes.
        unsafe { self.read(local, member.token_address, (&raw mut token).cast(), 8)? };
        if token == member.token {
            Ok(())
        } else {
            Err(io::Error::other("the rank is in another PID namespace"))
        }
    }

    /// Reads `len` bytes at the rank's address `from`.
    ///
    /// # Safety
    /// `to` is writable for `len` bytes.
    pub unsafe fn read(&self, local: Local, from: u64, to: *mut u8, len: usize) -> io::Result<()> {
        // SAFETY: the caller vouches for our side, and the kernel checks the other.
        unsafe { self.copy(libc::process_vm_readv, local, to, from, len) }
    }

    /// Writes `len` bytes at the rank's address `to`.
    ///
    /// # Safety
    /// `from` is readable for `len` bytes, [`can_reach`](Self::can_reach) holds, and the rank expects the write.
    pub unsafe fn write(&self, local: Local, from: *const u8, to: u64, len: usize) -> io::Result<()> {
        // SAFETY: the caller vouches for both sides.
        unsafe { self.copy(libc::process_vm_writev, local, from.cast_mut(), to, len) }
    }

    /// Reads packed bytes `offset..offset + len` of a region that describes the rank's memory.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    #[inline]
    pub unsafe fn read_runs(
        &self,
        local: Local,
        from: &Region,
        offset: usize,
        to: *mut u8,
        len: usize,
    ) -> io::Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.copy_runs(libc::process_vm_readv, local, to, (from, offset), len) }
    }

    /// Writes packed bytes `offset..offset + len` of a region that describes the rank's memory.
    ///
    /// # Safety
    /// As for [`write`](Self::write).
    #[inline]
    pub unsafe fn write_runs(
        &self,
        local: Local,
        from: *const u8,
        to: &Region,
        offset: usize,
        len: usize,
    ) -> io::Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.copy_runs(libc::process_vm_writev, local, from.cast_mut(), (to, offset), len) }
    }

    /// # Safety
    /// As for [`copy`](Self::copy).
    unsafe fn copy_runs(
        &self,
        call: CmaCall,
        local: Local,
        ours: *mut u8,
        (theirs, offset): (&Region, usize),
        len: usize,
    ) -> io::Result<()> {
        if let Some(start) = theirs.as_contiguous() {
            // SAFETY: passed on to the caller.
            return unsafe { self.copy(call, local, ours, (start as usize + offset) as u64, len) };
        }
        let (mut far, mut done) = (Vec::new(), 0);
        while done < len {
            far.clear();
            let _ = theirs.try_for_each_run(offset + done, len - done, |start, iov_len| {
                far.push(libc::iovec { iov_base: start.cast(), iov_len });
                if far.len() < libc::UIO_MAXIOV as usize { Continue(()) } else { Break(()) }
            });
            let near = libc::iovec { iov_base: ours.wrapping_add(done).cast(), iov_len: len - done };
            // SAFETY: passed on to the caller.
            match unsafe {
                call(self.members[usize::from(local)].pid, &near, 1, far.as_ptr(), far.len() as _, 0)
            } {
                moved @ 1.. => done += moved as usize,
                _ => return Err(io::Error::last_os_error()),
            }
        }
        Ok(())
    }

    /// # Safety
    /// That of `read` or `write`, whichever `call` is.
    unsafe fn copy(
        &self,
        call: CmaCall,
        local: Local,
        ours: *mut u8,
        theirs: u64,
        len: usize,
    ) -> io::Result<()> {
        let mut done = 0;
        // One call moves less than 2 GiB.
        while done < len {
            let near = libc::iovec { iov_base: ours.wrapping_add(done).cast(), iov_len: len - done };
            let far = libc::iovec { iov_base: (theirs as usize + done) as *mut _, iov_len: len - done };
            // SAFETY: passed on to the caller.
            match unsafe { call(self.members[usize::from(local)].pid, &near, 1, &far, 1, 0) } {
                moved @ 1.. => done += moved as usize,
                _ => return Err(io::Error::last_os_error()),
            }
        }
        Ok(())
    }
}

impl Host {
    /// Makes the target-assisted copy that this rank has been asked for, if any, and tells whether there was one.
    #[inline(always)]
    pub fn serve_assisted_copy(&self) -> bool {
        self.assist_slot(self.me).poll()
    }

    /// Asks a rank for a target-assisted copy, and tells whether it was made. If not, nothing has been touched.
    /// The `len` bytes are the next of `total` that CMA would otherwise move.
    ///
    /// # Safety
    /// As for [`read`](Self::read) or [`write`](Self::write), and the rank's memory is valid too.
    #[inline]
    pub unsafe fn request_assisted_copy(
        &self,
        local: Local,
        assist: Assist,
        ours: *mut u8,
        theirs: u64,
        (len, total): (usize, usize),
    ) -> bool {
        // Two ranks that access each other by CMA would otherwise never find each other ready.
        self.serve_assisted_copy();
        let record = &self.members[usize::from(local)].assists;
        if len > MOST_ASSISTED || record.skips() {
            return false;
        }
        // SAFETY: passed on to the caller. Two ranks may be asking each other.
        let is_done = unsafe {
            self.assist_slot(local).ask(
                assist,
                ours,
                theirs,
                len,
                assist.patience(total),
                (|| _ = self.serve_assisted_copy(), || self.has_exited(local)),
            )
        };
        if record.note(is_done) == MOST_SKIPPED {
            // So many accesses are worth a sleeper's time.
            self.wake(local);
        }
        is_done
    }
}

/// Lets the descendants of a process reach this one. Under Yama, only its ancestors may otherwise.
pub fn admit_descendants_of(pid: u32) {
    // SAFETY: the call takes only integers. It fails where there is no Yama, and then nothing needs allowing.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(pid), 0, 0, 0) };
}
