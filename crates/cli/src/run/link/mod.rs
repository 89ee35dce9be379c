//! Starts agents, and carries messages to and from them.
//!
//! A link is one process, such as an ssh. It reaches one agent ([`direct`], [`call_back`]), or many that share it
//! ([`tree`], [`step`]). Its owner sees no difference: it has an [`AgentLink`] for each agent, and gets each one's [`News`].

pub mod call_back;
pub mod direct;
mod process;
pub mod remote;
pub mod step;
pub mod tree;

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use ferry_bootstrap::frame;
use serde::{Deserialize, Serialize};

use self::process::Process;
use crate::control::{FromAgent, ToAgent};

/// An encoded [`ToAgent`].
pub type Frame = Arc<[u8]>;

/// What is heard of an agent.
#[derive(Serialize, Deserialize)]
pub enum News {
    Greeted,
    Message(FromAgent),
    /// Nothing more will come. The text says why, in case that is too early.
    Closed(String),
}

/// Where news goes, with the index of its agent.
pub trait Listener: From<(usize, News)> + Send + 'static {}
impl<T: From<(usize, News)> + Send + 'static> Listener for T {}

/// What travels down a link.
#[derive(Serialize, Deserialize)]
pub enum Order {
    To(usize, Frame),
    ToAll(Frame),
    /// Give up this agent.
    Drop(usize),
}

pub struct AgentLink {
    process: Option<Process>,
    pub process_name: String,
    pub sender: AgentSender,
    /// It is the first of those that share its link.
    pub leads: bool,
}

/// Queues messages without ever blocking. The link's input closes when the last copy is dropped.
#[derive(Clone)]
pub struct AgentSender {
    queue: Sender<Order>,
    host: usize,
}

impl AgentLink {
    /// One for each of the agents that a process reaches.
    fn all(process: &Process, queue: &Sender<Order>, hosts: impl IntoIterator<Item = usize>) -> Vec<Self> {
        let link = |(place, host)| Self {
            process: Some(process.clone()),
            process_name: process.name(),
            sender: AgentSender { queue: queue.clone(), host },
            leads: place == 0,
        };
        hosts.into_iter().enumerate().map(link).collect()
    }

    /// Sends one message to all of a job's agents, once on each link.
    pub fn broadcast<'a>(links: impl IntoIterator<Item = &'a Self>, message: &Frame) {
        for link in links.into_iter().filter(|link| link.leads) {
            let _ = link.sender.queue.send(Order::ToAll(message.clone()));
        }
    }

    /// Gives up the agent. If it is the link's last, waits for the process to exit until the deadline, then kills it.
    pub fn end(&mut self, deadline: Instant) {
        if self.process.take().is_some_and(|process| !process.end_if_last(deadline)) {
            let _ = self.sender.queue.send(Order::Drop(self.sender.host));
        }
    }

    /// Frees the thread and the descriptor of a link whose agents have all finished.
    pub fn disconnect(&mut self) {
        self.sender.queue = mpsc::channel().0;
    }
}

impl AgentSender {
    pub fn send(&self, message: &ToAgent) {
        self.send_encoded(encode(message));
    }

    /// An agent that has gone is reported by the thread that listens to it.
    pub fn send_encoded(&self, message: Frame) {
        let _ = self.queue.send(Order::To(self.host, message));
    }
}

pub fn encode(message: &ToAgent) -> Frame {
    frame::encode(message).into()
}
