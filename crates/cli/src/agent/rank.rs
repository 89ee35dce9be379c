//! The process that the agent started for a rank. The MPI process is that one, or a descendant of it.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use ferry_bootstrap::server::{Client, Phase, Process};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::control::Exit;

/// How long a wrapper has to pass on the status of an MPI process that has died.
const WRAPPER_DELAY: Duration = Duration::from_millis(500);

pub struct Rank {
    pub number: u32,
    /// Also the id of its process group.
    pub pid: Pid,
    pub exit: Option<ExitStatus>,
    pub ended: bool,
}

impl Rank {
    pub fn new(number: u32, pid: Pid) -> Self {
        Self { number, pid, exit: None, ended: false }
    }

    /// When the rank counts as ended, if its MPI process has gone and its wrapper runs on.
    pub fn deadline(&self, client: &Client) -> Option<Instant> {
        match client.process {
            Process::Lost(since) if !self.ended => Some(since + WRAPPER_DELAY),
            _ => None,
        }
    }

    /// How it ended, once it has. With `patient`, an MPI process may outlive even a wrapper that failed.
    pub fn ending(&self, client: &Client, patient: bool) -> Option<Exit> {
        let Some(status) = self.exit else {
            return self.deadline(client).filter(|&due| due <= Instant::now()).map(|_| Exit::Vanished);
        };
        let outlived = client.phase == Phase::Running
            && matches!(client.process, Process::Connected(pid) if pid != Some(self.pid.as_raw() as u32));
        if outlived && (status.success() || patient) {
            return None;
        }
        Some(status.signal().map_or(Exit::Status(status.code().unwrap_or(1) as u8), Exit::Signal))
    }

    /// Signals only the MPI process, if there is one. A wrapper or a child would die of a request to checkpoint.
    pub fn signal_program(&self, client: &Client, signal: Signal) {
        match self.program(client) {
            Some(pid) => drop(kill(pid, signal)),
            None => self.signal_all(client, signal),
        }
    }

    /// Signals the rank's process group and its MPI process.
    pub fn signal_all(&self, client: &Client, signal: Signal) {
        // Once its leader is reaped, the group's id may come to mean another group.
        if self.exit.is_none() {
            let _ = killpg(self.pid, signal);
        }
        // gdb and `timeout` move the program into a group of its own.
        if let Some(pid) = self.program(client)
            && (self.exit.is_some() || nix::unistd::getpgid(Some(pid)) != Ok(self.pid))
        {
            let _ = kill(pid, signal);
        }
    }

    fn program(&self, client: &Client) -> Option<Pid> {
        match client.process {
            Process::Connected(Some(pid)) if !self.ended => Some(Pid::from_raw(pid as i32)),
            _ => None,
        }
    }
}
