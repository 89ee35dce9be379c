//! What the loader knows of an address.

use std::ffi::{CStr, OsStr, OsString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;

use super::Site;

/// `dladdr1`'s request for the `link_map`.
const RTLD_DL_LINKMAP: i32 = 2;

/// A call instruction.
pub(super) struct Caller {
    /// The exported function that holds it, if one does.
    pub symbol: Option<String>,
    pub file: OsString,
    /// Within the file.
    pub address: u64,
}

/// The start of the loader's record of a loaded file, as in `link.h`.
#[repr(C)]
struct LinkMap {
    shift: usize,
    name: *const c_char,
}

impl Caller {
    pub fn of(return_address: usize) -> Option<Self> {
        // A return address may belong to the next line, or even to the next function.
        let address = return_address.checked_sub(1)?;
        // SAFETY: all zeros is a valid `Dl_info`. A call that succeeds gives the loader's own record and strings, which
        // last while the code is loaded.
        let (symbol, shift, file) = unsafe {
            let (mut info, mut map) = (std::mem::zeroed::<libc::Dl_info>(), std::ptr::null_mut::<c_void>());
            if libc::dladdr1(std::ptr::without_provenance(address), &mut info, &mut map, RTLD_DL_LINKMAP) == 0
            {
                return None;
            }
            let map = map.cast::<LinkMap>().as_ref()?;
            let text = |start: *const c_char| (!start.is_null()).then(|| CStr::from_ptr(start));
            (text(info.dli_sname), map.shift, text(map.name)?.to_bytes())
        };
        let file = match file {
            [] => std::env::current_exe(),
            name => std::path::absolute(OsStr::from_bytes(name)),
        };
        let symbol = symbol.map(|symbol| symbol.to_string_lossy().into());
        Some(Self { symbol, file: file.ok()?.into(), address: address.wrapping_sub(shift) as u64 })
    }

    pub fn site(self) -> Site {
        Site::Code { file: self.file, address: self.address }
    }
}
