//! One rank: the process that the agent started, and the MPI process, which may be a descendant of it.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::control::{Exit, Phase, Seat};

/// How long a wrapper has to pass on the status of an MPI process that has died.
const WRAPPER_DELAY: Duration = Duration::from_millis(500);

pub struct Rank {
    pub seat: Seat,
    /// Also the id of its process group.
    pub pid: Pid,
    pub exit: Option<ExitStatus>,
    pub phase: Phase,
    pub member: Member,
    /// How many programs have joined as this rank.
    pub runs: u32,
    pub aborted: bool,
    pub ended: bool,
}

/// The MPI process.
#[derive(Clone, Copy, PartialEq)]
pub enum Member {
    Absent,
    Connected(Option<Pid>),
    /// It hung up without finalising.
    Lost(Instant),
}

impl Rank {
    pub fn new(seat: Seat, pid: Pid) -> Self {
        Self {
            seat,
            pid,
            exit: None,
            phase: Phase::BeforeInit,
            member: Member::Absent,
            runs: 0,
            aborted: false,
            ended: false,
        }
    }

    pub fn hang_up(&mut self) {
        self.member =
            if self.phase == Phase::Running { Member::Lost(Instant::now()) } else { Member::Absent };
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.member {
            Member::Lost(since) if !self.ended => Some(since + WRAPPER_DELAY),
            _ => None,
        }
    }

    /// How it ended, once it has. With `patient`, an MPI process may outlive even a wrapper that failed.
    pub fn ending(&self, patient: bool) -> Option<Exit> {
        let Some(status) = self.exit else {
            return self.deadline().filter(|&due| due <= Instant::now()).map(|_| Exit::Vanished);
        };
        let outlived = self.phase == Phase::Running
            && matches!(self.member, Member::Connected(pid) if pid != Some(self.pid));
        if outlived && (status.success() || patient) {
            return None;
        }
        Some(status.signal().map_or(Exit::Status(status.code().unwrap_or(1) as u8), Exit::Signal))
    }

    /// For requests that only the program understands: a wrapper script or a child would just die of them.
    pub fn signal_program(&self, signal: Signal) {
        match self.member {
            Member::Connected(Some(pid)) if !self.ended => drop(kill(pid, signal)),
            _ => self.signal_all(signal),
        }
    }

    pub fn signal_all(&self, signal: Signal) {
        // Once its leader is reaped, the group's id may come to mean another group.
        if self.exit.is_none() {
            let _ = killpg(self.pid, signal);
        }
        // gdb and `timeout` move the program into a group of its own.
        if let (Member::Connected(Some(pid)), false) = (self.member, self.ended)
            && (self.exit.is_some() || nix::unistd::getpgid(Some(pid)) != Ok(self.pid))
        {
            let _ = kill(pid, signal);
        }
    }
}
