//! The system calls on one TCP socket. None of them blocks.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};
use rustix::process::{Resource, Rlimit};

use crate::network::outage::HostTimeout;

/// What the kernel knows of a connection's sending side.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    /// Bytes that the other end has not acknowledged, sent or not, roughly.
    pub queued: u64,
    pub acknowledged: u64,
    /// Bytes a second, as last measured. Zero after an idle second, so that a rail that was passed over is tried again.
    pub rate: u64,
    /// The retransmissions and probes that are unanswered.
    pub attempts: u32,
    /// How long nothing has arrived.
    pub silence: Duration,
    /// How long no data has gone either way.
    pub idle: Duration,
}

/// The start of Linux's `struct tcp_info`, which only ever grows at its end.
#[repr(C)]
#[derive(Default)]
struct TcpInfo {
    _state: [u8; 2],
    retransmits: u8,
    probes: u8,
    _options_to_ato: [u32; 3],
    snd_mss: u32,
    _rcv_mss: u32,
    unacked: u32,
    _sacked_to_fackets: [u32; 4],
    last_data_sent: u32,
    _last_ack_sent: u32,
    last_data_recv: u32,
    last_ack_recv: u32,
    _pmtu_to_max_pacing_rate: [u32; 15],
    bytes_acked: u64,
    _bytes_received_to_segs_in: [u32; 4],
    notsent_bytes: u32,
    _min_rtt_to_data_segs_out: [u32; 3],
    delivery_rate: u64,
}

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);
/// A dial that is unanswered for this long is better started again, since the kernel's own retries grow apart.
const DIAL_TIMEOUT: Duration = Duration::from_secs(4);
/// A `TCP_USER_TIMEOUT` that takes the place of the kernel's limits on retries, and in practice never runs out.
const NEVER: Duration = Duration::from_secs(20 * 24 * 3600);

/// Listens on loopback alone, or on every address of both families.
pub fn listen(everywhere: bool) -> io::Result<TcpListener> {
    let (socket, address): (_, IpAddr) = match everywhere.then(|| create(AddressFamily::INET6)) {
        None => (create(AddressFamily::INET)?, Ipv4Addr::LOCALHOST.into()),
        Some(Err(_)) => (create(AddressFamily::INET)?, Ipv4Addr::UNSPECIFIED.into()),
        Some(Ok(socket)) => {
            sockopt::set_ipv6_v6only(&socket, false)?;
            (socket, Ipv6Addr::UNSPECIFIED.into())
        }
    };
    disable_pacing(&socket, address);
    net::bind(&socket, &SocketAddr::new(address, 0))?;
    net::listen(&socket, i32::MAX)?;
    Ok(socket.into())
}

pub fn accept(listener: &TcpListener) -> io::Result<TcpStream> {
    Ok(with_descriptor(|| net::accept_with(listener, FLAGS))?.into())
}

/// Starts to connect, from a given address and device or by the kernel's own choice.
pub fn dial(to: SocketAddr, from: Option<(IpAddr, &str)>) -> io::Result<TcpStream> {
    let socket = create(if to.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 })?;
    disable_pacing(&socket, to.ip());
    set_user_timeout(&socket, DIAL_TIMEOUT)?;
    if let Some((address, device)) = from {
        // Linux before 5.7 allows only root this. It matters only where two interfaces share a subnet.
        let _ = set_option(socket.as_fd(), libc::SOL_SOCKET, libc::SO_BINDTODEVICE, device.as_bytes());
        net::bind(&socket, &SocketAddr::new(address, 0))?;
    }
    match net::connect(&socket, &to) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
        Err(error) => Err(error.into()),
    }
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// Whether the other end closed or reset the connection.
pub fn is_hang_up(error: &io::Error) -> bool {
    [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset, ErrorKind::BrokenPipe].contains(&error.kind())
}

/// How long a connection is idle before the kernel probes it.
pub fn keep_alive_period(timeout: HostTimeout) -> Duration {
    Duration::from_secs((timeout.0.as_secs() / 2).clamp(1, 10))
}

/// Has the kernel probe the connection while it is idle, and break it after an outage longer than the time-out. The
/// other host's kernel answers the probes, so a process that computes or is stopped stays alive.
pub fn watch_handshake(socket: &TcpStream, timeout: HostTimeout) -> io::Result<()> {
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, keep_alive_period(timeout))?;
    sockopt::set_tcp_keepintvl(socket, Duration::from_secs((timeout.0.as_secs() / 10).clamp(1, 5)))?;
    set_user_timeout(socket, timeout.with_back_off())
}

/// Keeps the kernel probing and retransmitting without end. Its time-out would also break a connection whose reader
/// is merely stopped with full buffers, so rails are judged by [`health`] instead.
pub fn disable_time_outs(socket: &TcpStream) -> io::Result<()> {
    set_user_timeout(socket, NEVER)
}

pub fn limit_unsent(socket: &TcpStream, bytes: u32) -> io::Result<()> {
    set_option(socket.as_fd(), libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, &bytes.to_ne_bytes())
}

/// Reads `TCP_INFO`. Whatever the kernel does not report reads as zero.
pub fn health(socket: &TcpStream) -> Health {
    let (mut info, mut len) = (TcpInfo::default(), size_of::<TcpInfo>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes, and any bytes are a valid value.
    unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &mut len,
        )
    };
    Health {
        queued: u64::from(info.unacked) * u64::from(info.snd_mss) + u64::from(info.notsent_bytes),
        acknowledged: info.bytes_acked,
        rate: if info.last_data_sent < 1000 { info.delivery_rate } else { 0 },
        attempts: u32::from(info.retransmits) + u32::from(info.probes),
        silence: Duration::from_millis(info.last_ack_recv.min(info.last_data_recv).into()),
        idle: Duration::from_millis(info.last_data_sent.min(info.last_data_recv).into()),
    }
}

/// Reads what has arrived. Zero means that nothing has. The end of the stream is an error.
#[inline]
pub fn receive(socket: BorrowedFd<'_>, into: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
    match net::recv(socket, into, RecvFlags::empty()) {
        Ok((_, 0)) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the other end closed it")),
        received => moved(received.map(|(_, len)| len)),
    }
}

/// Writes as much of the two parts as fits. Zero means that there is no room.
#[inline]
pub fn send(socket: BorrowedFd<'_>, first: &[u8], second: &[u8]) -> io::Result<usize> {
    moved(if second.is_empty() {
        net::send(socket, first, SendFlags::NOSIGNAL)
    } else {
        let parts = [IoSlice::new(first), IoSlice::new(second)];
        net::sendmsg(socket, &parts, &mut Default::default(), SendFlags::NOSIGNAL)
    })
}

#[inline]
fn moved(result: Result<usize, Errno>) -> io::Result<usize> {
    match result {
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        result => Ok(result?),
    }
}

fn create(family: AddressFamily) -> io::Result<OwnedFd> {
    let socket = with_descriptor(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))?;
    // Accepted sockets inherit it.
    sockopt::set_tcp_nodelay(&socket, true)?;
    Ok(socket)
}

/// Picks Reno on loopback, where an algorithm that paces, such as BBR, only adds delay. A network keeps the site's
/// choice. Accepted sockets inherit this, and a refusal costs only speed.
fn disable_pacing(socket: &OwnedFd, address: IpAddr) {
    if address.is_loopback() {
        let _ = set_option(socket.as_fd(), libc::IPPROTO_TCP, libc::TCP_CONGESTION, b"reno");
    }
}

/// Opens a descriptor above the standard streams. The soft limit is raised to the hard one only if it is in the way.
pub fn with_descriptor(open: impl Fn() -> Result<OwnedFd, Errno>) -> io::Result<OwnedFd> {
    let _stdio = ferry_bootstrap::stdio::reserve();
    Ok(open().or_else(
        |error| if error == Errno::MFILE && raise_descriptor_limit() { open() } else { Err(error) },
    )?)
}

/// Raises the soft limit to the hard one. Tells whether that changed it.
pub fn raise_descriptor_limit() -> bool {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    current != maximum
        && rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).is_ok()
}

fn set_user_timeout(socket: impl AsFd, limit: Duration) -> io::Result<()> {
    Ok(sockopt::set_tcp_user_timeout(socket, limit.min(NEVER).as_millis() as u32)?)
}

fn set_option(socket: BorrowedFd<'_>, level: i32, name: i32, value: &[u8]) -> io::Result<()> {
    let len = value.len() as libc::socklen_t;
    // SAFETY: the value is readable for its length.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value.as_ptr().cast(), len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn tcp_info_is_laid_out_as_in_the_kernels_header() {
        macro_rules! assertions {
            ($($field:ident)*) => {
                [$((stringify!($field), offset_of!(TcpInfo, $field))),*].map(|(name, offset)| {
                    format!("_Static_assert(__builtin_offsetof(struct tcp_info, tcpi_{name}) == {offset}, \"{name}\");")
                })
            };
        }
        let assertions = assertions!(retransmits probes snd_mss unacked last_data_sent last_data_recv last_ack_recv bytes_acked
            notsent_bytes delivery_rate);
        let mut compiler =
            Command::new("cc").args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).spawn().unwrap();
        writeln!(compiler.stdin.take().unwrap(), "#include <linux/tcp.h>\n{}", assertions.concat()).unwrap();
        assert!(compiler.wait().unwrap().success());
    }
}
