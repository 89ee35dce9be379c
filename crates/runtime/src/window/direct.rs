//! Accesses that this rank makes by itself, to memory that it has mapped or reaches by cross-memory calls.
//!
//! `theirs` is always a region from [`Window::locate`], so it lies in the window. Both regions of a copy have the
//! same length.

use std::io;
use std::mem::MaybeUninit;

use ferry_datatype::{Basic, Kernel, Region};
use ferry_protocol::Access;
use ferry_transport::Local;

use super::update::GRAIN;
use super::{Path, Update, Window};
use crate::{Error, ErrorClass, Result};

/// How much is staged at once, and how much is updated before other origins get a turn.
const PIECE: usize = 64 * GRAIN;

impl Window {
    /// Reads as many bytes as `ours` has, from `offset` in `theirs`.
    #[inline]
    pub(super) fn read_across(
        &self,
        rank: u32,
        local: Local,
        theirs: &Region,
        offset: usize,
        ours: &Region,
    ) -> Result<()> {
        if self.by_favour(local, Access::Read, ours, theirs, offset) {
            // The bytes came through memory where this rank may have put undefined ones before.
            ours.for_each_run(0, ours.len(), |start, len| ferry_transport::mark_filled_elsewhere(start, len));
            return Ok(());
        }
        // SAFETY: it is given only memory that `ours` vouches for, or a stage.
        let read =
            |at, to, len| unsafe { self.runtime().host().read_runs(local, theirs, offset + at, to, len) };
        let done = match ours.as_contiguous() {
            Some(to) => read(0, to, ours.len()),
            None => in_stages(ours.len(), |at, stage| {
                read(at, stage.as_mut_ptr().cast(), stage.len())?;
                // SAFETY: the read filled it.
                ours.unpack(at, unsafe { stage.assume_init_ref() });
                Ok(())
            }),
        };
        done.map_err(|error| unreachable_memory(rank, &error))
    }

    /// Writes all of `ours`, at `offset` in `theirs`.
    #[inline]
    pub(super) fn write_across(
        &self,
        rank: u32,
        local: Local,
        ours: &Region,
        theirs: &Region,
        offset: usize,
    ) -> Result<()> {
        if ours.is_empty() || self.by_favour(local, Access::Write, ours, theirs, offset) {
            return Ok(());
        }
        // SAFETY: as in `read_across`, and the target has offered its memory.
        let write = |at, from, len| unsafe {
            self.runtime().host().write_runs(local, from, theirs, offset + at, len)
        };
        let done = match ours.as_contiguous() {
            Some(from) => write(0, from.cast_const(), ours.len()),
            None => in_stages(ours.len(), |at, stage| {
                ours.pack_uninit(at, stage);
                write(at, stage.as_ptr().cast(), stage.len())
            }),
        };
        done.map_err(|error| unreachable_memory(rank, &error))
    }

    /// Applies an update to the `len` packed bytes at `offset` in `theirs`, each element atomically.
    pub(super) fn apply(
        &self,
        rank: u32,
        (theirs, offset, len): (&Region, usize, usize),
        element: Option<Basic>,
        update: Update<'_>,
        kernel: Kernel,
    ) -> Result<()> {
        let target = self.target(rank);
        let seat = target.seat.expect("a direct path leads to a host-mate");
        let Some(start) = theirs.as_contiguous().filter(|_| target.path == Path::Mapped) else {
            return self.apply_staged(rank, seat, (theirs, offset, len), update, kernel);
        };
        let start = start as usize + offset;
        if update.fits_word(start, len) {
            // SAFETY: the word is in the window, and mapped.
            self.block.update_word(seat, || unsafe { update.apply_to_word(start, len, element, kernel) });
            return Ok(());
        }
        for at in (0..len).step_by(PIECE) {
            let _excluded = self.block.exclude(seat);
            // SAFETY: the bytes are in the window, and mapped. The standard lets only other updates conflict.
            let elements =
                unsafe { std::slice::from_raw_parts_mut((start + at) as *mut u8, PIECE.min(len - at)) };
            update.apply_to_bytes(at, elements, kernel);
        }
        Ok(())
    }

    /// Where ranks take turns on a processor, the target is not there to answer.
    #[inline(always)]
    fn by_favour(&self, local: Local, access: Access, ours: &Region, theirs: &Region, offset: usize) -> bool {
        let (runtime, len) = (self.runtime(), ours.len());
        let Some((ours, theirs)) = ours.as_contiguous().zip(theirs.as_contiguous()) else { return false };
        // SAFETY: `ours` vouches for this side, and the target has offered the other.
        !runtime.is_crowded()
            && unsafe {
                runtime.host().ask_favour(local, access, ours, (theirs as usize + offset) as u64, len)
            }
    }

    fn apply_staged(
        &self,
        rank: u32,
        seat: Local,
        (theirs, offset, len): (&Region, usize, usize),
        update: Update<'_>,
        kernel: Kernel,
    ) -> Result<()> {
        let path = self.target(rank).path;
        in_stages(len, |at, stage| {
            // SAFETY: each use of it ends before the stage is next borrowed.
            let region_of = |stage: &mut [MaybeUninit<u8>]| unsafe {
                Region::bytes(stage.as_mut_ptr().cast(), stage.len())
            };
            let _excluded = self.block.exclude(seat);
            match path {
                Path::Cross(local) => {
                    self.read_across(rank, local, theirs, offset + at, &region_of(stage))?
                }
                _ => theirs.pack_uninit(offset + at, stage),
            }
            // SAFETY: it was just filled.
            let elements = unsafe { stage.assume_init_mut() };
            let changed = update.apply_to_bytes(at, elements, kernel);
            match path {
                Path::Cross(local) => {
                    self.write_across(rank, local, &region_of(&mut stage[..changed]), theirs, offset + at)?;
                }
                _ => theirs.unpack(offset + at, &elements[..changed]),
            }
            Ok(())
        })
    }
}

/// Calls `step` with the offset of each piece of `len` bytes, and room for that piece.
#[inline(never)]
fn in_stages<E>(
    len: usize,
    mut step: impl FnMut(usize, &mut [MaybeUninit<u8>]) -> Result<(), E>,
) -> Result<(), E> {
    let mut stage = [MaybeUninit::uninit(); PIECE];
    (0..len).step_by(PIECE).try_for_each(|at| step(at, &mut stage[..PIECE.min(len - at)]))
}

#[cold]
#[inline(never)]
fn unreachable_memory(rank: u32, error: &io::Error) -> Error {
    let message = format!(
        "cannot copy to or from the window of target rank {rank}: {error}; \
         check that its memory and the origin's buffer are still allocated"
    );
    Error::new(ErrorClass::Other, message)
}
