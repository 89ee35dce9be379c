//! Starting, cancelling and freeing requests, and generalised requests.

use crate::args::Resolved;
use crate::prelude::*;
use crate::process::runtime;

pub fn start(slot: RequestSlot) -> Result<()> {
    match slot.get().resolve()? {
        Resolved::Plain(request) => Ok(runtime()?.start_request(request)?),
        Resolved::Null => fail!(ERR_REQUEST, "request is MPI_REQUEST_NULL"),
        Resolved::Generalised(_) => fail!(ERR_REQUEST, "request is generalised, not persistent"),
    }
}

pub fn startall(handles: Requests) -> Result<()> {
    handles.slots().try_for_each(start)
}

pub fn cancel(slot: RequestSlot) -> Result<()> {
    let handle = slot.get();
    match handle.resolve()? {
        Resolved::Plain(request) => runtime()?.cancel(request).map_err(|_| handle.stale()),
        _ => handle.generalised()?.ask_to_cancel(),
    }
}

pub fn request_free(slot: RequestSlot) -> Result<()> {
    let handle = slot.get();
    if let Resolved::Plain(request) = handle.resolve()? {
        runtime()?.free(request).map_err(|_| handle.stale())?;
        slot.set_null();
        return Ok(());
    }
    let request = handle.generalised()?.hold();
    slot.set_null();
    request.release(runtime()?)
}

pub fn grequest_start(
    query: Callback,
    free: Callback,
    cancel: Callback,
    state: Address,
) -> Result<Held<Generalised>> {
    let promise = runtime()?.promise(0);
    Object::create(Generalised { promise, query, free, cancel, state, progress: Default::default() })
}

pub fn grequest_complete(handle: RequestHandle) -> Result<()> {
    if let Resolved::Plain(_) = handle.resolve()? {
        fail!(ERR_REQUEST, "request is {:#x}, which MPI_Grequest_start did not give", handle.handle());
    }
    handle.generalised()?.complete(runtime()?)
}
