//! Keeps Ferry's own descriptors off 0, 1 and 2.
//!
//! The kernel gives out the lowest free number. If the program has closed a standard stream, a socket of Ferry's
//! would get its number, and the program's next `printf` or `freopen` would write to that socket or close it.

use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Mutex;

use crate::sys::lock;

static PLACEHOLDERS: Mutex<Placeholders> = Mutex::new(Placeholders { files: Vec::new(), reservations: 0 });

struct Placeholders {
    files: Vec<File>,
    reservations: usize,
}

/// While one of these lives, no new descriptor gets 0, 1 or 2.
#[must_use]
pub struct Reservation(());

/// Fills the free numbers among 0 to 2 until the result is dropped. Hold it round any call that opens a descriptor
/// to keep. It costs one system call when none is free.
pub fn reserve() -> Reservation {
    let mut placeholders = lock(&PLACEHOLDERS);
    placeholders.reservations += 1;
    // Reading or writing an `O_PATH` descriptor fails with EBADF, as it does on a closed one.
    let open = || File::options().read(true).custom_flags(libc::O_PATH).open("/").ok();
    placeholders.files.extend((0..count_free()).map_while(|_| open()).filter(|file| file.as_raw_fd() <= 2));
    Reservation(())
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut placeholders = lock(&PLACEHOLDERS);
        placeholders.reservations -= 1;
        if placeholders.reservations == 0 {
            // A number that the program has since taken over, with `dup2` or `freopen`, stays open.
            for file in placeholders.files.drain(..).filter(|file| !is_placeholder(file)) {
                let _ = file.into_raw_fd();
            }
        }
    }
}

/// How many of 0 to 2 are closed, or hold a placeholder.
fn count_free() -> usize {
    let mut streams = [0, 1, 2].map(|fd| libc::pollfd { fd, events: 0, revents: 0 });
    // SAFETY: the pointer and the count describe `streams`.
    match unsafe { libc::poll(streams.as_mut_ptr(), 3, 0) } {
        -1 => streams.len(),
        _ => streams.iter().filter(|stream| stream.revents & libc::POLLNVAL != 0).count(),
    }
}

fn is_placeholder(file: &File) -> bool {
    // SAFETY: the call takes only numbers.
    let flags = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETFL) };
    flags != -1 && flags & libc::O_PATH != 0
}
