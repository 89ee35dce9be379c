//! The out-of-band channel: the stream on which two groups' leaders exchange their members' endpoint addresses.
//!
//! Each message is the handshake's magic and wire version, then a [`frame`]. None holds a secret.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use ferry_bootstrap::proof::{MAGIC, Refusal};
use ferry_bootstrap::{WIRE_VERSION, frame};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

/// Called between naps, several times a second. An error ends the wait.
pub type Idle<'a> = &'a mut dyn FnMut() -> io::Result<()>;

const NAP: Duration = Duration::from_millis(100);
/// The magic and the wire version.
const HEADER: usize = MAGIC.len() + 2;
const PIECE: usize = 64 << 10;

/// Any connected stream socket, blocking or not. It reads no byte that is not its own.
pub struct OobChannel(OwnedFd);

impl OobChannel {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self(socket.into())
    }

    /// Exchanges one encoded [`frame`] with the other end, which does the same.
    pub fn swap(&self, own: &[u8], idle: Idle<'_>) -> io::Result<Vec<u8>> {
        let message = [&MAGIC[..], &WIRE_VERSION.to_le_bytes(), own].concat();
        let (mut unsent, mut theirs, mut piece) = (&message[..], Vec::new(), vec![0; PIECE]);
        loop {
            let missing = missing(&theirs)?;
            let mut wanted = PollFlags::empty();
            wanted.set(PollFlags::IN, missing > 0);
            wanted.set(PollFlags::OUT, !unsent.is_empty());
            if wanted.is_empty() {
                return Ok(theirs.split_off(HEADER));
            }
            nap([(self.0.as_fd(), wanted)], idle)?;
            if !unsent.is_empty() {
                let sent = net::send(&self.0, unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
                unsent = &unsent[moved(sent)?..];
            }
            if missing > 0 {
                let received = net::recv(&self.0, &mut piece[..missing.min(PIECE)], RecvFlags::DONTWAIT);
                let received = moved(received.map(|(_, length)| length))?;
                theirs.extend_from_slice(&piece[..received]);
            }
        }
    }
}

/// Waits a short while for one of the sockets, and gives which of them are ready.
pub fn nap<'a>(
    sockets: impl IntoIterator<Item = (BorrowedFd<'a>, PollFlags)>,
    idle: Idle<'_>,
) -> io::Result<Vec<bool>> {
    let mut watched: Vec<_> =
        sockets.into_iter().map(|(fd, wanted)| PollFd::from_borrowed_fd(fd, wanted)).collect();
    match rustix::event::poll(&mut watched, Some(&Timespec::try_from(NAP).expect("a short nap"))) {
        Ok(_) | Err(Errno::INTR) => idle()?,
        Err(error) => return Err(error.into()),
    }
    Ok(watched.iter().map(|socket| !socket.revents().is_empty()).collect())
}

/// How many more bytes a message that starts this way is known to need.
fn missing(start: &[u8]) -> io::Result<usize> {
    if !MAGIC.starts_with(&start[..start.len().min(MAGIC.len())]) {
        return Err(io::Error::other("the other end is not Ferry, or the socket held other data"));
    }
    let Some((&[.., low, high], body)) = start.split_first_chunk::<HEADER>() else {
        return Ok(HEADER - start.len());
    };
    match u16::from_le_bytes([low, high]) {
        WIRE_VERSION => frame::missing(body),
        other => Err(io::Error::other(Refusal::OtherVersion(other))),
    }
}

fn moved(result: Result<usize, Errno>) -> io::Result<usize> {
    match result {
        Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "the other end closed the connection")),
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        result => Ok(result?),
    }
}
