//! One connection's way from a socket to a rail.
//!
//! ```text
//! caller   -> its own name, and the name of the rank that it wants    (so the listener can pick the key)
//! both        the proof of that key, which covers both names
//! follower -> READY
//! arbiter  -> the rail's number, or DECLINED
//! ```
//!
//! The arbiter is the end with the lower name, whichever called. It alone decides, so two ranks that call each
//! other at once settle on one connection. Nothing is sent before its verdict, so until then a connection can
//! be dropped with no loss.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use ferry_bootstrap::JobKey;
use ferry_bootstrap::proof::{Claim, Handshake, Refusal, Role};

use crate::tcp::frame;

const READY: u8 = b'R';
const DECLINED: u8 = u8::MAX;

pub struct Call {
    pub socket: TcpStream,
    me: u64,
    them: u64,
    stage: Stage,
}

enum Stage {
    Connecting(JobKey),
    Anonymous { names: Claim, len: usize },
    Proving(Box<Handshake>),
    Proved,
}

pub enum Step {
    /// For the socket to be readable, or writable while it [connects](Call::is_connecting).
    Wait,
    /// The caller says that it has this name. Answer with [`Call::challenge`].
    Named(u64),
    /// Answer with [`Call::decide`].
    Ready,
    Decided(Option<usize>),
}

impl Call {
    pub fn outgoing(socket: TcpStream, me: u64, them: u64, key: JobKey) -> Self {
        Self { socket, me, them, stage: Stage::Connecting(key) }
    }

    pub fn incoming(socket: TcpStream, me: u64) -> Self {
        Self { socket, me, them: 0, stage: Stage::Anonymous { names: Claim::default(), len: 0 } }
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.stage, Stage::Connecting(_))
    }

    pub fn is_proved(&self) -> bool {
        matches!(self.stage, Stage::Proved)
    }

    pub fn advance(&mut self) -> Result<Step, Refusal> {
        match self.try_advance() {
            Err(Refusal::Io(error)) if error.kind() == ErrorKind::WouldBlock => Ok(Step::Wait),
            step => step,
        }
    }

    pub fn challenge(&mut self, key: &JobKey) -> io::Result<()> {
        self.prove(key, Role::Listener)
    }

    pub fn decide(&mut self, rail: Option<usize>) -> io::Result<()> {
        self.socket.write_all(&[rail.map_or(DECLINED, |rail| rail as u8)])
    }

    /// All that it writes fits in a new socket's buffer, so no write has to wait.
    fn try_advance(&mut self) -> Result<Step, Refusal> {
        loop {
            match &mut self.stage {
                &mut Stage::Connecting(key) => {
                    self.socket.write_all(&frame::join(self.me, self.them))?;
                    self.prove(&key, Role::Caller)?;
                }
                Stage::Anonymous { names, len } if *len < names.len() => {
                    *len += read_some(&self.socket, &mut names[*len..])?;
                }
                Stage::Anonymous { names, .. } => {
                    let (caller, wanted) = frame::split(*names);
                    self.them = caller;
                    let is_for_me = wanted == self.me && caller != self.me;
                    return if is_for_me { Ok(Step::Named(caller)) } else { Err(Refusal::Stranger) };
                }
                Stage::Proving(handshake) => {
                    let Some(claim) = handshake.advance(&mut self.socket)? else { return Ok(Step::Wait) };
                    if claim != frame::join(self.them, self.me) {
                        return Err(Refusal::Stranger);
                    }
                    self.stage = Stage::Proved;
                    if self.me > self.them {
                        self.socket.write_all(&[READY])?;
                    }
                }
                Stage::Proved => {
                    let mut byte = [0];
                    read_some(&self.socket, &mut byte)?;
                    return match (self.me < self.them, byte[0]) {
                        (true, READY) => Ok(Step::Ready),
                        (true, _) => Err(Refusal::Stranger),
                        (false, rail) => Ok(Step::Decided((rail != DECLINED).then_some(rail.into()))),
                    };
                }
            }
        }
    }

    fn prove(&mut self, key: &JobKey, role: Role) -> io::Result<()> {
        self.stage = Stage::Proving(Box::new(Handshake::new(key, role, frame::join(self.me, self.them))?));
        Ok(())
    }
}

fn read_some(mut socket: &TcpStream, into: &mut [u8]) -> io::Result<usize> {
    match socket.read(into)? {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        len => Ok(len),
    }
}
