//! Accumulates into window memory that this process can load and store.

use std::mem::MaybeUninit;

use ferry_datatype::{Basic, Kernel, Region};

use super::control::{Controls, Slot};
use super::update::{PIECE, Update};

/// Applies an update to the `len` packed bytes at `offset` in `theirs`, each element atomically.
///
/// `theirs` must lie in the mapped part of the rank at `slot`.
pub(super) fn update(
    (controls, slot): (Controls<'_>, Slot),
    (theirs, offset, len): (&Region, usize, usize),
    element: Option<Basic>,
    update: Update<'_>,
    kernel: Kernel,
) {
    let Some(start) = theirs.as_contiguous().map(|start| start as usize + offset) else {
        return update_scattered((controls, slot), (theirs, offset, len), update, kernel);
    };
    if update.fits_word(start, len) {
        // SAFETY: the word is in the window, and mapped.
        return controls.update_word(slot, || unsafe { update.apply_to_word(start, len, element, kernel) });
    }
    for at in (0..len).step_by(PIECE) {
        let Some(_excluded) = controls.exclude(slot) else { return };
        // SAFETY: the bytes are in the window, and mapped. The standard lets only other updates conflict.
        let elements =
            unsafe { std::slice::from_raw_parts_mut((start + at) as *mut u8, PIECE.min(len - at)) };
        update.apply_to_bytes(at, elements, kernel, |_| true);
    }
}

#[inline(never)]
fn update_scattered(
    (controls, slot): (Controls<'_>, Slot),
    (theirs, offset, len): (&Region, usize, usize),
    update: Update<'_>,
    kernel: Kernel,
) {
    let mut stage = [MaybeUninit::uninit(); PIECE];
    for at in (0..len).step_by(PIECE) {
        let Some(_excluded) = controls.exclude(slot) else { return };
        let stage = &mut stage[..PIECE.min(len - at)];
        theirs.pack_uninit(offset + at, stage);
        // SAFETY: it was just filled.
        update.apply_to_bytes(at, unsafe { stage.assume_init_mut() }, kernel, |changed| {
            theirs.unpack(offset + at, changed);
            true
        });
    }
}
