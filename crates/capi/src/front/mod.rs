//! The engine's side of the fronts.
//!
//! A front is a small library with one ABI's soname and symbols. Each of its functions is a stub that jumps through
//! that ABI's table here, so all the fronts in a process share one MPI. `ferry-generator` writes them.

mod elf;
mod rebind;
mod trampoline;

pub(crate) use rebind::watch_callers;

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::{self, ALL, Handle};
use crate::args::{Address, RELAYS, Relay};
use crate::entries::{FINGERPRINT, FUNCTIONS};
use crate::error::Error;
use crate::objects::{Errhandler, Keyval, Object, Op};
use crate::process;
use crate::raise::{Scope, raise};

/// An ABI, by its place in [`ALL`].
type AbiNumber = usize;

/// The bytes from one stub to the next.
const STUB_SIZE: usize = 32;

/// The address of each loaded front's first stub.
static STUBS: [AtomicUsize; ALL.len()] = [const { AtomicUsize::new(0) }; _];

/// A front's constructor calls it.
///
/// # Safety
/// `handles` is a list that ends with a zero.
#[unsafe(no_mangle)]
unsafe extern "C" fn ferry_attach(abi: AbiNumber, fingerprint: u64, stubs: usize, handles: *const i64) {
    if fingerprint != FINGERPRINT {
        let fix = "put only one install's lib folder on the loader's path";
        process::abort(1, &format!("this process has loaded libraries of two versions of Ferry; {fix}"));
    }
    // SAFETY: the caller's contract.
    ALL[abi].load((0..).map(|at| unsafe { *handles.add(at) }).take_while(|handle| *handle != 0).fuse());
    STUBS[abi].store(stubs, Relaxed);
    if ALL.iter().filter(|abi| abi.is_loaded()).count() > 1 {
        rebind::watch_bindings();
    }
}

/// What a front calls for an extension that Ferry lacks.
///
/// # Safety
/// `call` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn ferry_unsupported(abi: AbiNumber, call: *const c_char) -> c_int {
    let error = Error::new(abi::ERR_UNSUPPORTED_OPERATION, "Ferry does not implement this function".into());
    // SAFETY: the caller's contract.
    raise(error, &unsafe { CStr::from_ptr(call) }.to_string_lossy(), Scope::None, ALL[abi])
}

/// Gives a relay to an operation, an error handler or an attribute key that the program made. Their handles are the
/// same in every ABI, and differ between kinds. Any other handle is ignored, since its creation has raised an error.
#[unsafe(no_mangle)]
extern "C" fn ferry_relay(
    handle: Handle,
    functions: &[Address; RELAYS],
    state: Address,
    release: Option<extern "C" fn(Address)>,
) {
    let relay = Relay { functions: *functions, state, release };
    if let Some(Op::User { relay: slot, .. }) = Object::<Op>::find_made(handle).map(|op| &**op) {
        slot.fill(relay);
    } else if let Some(Errhandler::User { relay: slot, .. }) =
        Object::<Errhandler>::find_made(handle).map(|it| &**it)
    {
        slot.fill(relay);
    } else if let Some(key) = Object::<Keyval>::find_made(handle) {
        key.relay.fill(relay);
    }
}

/// The address of a function's stub in an ABI's front.
fn stub(abi: AbiNumber, function: usize) -> usize {
    STUBS[abi].load(Relaxed) + function * STUB_SIZE
}

/// The function whose stub is at this address in an ABI's front.
fn function_at(abi: AbiNumber, address: usize) -> Option<usize> {
    let offset = address.checked_sub(STUBS[abi].load(Relaxed))?;
    Some(offset / STUB_SIZE).filter(|function| *function < FUNCTIONS && offset % STUB_SIZE == 0)
}
