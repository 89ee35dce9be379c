//! Ports: where one job waits for another to call.
//!
//! ```text
//! both        the proof of the secret that is in the port's name
//! listener -> TURN     when it is ready for this caller
//! caller   -> TURN     unless it has given up, or got through by another address
//! ```

use std::collections::VecDeque;
use std::fmt::Write as _;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use ferry_bootstrap::JobKey;
use ferry_bootstrap::proof::{self, Claim, Handshake, Refusal, Role};
use ferry_settings::Settings;
use rustix::event::PollFlags;

use super::hotline::{Hotline, Idle, nap};
use super::{host_timeout, interfaces, site, socket};
use crate::abroad::machine;

/// The least `MPI_MAX_PORT_NAME` of any ABI, without the terminator.
const LONGEST_NAME: usize = 255;
const TURN: [u8; 1] = *b"T";
/// Callers that have not proved themselves. Past this many, the oldest is dropped.
const MOST_CALLERS: usize = 64;
/// A real caller that is dropped so calls again.
const REDIALS: usize = 64;

pub struct Port {
    listener: TcpListener,
    name: String,
    key: JobKey,
    timeout: Option<Duration>,
    /// Oldest first. Those that one call of `accept` leaves are kept for the next.
    callers: Mutex<VecDeque<Call>>,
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

struct Call {
    socket: TcpStream,
    /// `None` once it has succeeded.
    handshake: Option<Handshake>,
    has_had_turn: bool,
}

impl Port {
    /// With `outward`, it can be called from other machines.
    pub fn open(settings: &Settings, outward: bool) -> io::Result<Self> {
        let (site, listener) = (site(settings, outward)?, socket::listen(outward)?);
        let mut addresses: Vec<_> = site.usable.iter().flat_map(|it| &it.addresses).map(|it| it.0).collect();
        addresses.sort_by_key(IpAddr::is_ipv6);
        let secret = u128::from_le_bytes(ferry_bootstrap::sys::random()?);
        let name = Name { secret, machine: machine(), port: listener.local_addr()?.port(), addresses };
        let (timeout, callers) = (host_timeout(settings), Mutex::default());
        Ok(Self { listener, name: name.text(), key: name.key(), timeout, callers })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits for a caller that holds the name.
    pub fn accept(&self, idle: Idle<'_>) -> io::Result<Hotline> {
        let callers = &mut *self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            // One caller at a time has the turn, so that whoever takes it is served.
            if let Some(next) = callers.iter_mut().find(|call| call.handshake.is_none())
                && !std::mem::replace(&mut next.has_had_turn, true)
            {
                // A caller that has gone is found by reading.
                let _ = socket::send(next.socket.as_fd(), &TURN, &[]);
            }
            let listener = (self.listener.as_fd(), PollFlags::IN);
            let ready =
                nap(callers.iter().map(|call| (call.socket.as_fd(), call.wants())).chain([listener]), idle)?;
            for at in (0..callers.len()).rev().filter(|at| ready[*at]) {
                match callers[at].advance() {
                    Ok(false) => {}
                    Ok(true) if callers[at].has_had_turn => {
                        return Ok(Hotline::new(callers.remove(at).expect("it is there").socket));
                    }
                    Ok(true) | Err(_) => drop(callers.remove(at)),
                }
            }
            if ready.last() == Some(&true) {
                self.answer(callers)?;
            }
        }
    }

    /// Calls every address in the name at once, and waits until the port's owner accepts.
    pub fn connect(name: &str, settings: &Settings, idle: Idle<'_>) -> io::Result<Hotline> {
        let name = Name::parse(name.trim()).ok_or_else(|| {
            io::Error::other("it is not a name that Ferry's MPI_Open_port gave, or has been cut short")
        })?;
        let dial = |to: IpAddr| {
            let socket = socket::dial(SocketAddr::new(to, name.port), None)?;
            Call::new(socket, &name.key(), Role::Caller, host_timeout(settings))
        };
        let (mut untried, mut calls, mut failures) = (name.routes()?, Vec::new(), Vec::new());
        let mut redials = 0..REDIALS;
        loop {
            for to in untried.drain(..) {
                match dial(to) {
                    Ok(call) => calls.push((to, call)),
                    Err(error) => failures.push(format!("{to}: {error}")),
                }
            }
            if calls.is_empty() {
                let failures = failures.join("; ");
                return Err(io::Error::other(format!("it is closed, or out of reach ({failures})")));
            }
            let ready = nap(calls.iter().map(|(_, call)| (call.socket.as_fd(), call.wants())), idle)?;
            for at in (0..calls.len()).rev().filter(|at| ready[*at]) {
                match calls[at].1.advance() {
                    Ok(false) => {}
                    Ok(true) => {
                        let socket = calls.swap_remove(at).1.socket;
                        return socket::send(socket.as_fd(), &TURN, &[]).map(|_| Hotline::new(socket));
                    }
                    Err(Refusal::Io(error)) if is_hang_up(&error) && redials.next().is_some() => {
                        untried.push(calls.swap_remove(at).0)
                    }
                    Err(Refusal::Stranger) => failures
                        .push(format!("{}: what listens there has another secret", calls.swap_remove(at).0)),
                    Err(refusal) => failures.push(format!("{}: {refusal}", calls.swap_remove(at).0)),
                }
            }
        }
    }

    fn answer(&self, callers: &mut VecDeque<Call>) -> io::Result<()> {
        let socket = socket::accept(&self.listener);
        let is_short = socket.as_ref().is_err_and(socket::is_out_of_descriptors);
        let unproved = || callers.iter().enumerate().filter(|(_, call)| call.handshake.is_some());
        let oldest =
            unproved().next().filter(|_| is_short || unproved().count() >= MOST_CALLERS).map(|it| it.0);
        let has_made_room = oldest.and_then(|at| callers.remove(at)).is_some();
        match socket.and_then(|socket| Call::new(socket, &self.key, Role::Listener, self.timeout)) {
            Ok(call) => callers.push_back(call),
            Err(error) if is_short && !has_made_room => return Err(error),
            // The caller has gone again, or is taken next time.
            Err(_) => {}
        }
        Ok(())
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

    /// With as many addresses as fit.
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
                "it is on another host, and takes calls only from there. Start its job with FERRY_REMOTE_PORTS=on",
            ));
        }
        Ok(routes)
    }
}

impl Call {
    fn new(socket: TcpStream, key: &JobKey, role: Role, timeout: Option<Duration>) -> io::Result<Self> {
        socket::expect_answers(&socket, timeout)?;
        timeout.map_or(Ok(()), |timeout| socket::keep_alive(&socket, timeout))?;
        Ok(Self {
            socket,
            handshake: Some(Handshake::new(key, role, Claim::default())?),
            has_had_turn: false,
        })
    }

    fn wants(&self) -> PollFlags {
        if self.handshake.as_ref().is_some_and(Handshake::wants_to_write) {
            PollFlags::OUT
        } else {
            PollFlags::IN
        }
    }

    /// Tells whether the other end's `TURN` has come.
    fn advance(&mut self) -> Result<bool, Refusal> {
        let mut socket = &self.socket;
        if let Some(handshake) = &mut self.handshake {
            if handshake.advance(&mut socket)?.is_some() {
                self.handshake = None;
            }
            return Ok(false);
        }
        let mut byte = [0];
        match socket.read_exact(&mut byte) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error.into()),
            Ok(()) if byte == TURN => Ok(true),
            Ok(()) => Err(Refusal::Stranger),
        }
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset, ErrorKind::BrokenPipe].contains(&error.kind())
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
