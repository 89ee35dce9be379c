//! The stream on which two groups' leaders introduce their groups to each other.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use ferry_bootstrap::WIRE_VERSION;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

/// Called between naps, several times a second. An error ends the wait.
pub type Idle<'a> = &'a mut dyn FnMut() -> io::Result<()>;

const NAP: Duration = Duration::from_millis(100);
const MAGIC: [u8; 6] = *b"FERRY\x01";
/// The magic, the wire version, and a length of 32 bits.
const HEADER: usize = 12;
const PIECE: usize = 64 << 10;

/// Any connected stream socket, blocking or not. It reads no byte that is not its own.
pub struct Hotline(OwnedFd);

impl Hotline {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self(socket.into())
    }

    /// Trades one message with the other end, which does the same.
    pub fn swap(&self, own: &[u8], idle: Idle<'_>) -> io::Result<Vec<u8>> {
        let length = u32::try_from(own.len()).map_err(io::Error::other)?;
        let message = [&MAGIC[..], &WIRE_VERSION.to_le_bytes(), &length.to_le_bytes(), own].concat();
        let (mut unsent, mut theirs, mut piece) = (&message[..], Vec::new(), vec![0; PIECE]);
        loop {
            let missing = full_length(&theirs)? - theirs.len();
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

/// How long a message that starts this way is, as far as is known.
fn full_length(start: &[u8]) -> io::Result<usize> {
    if !MAGIC.starts_with(&start[..start.len().min(MAGIC.len())]) {
        return Err(io::Error::other("the other end is not Ferry, or the socket held other data"));
    }
    let Some(&[.., low, high, a, b, c, d]) = start.first_chunk::<HEADER>() else { return Ok(HEADER) };
    match u16::from_le_bytes([low, high]) {
        WIRE_VERSION => Ok(HEADER + u32::from_le_bytes([a, b, c, d]) as usize),
        other => Err(io::Error::other(ferry_bootstrap::proof::Refusal::OtherVersion(other))),
    }
}

fn moved(result: Result<usize, Errno>) -> io::Result<usize> {
    match result {
        Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "the other end closed the connection")),
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        result => Ok(result?),
    }
}
