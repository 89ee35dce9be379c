//! PMIx, through the launcher's or the system's libpmix.
//!
//! Safety: the types of `pmix_abi` have the layouts of `pmix_common.h`,
//! and the functions have the signatures of `pmix.h`. The library is never unloaded, since it keeps a
//! thread. Its calls are thread-safe, and none keeps a pointer that it is given.

use std::ffi::{CStr, CString, c_char, c_int};
use std::{fs, mem, ptr, slice};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::client::{PmiClient, RankInfo, is_set};
use super::pmix_abi::*;
use crate::client::Error;
use crate::sys;

const SONAME: &str = "libpmix.so.2";

struct Pmix {
    me: Proc,
    size: u32,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Proc, usize) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

pub(super) fn is_invited() -> bool {
    is_set("PMIX_NAMESPACE") && is_set("PMIX_RANK")
}

pub(super) fn join() -> Result<(Box<dyn PmiClient>, RankInfo), Error> {
    let server = server();
    // The server's own copy is sure to understand it.
    let library = server.iter().flat_map(|(_, path)| open(path)).next().map_or_else(|| open(SONAME), Ok);
    let (init, mut pmix) = library.and_then(resolve).map_err(|error| {
        Error(format!(
            "the launcher speaks PMIx, but {error}. Put {SONAME} on LD_LIBRARY_PATH, or use srun --mpi=pmi2 or Ferry's mpiexec"
        ))
    })?;
    // SAFETY: see the top of the module.
    let status = sys::with_signals_blocked(|| unsafe { init(&mut pmix.me, ptr::null(), 0) });
    pmix.check("PMIx_Init", status)?;
    let number =
        |key, rank| pmix.fetch(key, rank).and_then(|bytes| Some(u32::from_ne_bytes(bytes.try_into().ok()?)));
    let size =
        number(JOB_SIZE, RANK_WILDCARD).ok_or_else(|| Error("PMIx does not give the job's size".into()))?;
    let info = RankInfo {
        rank: pmix.me.rank,
        size,
        app_number: number(APPNUM, pmix.me.rank).unwrap_or(0),
        universe_size: number(UNIV_SIZE, RANK_WILDCARD).unwrap_or(size),
        launcher_pid: Some(server.map_or(std::os::unix::process::parent_id(), |(pid, _)| pid))
            .filter(|&pid| pid > 1),
    };
    Ok((Box::new(Pmix { size, ..pmix }), info))
}

/// The nearest ancestor that has libpmix loaded, and that library's path.
fn server() -> Option<(u32, String)> {
    sys::ancestors().find_map(|pid| {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).ok()?;
        let line = maps.lines().find(|line| line.contains(&format!("/{SONAME}")))?;
        Some((pid, line[line.find('/')?..].to_owned()))
    })
}

fn open(name: &str) -> Result<Library, libloading::Error> {
    // SAFETY: libpmix's initialisers have no preconditions. Its plug-ins need its symbols to be global.
    unsafe { Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL) }
}

type Init = unsafe extern "C" fn(*mut Proc, *const Info, usize) -> c_int;

fn resolve(library: Library) -> Result<(Init, Pmix), libloading::Error> {
    let library = mem::ManuallyDrop::new(library);
    // SAFETY: see the top of the module.
    unsafe {
        let pmix = Pmix {
            me: Proc { nspace: [0; 256], rank: 0 },
            size: 0,
            put: *library.get(b"PMIx_Put")?,
            commit: *library.get(b"PMIx_Commit")?,
            fence: *library.get(b"PMIx_Fence")?,
            get: *library.get(b"PMIx_Get")?,
            finalize: *library.get(b"PMIx_Finalize")?,
            abort: *library.get(b"PMIx_Abort")?,
            error_string: *library.get(b"PMIx_Error_string")?,
        };
        Ok((*library.get(b"PMIx_Init")?, pmix))
    }
}

impl Pmix {
    fn check(&self, call: &str, status: c_int) -> Result<(), Error> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: it returns a static string for every status.
        let name = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(Error(format!("{call} failed: {}", name.to_string_lossy())))
    }

    /// The bytes of a byte object or of a 32-bit number, if this host already has them.
    fn fetch(&self, key: &CStr, rank: u32) -> Option<Vec<u8>> {
        let mut value = ptr::null_mut();
        // SAFETY: see the top of the module. On success `value` is ours, and it and its bytes come from `malloc`.
        unsafe {
            let status =
                (self.get)(&Proc { rank, ..self.me }, key.as_ptr(), &Info::flag(IMMEDIATE), 1, &mut value);
            let found = value.as_ref().filter(|_| status == SUCCESS)?;
            let bytes = match found.kind {
                UINT32 => Some(found.data.number.to_ne_bytes().to_vec()),
                BYTE_OBJECT => {
                    let Bytes { start, length } = found.data.bytes;
                    let bytes = (!start.is_null()).then(|| slice::from_raw_parts(start, length).to_vec());
                    libc::free(start.cast_mut().cast());
                    bytes
                }
                _ => None,
            };
            libc::free(value.cast());
            bytes
        }
    }
}

/// A value travels with one more byte, since an empty one may not arrive.
impl PmiClient for Pmix {
    fn put(&self, key: &str, value: &[u8]) -> Result<(), Error> {
        let padded = [value, &[0]].concat();
        let value = Value {
            kind: BYTE_OBJECT,
            data: Data { bytes: Bytes { start: padded.as_ptr(), length: padded.len() } },
        };
        // SAFETY: see the top of the module.
        self.check("PMIx_Put", unsafe { (self.put)(GLOBAL, c_key(key).as_ptr(), &value) })
    }

    fn fence(&self) -> Result<(), Error> {
        // SAFETY: see the top of the module.
        self.check("PMIx_Commit", unsafe { (self.commit)() })?;
        let everyone = Proc { rank: RANK_WILDCARD, ..self.me };
        // SAFETY: see the top of the module.
        self.check("PMIx_Fence", unsafe { (self.fence)(&everyone, 1, &Info::flag(COLLECT_DATA), 1) })
    }

    fn get(&self, key: &str, owner: u32) -> Result<Option<Vec<u8>>, Error> {
        let key = c_key(key);
        let padded = [owner].into_iter().chain(0..self.size).find_map(|rank| self.fetch(&key, rank));
        Ok(padded.and_then(|mut value| value.pop().map(|_| value)))
    }

    fn finalize(&self) -> Result<(), Error> {
        // SAFETY: see the top of the module.
        self.check("PMIx_Finalize", unsafe { (self.finalize)(ptr::null(), 0) })
    }

    fn abort(&self, status: u8) {
        // SAFETY: see the top of the module. No processes named means the whole job.
        unsafe { (self.abort)(status.into(), c"aborted".as_ptr(), ptr::null(), 0) };
    }
}

fn c_key(key: &str) -> CString {
    CString::new(key).unwrap_or_default()
}
