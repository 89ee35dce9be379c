//! The launcher's side of `ferry_bootstrap`, with a thread for each rank.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;

use ferry_bootstrap::proof::{Claim, Handshake, Role};
use ferry_bootstrap::wire::{self, Reply, Request};
use ferry_bootstrap::{JobKey, frame};

use crate::relay::lock;

/// Dropping it stops it listening. Each rank's thread ends when that rank does.
pub(super) struct Agent(Arc<Shared>);

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Standing {
    Absent,
    Running,
    Finished,
    Aborted { code: i32, message: String },
}

struct Shared {
    key: JobKey,
    board: Mutex<Board>,
}

struct Board {
    standings: Vec<Standing>,
    published: HashMap<String, Vec<u8>>,
    in_fence: Vec<Arc<UnixStream>>,
    is_closed: bool,
}

impl Agent {
    pub fn open(ranks: usize) -> io::Result<Self> {
        let standings = vec![Standing::Absent; ranks];
        let board = Board { standings, published: HashMap::new(), in_fence: Vec::new(), is_closed: false };
        let agent = Self(Arc::new(Shared { key: ferry_bootstrap::sys::random()?, board: board.into() }));
        let (listener, shared) =
            (UnixListener::bind_addr(&wire::agent_address(&agent.name())?)?, agent.0.clone());
        thread::Builder::new().spawn(move || {
            let callers = listener.incoming().map_while(Result::ok);
            for socket in callers.take_while(|_| !lock(&shared.board).is_closed) {
                let shared = shared.clone();
                // A rank that is hung up on says so itself, and exits.
                let _ = thread::Builder::new().spawn(move || shared.serve(socket));
            }
        })?;
        Ok(agent)
    }

    pub fn key(&self) -> JobKey {
        self.0.key
    }

    pub fn name(&self) -> String {
        wire::agent_name(&self.0.key, 0)
    }

    pub fn standing(&self, rank: usize) -> Standing {
        lock(&self.0.board).standings[rank].clone()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        lock(&self.0.board).is_closed = true;
        // The listener looks at the flag when someone calls.
        let _ = wire::agent_address(&self.name()).and_then(|address| UnixStream::connect_addr(&address));
    }
}

impl Shared {
    fn serve(&self, socket: UnixStream) -> io::Result<()> {
        let socket = Arc::new(socket);
        let mut handshake = Handshake::new(&self.key, Role::Listener, Claim::default())?;
        let Ok(Some(_)) = handshake.advance(&mut &*socket) else { return Ok(()) };
        let Request::Join { rank } = frame::read(&mut &*socket)? else { return Ok(()) };
        let welcome = lock(&self.board).admit(rank as usize);
        tell(&socket, &welcome)?;
        if welcome == Reply::Taken {
            return Ok(());
        }
        loop {
            let request = frame::read(&mut &*socket)?;
            lock(&self.board).answer(rank as usize, request, &socket)?;
        }
    }
}

impl Board {
    fn admit(&mut self, rank: usize) -> Reply {
        let size = self.standings.len() as u32;
        let Some(standing @ Standing::Absent) = self.standings.get_mut(rank) else { return Reply::Taken };
        *standing = Standing::Running;
        Reply::Welcome { size, app_number: 0, universe_size: size, run: 0, parent: None }
    }

    fn answer(&mut self, rank: usize, request: Request, socket: &Arc<UnixStream>) -> io::Result<()> {
        match request {
            Request::Fence { puts } => {
                self.published.extend(puts);
                self.in_fence.push(socket.clone());
                if self.in_fence.len() == self.standings.len() {
                    // A rank that has died is seen by its exit, and must not hold up the others' replies.
                    self.in_fence.drain(..).for_each(|socket| drop(tell(&socket, &Reply::Fenced)));
                }
                Ok(())
            }
            Request::Get { key } => tell(socket, &Reply::Value(self.published.get(&key).cloned())),
            Request::Finalize => {
                self.standings[rank] = Standing::Finished;
                tell(socket, &Reply::Finalized)
            }
            Request::Abort { code, message } => {
                self.standings[rank] = Standing::Aborted { code, message };
                Ok(())
            }
            _ => tell(socket, &Reply::Taken),
        }
    }
}

fn tell(mut socket: &UnixStream, reply: &Reply) -> io::Result<()> {
    socket.write_all(&frame::encode(reply))
}
