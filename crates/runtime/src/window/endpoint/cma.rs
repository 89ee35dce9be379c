//! Accesses to another process of this host by CMA (`process_vm_readv`, `process_vm_writev`), or, unless they are
//! long, by target-assisted copy.
//!
//! `theirs` always describes memory that the target has exposed, at its addresses there.

use std::io;
use std::mem::MaybeUninit;
use std::ops::ControlFlow::{Break, Continue};

use ferry_datatype::{Basic, Kernel, Region};
use ferry_transport::{Assist, Local, MOST_ASSISTED};

use crate::Runtime;
use crate::window::control::{Controls, Slot};
use crate::window::update::{GRAIN, PIECE, Update};

// An update may be cut after each assisted piece, and its own pieces are written back whole or not at all.
const _: () = assert!(MOST_ASSISTED.is_multiple_of(GRAIN) && PIECE <= MOST_ASSISTED);

/// Beyond this, CMA's single copy wins.
const LONGEST_ASSISTED: usize = 128 << 10;

/// The way to one process.
#[derive(Clone, Copy)]
pub(super) struct Cma<'a> {
    pub runtime: &'a Runtime,
    pub local: Local,
}

/// Whether the kernel now denies permission, as it does once the target is no longer dumpable.
pub(super) fn is_denial(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EPERM | libc::EACCES | libc::ENOSYS))
}

impl Cma<'_> {
    /// Reads as many bytes as `ours` has, from `offset` in `theirs`.
    #[inline]
    pub fn read(self, theirs: &Region, offset: usize, ours: &Region) -> io::Result<()> {
        let done = self.assist_copy(Assist::Read, ours, theirs, offset);
        // Those bytes came through memory where this rank may have put undefined ones before.
        ours.for_each_run(0, done, |start, len| ferry_transport::mark_filled_elsewhere(start, len));
        if done == ours.len() {
            return Ok(());
        }
        // SAFETY: it is given only memory that `ours` vouches for, or a stage.
        let read =
            |at, to, len| unsafe { self.runtime.host().read_runs(self.local, theirs, offset + at, to, len) };
        match ours.as_contiguous() {
            Some(to) => read(done, to.wrapping_add(done), ours.len() - done),
            None => in_stages(ours.len(), |at, stage| {
                read(at, stage.as_mut_ptr().cast(), stage.len())?;
                // SAFETY: the read filled it.
                ours.unpack(at, unsafe { stage.assume_init_ref() });
                Ok(())
            }),
        }
    }

    /// Writes all of `ours`, at `offset` in `theirs`.
    #[inline]
    pub fn write(self, ours: &Region, theirs: &Region, offset: usize) -> io::Result<()> {
        let done = self.assist_copy(Assist::Write, ours, theirs, offset);
        if done == ours.len() {
            return Ok(());
        }
        // SAFETY: as in `read`, and the target has exposed its memory.
        let write = |at, from, len| unsafe {
            self.runtime.host().write_runs(self.local, from, theirs, offset + at, len)
        };
        match ours.as_contiguous() {
            Some(from) => write(done, from.wrapping_add(done).cast_const(), ours.len() - done),
            None => in_stages(ours.len(), |at, stage| {
                ours.pack_uninit(at, stage);
                write(at, stage.as_ptr().cast(), stage.len())
            }),
        }
    }

    /// Applies an update to the first `len` packed bytes of `theirs`, each element atomically.
    ///
    /// `done` counts the bytes updated. A piece is written back by one system call, which a denial stops as a whole,
    /// so after one the rest of the update can go another way.
    #[inline(never)]
    pub fn update(
        self,
        (controls, slot): (Controls<'_>, Slot),
        (theirs, len): (&Region, usize),
        (update, kernel, element): (Update<'_>, Kernel, Option<Basic>),
        done: &mut usize,
    ) -> io::Result<()> {
        let mut stage = [MaybeUninit::<u8>::uninit(); PIECE];
        while *done < len {
            let (at, piece) = (*done, one_call(theirs, *done, PIECE.min(len - *done)));
            let _excluded = controls.exclude(slot).ok_or(io::ErrorKind::Interrupted)?;
            if let Some(assisted) =
                element.and_then(|element| self.assist_update(update, element, theirs, at))
            {
                *done += assisted;
                continue;
            }
            // SAFETY: the region is used only by the read, which fills it.
            let elements = unsafe {
                self.read(theirs, at, &Region::bytes(stage.as_mut_ptr().cast(), piece))?;
                stage[..piece].assume_init_mut()
            };
            let mut written = Ok(());
            update.apply_to_bytes(at, elements, kernel, |changed| {
                // SAFETY: the region is used only by the write, which reads it.
                let changed = unsafe { Region::bytes(changed.as_ptr().cast_mut(), changed.len()) };
                written = self.write(&changed, theirs, at);
                written.is_ok()
            });
            written?;
            *done += piece;
        }
        Ok(())
    }

    /// Asks the target to accumulate the next piece of an update that fetches nothing, and gives its length.
    fn assist_update(self, update: Update<'_>, element: Basic, theirs: &Region, at: usize) -> Option<usize> {
        let operand = update.operand.as_contiguous().filter(|_| update.result.is_none())?;
        let len = MOST_ASSISTED.min(update.operand.len() - at);
        // SAFETY: the piece lies in the operand, and is only read.
        let piece = unsafe { Region::bytes(operand.add(at), len) };
        self.ask_target(
            Assist::Accumulate(update.operation, element),
            &piece,
            theirs,
            at,
            update.operand.len() - at,
        )
        .then_some(len)
    }

    /// Asks the target to copy a piece at a time, for as long as it answers. Gives the bytes that it copied.
    #[inline(always)]
    fn assist_copy(self, assist: Assist, ours: &Region, theirs: &Region, offset: usize) -> usize {
        let (len, mut done) = (ours.len(), 0);
        while let Some(start) = ours.as_contiguous().filter(|_| done < len && len <= LONGEST_ASSISTED) {
            // SAFETY: the piece lies in `ours`.
            let piece = unsafe { Region::bytes(start.add(done), MOST_ASSISTED.min(len - done)) };
            if !self.ask_target(assist, &piece, theirs, offset + done, len - done) {
                break;
            }
            done += piece.len();
        }
        done
    }

    /// Tries a target-assisted copy. Where ranks take turns on a processor, the target is not there to answer.
    #[inline(always)]
    fn ask_target(self, assist: Assist, ours: &Region, theirs: &Region, offset: usize, total: usize) -> bool {
        let (host, len) = (self.runtime.host(), ours.len());
        let Some((ours, theirs)) = ours.as_contiguous().zip(theirs.as_contiguous()) else { return false };
        // SAFETY: `ours` vouches for this side, and the target has exposed the other.
        !self.runtime.is_crowded()
            && unsafe {
                host.request_assisted_copy(
                    self.local,
                    assist,
                    ours,
                    (theirs as usize + offset) as u64,
                    (len, total),
                )
            }
    }
}

/// How many of the `len` packed bytes at `offset` one system call can move, in whole elements.
fn one_call(theirs: &Region, offset: usize, len: usize) -> usize {
    const MOST_RUNS: usize = libc::UIO_MAXIOV as usize;
    if len <= MOST_RUNS || theirs.as_contiguous().is_some() {
        return len;
    }
    let (mut runs, mut bytes) = (0, 0);
    let _ = theirs.try_for_each_run(offset, len, |_, len| {
        (runs, bytes) = (runs + 1, bytes + len);
        if runs < MOST_RUNS { Continue(()) } else { Break(()) }
    });
    if bytes == len { len } else { bytes / GRAIN * GRAIN }
}

/// Calls `step` with the offset of each piece of `len` bytes, and room for that piece.
#[inline(never)]
fn in_stages(
    len: usize,
    mut step: impl FnMut(usize, &mut [MaybeUninit<u8>]) -> io::Result<()>,
) -> io::Result<()> {
    let mut stage = [MaybeUninit::uninit(); PIECE];
    (0..len).step_by(PIECE).try_for_each(|at| step(at, &mut stage[..PIECE.min(len - at)]))
}
