//! The datagram sockets on which a rank's threads sleep.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use ferry_protocol::PeerId;

/// The two places where a rank sleeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleeper {
    Application,
    Helper,
}

/// One socket for each [`Sleeper`].
pub(super) struct Bells {
    name: String,
    pub sockets: [UnixDatagram; 2],
}

impl Sleeper {
    pub(super) fn bit(self) -> u32 {
        1 << self as u32
    }
}

impl Bells {
    pub fn bind(name: &str, peer: PeerId) -> io::Result<Self> {
        let bind = |sleeper| {
            let socket = UnixDatagram::bind_addr(&address(name, peer, sleeper)?)?;
            socket.set_nonblocking(true).map(|()| socket)
        };
        Ok(Self { name: name.into(), sockets: [bind(Sleeper::Application)?, bind(Sleeper::Helper)?] })
    }

    /// Whether nothing is bound to a rank's socket any more.
    pub fn is_closed(&self, peer: PeerId) -> bool {
        let _stdio = ferry_bootstrap::stdio::reserve();
        let bell = address(&self.name, peer, Sleeper::Helper);
        let connected = bell.and_then(|bell| UnixDatagram::unbound()?.connect_addr(&bell));
        connected.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    }

    /// Sends an empty datagram. That fails for a rank that is gone, or has been rung already.
    pub fn ring(&self, peer: PeerId, sleeper: Sleeper) {
        let Ok(address) = address(&self.name, peer, sleeper) else { return };
        if self.sockets[0]
            .send_to_addr(&[], &address)
            .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        {
            // Unread rings count against the socket that sent them, and a few hundred fill it.
            let _stdio = ferry_bootstrap::stdio::reserve();
            let fresh =
                UnixDatagram::unbound().and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
            let _ = fresh.and_then(|socket| socket.send_to_addr(&[], &address));
        }
    }
}

fn address(name: &str, peer: PeerId, sleeper: Sleeper) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{name}-{peer}-{}", sleeper as u8))
}
