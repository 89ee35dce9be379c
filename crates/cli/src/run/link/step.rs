//! Starts all of a job's agents in one Slurm step, and shares `srun`'s standard streams among them.
//!
//! Only a step over all the nodes gets the job's network credentials on some fabrics, and fits a request for GPUs that
//! was made for the whole job. Every task reads all of `srun`'s input, and picks out what is meant for it. `srun` merges
//! their output by lines, so each task writes its stream as short lines that start with its node's name.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{env, thread};

use anyhow::{Context, Result};
use ferry_bootstrap::seal::{Public, Seal};
use ferry_bootstrap::{frame, sys};
use nix::sys::signal::SigSet;
use serde::{Deserialize, Serialize};

use super::process::{self, Process};
use super::{AgentLink, Frame, Listener, News, Order, direct, remote, tree};
use crate::control;
use crate::run::allocation::slurm;
use crate::run::routes::Route;

pub const TASK_FLAG: &str = "--ferry-step";

/// Slurm keeps a line whole only up to this length.
const LONGEST_LINE: usize = 1000;
const LINE_START: &[u8] = b"ferry ";
/// Comes before a byte that stands for a newline or for itself.
const ESCAPE: u8 = 0xfd;

pub struct Node {
    /// The index of its agent.
    pub host: usize,
    pub name: String,
    pub plan: Frame,
}

#[derive(Serialize, Deserialize)]
enum Down {
    /// The answer to a task's public key, with the plan sealed for it.
    Start {
        node: String,
        host: usize,
        plan: Frame,
    },
    Order(Order),
}

/// What the launcher has of one task's stream.
struct Inflow {
    node: Node,
    bytes: Vec<u8>,
    has_plan: bool,
}

/// Sends the plans too, and gives a link for each node.
pub fn start<L: Listener>(
    nodes: Vec<Node>,
    outlives_nodes: bool,
    events: Sender<L>,
) -> Result<Vec<AgentLink>> {
    let mut command =
        remote::detached(slurm::srun(&Vec::from_iter(nodes.iter().map(|node| &*node.name)), outlives_nodes));
    command.arg(crate::tree::command()?).arg(TASK_FLAG);
    let seal = Seal::new(sys::random()?);
    let (process, input, output) = Process::start(command, Route::Srun)?;
    let ((sender, orders), (downlink, queue), watch) = (mpsc::channel(), mpsc::channel(), process.watch());
    let (links, answers) =
        (AgentLink::all(&process, &sender, nodes.iter().map(|node| node.host)), downlink.clone());
    thread::Builder::new().spawn(move || tree::write_frames(&queue, input))?;
    thread::Builder::new()
        .spawn(move || orders.iter().try_for_each(|order| downlink.send(Down::Order(order))).is_ok())?;
    thread::Builder::new().spawn(move || {
        let inflow = |node: Node| {
            (node.name.to_ascii_lowercase().into_bytes(), Inflow { node, bytes: Vec::new(), has_plan: false })
        };
        let mut open: HashMap<_, _> = nodes.into_iter().map(inflow).collect();
        let mut failure = None;
        for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            let Some((name, piece)) = decode_line(&line) else {
                // Anything else is a greeting, or comes from a task prolog.
                failure = process::read_greeting(&line[..]).err().flatten();
                if failure.is_some() { break } else { continue }
            };
            let Some(inflow) = open.get_mut(name) else { continue };
            inflow.bytes.extend(piece);
            if let Some(cause) =
                inflow.receive(&seal, &answers, &events).unwrap_or_else(|error| Some(error.to_string()))
            {
                let _ = events.send((inflow.node.host, News::Closed(cause)).into());
                open.remove(name);
            }
        }
        for Inflow { node, has_plan, .. } in open.into_values() {
            let cause = failure.get_or_insert_with(|| watch.post_mortem(has_plan)).clone();
            let _ = events.send((node.host, News::Closed(cause)).into());
        }
    })?;
    Ok(links)
}

impl Inflow {
    /// Acts on the whole frames that have come: the task's public key, and then news. Gives the cause once it closes.
    fn receive<L: Listener>(
        &mut self,
        seal: &Seal,
        answers: &Sender<Down>,
        events: &Sender<L>,
    ) -> io::Result<Option<String>> {
        let (Node { host, name, plan }, mut rest) = (&self.node, &self.bytes[..]);
        if !self.has_plan
            && let Some(theirs) = frame::decode(&mut rest)?
        {
            self.has_plan = true;
            let _ = answers.send(Down::Start {
                node: name.clone(),
                host: *host,
                plan: direct::sealed(seal, theirs, plan).into(),
            });
        }
        while self.has_plan
            && let Some(news) = frame::decode(&mut rest)?
        {
            match news {
                News::Closed(cause) => return Ok(Some(cause)),
                news => drop(events.send((*host, news).into())),
            }
        }
        self.bytes.drain(..self.bytes.len() - rest.len());
        Ok(None)
    }
}

/// The step's process on one node. It runs the agent, and ends with it.
pub fn task() -> Result<u8> {
    // Slurm signals every process of a step, and the agent must have time to act on that.
    SigSet::all().thread_set_mask()?;
    let name = env::var("SLURMD_NODENAME").context("srun did not set SLURMD_NODENAME")?.to_ascii_lowercase();
    let send = |frame: Vec<u8>| io::stdout().write_all(&encode_lines(&name, &frame));
    let seal = Seal::new(sys::random()?);
    io::stdout().write_all(control::greeting().as_bytes())?;
    send(frame::encode(&seal.public()))?;

    let mut early = Vec::new();
    let (host, plan) = loop {
        match frame::read(&mut io::stdin()) {
            Ok(Down::Start { node, host, plan }) if node.eq_ignore_ascii_case(&name) => break (host, plan),
            Ok(Down::Order(order @ (Order::ToAll(_) | Order::Drop(_)))) => early.push(order),
            Ok(_) => {}
            Err(_) => return Ok(1),
        }
    };
    let (theirs, mut plan): (Public, Vec<u8>) = frame::read(&mut &plan[..])?;
    seal.toggle(theirs, &mut plan);
    let (events, news): (_, Receiver<(usize, News)>) = mpsc::channel();
    let link = direct::start(Command::new(crate::tree::command()?), Route::Local, host, events)?;
    link.sender.send_encoded(plan.into());
    let queue = link.sender.queue.clone();
    thread::Builder::new().spawn(move || {
        let input = std::iter::from_fn(|| frame::read(&mut io::stdin()).ok());
        let orders = early
            .into_iter()
            .chain(input.filter_map(|down| if let Down::Order(order) = down { Some(order) } else { None }));
        // The last closes the agent's input, which ends its ranks.
        for order in orders.chain([Order::Drop(host)]) {
            if !matches!(order, Order::To(other, _) | Order::Drop(other) if other != host) {
                let _ = queue.send(order);
            }
        }
    })?;
    for (_, news) in news {
        send(frame::encode(&news))?;
    }
    Ok(0)
}

fn encode_lines(name: &str, bytes: &[u8]) -> Vec<u8> {
    let (mut lines, mut start) = (Vec::new(), None);
    for &byte in bytes {
        let begun = *start.get_or_insert_with(|| {
            let begun = lines.len();
            lines.extend([LINE_START, name.as_bytes(), b":"].concat());
            begun
        });
        match byte {
            b'\n' => lines.extend([ESCAPE, b'n']),
            ESCAPE => lines.extend([ESCAPE, ESCAPE]),
            _ => lines.push(byte),
        }
        if lines.len() - begun >= LONGEST_LINE {
            lines.push(b'\n');
            start = None;
        }
    }
    lines.extend(start.map(|_| b'\n'));
    lines
}

/// The node's name, and the piece of its stream.
fn decode_line(line: &[u8]) -> Option<(&[u8], Vec<u8>)> {
    let mut halves = line.strip_prefix(LINE_START)?.splitn(2, |&byte| byte == b':');
    let (name, mut bytes) = (halves.next()?, halves.next()?.iter());
    let piece = std::iter::from_fn(|| match *bytes.next()? {
        ESCAPE => Some(if *bytes.next()? == b'n' { b'\n' } else { ESCAPE }),
        byte => Some(byte),
    });
    Some((name, piece.collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_survive_as_short_lines() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let bytes: Vec<_> = (0..random.usize(1..5000))
                .map(|_| random.choice([ESCAPE, b'\n', b'n', b':', 0]).unwrap())
                .collect();
            let text = encode_lines("n1", &bytes);
            let lines = text.strip_suffix(b"\n").unwrap().split(|&byte| byte == b'\n');
            assert!(lines.clone().all(|line| line.len() < 1024 && decode_line(line).unwrap().0 == b"n1"));
            assert_eq!(Vec::from_iter(lines.flat_map(|line| decode_line(line).unwrap().1)), bytes);
        }
    }
}
