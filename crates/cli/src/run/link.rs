//! Starts the agent of one host, and carries messages to and from it.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use ferry_bootstrap::seal::{Public, Seal};
use ferry_bootstrap::{WIRE_VERSION, frame, sys};
use ferry_settings::{Settings, table};

use super::events::Event;
use super::routes::Route;
use super::slurm;
use crate::control::{self, AGENT_FLAG, GREETING_START, SEALED_AGENT_FLAG, ToAgent};
use crate::tree;

/// How much a login shell may print before the agent's greeting.
const MOST_LOGIN_OUTPUT: u64 = 1 << 20;

pub struct AgentLink {
    /// The agent, or the ssh or `srun` that runs it.
    process: Child,
    pub process_name: String,
    pub sender: AgentSender,
}

/// Queues messages without ever blocking. The agent's input closes when the last copy is dropped.
#[derive(Clone)]
pub struct AgentSender(Sender<Arc<[u8]>>);

impl AgentLink {
    pub fn start(
        name: &str,
        route: Route,
        settings: &Settings,
        host: usize,
        events: Sender<Event>,
    ) -> Result<Self> {
        let mut command = command(name, route, settings)?;
        let process_name = match route {
            Route::Local => "Ferry's agent".into(),
            _ => command.get_program().display().to_string(),
        };
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = spawned.map_err(|error| match error.raw_os_error() {
            Some(libc::EMFILE) => {
                anyhow!("too few file descriptors for so many hosts. Raise the limit with ulimit -n")
            }
            Some(libc::EAGAIN) => error.into(),
            _ if route == Route::Ssh => {
                anyhow!("cannot run {process_name}: {error}. FERRY_SSH names another command")
            }
            _ => anyhow!("cannot run {process_name}: {error}"),
        })?;
        let (mut input, output) =
            process.stdin.take().zip(process.stdout.take()).context("the agent has no pipes")?;
        let (sender, queue) = mpsc::channel::<Arc<[u8]>>();
        let (public_keys, agents_key) = (route == Route::Srun).then(mpsc::channel).unzip();
        let seal = Seal::new(sys::random()?);
        thread::Builder::new().spawn(move || {
            if let Some(agents_key) = agents_key {
                let mut plan = queue.recv().ok()?.to_vec();
                seal.toggle(agents_key.recv().ok()?, &mut plan);
                input.write_all(&frame::encode(&(seal.public(), plan))).ok()?;
            }
            queue.iter().try_for_each(|message| input.write_all(&message)).ok()
        })?;
        thread::Builder::new().spawn(move || {
            let error = listen(output, host, &events, public_keys);
            let _ = events.send(Event::Closed { host, error });
        })?;
        Ok(Self { process, process_name, sender: AgentSender(sender) })
    }

    /// Frees the process, the thread and the descriptor of an agent that has finished.
    pub fn release(&mut self, deadline: Instant) {
        self.sender = AgentSender(mpsc::channel().0);
        self.end(deadline);
    }

    /// Waits for the process to exit until the deadline, then kills it.
    pub fn end(&mut self, deadline: Instant) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            match self.process.try_wait() {
                Ok(None) if Instant::now() < deadline => {
                    thread::sleep(Duration::from_micros(100) + start.elapsed() / 8)
                }
                Ok(None) => break,
                outcome => return outcome.ok().flatten(),
            }
        }
        let _ = self.process.kill().and_then(|()| self.process.wait());
        None
    }
}

impl AgentSender {
    pub fn send(&self, message: &ToAgent) {
        self.send_encoded(frame::encode(message).into());
    }

    /// Queues a frame. An agent that has gone is reported by the thread that listens to it.
    pub fn send_encoded(&self, message: Arc<[u8]>) {
        let _ = self.0.send(message);
    }
}

fn command(name: &str, route: Route, settings: &Settings) -> Result<Command> {
    let agent = tree::command()?;
    let mut command = match route {
        Route::Local => Command::new(agent),
        Route::Srun => {
            let mut command = slurm::srun(name);
            // `srun` would act on the terminal's Ctrl-C itself.
            command.arg(agent).process_group(0);
            command
        }
        Route::Ssh => ferry_by_ssh(name, settings)?,
    };
    // The agent reads this to learn its own connection, which is not that of the user's login.
    if route != Route::Local {
        command.env_remove("SSH_CONNECTION");
    }
    command.arg(if route == Route::Srun { SEALED_AGENT_FLAG } else { AGENT_FLAG });
    Ok(command)
}

/// The command that runs this program on another host. It dies with the calling thread.
pub fn ferry_by_ssh(name: &str, settings: &Settings) -> Result<Command> {
    let words = shlex::split(&settings.value(&table::SSH).to_string()).unwrap_or_default();
    let (ssh, flags) = words.split_first().context("FERRY_SSH is not a command")?;
    let mut command = Command::new(ssh);
    command.args(flags);
    if ssh == "ssh" {
        command.args(keep_alive_options(settings));
    }
    // This path is all that the remote shell reads. The job's own words travel as data.
    let path = tree::command()?;
    command.arg(name).arg(OsStr::from_bytes(&shlex::bytes::try_quote(path.as_os_str().as_bytes())?));
    sys::die_with_parent(&mut command);
    Ok(command)
}

/// Has ssh give up on a silent server only well after Ferry would, whatever `ssh_config` says. That ends the job where
/// Ferry cannot see the connection, as through a jump host. The user's own flags come first, and so win.
fn keep_alive_options(settings: &Settings) -> [String; 2] {
    let seconds = settings.value(&table::HOST_TIMEOUT).number().unwrap_or_default();
    let interval = if seconds == 0 { 0 } else { seconds.clamp(5, 1 << 20) };
    [format!("-oServerAliveInterval={interval}"), "-oServerAliveCountMax=3".into()]
}

/// Passes on the agent's messages until the stream ends. Says what was wrong with it, if anything.
fn listen(
    output: ChildStdout,
    host: usize,
    events: &Sender<Event>,
    public_keys: Option<Sender<Public>>,
) -> Option<String> {
    let mut output = BufReader::new(output);
    let lines = output.by_ref().take(MOST_LOGIN_OUTPUT).split(b'\n').map_while(Result::ok);
    let mut greetings = lines
        .filter_map(|line| Some(String::from_utf8_lossy(&line).split_once(GREETING_START)?.1.to_owned()));
    let version = greetings.next()?;
    if format!("{GREETING_START}{version}\n") != control::greeting() {
        return Some(format!(
            "the Ferry there has wire version {}, and this one has {WIRE_VERSION}. Every host needs the same Ferry, \
             reached without a terminal",
            version.escape_debug()
        ));
    }
    if let Some(public_keys) = public_keys {
        public_keys.send(frame::read(&mut output).ok()?).ok()?;
    }
    events.send(Event::Greeted { host }).ok()?;
    loop {
        match frame::read(&mut output) {
            Ok(message) => events.send(Event::Message { host, message }).ok()?,
            Err(error) => return (error.kind() != ErrorKind::UnexpectedEof).then(|| error.to_string()),
        }
    }
}
