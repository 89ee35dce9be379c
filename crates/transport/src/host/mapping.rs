//! The one memory file that a host's ranks share, and views of its parts.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;

use rustix::fs::{FallocateFlags, MemfdFlags};
use rustix::mm::{Advice, MapFlags, ProtFlags};
use rustix::process::Resource;

/// A `memfd`. It has no name, so it ends with the last rank, and the size of `/dev/shm` does not bound it.
/// It is sparse: only pages that are touched take memory.
pub struct MemoryFile(OwnedFd);

/// Part of the file, mapped until this is dropped. It starts on a page, and starts as zeroes.
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it hands out only a raw pointer, and unmapping is allowed from any thread.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

/// A type that may live in shared memory.
///
/// # Safety
/// All zeroes is a valid value, and it changes only through atomics or cells.
pub unsafe trait Shareable: Sync {}

impl MemoryFile {
    pub fn create() -> io::Result<Self> {
        Ok(Self(rustix::fs::memfd_create("ferry", MemfdFlags::CLOEXEC)?))
    }

    /// Maps `len` bytes, at least one, and lengthens the file if it is short of them.
    pub fn map(&self, offset: u64, len: usize) -> io::Result<Mapping> {
        let end = offset + len as u64;
        // Going past the limit would kill the process by a signal that explains nothing.
        if rustix::process::getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < end) {
            return Err(io::Error::other(format!(
                "it needs a file size limit of {end} bytes; raise `ulimit -f`"
            )));
        }
        if (rustix::fs::fstat(&self.0)?.st_size as u64) < end {
            // Unlike truncation, this can never shorten a file that another rank has just lengthened.
            rustix::io::retry_on_intr(|| {
                rustix::fs::fallocate(&self.0, FallocateFlags::empty(), end - 1, 1)
            })?;
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe {
            rustix::mm::mmap(std::ptr::null_mut(), len, access, MapFlags::SHARED, &self.0, offset)?
        };
        Ok(Mapping { start: NonNull::new(start.cast()).expect("a mapping is not at zero"), len })
    }

    /// Gives the pages back to the system. They read as zeroes afterwards.
    pub fn discard(&self, offset: u64, len: usize) -> io::Result<()> {
        Ok(rustix::fs::fallocate(
            &self.0,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            offset,
            len as u64,
        )?)
    }
}

impl From<OwnedFd> for MemoryFile {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor)
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Mapping {
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// The mapping as an array. It must not also be used as another type.
    #[inline(always)]
    pub(crate) fn as_slice<T: Shareable>(&self) -> &[T] {
        // SAFETY: a page is aligned for anything, the length is in bounds, and `Shareable` covers the contents.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.len / size_of::<T>()) }
    }

    /// Leaves the mapping out of core dumps, which would touch, and so allocate, every page.
    pub(crate) fn leave_out_of_dumps(self) -> io::Result<Self> {
        // SAFETY: the range is ours, and the advice does not change its contents.
        unsafe { rustix::mm::madvise(self.start.as_ptr().cast(), self.len, Advice::LinuxDontDump)? };
        Ok(self)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and every borrow of it has ended. It cannot fail for a whole mapping.
        let _ = unsafe { rustix::mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

pub fn whole_pages(len: usize) -> usize {
    len.next_multiple_of(rustix::param::page_size())
}
