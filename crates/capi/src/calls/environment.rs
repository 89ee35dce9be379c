//! Versions, the clock, the host and memory.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use crate::prelude::*;

/// What `MPI_Alloc_mem` has given out, so that `MPI_Free_mem` can refuse anything else.
static ALLOCATED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

pub fn get_version(caller: &Abi) -> Result<(i32, i32)> {
    Ok((caller.constants.version, caller.constants.subversion))
}

pub fn get_library_version(caller: &Abi) -> Result<String> {
    Ok(format!(
        "Ferry {}, MPI {}.{}, {}",
        env!("CARGO_PKG_VERSION"),
        abi::VERSION,
        abi::SUBVERSION,
        caller.name
    ))
}

pub fn get_processor_name() -> Result<OsString> {
    Ok(host_name())
}

/// Ranks on one host share this clock.
pub fn wtime() -> f64 {
    seconds(clock_gettime(ClockId::Monotonic))
}

pub fn wtick() -> f64 {
    seconds(clock_getres(ClockId::Monotonic))
}

pub fn alloc_mem(size: usize, hints: &Hints) -> Result<Address> {
    const CACHE_LINE: usize = 64;
    let alignment = least_alignment(hints)?.max(CACHE_LINE);
    let mut base = std::ptr::null_mut();
    // SAFETY: `base` is a place for one pointer.
    if unsafe { libc::posix_memalign(&mut base, alignment, size.max(1)) } != 0 {
        fail!(ERR_NO_MEM, "size is {size}, which is more memory than can be had");
    }
    lock(&ALLOCATED).insert(base as usize);
    Ok(Address(base))
}

pub fn free_mem(base: Buffer) -> Result<()> {
    let Address(base) = base.address();
    if !base.is_null() && !lock(&ALLOCATED).remove(&(base as usize)) {
        fail!(ERR_BASE, "base is {base:p}, which MPI_Alloc_mem did not give or which has been freed");
    }
    // SAFETY: it is null, or came from `posix_memalign` and has not been freed.
    unsafe { libc::free(base) };
    Ok(())
}

/// Level 2 asks a profiler to flush its buffers, and leaves it on or off.
pub fn pcontrol(level: i32) -> Result<()> {
    if let Some(runtime) = crate::process::started_runtime().filter(|_| level != 2) {
        runtime.set_profiling(level != 0);
    }
    Ok(())
}

pub(crate) fn host_name() -> OsString {
    OsStr::from_bytes(rustix::system::uname().nodename().to_bytes()).into()
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

pub(crate) fn least_alignment(hints: &Hints) -> Result<usize> {
    let key = "mpi_minimum_memory_alignment";
    match hints.text(key).map(|text| (text, text.parse::<usize>())) {
        None => Ok(1),
        Some((_, Ok(alignment))) if alignment.is_power_of_two() => Ok(alignment),
        Some((text, _)) => fail!(ERR_INFO_VALUE, "{key} is {text:?}, but must be a power of two"),
    }
}

pub fn get_hw_resource_info() -> Result<Hints> {
    let mut hints = Hints::default();
    for (name, is_confined) in ferry_runtime::hardware_resources() {
        hints.set(name, is_confined.to_string());
    }
    Ok(hints)
}
