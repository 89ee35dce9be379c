//! The agent's link to the front end.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use anyhow::{Result, bail};
use ferry_bootstrap::buffers::{Inbox, Outbox};
use ferry_bootstrap::frame;
use ferry_bootstrap::poll::{self, Interest};
use ferry_bootstrap::seal::{Public, Seal};

use crate::control::{self, FromAgent, Plan, ToAgent};
use crate::liveness::{BEAT, Connection, Monitor, Stalls};
use crate::sys;

pub struct Uplink {
    input: File,
    output: File,
    inbox: Inbox,
    outbox: Outbox,
    host_timeout: Option<usize>,
    next_beat: Instant,
    monitor: Monitor,
    pub lost: bool,
}

impl Uplink {
    /// Greets the front end and waits for its plan.
    pub fn open(seal: Option<Seal>, launchers: Option<Public>) -> Result<(Self, Plan)> {
        let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        output.write_all(control::greeting().as_bytes())?;
        let message = match seal {
            Some(seal) => read_sealed(&seal, launchers, &mut input, &mut output)?,
            None => frame::read(&mut input)?,
        };
        let ToAgent::Start(plan) = message else { bail!("mpiexec sent no plan") };
        sys::set_nonblocking(&input, true)?;
        sys::set_nonblocking(&output, true)?;
        let mut uplink = Self {
            input,
            output,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            host_timeout: plan.host_timeout,
            next_beat: Instant::now() + BEAT,
            monitor: Monitor::default(),
            lost: false,
        };
        if let Some(connection) = plan.host_timeout.and_then(|_| Connection::of_this_agent()) {
            uplink.monitor.peer = Some(connection.launcher);
            uplink.send(&FromAgent::Endpoint(connection.agent));
        }
        Ok((uplink, *plan))
    }

    pub fn send(&mut self, message: &FromAgent) {
        self.outbox.send(message);
    }

    pub fn receive(&mut self) -> Vec<ToAgent> {
        let (messages, open) = self.inbox.receive(&self.input);
        self.lost |= !open;
        if !messages.is_empty() {
            self.monitor.heard();
        }
        messages
    }

    /// Sends what it can, and keeps the heartbeat.
    pub fn maintain(&mut self) {
        if let Some(limit) = self.host_timeout.filter(|_| self.next_beat <= Instant::now()) {
            self.next_beat = Instant::now() + BEAT;
            self.lost |= self.monitor.beat(limit, &Stalls::default());
            self.send(&FromAgent::Heartbeat);
        }
        self.lost |= self.outbox.flush(&self.output).is_err();
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.host_timeout.map(|_| self.next_beat)
    }

    pub fn interests(&self) -> impl Iterator<Item = (BorrowedFd<'_>, Interest)> {
        let writable = (!self.outbox.is_empty()).then(|| (self.output.as_fd(), Interest::Write));
        [(self.input.as_fd(), Interest::Read)].into_iter().chain(writable)
    }

    /// Sends the last reports, unless the front end is gone.
    pub fn close(mut self) {
        self.send(&FromAgent::Done);
        self.maintain();
        while !self.lost && !self.outbox.is_empty() {
            let _ = poll::wait(self.interests(), self.deadline());
            self.receive();
            self.maintain();
        }
    }
}

fn read_sealed(
    seal: &Seal,
    launchers: Option<Public>,
    input: &mut File,
    output: &mut File,
) -> io::Result<ToAgent> {
    output.write_all(&frame::encode(&seal.public()))?;
    let (theirs, mut message): (_, Vec<u8>) = frame::read(input)?;
    seal.toggle(launchers.unwrap_or(theirs), &mut message);
    frame::read(&mut &message[..])
}
