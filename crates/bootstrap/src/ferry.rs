//! A rank under Ferry's own launcher.

use std::io::{self, BufReader, ErrorKind, Write};
use std::os::fd::{AsFd, IntoRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, mem};

use crate::client::{Bootstrap, Error, Identity, RecordKeeper, announce, never_put, number_in};
use crate::exchange::{self, Exchange, Shared, Topic};
use crate::sys::lock;
use crate::wire::{self, Puts, Record, Reply, Request, Welcome};
use crate::{JobKey, WIRE_VERSION, frame, proof, stdio, sys};

/// How often to connect. A server that is flooded with silent connections drops the oldest, which may be ours.
const ATTEMPTS: usize = 5;

pub struct Ferry {
    identity: Identity,
    server: Exchange<Reply>,
    held: RawFd,
    server_name: String,
    puts: Mutex<Puts>,
    finalized: AtomicBool,
}

impl Ferry {
    /// `None` when another process is already this rank.
    pub fn join() -> Result<Option<Self>, Error> {
        let (Ok(server_name), Some(rank)) = (env::var(wire::AGENT_VARIABLE), number_in(wire::RANK_VARIABLE))
        else {
            let names = [wire::AGENT_VARIABLE, wire::RANK_VARIABLE].join(" and ");
            return Err(Error(format!("{names} must reach the program as mpiexec set them")));
        };
        let failed =
            |cause: &dyn std::fmt::Display| Error(format!("rank {rank} cannot join its job: {cause}"));
        let (socket, reply) = open(&server_name, &Request::Join { rank }).map_err(|error| failed(&error))?;
        let Reply::Welcome(welcome) = reply else { return Ok(None) };
        let Welcome { key, host_number, size, app_number, universe_size, run, parent, tolerates_failures } =
            welcome;
        if wire::server_name(&key, host_number) != server_name {
            return Err(failed(&"the job has ended, and another process has taken its socket"));
        }
        sys::buffer_output_by_line();
        let launcher_pid = sys::peer_pid(socket.as_fd());
        let held = socket.try_clone().map_err(|error| failed(&error))?;
        let server = Exchange::new(socket);
        // The rank is ours while the connection is open. Hold it until exit, so that a child
        // started after `finalize` cannot join as it.
        let held = held.into_raw_fd();
        let name = format!("{}-{run}", proof::job_name(&key));
        let identity = Identity {
            rank,
            size,
            app_number,
            universe_size,
            key,
            name,
            launcher_pid,
            parent,
            tolerates_failures,
        };
        Ok(Some(Self {
            identity,
            server,
            held,
            server_name,
            puts: Mutex::default(),
            finalized: false.into(),
        }))
    }

    fn or_exit(&self, reply: io::Result<Reply>) -> Reply {
        reply.unwrap_or_else(|error| {
            announce(self.rank(), &format!("lost its launcher: {error}"));
            sys::exit(1)
        })
    }
}

impl Bootstrap for Ferry {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn put(&self, key: &str, value: &[u8]) {
        lock(&self.puts).push((key.into(), value.into()));
    }

    fn fence(&self) {
        self.finalized.store(false, Relaxed);
        let puts = mem::take(&mut *lock(&self.puts));
        self.or_exit(self.server.fence(&frame::encode(&Request::Fence { puts })));
    }

    fn get(&self, key: &str, _owner: u32) -> Vec<u8> {
        match self.or_exit(self.server.ask(&frame::encode(&Request::Get { key: key.into() }))) {
            Reply::Value(Some(value)) => value,
            _ => self.abort(1, &never_put(key)),
        }
    }

    fn finalize(&self) {
        if !self.finalized.swap(true, Relaxed) {
            self.or_exit(self.server.ask(&frame::encode(&Request::Finalize)));
        }
    }

    fn pause(&self) {
        self.finalize();
    }

    fn resume(&self) {
        self.finalized.store(false, Relaxed);
        self.or_exit(self.server.ask(&frame::encode(&Request::Resume)));
    }

    fn crash_socket(&self) -> Option<RawFd> {
        Some(self.held)
    }

    fn call_launcher(&self) -> Result<UnixStream, Error> {
        call(&self.identity.key, &self.server_name)
    }

    fn record_keeper(&self) -> Option<&dyn RecordKeeper> {
        Some(self)
    }

    fn abort(&self, code: i32, message: &str) -> ! {
        sys::flush_streams();
        // Waiting to be killed keeps peers from seeing a broken link and blaming that.
        let _ = self.server.ask(&frame::encode(&Request::Abort { code, message: message.into() }));
        sys::exit(code)
    }
}

impl RecordKeeper for Ferry {
    fn keep(&self, record: Record) {
        let _ = self.server.tell(&frame::encode(&Request::Record(record)));
    }

    fn await_request(&self) -> bool {
        self.server.call(&[], Topic::Record).is_ok()
    }
}

impl exchange::Reply for Reply {
    fn read(input: &mut BufReader<Shared>) -> io::Result<Self> {
        frame::read(input)
    }

    fn topic(&self) -> Topic {
        match self {
            Self::Fenced => Topic::Fence,
            Self::RecordWanted => Topic::Record,
            _ => Topic::Query,
        }
    }
}

/// Opens a connection for one [`Request::Serve`].
pub(crate) fn call(key: &JobKey, server_name: &str) -> Result<UnixStream, Error> {
    let _stdio = stdio::reserve();
    let opened = open(server_name, &Request::Attach { key: *key });
    opened.map(|(socket, _)| socket).map_err(|error| Error(format!("cannot reach the launcher: {error}")))
}

/// Connects to the server, and gives its reply to the first request.
fn open(server_name: &str, first: &Request) -> io::Result<(UnixStream, Reply)> {
    const MISMATCH: &str = "Use the mpiexec that came with the library";
    let attempt = || {
        let mut socket = UnixStream::connect_addr(&wire::server_address(server_name)?)?;
        // A server that has closed the connection may have said why first.
        let _ = socket.write_all(&[&Request::Hello(WIRE_VERSION), first].map(frame::encode).concat());
        match frame::read(&mut socket)? {
            Reply::Hello(WIRE_VERSION) => frame::read(&mut socket).map(|reply| (socket, reply)),
            Reply::Hello(version) => Err(io::Error::other(format!(
                "mpiexec has wire version {version}, and the library has {WIRE_VERSION}. {MISMATCH}"
            ))),
            _ => Err(io::Error::other(
                "this process belongs to another user than mpiexec, which did not start it. Run it as the same user",
            )),
        }
    };
    let was_dropped =
        |error: &io::Error| matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset);
    let mut attempts = std::iter::repeat_with(attempt).take(ATTEMPTS);
    match attempts.find(|outcome| !outcome.as_ref().is_err_and(was_dropped)) {
        None => Err(io::Error::other(format!("mpiexec closed the connection. {MISMATCH}"))),
        Some(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Err(io::Error::other(
            "the job has ended, or this process is in another network namespace than mpiexec",
        )),
        Some(outcome) => outcome,
    }
}
