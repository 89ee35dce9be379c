//! Asks the kernel, AddressSanitizer and valgrind about the program's memory.

use std::ffi::c_void;
use std::hash::{DefaultHasher, Hasher};
use std::ops::ControlFlow;
use std::sync::LazyLock;

use ferry_datatype::Region;
use ferry_transport::{first_unaddressable, is_under_valgrind, mark_filled_elsewhere};

use super::{CallSite, Mistake, Strict};

const PIECE: usize = 64 << 10;

type IsPoisoned = unsafe extern "C" fn(*const u8, usize) -> *const u8;

static ASAN: LazyLock<Option<IsPoisoned>> = LazyLock::new(|| {
    // SAFETY: the symbol is null, or else AddressSanitizer's function of that type.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"__asan_region_is_poisoned".as_ptr());
        std::mem::transmute::<*mut c_void, Option<IsPoisoned>>(symbol)
    }
});

impl Strict<'_> {
    /// Under a memory checker, checks that all of a buffer is allocated.
    pub(super) fn check_size(self, site: &CallSite, buffer: &Region) {
        let checker = match *ASAN {
            Some(_) => "AddressSanitizer",
            None if is_under_valgrind() => "valgrind",
            None => return,
        };
        let mut before = 0;
        let found = buffer.try_for_each_run(0, buffer.len(), |start, len| {
            // SAFETY: it reads only the sanitizer's own records.
            let bad = ASAN.map_or_else(|| first_unaddressable(start, len), |ask| unsafe { ask(start, len) });
            if !bad.is_null() {
                return ControlFlow::Break(before + bad.addr().wrapping_sub(start.addr()).min(len));
            }
            before += len;
            ControlFlow::Continue(())
        });
        if let ControlFlow::Break(good) = found {
            let part = format!("names {} bytes, and {checker} finds only the first {good}", buffer.len());
            let mistake = Mistake::new(
                "a buffer is smaller than its count and datatype",
                "lower the count, correct the datatype, or allocate more",
            );
            self.report(mistake.row(self.0.rank(), site, part));
        }
    }

    /// Checks the memory that the calling thread is about to put in a window.
    pub fn check_window_memory(self, base: usize, size: usize) {
        let site = CallSite::here();
        if is_mapped(base, size) {
            // SAFETY: no byte of it is touched.
            return self
                .check_size(&site, &unsafe { Region::bytes(std::ptr::without_provenance_mut(base), size) });
        }
        let mistake = Mistake::new(
            "a window is over memory that is not mapped",
            "give the address and the size in bytes of memory that the rank has allocated",
        );
        self.report(mistake.row(self.0.rank(), &site, format!("exposes {size} bytes at {base:#x}")));
    }
}

/// A hash of a buffer's bytes. `None` if it is contiguous and no longer mapped.
pub(super) fn checksum(buffer: &Region) -> Option<u64> {
    if buffer.as_contiguous().is_some_and(|start| !is_mapped(start.addr(), buffer.len())) {
        return None;
    }
    hash_pieces(buffer.len(), |offset, piece| {
        buffer.pack(offset, piece);
        true
    })
}

/// Like [`checksum`], for memory that may have pages that cannot be read.
pub(super) fn careful_checksum(start: usize, len: usize) -> Option<u64> {
    hash_pieces(len, |offset, piece| {
        let to = libc::iovec { iov_base: piece.as_mut_ptr().cast(), iov_len: piece.len() };
        let from = libc::iovec { iov_base: (start + offset) as *mut c_void, iov_len: piece.len() };
        // SAFETY: it writes only the piece, and the kernel checks what it reads.
        unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) == piece.len() as isize }
    })
}

fn hash_pieces(len: usize, mut fill: impl FnMut(usize, &mut [u8]) -> bool) -> Option<u64> {
    let (mut hasher, mut room) = (DefaultHasher::new(), vec![0; len.min(PIECE)]);
    for offset in (0..len).step_by(PIECE) {
        let piece = &mut room[..PIECE.min(len - offset)];
        fill(offset, piece).then_some(())?;
        // Programs may send bytes that they never set.
        mark_filled_elsewhere(piece.as_ptr(), piece.len());
        hasher.write(piece);
    }
    Some(hasher.finish())
}

fn is_mapped(start: usize, len: usize) -> bool {
    const PAGES: usize = 4096;
    let (page, mut resident) = (rustix::param::page_size(), [0_u8; PAGES]);
    let Some(end) = start.checked_add(len) else { return false };
    let has_hole = |at: usize| {
        // SAFETY: it writes one byte for each of at most so many pages.
        let status = unsafe { libc::mincore(at as _, (end - at).min(PAGES * page), resident.as_mut_ptr()) };
        status != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM)
    };
    len == 0 || !(start / page * page..end).step_by(PAGES * page).any(has_hole)
}
