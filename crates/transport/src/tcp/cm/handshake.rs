//! One connection's way from a socket to a rail.
//!
//! ```text
//! both        the proof of the key, which covers both ranks' names
//! follower -> READY
//! arbiter  -> the rail's number, or DECLINED
//! ```
//!
//! The arbiter is the end with the lower name, whichever dialled. It alone decides, so two ranks that dial each
//! other at once settle on one connection. Nothing is sent before its verdict, so until then a connection can
//! be dropped with no loss.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use ferry_bootstrap::JobKey;
use ferry_bootstrap::proof::{Handshake, Refusal, Role};
use ferry_protocol::PeerId;

use crate::tcp::frame;

const READY: u8 = b'R';
const DECLINED: u8 = u8::MAX;

/// A connection that this rank has dialled, or has accepted and authenticated, and that is not yet a rail.
pub struct Pending {
    pub socket: TcpStream,
    pub peer: PeerId,
    /// The address and the time. `None` if the peer dialled.
    pub dialled: Option<(IpAddr, Duration)>,
    pub is_connecting: bool,
    names: Names,
    /// `None` once the peer has proved the key.
    proof: Option<Box<Handshake>>,
}

#[derive(Clone, Copy)]
pub struct Names {
    pub ours: u64,
    pub theirs: u64,
}

pub enum Step {
    /// For the socket to be readable.
    Wait,
    /// Answer with [`Pending::decide`].
    Ready,
    Decided(Option<usize>),
}

impl Pending {
    pub fn outgoing(
        socket: TcpStream,
        peer: PeerId,
        names: Names,
        key: &JobKey,
        dialled: (IpAddr, Duration),
    ) -> io::Result<Self> {
        let proof = Handshake::new(key, Role::Caller, frame::join(names.ours, names.theirs))?;
        Ok(Self {
            socket,
            peer,
            dialled: Some(dialled),
            is_connecting: true,
            names,
            proof: Some(proof.into()),
        })
    }

    pub fn accepted(socket: TcpStream, peer: PeerId, names: Names) -> io::Result<Self> {
        let mut pending = Self { socket, peer, dialled: None, is_connecting: false, names, proof: None };
        pending.send_ready().map(|()| pending)
    }

    pub fn is_proved(&self) -> bool {
        self.proof.is_none()
    }

    /// All that it writes fits in a new socket's buffer, so no write has to wait.
    pub fn advance(&mut self) -> Result<Step, Refusal> {
        let Names { ours, theirs } = self.names;
        if let Some(proof) = &mut self.proof {
            let Some(data) = proof.advance(&mut self.socket)? else { return Ok(Step::Wait) };
            if data != frame::join(theirs, ours) {
                return Err(Refusal::Stranger);
            }
            self.proof = None;
            self.send_ready()?;
        }
        let mut byte = [0];
        match self.socket.read_exact(&mut byte) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Step::Wait),
            read => read?,
        }
        match (ours < theirs, byte[0]) {
            (true, READY) => Ok(Step::Ready),
            (true, _) => Err(Refusal::Stranger),
            (false, rail) => Ok(Step::Decided((rail != DECLINED).then_some(rail.into()))),
        }
    }

    pub fn decide(&mut self, rail: Option<usize>) -> io::Result<()> {
        self.socket.write_all(&[rail.map_or(DECLINED, |rail| rail as u8)])
    }

    fn send_ready(&mut self) -> io::Result<()> {
        if self.names.ours > self.names.theirs { self.socket.write_all(&[READY]) } else { Ok(()) }
    }
}
