//! Finds a file by its name, on a host that may remember what the name meant earlier.

use std::ffi::CString;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::cache::revalidate;

/// Has the host check each folder of an absolute path. NFS then forgets its look-ups in those that have changed.
pub(super) fn revalidate_folders(path: &Path) {
    let folders: Vec<_> = path.ancestors().skip(1).collect();
    for folder in folders.iter().rev().flat_map(|folder| CString::new(folder.as_os_str().as_bytes())) {
        // Whatever uses the path next reports a failure.
        let _ = revalidate(libc::AT_FDCWD, &folder);
    }
}

/// Opens a file that another rank has just made, although this host may remember that there was none.
///
/// Checking the folders is not enough: FUSE remembers regardless, and on NFS a folder's time may not show a change
/// within one tick. An exclusive creation always asks the server, and ends what the host remembered.
pub(super) fn open_made(path: &Path, options: &OpenOptions) -> io::Result<fs::File> {
    let absent = match options.open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => error,
        opened => return opened,
    };
    match options.clone().create_new(true).open(path).map(drop) {
        // This open must not create: what exists may be another rank's trial, which is about to be removed.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => options.open(path),
        Err(_) => Err(absent),
        // The name leads elsewhere on this host, and going on would split the file in silence.
        Ok(()) => fs::remove_file(path).and(Err(absent)),
    }
}
