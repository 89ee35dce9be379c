//! The process behind a link: the agent itself, or the ssh or scheduler's command that runs it.

use std::io::{BufRead, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use ferry_bootstrap::WIRE_VERSION;

use crate::control::{self, GREETING_START};
use crate::run::outcome::signal_name;
use crate::run::routes::Route;

/// How much a login shell may print before the agent's greeting.
const MOST_LOGIN_OUTPUT: u64 = 1 << 20;
/// How long a process that has closed its output gets to exit.
const EXIT_DELAY: Duration = Duration::from_secs(1);

/// Each agent of the link holds one.
#[derive(Clone)]
pub struct Process(Arc<Mutex<Child>>, Arc<str>);

/// The same, for the thread that listens to the link.
pub struct Watch(Weak<Mutex<Child>>, Arc<str>);

impl Process {
    pub fn start(mut command: Command, route: Route) -> Result<(Self, ChildStdin, ChildStdout)> {
        let name = if route == Route::Local {
            route.command().into()
        } else {
            command.get_program().display().to_string()
        };
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| match error.raw_os_error() {
            Some(libc::EMFILE) => {
                anyhow!("too few file descriptors for so many hosts. Raise the limit with ulimit -n")
            }
            Some(libc::EAGAIN) => error.into(),
            _ if route == Route::Ssh => {
                anyhow!("cannot run {name}: {error}. FERRY_SSH names another command")
            }
            _ => anyhow!("cannot run {name}: {error}"),
        })?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).context("the agent has no pipes")?;
        Ok((Self(Arc::new(child.into()), name.into()), input, output))
    }

    pub fn name(&self) -> String {
        self.1.to_string()
    }

    pub fn watch(&self) -> Watch {
        Watch(Arc::downgrade(&self.0), self.1.clone())
    }

    /// False if others still hold the process.
    pub fn end_if_last(self, deadline: Instant) -> bool {
        Arc::into_inner(self.0).map(|child| end(&child, deadline)).is_some()
    }
}

impl Watch {
    pub fn has_exited(&self) -> bool {
        self.0.upgrade().is_none_or(|child| !matches!(child.lock().unwrap().try_wait(), Ok(None)))
    }

    /// Ends a process whose link has closed too early, and says what became of it.
    pub fn post_mortem(&self, had_started: bool) -> String {
        let status = self.0.upgrade().and_then(|child| end(&child, Instant::now() + EXIT_DELAY));
        let (code, name) = (status.and_then(|status| status.code()), &self.1);
        let how = match (code, status.and_then(|status| status.signal())) {
            (Some(code), _) => format!("exited with status {code}"),
            (_, Some(number)) => format!("was killed by {}", signal_name(number)),
            _ => "closed its output".into(),
        };
        match (had_started, code) {
            (true, _) => format!("lost the host: {name} {how}"),
            (false, Some(126 | 127)) => {
                format!("cannot start: {name} {how}. Ferry must be at the same path on every host")
            }
            (false, _) if ["pbs_tmrsh", "blaunch", "qrsh", "flux"].contains(&&**name) => {
                format!("cannot start: {name} {how}. -launcher ssh uses ssh instead")
            }
            (false, _) => format!("cannot start: {name} {how}"),
        }
    }
}

/// Waits for the process to exit until the deadline, then kills it.
fn end(child: &Mutex<Child>, deadline: Instant) -> Option<ExitStatus> {
    let (mut child, start) = (child.lock().unwrap(), Instant::now());
    loop {
        match child.try_wait() {
            Ok(None) if Instant::now() < deadline => {
                thread::sleep(Duration::from_micros(100) + start.elapsed() / 8)
            }
            Ok(None) => break,
            outcome => return outcome.ok().flatten(),
        }
    }
    let _ = child.kill().and_then(|()| child.wait());
    None
}

/// Reads up to the end of the other side's greeting. The error says what was wrong with it, if one came.
pub fn read_greeting(output: impl BufRead) -> Result<(), Option<String>> {
    let mut lines = Read::take(output, MOST_LOGIN_OUTPUT).split(b'\n').map_while(Result::ok);
    let version =
        lines.find_map(|line| Some(String::from_utf8_lossy(&line).split_once(GREETING_START)?.1.to_owned()));
    let version = version.ok_or(None)?;
    if format!("{GREETING_START}{version}\n") == control::greeting() {
        return Ok(());
    }
    Err(Some(format!(
        "the Ferry there has wire version {}, and this one has {WIRE_VERSION}. Every host needs the same Ferry, \
         reached without a terminal",
        version.escape_debug()
    )))
}
