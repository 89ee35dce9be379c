//! Ports: where one job waits for another to connect.
//!
//! ```text
//! both        the proof of the secret that is in the port's name
//! listener -> TURN     when it is ready for this caller
//! caller   -> TURN     unless it has given up, or got through by another address
//! ```

use std::collections::VecDeque;
use std::fmt::Write as _;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ferry_bootstrap::JobKey;
use ferry_bootstrap::proof::{self, GreetingData, Handshake, Refusal, Role};
use ferry_settings::Settings;
use rustix::event::PollFlags;

use super::acceptor::{Accepted, Acceptor, Backlog};
use super::oob::{Idle, OobChannel, nap};
use super::redial::DialQueue;
use super::routes::Site;
use super::{interfaces, socket};
use crate::machine::machine;
use crate::network::outage::HostTimeout;

/// The least `MPI_MAX_PORT_NAME` of any ABI, without the terminator.
const LONGEST_NAME: usize = 255;
const TURN: [u8; 1] = *b"T";
const BACKLOG: Backlog = Backlog { anonymous: 64, total: 128 };

pub struct Port {
    name: String,
    key: JobKey,
    timeout: HostTimeout,
    callers: Mutex<Callers>,
}

/// The callers that one call of `accept` leaves are kept for the next.
struct Callers {
    acceptor: Acceptor,
    /// Those that have proved the secret, oldest first.
    proved: VecDeque<TcpStream>,
    /// Whether the oldest has been sent its `TURN`. Only one at a time is, so that whoever takes it is served.
    is_turn_given: bool,
}

/// What a port's name says: `ferry/SECRET/MACHINE/PORT/ADDRESS,ADDRESS`.
#[derive(Debug, PartialEq, Eq)]
struct Name {
    secret: u128,
    machine: u64,
    port: u16,
    /// None where it listens on loopback alone.
    addresses: Vec<IpAddr>,
}

/// A connection to one of a port's addresses.
struct Attempt {
    socket: TcpStream,
    to: IpAddr,
    dialled: Duration,
    is_connecting: bool,
    /// `None` once it has succeeded.
    handshake: Option<Handshake>,
}

impl Port {
    /// Starts to listen. With `outward`, other machines can connect.
    pub fn open(settings: &Settings, outward: bool) -> io::Result<Self> {
        let (site, acceptor) = (Site::local(settings, outward)?, Acceptor::new(socket::listen(outward)?)?);
        let mut addresses: Vec<_> = site.usable.iter().flat_map(|it| &it.addresses).map(|it| it.0).collect();
        addresses.sort_by_key(IpAddr::is_ipv6);
        let secret = u128::from_le_bytes(ferry_bootstrap::sys::random()?);
        let name = Name { secret, machine: machine(), port: acceptor.port()?, addresses };
        let callers = Mutex::new(Callers { acceptor, proved: VecDeque::new(), is_turn_given: false });
        Ok(Self { name: name.text(), key: name.key(), timeout: HostTimeout::of(settings), callers })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits for a caller that holds the name.
    pub fn accept(&self, idle: Idle<'_>) -> io::Result<OobChannel> {
        let Callers { acceptor, proved, is_turn_given } =
            &mut *self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            if let Some(next) = proved.front()
                && !std::mem::replace(is_turn_given, true)
            {
                // A caller that has gone is found by reading.
                let _ = socket::send(next.as_fd(), &TURN, &[]);
            }
            let watched = proved.front().map(AsFd::as_fd).into_iter().chain([acceptor.as_fd()]);
            nap(watched.map(|socket| (socket, PollFlags::IN)), idle)?;
            if let Some(answer) = proved.front().map(has_turn).filter(|answer| !matches!(answer, Ok(false))) {
                *is_turn_given = false;
                if let Some(socket) = proved.pop_front().filter(|_| answer.is_ok()) {
                    return Ok(OobChannel::new(socket));
                }
            }
            // A caller of another version reports that itself.
            for Accepted { socket, other_version, .. } in
                acceptor.poll(BACKLOG, |_| Some((self.key, GreetingData::default())))
            {
                if other_version.is_none() && socket::watch_handshake(&socket, self.timeout).is_ok() {
                    proved.push_back(socket);
                }
            }
        }
    }

    /// Dials every address in the name at once, and waits until the port's owner accepts.
    pub fn connect(name: &str, settings: &Settings, idle: Idle<'_>) -> io::Result<OobChannel> {
        let name = Name::parse(name.trim()).ok_or_else(|| {
            io::Error::other("it is not a name that Ferry's MPI_Open_port gave, or has been cut short")
        })?;
        let (began, timeout) = (Instant::now(), HostTimeout::of(settings));
        let (mut queue, mut attempts) = (DialQueue::new(name.routes()?, timeout), Vec::new());
        let fail = |queue: &mut DialQueue, to, dialled, refusal| {
            let refusal = match refusal {
                Refusal::Stranger => io::Error::other("what listens there has another secret").into(),
                other => other,
            };
            queue.failed(to, &refusal, dialled, began.elapsed());
            // The network works, so waiting for the other addresses would only delay the error.
            if matches!(refusal, Refusal::Io(error) if error.kind() == ErrorKind::ConnectionRefused) {
                queue.abandon();
            }
        };
        loop {
            let now = began.elapsed();
            while let Some(to) = queue.next_due(now) {
                match Attempt::dial(&name, to, now) {
                    Ok(attempt) => attempts.push(attempt),
                    Err(error) => fail(&mut queue, to, now, error.into()),
                }
            }
            if attempts.is_empty() && queue.is_empty() {
                let failures = queue.describe_failures();
                return Err(io::Error::other(format!("it is closed, or out of reach ({failures})")));
            }
            let ready = nap(attempts.iter().map(|attempt| (attempt.socket.as_fd(), attempt.wants())), idle)?;
            for at in (0..attempts.len()).rev().filter(|at| ready[*at]) {
                match attempts[at].advance(timeout) {
                    Ok(false) => {}
                    Ok(true) => {
                        let socket = attempts.swap_remove(at).socket;
                        return socket::send(socket.as_fd(), &TURN, &[]).map(|_| OobChannel::new(socket));
                    }
                    Err(refusal) => {
                        let Attempt { to, dialled, .. } = attempts.swap_remove(at);
                        fail(&mut queue, to, dialled, refusal);
                    }
                }
            }
        }
    }
}

impl Name {
    fn parse(text: &str) -> Option<Self> {
        let ["ferry", secret, machine, port, addresses] = text.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let addresses = addresses.split_terminator(',').map(|address| address.parse().ok());
        Some(Self {
            secret: u128::from_str_radix(secret, 16).ok()?,
            machine: u64::from_str_radix(machine, 16).ok()?,
            port: port.parse().ok()?,
            addresses: addresses.collect::<Option<_>>()?,
        })
    }

    /// The name as text, with as many addresses as fit.
    fn text(&self) -> String {
        let mut text = format!("ferry/{:032x}/{:016x}/{}/", self.secret, self.machine, self.port);
        for address in &self.addresses {
            let before = text.len();
            write!(text, "{address},").expect("a string takes any text");
            text.truncate(if text.len() > LONGEST_NAME { before } else { text.len() });
        }
        text.trim_end_matches(',').into()
    }

    fn key(&self) -> JobKey {
        proof::derive(&JobKey::default(), &self.secret.to_le_bytes())
    }

    fn routes(&self) -> io::Result<Vec<IpAddr>> {
        if self.machine == machine() {
            return Ok(vec![Ipv4Addr::LOCALHOST.into()]);
        }
        // An address that this host has too, as `docker0` often does, would only lead back here.
        let own = interfaces::list()?;
        let routes: Vec<_> =
            self.addresses.iter().copied().filter(|to| !own.iter().any(|it| it.has(*to))).collect();
        if routes.is_empty() {
            return Err(io::Error::other(
                "it is on another host, and accepts connections only from there. Start its job with FERRY_REMOTE_PORTS=on",
            ));
        }
        Ok(routes)
    }
}

impl Attempt {
    fn dial(name: &Name, to: IpAddr, dialled: Duration) -> io::Result<Self> {
        let socket = socket::dial(SocketAddr::new(to, name.port), None)?;
        let handshake = Some(Handshake::new(&name.key(), Role::Caller, GreetingData::default())?);
        Ok(Self { socket, to, dialled, is_connecting: true, handshake })
    }

    fn wants(&self) -> PollFlags {
        if self.is_connecting { PollFlags::OUT } else { PollFlags::IN }
    }

    /// Tells whether the port's `TURN` has come. Call it when the socket is as it [`wants`](Self::wants).
    fn advance(&mut self, timeout: HostTimeout) -> Result<bool, Refusal> {
        if std::mem::take(&mut self.is_connecting) {
            socket::watch_handshake(&self.socket, timeout)?;
        }
        let Some(handshake) = &mut self.handshake else { return has_turn(&self.socket) };
        if handshake.advance(&mut self.socket)?.is_some() {
            self.handshake = None;
        }
        Ok(false)
    }
}

/// Reads the other end's `TURN`, if it has come.
fn has_turn(mut socket: &TcpStream) -> Result<bool, Refusal> {
    let mut byte = [0];
    match socket.read_exact(&mut byte) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
        Err(error) => Err(error.into()),
        Ok(()) if byte == TURN => Ok(true),
        Ok(()) => Err(Refusal::Stranger),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reads_back_with_the_addresses_that_fit() {
        let address = |n: u128| IpAddr::from(std::net::Ipv6Addr::from_bits(u128::MAX - n));
        for count in 0..10 {
            let mut name =
                Name { secret: 7, machine: u64::MAX, port: 9, addresses: (0..count).map(address).collect() };
            let text = name.text();
            name.addresses.truncate(4);
            assert!(text.len() <= LONGEST_NAME);
            assert_eq!(Name::parse(&text), Some(name));
        }
        for text in ["", "ferry/1/2/3", "ferry/1/2/70000/", "ferry/1/2/3/host", "other/1/2/3/"] {
            assert_eq!(Name::parse(text), None);
        }
    }
}
