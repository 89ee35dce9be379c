//! The segment server, which gives every rank of a host the same memory file.
//!
//! All of them try to bind one abstract socket. The one that succeeds makes the file, and passes it to each
//! of the others that connects. So "the same host" means exactly "shared memory could be passed", whatever
//! the hosts are called, and no name outlives the job.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ferry_bootstrap::WIRE_VERSION;
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};

use super::mapping::MemoryFile;
use crate::thread::spawn_without_signals;

/// Proves that a rank belongs to the job. It goes only to a process of the same user.
pub type Password = [u8; 16];

/// A thread that hands the file out until it is closed.
pub struct SegmentServer {
    closing: UnixStream,
    thread: JoinHandle<io::Result<()>>,
}

/// How long a name may stay bound with no one listening. Its owner does both in one breath.
const LISTEN_PATIENCE: Duration = Duration::from_secs(60);

/// Callers that have said nothing yet. Past this many, the oldest is dropped.
const MOST_SILENT: usize = 256;

/// Gives the file, and the server if this rank is the one that made it.
pub fn serve_or_fetch(name: &str, password: Password) -> io::Result<(MemoryFile, Option<SegmentServer>)> {
    let address = SocketAddr::from_abstract_name(name)?;
    match UnixListener::bind_addr(&address) {
        Ok(listener) => {
            let file = MemoryFile::create()?;
            let copy = MemoryFile::from(file.as_fd().try_clone_to_owned()?);
            let (closing, closed) = UnixStream::pair()?;
            let thread =
                spawn_without_signals("ferry-segments", move || serve(&listener, &closed, &copy, password))?;
            Ok((file, Some(SegmentServer { closing, thread })))
        }
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Ok((fetch(&address, password)?, None)),
        Err(error) => Err(error),
    }
}

impl SegmentServer {
    pub fn close(self) -> io::Result<()> {
        self.closing.shutdown(std::net::Shutdown::Both)?;
        self.thread.join().expect("the server's thread does not panic")
    }
}

fn fetch(address: &SocketAddr, password: Password) -> io::Result<MemoryFile> {
    let began = Instant::now();
    let mut stream = loop {
        match UnixStream::connect_addr(address) {
            Err(error)
                if error.kind() == io::ErrorKind::ConnectionRefused && began.elapsed() < LISTEN_PATIENCE =>
            {
                std::thread::sleep(Duration::from_micros(200))
            }
            connected => break connected?,
        }
    };
    if !is_same_user(&stream) {
        return Err(io::Error::other(
            "another user's process holds this job's socket; run all ranks as one user",
        ));
    }
    stream.write_all(&password)?;

    let (mut version, mut space) = ([0; 2], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let reply = &mut [IoSliceMut::new(&mut version)];
    retry_on_intr(|| rustix::net::recvmsg(&stream, reply, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    match (file, u16::from_le_bytes(version)) {
        (_, 0) => Err(io::Error::other("the host's first rank ended before it shared its memory")),
        (Some(file), WIRE_VERSION) => Ok(file.into()),
        (None, WIRE_VERSION) => Err(io::Error::other("no file descriptor is left; raise `ulimit -n`")),
        (_, other) => Err(io::Error::other(format!(
            "another rank's Ferry speaks wire version {other}, and this one {WIRE_VERSION}; use one install for all"
        ))),
    }
}

fn serve(
    listener: &UnixListener,
    closed: &UnixStream,
    file: &MemoryFile,
    password: Password,
) -> io::Result<()> {
    let mut callers: Vec<UnixStream> = Vec::new();
    loop {
        let descriptors =
            [closed.as_fd(), listener.as_fd()].into_iter().chain(callers.iter().map(AsFd::as_fd));
        let mut watched: Vec<_> = descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        retry_on_intr(|| rustix::event::poll(&mut watched, None))?;
        let ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        if ready[0] {
            return Ok(());
        }
        let mut has_spoken = ready[2..].iter();
        for caller in callers.extract_if(.., |_| has_spoken.next() == Some(&true)) {
            admit(caller, file, password);
        }
        if ready[1] {
            let (caller, _) = listener.accept()?;
            callers.extend(is_same_user(&caller).then_some(caller));
            callers.drain(..callers.len().saturating_sub(MOST_SILENT));
        }
    }
}

/// Sends the file to a caller that knows the password. One that gets no answer reports that itself.
fn admit(mut caller: UnixStream, file: &MemoryFile, password: Password) {
    let mut said = Password::default();
    if caller.read(&mut said).ok() != Some(said.len()) || said != password {
        return;
    }
    let (descriptors, mut space) =
        ([file.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let version = WIRE_VERSION.to_le_bytes();
    // A user may have only `ulimit -n` descriptors in flight. Earlier callers are about to take theirs.
    while rustix::net::sendmsg(&caller, &[IoSlice::new(&version)], &mut control, SendFlags::NOSIGNAL)
        == Err(Errno::TOOMANYREFS)
    {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Whether the other end runs as this user. rustix's call for that cannot represent the process id of zero that another PID namespace shows.
pub fn is_same_user(stream: &UnixStream) -> bool {
    use std::os::fd::AsRawFd;
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: `peer` is the type and length that this option fills.
    let status = unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut len,
        )
    };
    status == 0 && peer.uid == rustix::process::geteuid().as_raw()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_callers_with_the_password_get_the_file_and_silent_ones_delay_nobody() {
        let name = format!("ferry-segment-server-test-{}", std::process::id());
        let (file, server) = serve_or_fetch(&name, [1; 16]).unwrap();
        let _silent = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        assert!(serve_or_fetch(&name, [2; 16]).is_err());

        let (same_file, second_server) = serve_or_fetch(&name, [1; 16]).unwrap();
        let inode = |file: &MemoryFile| rustix::fs::fstat(file).unwrap().st_ino;
        assert_eq!(inode(&file), inode(&same_file));
        assert!(second_server.is_none());
        server.unwrap().close().unwrap();
    }
}
