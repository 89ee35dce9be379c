//! One rank's descriptor of a file, and the error class of each failure.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferry_datatype::copy_stalls;
use rustix::fs::FallocateFlags;

use super::cache::{self, Cache, Coherence};
use super::lookup::{open_made, revalidate_folders};
use super::mode::Mode;
use super::mount::FileSystem;
use super::striping::Striping;
use super::turn::Turn;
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
    file_system: FileSystem,
    cache: Cache,
    /// Whether each change waits for those of other opens.
    takes_turns: bool,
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

/// How one rank opens a file.
pub(super) struct Opening<'a> {
    pub mode: Mode,
    /// Whether this is the rank that creates the file, if the mode asks for that. The others come after it.
    pub is_first: bool,
    pub permissions: u32,
    pub striping: Striping,
    /// `FERRY_FILE_COHERENCE`, unless that is `auto`.
    pub coherence: Option<Coherence>,
    /// Tells whether another host may use the file.
    pub is_shared: &'a dyn Fn() -> bool,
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
    revalidate_folders(path);
    fs::remove_file(path).map_err(|error| failure("delete", path, error))
}

impl Descriptor {
    pub fn open(path: &Path, opening: &Opening) -> Result<Self> {
        let Opening { mode, is_first, permissions, striping, coherence, is_shared } = *opening;
        let open = || {
            let _stdio = ferry_bootstrap::stdio::reserve();
            revalidate_folders(path);
            let mut options = OpenOptions::new();
            options.read(mode.read).write(mode.write).mode(permissions);
            let is_new = mode.create && is_first && !path.exists();
            let file = match mode.create {
                true if is_new => striping.create(path, options.create(true).create_new(mode.exclusive))?,
                true if is_first => options.create(true).create_new(mode.exclusive).open(path)?,
                true => open_made(path, &options)?,
                false => options.open(path)?,
            };
            let file_system = match file.metadata()? {
                facts if facts.is_dir() => return Err(io::Error::from_raw_os_error(libc::EISDIR)),
                facts if facts.is_file() => FileSystem::of(&file),
                _ => FileSystem::OtherLocal,
            };
            let cache = Cache::new(&file, file_system, mode, coherence, is_shared)?;
            Ok(Self {
                takes_turns: cache.coherence() == Coherence::Lock && !mode.unique && Turn::is_offered(&file),
                cache,
                file,
                path: path.into(),
                file_system,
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
        self.cache.refresh(&self.file).map_err(|error| self.failed("read", error))?;
        if self.file_system == FileSystem::Nfs && self.coherence() == Coherence::Direct {
            return self.read_unpadded(offset, space);
        }
        let is_local = self.file_system.is_local();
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
        if self.file_system == FileSystem::Ext4 && data.len() >= RESERVED_WRITE {
            // If there is no room, the write says so.
            let _ = rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, offset, data.len() as u64);
        }
        let written = self.change(|| self.file.write_all_at(data, offset));
        if written.is_ok() && self.syncs_on_close.load(Relaxed) {
            self.start_write_back(offset..offset + data.len() as u64);
        }
        written.map_err(|error| self.failed_to_write(error))
    }

    pub fn size(&self) -> Result<u64> {
        self.cache.size(&self.file).map_err(|error| self.failed("find the size of", error))
    }

    pub fn set_size(&self, size: u64) -> Result<()> {
        self.change(|| self.file.set_len(size)).map_err(|error| self.failed("resize", error))
    }

    /// Reserves space. Where the file system cannot, the C library writes to each block.
    pub fn preallocate(&self, size: u64) -> Result<()> {
        let reserve = || loop {
            // SAFETY: the descriptor is open, and the call touches no memory of ours.
            match unsafe { libc::posix_fallocate(self.file.as_raw_fd(), 0, size as i64) } {
                libc::EINTR => {}
                code if code == 0 || size == 0 => return Ok(()),
                code => return Err(io::Error::from_raw_os_error(code)),
            }
        };
        self.change(reserve).map_err(|error| self.failed("reserve space for", error))
    }

    pub fn striping(&self) -> Striping {
        Striping::of(&self.file, self.file_system)
    }

    pub fn coherence(&self) -> Coherence {
        self.cache.coherence()
    }

    pub fn takes_turns(&self) -> bool {
        self.takes_turns
    }

    /// Runs a change on a fresh cache and flushes it, while no other open that writes back whole pages does so.
    pub fn in_turn<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        let turn = self.takes_turns.then(|| Turn::take(&self.file)).transpose();
        let _turn = turn.map_err(|error| self.failed("lock", error))?;
        self.afresh(change)
    }

    /// Runs an access that sees all that has been flushed, and flushes it.
    pub fn afresh<T>(&self, access: impl FnOnce() -> Result<T>) -> Result<T> {
        self.expire();
        let (done, flushed) = (access(), self.flush());
        done.and_then(|done| flushed.map(|()| done))
    }

    /// Lets ranks on other hosts see this rank's writes.
    pub fn flush(&self) -> Result<()> {
        self.cache.flush(&self.file).map_err(|error| self.failed_to_write(error))
    }

    /// Has later accesses see what ranks on other hosts have flushed.
    pub fn expire(&self) {
        self.cache.expire();
    }

    /// Waits until the device has this rank's writes. Later reads see those that others have synced.
    pub fn sync(&self) -> Result<()> {
        let synced = self.cache.sync(|| self.sync_data());
        self.take_failure()?;
        match synced {
            // A device such as /dev/null has nothing to sync.
            Err(error) if error.raw_os_error() != Some(libc::EINVAL) => Err(self.failed("sync", error)),
            _ => Ok(()),
        }
    }

    pub fn set_syncs_on_close(&self, syncs: bool) {
        self.syncs_on_close.store(syncs, Relaxed);
    }

    /// Syncs before a close, unless that was turned off, and reports any write that has failed.
    pub fn finish_writes(&self) -> Result<()> {
        if self.syncs_on_close.load(Relaxed) { self.sync() } else { self.flush().and(self.take_failure()) }
    }

    pub fn close(self) -> Result<()> {
        cache::close(self.file).map_err(|error| failure("close", &self.path, error))
    }

    fn change(&self, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        self.cache.refresh(&self.file)?;
        let changed = change();
        self.is_dirty.store(true, Relaxed);
        self.cache.note_write();
        changed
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

    /// A direct read on NFS that meets the end of the file puts the reply's padding after the data.
    fn read_unpadded(&self, offset: u64, space: &mut [u8]) -> Result<usize> {
        // A copy is the cheaper for a short read, and a question to the server for a long one.
        if space.len() > DETOUR {
            let len = self.size()?.saturating_sub(offset).min(space.len() as u64);
            return self.read_straight(offset, &mut space[..len as usize]);
        }
        let mut detour = vec![0; space.len()];
        let found = self.read_straight(offset, &mut detour)?;
        space[..found].copy_from_slice(&detour[..found]);
        Ok(found)
    }

    fn read_straight(&self, offset: u64, space: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < space.len() {
            match self.file.read_at(&mut space[done..], offset + done as u64) {
                Ok(0) => break,
                Ok(len) => done += len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.failed("read", error)),
            }
        }
        Ok(done)
    }

    fn failed(&self, verb: &str, error: io::Error) -> Error {
        let may_need_alignment =
            self.coherence() == Coherence::Direct && error.raw_os_error() == Some(libc::EINVAL);
        let error = failure(verb, &self.path, error);
        if !may_need_alignment {
            return error;
        }
        let advice = "if its file system takes only aligned O_DIRECT, set FERRY_FILE_COHERENCE=lock";
        Error::new(error.class(), format!("{}; {advice}", error.message()))
    }

    /// Also keeps the failure for the next sync or close.
    fn failed_to_write(&self, error: io::Error) -> Error {
        let error = self.failed("write", error);
        guard(&self.failure).get_or_insert_with(|| {
            Error::new(error.class(), format!("an earlier write failed: {}", error.message()))
        });
        error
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
