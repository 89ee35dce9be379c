//! Finds a file by its name, on a host that may remember what the name meant earlier.

use std::ffi::CString;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::cache::revalidate;
use super::mount::FileSystem;

/// How long a host may go on denying a file that another has made. Clients commonly remember for a second.
const PATIENCE: Duration = Duration::from_secs(5);

/// Has the host check each folder of an absolute path. NFS then forgets its look-ups in those that have changed.
pub(super) fn revalidate_folders(path: &Path) {
    let folders: Vec<_> = path.ancestors().skip(1).collect();
    for folder in folders.iter().rev().flat_map(|folder| CString::new(folder.as_os_str().as_bytes())) {
        // Whatever uses the path next reports a failure.
        let _ = revalidate(libc::AT_FDCWD, &folder);
    }
}

/// Opens a file that another rank has just made, although this host may remember that there was none.
pub(super) fn open_made(path: &Path, options: &OpenOptions) -> io::Result<fs::File> {
    let began = Instant::now();
    loop {
        let error = match options.open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => error,
            opened => return opened,
        };
        match file_system_around(path) {
            // A folder's time may not show a change within one tick, but a creating open always asks the server.
            Some(FileSystem::Nfs) => return options.clone().create(true).open(path),
            // This one may be the host's own, where creating would split the file in silence.
            Some(other) if !other.is_coherent() && began.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(50))
            }
            _ => return Err(error),
        }
    }
}

fn file_system_around(path: &Path) -> Option<FileSystem> {
    let folder = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path.parent()?).ok()?;
    Some(FileSystem::of(&folder))
}
