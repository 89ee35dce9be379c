//! A link to one agent, on its standard input and output.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::Result;
use ferry_bootstrap::seal::{Public, Seal};
use ferry_bootstrap::{frame, sys};

use super::process::{self, Process, Watch};
use super::{AgentLink, Listener, News, Order};
use crate::control::{AGENT_FLAG, FromAgent, SEALED_AGENT_FLAG};
use crate::run::routes::Route;

/// `command` runs this program, by `route`. The first message to send is the plan.
pub fn start<L: Listener>(
    mut command: Command,
    route: Route,
    host: usize,
    events: Sender<L>,
) -> Result<AgentLink> {
    // Schedulers do not encrypt what they carry.
    let is_sealed = !matches!(route, Route::Local | Route::Ssh);
    command.arg(if is_sealed { SEALED_AGENT_FLAG } else { AGENT_FLAG });
    let seal = is_sealed.then(sys::random).transpose()?.map(Seal::new);
    let (process, input, output) = Process::start(command, route)?;
    let ((sender, queue), (public_keys, agents_key), watch) =
        (mpsc::channel(), mpsc::channel(), process.watch());
    thread::Builder::new().spawn(move || {
        let sealing = match seal {
            Some(seal) => Some((seal, agents_key.recv().ok()?)),
            None => None,
        };
        talk(&queue, input, sealing).ok()
    })?;
    thread::Builder::new().spawn(move || {
        let mut output = BufReader::new(output);
        let opening = process::read_greeting(&mut output).and_then(|()| match is_sealed {
            true => public_keys.send(frame::read(&mut output).map_err(|_| None)?).map_err(|_| None),
            false => Ok(()),
        });
        listen(opening.map(|()| output), host, &watch, &events);
    })?;
    Ok(AgentLink::all(&process, &sender, [host]).remove(0))
}

/// Writes the queue to the agent. With our secret and its public key, the plan is sealed.
pub(super) fn talk(
    queue: &Receiver<Order>,
    mut input: impl Write,
    mut sealing: Option<(Seal, Public)>,
) -> io::Result<()> {
    for order in queue {
        let (Order::To(_, message) | Order::ToAll(message)) = order else { break };
        match sealing.take() {
            Some((seal, theirs)) => input.write_all(&sealed(&seal, theirs, &message))?,
            None => input.write_all(&message)?,
        }
    }
    Ok(())
}

/// A plan as the agent with this public key reads it.
pub(super) fn sealed(seal: &Seal, theirs: Public, plan: &[u8]) -> Vec<u8> {
    let mut plan = plan.to_vec();
    seal.toggle(theirs, &mut plan);
    frame::encode(&(seal.public(), plan))
}

/// Passes on the news of an agent that has greeted, until its stream ends, or else of one that has failed to.
pub(super) fn listen<L: Listener>(
    output: Result<impl BufRead, Option<String>>,
    host: usize,
    watch: &Watch,
    events: &Sender<L>,
) {
    let tell = |news| events.send((host, news).into()).is_ok();
    let cause = match output {
        Err(cause) => cause.unwrap_or_else(|| watch.post_mortem(false)),
        Ok(mut output) => {
            let mut is_done = !tell(News::Greeted);
            loop {
                match frame::read(&mut output) {
                    Ok(message) => {
                        is_done |= matches!(message, FromAgent::Done) | !tell(News::Message(message))
                    }
                    Err(_) if is_done => break String::new(),
                    Err(error) if error.kind() == ErrorKind::InvalidData => break error.to_string(),
                    Err(_) => break watch.post_mortem(true),
                }
            }
        }
    };
    tell(News::Closed(cause));
}
