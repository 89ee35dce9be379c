//! Requests and replies on one socket, where a fence must not hold up another thread's query.

use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::sys::lock;

/// A launcher's answer.
pub trait Reply: Sized {
    fn read(input: &mut BufReader<Shared>) -> io::Result<Self>;
    fn ends_fence(&self) -> bool;
}

pub struct Exchange<R> {
    socket: Arc<UnixStream>,
    writing: Mutex<()>,
    /// Replies carry no numbers, so only one query and one fence are open at a time.
    turns: [Mutex<()>; 2],
    inbox: Mutex<Inbox<R>>,
    arrived: Condvar,
}

struct Inbox<R> {
    /// Taken by the thread that reads for both.
    input: Option<BufReader<Shared>>,
    replies: [Option<R>; 2],
}

/// The reading side, without a second descriptor.
pub struct Shared(Arc<UnixStream>);

impl<R: Reply> Exchange<R> {
    pub fn new(socket: UnixStream) -> Self {
        let socket = Arc::new(socket);
        let input = Some(BufReader::new(Shared(socket.clone())));
        let inbox = Mutex::new(Inbox { input, replies: [None, None] });
        Self { socket, writing: Mutex::default(), turns: Default::default(), inbox, arrived: Condvar::new() }
    }

    /// Sends a request that has no reply.
    pub fn tell(&self, request: &[u8]) -> io::Result<()> {
        let _writing = lock(&self.writing);
        (&*self.socket).write_all(request)
    }

    pub fn ask(&self, request: &[u8]) -> io::Result<R> {
        self.call(request, false)
    }

    pub fn fence(&self, request: &[u8]) -> io::Result<R> {
        self.call(request, true)
    }

    fn call(&self, request: &[u8], is_fence: bool) -> io::Result<R> {
        let _turn = lock(&self.turns[usize::from(is_fence)]);
        self.tell(request)?;
        let mut inbox = lock(&self.inbox);
        loop {
            if let Some(reply) = inbox.replies[usize::from(is_fence)].take() {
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
            let slot = usize::from(reply.ends_fence());
            inbox.replies[slot] = Some(reply);
        }
    }
}

impl io::Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}
