//! A rank under Ferry's own launcher.

use std::io::{self, BufReader};
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, mem};

use crate::exchange::{self, Exchange, Shared};
use crate::proof::{self, Handshake, Refusal, Role};
use crate::wire::{self, Puts, Reply, Request};
use crate::{Bootstrap, Error, Identity, JobKey, announce, frame, lock, never_put, number_in, sys};

/// An agent that is flooded with silent connections drops the oldest, which may be ours.
const ATTEMPTS: usize = 5;

pub struct Ferry {
    identity: Identity,
    agent: Exchange<Reply>,
    agent_name: String,
    puts: Mutex<Puts>,
    finalized: AtomicBool,
}

impl Ferry {
    /// `None` when another process is already this rank.
    pub fn join() -> Result<Option<Self>, Error> {
        let Some((key, agent_name, rank)) = invitation() else {
            let names = [wire::KEY_VARIABLE, wire::AGENT_VARIABLE, wire::RANK_VARIABLE].join(", ");
            return Err(Error(format!("{names} must reach the program as mpiexec set them")));
        };
        let failed =
            |cause: &dyn std::fmt::Display| Error(format!("rank {rank} cannot join its job: {cause}"));
        let socket = dial(&key, &agent_name).map_err(|refusal| match refusal {
            Refusal::Io(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                failed(&"the job has ended, or this process is in another network namespace than mpiexec")
            }
            Refusal::OtherVersion(_) => {
                failed(&format!("{refusal}. Use the mpiexec that came with the library"))
            }
            _ => failed(&refusal),
        })?;
        let launcher_pid = sys::peer_pid(socket.as_fd());
        let held = socket.try_clone().map_err(|error| failed(&error))?;
        let agent = Exchange::new(socket);
        let reply = agent.ask(&frame::encode(&Request::Join { rank })).map_err(|error| failed(&error))?;
        let Reply::Welcome { size, app_number, universe_size, run, parent } = reply else { return Ok(None) };
        // The rank is ours while the connection is open. Hold it until exit, so that a child
        // started after `finalize` cannot claim it.
        let _ = held.into_raw_fd();
        let name = format!("{}-{run}", proof::job_name(&key));
        let identity = Identity { rank, size, app_number, universe_size, key, name, launcher_pid, parent };
        Ok(Some(Self { identity, agent, agent_name, puts: Mutex::default(), finalized: false.into() }))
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
        self.or_exit(self.agent.fence(&frame::encode(&Request::Fence { puts })));
    }

    fn get(&self, key: &str, _owner: u32) -> Vec<u8> {
        match self.or_exit(self.agent.ask(&frame::encode(&Request::Get { key: key.into() }))) {
            Reply::Value(Some(value)) => value,
            _ => self.abort(1, &never_put(key)),
        }
    }

    fn finalize(&self) {
        if !self.finalized.swap(true, Relaxed) {
            self.or_exit(self.agent.ask(&frame::encode(&Request::Finalize)));
        }
    }

    fn pause(&self) {
        self.finalize();
    }

    fn resume(&self) {
        self.finalized.store(false, Relaxed);
        self.or_exit(self.agent.ask(&frame::encode(&Request::Resume)));
    }

    fn call_launcher(&self) -> Result<UnixStream, Error> {
        call(&self.identity.key, &self.agent_name)
    }

    fn abort(&self, code: i32, message: &str) -> ! {
        sys::flush_streams();
        // Waiting to be killed keeps peers from seeing a broken link and blaming that.
        let _ = self.agent.ask(&frame::encode(&Request::Abort { code, message: message.into() }));
        sys::exit(code)
    }
}

impl exchange::Reply for Reply {
    fn read(input: &mut BufReader<Shared>) -> io::Result<Self> {
        frame::read(input)
    }

    fn ends_fence(&self) -> bool {
        *self == Self::Fenced
    }
}

pub(crate) fn call(key: &JobKey, agent_name: &str) -> Result<UnixStream, Error> {
    dial(key, agent_name).map_err(|refusal| Error(format!("cannot reach the launcher: {refusal}")))
}

fn invitation() -> Option<(JobKey, String, u32)> {
    let key = hex::FromHex::from_hex(env::var(wire::KEY_VARIABLE).ok()?).ok()?;
    Some((key, env::var(wire::AGENT_VARIABLE).ok()?, number_in(wire::RANK_VARIABLE)?))
}

fn dial(key: &JobKey, agent_name: &str) -> Result<UnixStream, Refusal> {
    let attempt = || {
        let mut socket = UnixStream::connect_addr(&wire::agent_address(agent_name)?)?;
        let mut handshake = Handshake::new(key, Role::Caller, proof::Claim::default())?;
        while handshake.advance(&mut socket)?.is_none() {}
        Ok(socket)
    };
    (1..ATTEMPTS).fold(attempt(), |result, _| match result {
        Err(Refusal::Io(_)) => attempt(),
        settled => settled,
    })
}
