//! The datagram sockets on which a rank's threads sleep.
//!
//! Each name has the rank's id and its own half of the rank's random token, so no other process can take one first.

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

/// A rank, and its token.
pub(super) type Owner = (PeerId, u64);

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
    pub fn bind(name: &str, owner: Owner) -> io::Result<Self> {
        let bind = |sleeper| {
            let socket = UnixDatagram::bind_addr(&address(name, owner, sleeper)?)?;
            socket.set_nonblocking(true).map(|()| socket)
        };
        Ok(Self { name: name.into(), sockets: [bind(Sleeper::Application)?, bind(Sleeper::Helper)?] })
    }

    /// Whether nothing is bound to a rank's socket any more.
    pub fn is_closed(&self, owner: Owner) -> bool {
        let _stdio = ferry_bootstrap::stdio::reserve();
        let bell = address(&self.name, owner, Sleeper::Helper);
        let connected = bell.and_then(|bell| UnixDatagram::unbound()?.connect_addr(&bell));
        connected.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    }

    /// Sends an empty datagram. That fails for a rank that is gone, or has been rung already.
    pub fn ring(&self, owner: Owner, sleeper: Sleeper) {
        let Ok(address) = address(&self.name, owner, sleeper) else { return };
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

fn address(name: &str, (peer, token): Owner, sleeper: Sleeper) -> io::Result<SocketAddr> {
    let half = (token >> (32 * sleeper as u32)) as u32;
    SocketAddr::from_abstract_name(format!("{name}-{peer}-{}-{half:08x}", sleeper as u8))
}
