//! The arguments that the generated checkers show to `--strict`, for the functions that have no twin.

use std::cell::RefCell;

use ferry_runtime::strict::{Buffers, CallSite, declare_types, forget_types};

use super::checks;
use crate::hook;
use crate::prelude::*;

thread_local! {
    /// The [local buffers](local_buffer) of the thread's call, for its request.
    static BUFFERS: RefCell<Buffers> = const { RefCell::new(Buffers { read: Vec::new(), written: Vec::new() }) };
}

#[inline]
pub(crate) fn collective_buffers(is_written: bool, buffers: &impl hook::Buffers) {
    if hook::is_strict() {
        declare_types(is_written, buffers.all().iter().map(|data| data.datatype().layout.clone()));
    }
}

#[inline]
pub(crate) fn reduction_type(datatype: &Object<Type>) {
    if hook::is_strict() {
        declare_types(true, [datatype.layout.clone()].into_iter());
    }
}

/// A buffer that is used whatever the other arguments are: a file's, or one to pack.
#[inline]
pub(crate) fn local_buffer(is_written: bool, data: &Data) {
    if hook::is_strict() {
        let buffers = if is_written { writing(data) } else { reading(data) };
        checks().check_buffers(&CallSite::here(), &buffers);
        let _ = BUFFERS.try_with(|kept| kept.replace(buffers));
    }
}

/// Call it once a new request has been stored.
#[inline]
pub(crate) fn new_request(slot: impl FnOnce() -> Option<RequestSlot>) {
    if hook::is_strict()
        && let Some(slot) = slot()
        && let Some(request) = slot.get().plain()
    {
        checks().note_variable(request, slot.address(), BUFFERS.try_with(RefCell::take).unwrap_or_default());
    }
}

pub(super) fn forget() {
    forget_types();
    let _ = BUFFERS.try_with(RefCell::take);
}

pub(super) fn reading(data: &Data) -> Buffers {
    Buffers { read: vec![data.region()], written: Vec::new() }
}

pub(super) fn writing(data: &Data) -> Buffers {
    Buffers { read: Vec::new(), written: vec![data.region()] }
}
