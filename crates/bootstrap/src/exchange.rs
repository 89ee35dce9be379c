//! Requests and replies on one socket, where a fence must not hold up another thread's query.

use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::sys::lock;

/// A launcher's answer.
pub trait Reply: Sized {
    fn read(input: &mut BufReader<Shared>) -> io::Result<Self>;
    fn topic(&self) -> Topic;
}

/// Replies carry no numbers, so only one request on each topic is open at a time.
#[derive(Clone, Copy)]
pub enum Topic {
    Query,
    Fence,
    Record,
}

const TOPICS: usize = Topic::Record as usize + 1;

pub struct Exchange<R> {
    socket: Arc<UnixStream>,
    writing: Mutex<()>,
    turns: [Mutex<()>; TOPICS],
    inbox: Mutex<Inbox<R>>,
    arrived: Condvar,
}

struct Inbox<R> {
    /// Taken by the thread that reads for all.
    input: Option<BufReader<Shared>>,
    replies: [Option<R>; TOPICS],
}

/// The reading side, without a second descriptor.
pub struct Shared(Arc<UnixStream>);

impl<R: Reply> Exchange<R> {
    pub fn new(socket: UnixStream) -> Self {
        let socket = Arc::new(socket);
        let input = Some(BufReader::new(Shared(socket.clone())));
        let inbox = Mutex::new(Inbox { input, replies: Default::default() });
        Self { socket, writing: Mutex::default(), turns: Default::default(), inbox, arrived: Condvar::new() }
    }

    /// Sends a request that has no reply.
    pub fn tell(&self, request: &[u8]) -> io::Result<()> {
        let _writing = lock(&self.writing);
        (&*self.socket).write_all(request)
    }

    pub fn ask(&self, request: &[u8]) -> io::Result<R> {
        self.call(request, Topic::Query)
    }

    pub fn fence(&self, request: &[u8]) -> io::Result<R> {
        self.call(request, Topic::Fence)
    }

    pub fn call(&self, request: &[u8], topic: Topic) -> io::Result<R> {
        let _turn = lock(&self.turns[topic as usize]);
        self.tell(request)?;
        let mut inbox = lock(&self.inbox);
        loop {
            if let Some(reply) = inbox.replies[topic as usize].take() {
                return Ok(reply);
            }
            let Some(mut input) = inbox.input.take() else {
                inbox = self.arrived.wait(inbox).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(inbox);
            let reply = R::read(&mut input);
            inbox = lock(&self.inbox);
            inbox.input = Some(input);
            self.arrived.notify_all();
            let reply = reply?;
            let slot = reply.topic() as usize;
            inbox.replies[slot] = Some(reply);
        }
    }
}

impl io::Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}
