//! Waits for any of a launcher's descriptors.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Instant;

#[derive(Clone, Copy)]
pub enum Interest {
    Read,
    Write,
    ReadOrWrite,
}

/// The descriptors that are ready, have failed, or have been closed at the other end.
pub struct Ready(HashSet<RawFd>);

/// Sleeps until a descriptor is ready, the deadline has passed or a signal has arrived.
pub fn wait<'a>(
    interests: impl IntoIterator<Item = (BorrowedFd<'a>, Interest)>,
    deadline: Option<Instant>,
) -> io::Result<Ready> {
    let entry = |(file, interest): (BorrowedFd, Interest)| {
        let events = match interest {
            Interest::Read => libc::POLLIN,
            Interest::Write => libc::POLLOUT,
            Interest::ReadOrWrite => libc::POLLIN | libc::POLLOUT,
        };
        libc::pollfd { fd: file.as_raw_fd(), events, revents: 0 }
    };
    let mut entries: Vec<_> = interests.into_iter().map(entry).collect();
    let milliseconds = deadline.map_or(-1, |due| {
        (due.saturating_duration_since(Instant::now()).as_millis() + 1).try_into().unwrap_or(i32::MAX)
    });
    // SAFETY: the pointer and the count describe `entries`.
    if unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as libc::nfds_t, milliseconds) } == -1 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(Ready(entries.iter().filter(|entry| entry.revents != 0).map(|entry| entry.fd).collect()))
}

impl Ready {
    pub fn has(&self, file: &impl AsRawFd) -> bool {
        self.0.contains(&file.as_raw_fd())
    }
}
