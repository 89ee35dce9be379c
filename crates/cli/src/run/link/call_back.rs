//! A link to an agent that `pbs_tmrsh` starts. That command carries no standard input or output, so the agent
//! connects back to a TCP port.
//!
//! Other users can read the agent's arguments, so no secret goes with it. The arguments hold the launcher's public
//! key, and the agent shows its own when it connects. The launcher then runs a second command on that host, whose exit
//! status says whether a process of this user holds that key. Only then is the plan sent, sealed.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, IntoRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::Stdio;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ferry_bootstrap::poll::{self, Interest};
use ferry_bootstrap::seal::{Public, Seal};
use ferry_bootstrap::{frame, proof, sys};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{dup2_stdin, dup2_stdout, geteuid};

use super::process::{self, Process, Watch};
use super::remote::{self, Ssh};
use super::{AgentLink, Listener, direct};
use crate::agent;
use crate::run::routes::Route;

pub const AGENT_FLAG: &str = "--ferry-call-back";
pub const VOUCH_FLAG: &str = "--ferry-vouch";

/// The exit status that vouches for an agent. It is not 0, which a command that loses the status would give.
const VOUCHED: u8 = 77;
/// Callers that are heard at once, so that a stranger who says nothing holds up no agent. The oldest makes way.
const MOST_CALLERS: usize = 64;
/// How often to see whether a caller has been vouched for, or `pbs_tmrsh` has given up.
const TICK: Duration = Duration::from_millis(20);

/// An agent's connection and key, or what was wrong with the callers, if any came.
type Opening = Result<(BufReader<TcpStream>, Public), Option<String>>;

/// `own_name` is this machine's, as the other hosts know it.
pub fn start<L: Listener>(
    name: &str,
    own_name: &str,
    ssh: &Ssh,
    host: usize,
    events: Sender<L>,
) -> Result<AgentLink> {
    let addresses: &[(IpAddr, u16)] = match own_name {
        "localhost" => &[(Ipv4Addr::LOCALHOST.into(), 0)],
        _ => &[(Ipv6Addr::UNSPECIFIED.into(), 0), (Ipv4Addr::UNSPECIFIED.into(), 0)],
    };
    let listener = TcpListener::bind(
        &*Vec::from_iter(addresses.iter().map(|&address| address.into())) as &[std::net::SocketAddr]
    );
    let listener = listener.context("cannot open a port for the agent")?;
    let (seal, port) = (Seal::new(sys::random()?), listener.local_addr()?.port());
    let mut command = remote::ferry_on(name, Route::Pbs, ssh)?;
    command.args([AGENT_FLAG, own_name, &port.to_string(), &hex::encode(seal.public())]);
    let (process, _, _) = Process::start(command, Route::Pbs)?;
    let ((sender, queue), watch) = (mpsc::channel(), process.watch());
    let (name, ssh) = (name.to_owned(), ssh.clone());
    thread::Builder::new().spawn(move || {
        let is_vouched = |theirs| {
            let Ok(mut command) = remote::ferry_on(&name, Route::Pbs, &ssh) else { return false };
            command.args([VOUCH_FLAG, &socket_name(seal.public(), theirs)]).stdin(Stdio::null());
            command.status().is_ok_and(|status| status.code() == Some(VOUCHED.into()))
        };
        let opening = accept(listener, &watch, is_vouched).and_then(|(output, theirs)| {
            let input = output.get_ref().try_clone().map_err(|error| error.to_string())?;
            let talk = move || {
                let _ = direct::talk(&queue, &input, Some((seal, theirs)));
                input.shutdown(Shutdown::Write)
            };
            thread::Builder::new().spawn(talk).map_err(|error| sys::with_remedy(&error))?;
            Ok(output)
        });
        direct::listen(opening, host, &watch, &events);
    })?;
    Ok(AgentLink::all(&process, &sender, [host]).remove(0))
}

/// Waits for the first caller whose key is vouched for, and closes the port.
fn accept(listener: TcpListener, watch: &Watch, is_vouched: impl Fn(Public) -> bool + Sync) -> Opening {
    let ((verdicts, heard), mut callers, mut outcome) = (mpsc::channel(), VecDeque::new(), Err(None));
    thread::scope(|scope| {
        while outcome.is_err() && !watch.has_exited() {
            let ready = poll::wait([(listener.as_fd(), Interest::Read)], Some(Instant::now() + TICK));
            if ready.is_ok_and(|ready| ready.has(&listener))
                && let Ok((socket, address)) = listener.accept()
                && let Ok(handle) = socket.try_clone()
            {
                let (verdicts, is_vouched) = (verdicts.clone(), &is_vouched);
                let hear = move || verdicts.send((address, hear(socket, is_vouched))).is_ok();
                callers.extend(thread::Builder::new().spawn_scoped(scope, hear).map(|_| (address, handle)));
            }
            while let (Err(complaint), Ok((address, verdict))) = (&outcome, heard.try_recv()) {
                callers.retain(|(caller, _)| *caller != address);
                outcome = verdict.map_err(|cause| cause.or_else(|| complaint.clone()));
                if outcome.is_ok() {
                    break;
                }
            }
            let kept = if outcome.is_ok() { 0 } else { MOST_CALLERS };
            callers
                .drain(..callers.len().saturating_sub(kept))
                .for_each(|(_, it)| _ = it.shutdown(Shutdown::Both));
        }
        callers.iter().for_each(|(_, socket)| _ = socket.shutdown(Shutdown::Both));
    });
    outcome.map_err(|complaint| heard.try_iter().find_map(|(_, verdict)| verdict.err()?).or(complaint))
}

/// Reads a caller's key, and has it vouched for.
fn hear(socket: TcpStream, is_vouched: impl Fn(Public) -> bool) -> Opening {
    let _ = socket.set_nodelay(true);
    let mut output = BufReader::new(socket);
    process::read_greeting(&mut output)?;
    let theirs = frame::read(&mut io::Read::take(&mut output, 64)).map_err(|_| None)?;
    let refusal = "cannot start: pbs_tmrsh did not confirm the agent. -launcher ssh uses ssh instead";
    if is_vouched(theirs) { Ok((output, theirs)) } else { Err(Some(refusal.into())) }
}

/// The agent's side: connects to the launcher, and serves that connection as it would its standard streams.
pub fn agent(arguments: &[OsString]) -> Result<u8> {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let [host, port, key] = &words[..] else { bail!("{AGENT_FLAG} takes a host, a port and a key") };
    let (mut launchers, seal) = (Public::default(), Seal::new(sys::random()?));
    hex::decode_to_slice(&**key, &mut launchers)?;
    // Held until the process exits.
    let _ = UnixListener::bind_addr(&SocketAddr::from_abstract_name(socket_name(launchers, seal.public()))?)?
        .into_raw_fd();
    let socket = TcpStream::connect((&**host, port.parse()?))
        .with_context(|| format!("cannot reach mpiexec at {host}, port {port}"))?;
    socket.set_nodelay(true)?;
    dup2_stdin(&socket).and_then(|()| dup2_stdout(&socket))?;
    agent::main(Some(seal), Some(launchers))
}

/// The second command: tells by its status whether a process of this user has bound the name.
pub fn vouch(arguments: &[OsString]) -> Result<u8> {
    let name = arguments.first().context("a name must follow")?;
    let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name.as_encoded_bytes())?);
    let owner = socket.ok().and_then(|socket| getsockopt(&socket, sockopt::PeerCredentials).ok());
    Ok(if owner.is_some_and(|owner| owner.uid() == geteuid().as_raw()) { VOUCHED } else { 1 })
}

/// The name that an agent binds. Others can see it, and cannot work out the agent's key from it.
fn socket_name(launchers: Public, agents: Public) -> String {
    format!("ferry-agent-{}", hex::encode(&proof::derive(&launchers, &agents)[..16]))
}
