//! Every system call on files, and the error class of each failure.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferry_datatype::copy_stalls;
use rustix::fs::{AtFlags, FallocateFlags, OFlags, StatxFlags};

use super::mode::Mode;
use crate::guard::guard;
use crate::{Error, ErrorClass, Result};

/// ROMIO takes these before a name as the kind of file system.
const PREFIXES: [&str; 7] = ["ufs:", "nfs:", "lustre:", "gpfs:", "xfs:", "panfs:", "pvfs2:"];

/// A write this long goes faster on ext4 if its blocks are reserved at once, and not page by page.
const RESERVED_WRITE: usize = 1 << 20;
/// The pieces of a read that goes by way of another buffer, which stays in the cache.
const DETOUR: usize = 128 << 10;
const PAGE: usize = 4096;
/// Write-back starts once this many bytes have been written in a row.
const WRITE_BACK_RUN: u64 = 1 << 20;

pub(super) struct Descriptor {
    file: fs::File,
    path: PathBuf,
    kind: Kind,
    /// Whether this rank has changed the file since it last synced.
    is_dirty: AtomicBool,
    /// The first write that has failed since then.
    failure: Mutex<Option<Error>>,
    /// Whether this rank may have created the file, and has yet to sync its entry in the folder.
    is_new: AtomicBool,
    syncs_on_close: AtomicBool,
    write_back: Mutex<WriteBack>,
}

/// Finds the writes to start on their way to the device, so that the sync at the close has less to wait for.
///
/// It takes only long runs, and each part of the file once: other pages are likely to be written again.
#[derive(Default)]
struct WriteBack {
    /// The latest bytes written in a row, whose write-back has not started.
    run: Range<u64>,
    started_up_to: u64,
}

/// The kind of file system.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Ext4,
    OtherLocal,
    Nfs,
    Unknown,
}

/// The absolute path that a program's name stands for.
pub(super) fn resolve(name: &Path) -> Result<PathBuf> {
    let bytes = name.as_os_str().as_bytes();
    let has = |prefix: &&&str| {
        bytes.get(..prefix.len()).is_some_and(|it| it.eq_ignore_ascii_case(prefix.as_bytes()))
    };
    let bare = &bytes[PREFIXES.iter().find(has).map_or(0, |prefix| prefix.len())..];
    std::path::absolute(OsStr::from_bytes(bare)).map_err(|error| failure("find", name, error))
}

pub(super) fn delete(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(|error| failure("delete", path, error))
}

impl Descriptor {
    /// Opens a file. `is_shared` tells whether another host may write to the file meanwhile.
    pub fn open(path: &Path, mode: Mode, permissions: u32, is_shared: impl Fn() -> bool) -> Result<Self> {
        let open = || {
            let _stdio = ferry_bootstrap::stdio::reserve();
            let mut options = OpenOptions::new();
            options.read(mode.read).write(mode.write).mode(permissions);
            let is_new = mode.create && !path.exists();
            let file = options.create(mode.create).create_new(mode.create && mode.exclusive).open(path)?;
            if file.metadata()?.is_dir() {
                return Err(io::Error::from_raw_os_error(libc::EISDIR));
            }
            let kind = match rustix::fs::fstatfs(&file).map(|it| it.f_type) {
                Ok(libc::EXT4_SUPER_MAGIC) => Kind::Ext4,
                Ok(libc::XFS_SUPER_MAGIC | libc::BTRFS_SUPER_MAGIC | libc::TMPFS_MAGIC) => Kind::OtherLocal,
                Ok(libc::NFS_SUPER_MAGIC) => Kind::Nfs,
                _ => Kind::Unknown,
            };
            // An NFS client may write back a whole cached page, over what another host put in the rest of it.
            // Direct access has no such cache, and on NFS it needs no alignment.
            if kind == Kind::Nfs && mode.write && is_shared() {
                rustix::fs::fcntl_setfl(&file, OFlags::DIRECT)?;
            }
            Ok(Self {
                file,
                path: path.into(),
                kind,
                is_dirty: false.into(),
                failure: None.into(),
                is_new: is_new.into(),
                syncs_on_close: true.into(),
                write_back: Mutex::default(),
            })
        };
        open().map_err(|error| failure("open", path, error))
    }

    /// Fills `space`, and gives the bytes read, which are fewer only at the end of the file.
    pub fn read(&self, offset: u64, space: &mut [u8]) -> Result<usize> {
        let is_local = matches!(self.kind, Kind::Ext4 | Kind::OtherLocal);
        if !is_local || space.len() < DETOUR || !copy_stalls(offset as usize, space.as_ptr().addr()) {
            return self.read_straight(offset, space);
        }
        // Two copies by way of a place half a page off are faster than the one that stalls.
        let mut buffer = vec![0; DETOUR + PAGE];
        let skip = (offset as usize + PAGE / 2).wrapping_sub(buffer.as_ptr().addr()) % PAGE;
        let (detour, mut done) = (&mut buffer[skip..], 0);
        for piece in space.chunks_mut(DETOUR) {
            let found = self.read_straight(offset + done as u64, &mut detour[..piece.len()])?;
            piece[..found].copy_from_slice(&detour[..found]);
            done += found;
            if found < piece.len() {
                break;
            }
        }
        Ok(done)
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        if self.kind == Kind::Ext4 && data.len() >= RESERVED_WRITE {
            // If there is no room, the write says so.
            let _ = rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, offset, data.len() as u64);
        }
        let written = self.file.write_all_at(data, offset);
        self.is_dirty.store(true, Relaxed);
        if written.is_ok() && self.syncs_on_close.load(Relaxed) {
            self.start_write_back(offset..offset + data.len() as u64);
        }
        written.map_err(|error| {
            let error = failure("write", &self.path, error);
            guard(&self.failure).get_or_insert_with(|| {
                Error::new(error.class(), format!("an earlier write failed: {}", error.message()))
            });
            error
        })
    }

    /// Gives the file's size. On NFS it asks the server, which also has this host drop its pages of a file that has changed.
    pub fn size(&self) -> Result<u64> {
        let size = if self.kind == Kind::Nfs {
            let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
            rustix::fs::statx(&self.file, "", flags, StatxFlags::SIZE)
                .map(|it| it.stx_size)
                .map_err(Into::into)
        } else {
            self.file.metadata().map(|metadata| metadata.len())
        };
        size.map_err(|error| failure("find the size of", &self.path, error))
    }

    pub fn set_size(&self, size: u64) -> Result<()> {
        self.is_dirty.store(true, Relaxed);
        self.file.set_len(size).map_err(|error| failure("resize", &self.path, error))
    }

    /// Reserves space. Where the file system cannot, the C library writes to each block.
    pub fn preallocate(&self, size: u64) -> Result<()> {
        self.is_dirty.store(true, Relaxed);
        loop {
            // SAFETY: the descriptor is open, and the call touches no memory of ours.
            match unsafe { libc::posix_fallocate(self.file.as_raw_fd(), 0, size as i64) } {
                libc::EINTR => {}
                code if code == 0 || size == 0 => return Ok(()),
                code => {
                    return Err(failure("reserve space for", &self.path, io::Error::from_raw_os_error(code)));
                }
            }
        }
    }

    /// Waits until the device has this rank's writes. Later reads see those that others have synced.
    pub fn sync(&self) -> Result<()> {
        let synced = self.sync_data();
        self.take_failure()?;
        if self.kind == Kind::Nfs {
            self.size()?;
        }
        match synced {
            // A device such as /dev/null has nothing to sync.
            Err(error) if error.raw_os_error() != Some(libc::EINVAL) => {
                Err(failure("sync", &self.path, error))
            }
            _ => Ok(()),
        }
    }

    pub fn set_syncs_on_close(&self, syncs: bool) {
        self.syncs_on_close.store(syncs, Relaxed);
    }

    /// Syncs before a close, unless that was turned off, and reports any write that has failed.
    pub fn finish_writes(&self) -> Result<()> {
        if self.syncs_on_close.load(Relaxed) { self.sync() } else { self.take_failure() }
    }

    /// Closes the file. A network file system reports here the writes that its server refused.
    pub fn close(self) -> Result<()> {
        // SAFETY: the descriptor is open and ours. Linux closes it whatever the result.
        let error = (unsafe { libc::close(self.file.into_raw_fd()) } != 0).then(io::Error::last_os_error);
        let error = error.filter(|error| error.kind() != io::ErrorKind::Interrupted);
        error.map_or(Ok(()), |error| Err(failure("close", &self.path, error)))
    }

    fn sync_data(&self) -> io::Result<()> {
        if self.is_dirty.swap(false, Relaxed) {
            self.file.sync_data()?;
        }
        // Syncing a new file does not sync its name. A folder that this user may not read cannot be synced.
        match self.path.parent().filter(|_| self.is_new.swap(false, Relaxed)).map(fs::File::open) {
            Some(Ok(folder)) => folder.sync_all(),
            _ => Ok(()),
        }
    }

    fn start_write_back(&self, written: Range<u64>) {
        let Some(run) = guard(&self.write_back).note(written) else { return };
        let (start, len) = (run.start as i64, (run.end - run.start) as i64);
        // SAFETY: the descriptor is open, and the call touches no memory of ours. The sync reports any failure.
        unsafe { libc::sync_file_range(self.file.as_raw_fd(), start, len, libc::SYNC_FILE_RANGE_WRITE) };
    }

    fn read_straight(&self, offset: u64, space: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < space.len() {
            match self.file.read_at(&mut space[done..], offset + done as u64) {
                Ok(0) => break,
                Ok(len) => done += len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(failure("read", &self.path, error)),
            }
        }
        Ok(done)
    }

    fn take_failure(&self) -> Result<()> {
        guard(&self.failure).take().map_or(Ok(()), Err)
    }
}

impl WriteBack {
    /// Records a write, and gives the bytes whose write-back should start now.
    fn note(&mut self, written: Range<u64>) -> Option<Range<u64>> {
        let start = if written.start == self.run.end { self.run.start } else { written.start };
        self.run = start.max(self.started_up_to)..written.end;
        if self.run.end < self.run.start + WRITE_BACK_RUN {
            return None;
        }
        self.started_up_to = written.end;
        Some(std::mem::replace(&mut self.run, written.end..written.end))
    }
}

fn failure(verb: &str, path: &Path, error: io::Error) -> Error {
    let class = match error.raw_os_error() {
        Some(libc::ENOENT) => ErrorClass::NoSuchFile,
        Some(libc::EEXIST) => ErrorClass::FileExists,
        Some(libc::EACCES | libc::EPERM) => ErrorClass::Access,
        Some(libc::EROFS) => ErrorClass::ReadOnly,
        Some(libc::ENOSPC) => ErrorClass::NoSpace,
        Some(libc::EDQUOT) => ErrorClass::Quota,
        Some(libc::EBUSY | libc::ETXTBSY) => ErrorClass::FileInUse,
        Some(libc::ENAMETOOLONG | libc::ENOTDIR | libc::EISDIR | libc::ELOOP) => ErrorClass::BadFile,
        // The name is empty, or has a zero byte.
        None if error.kind() == io::ErrorKind::InvalidInput => ErrorClass::BadFile,
        _ => ErrorClass::Io,
    };
    Error::new(class, format!("cannot {verb} {path:?}: {error}"))
}
