//! Both ends of a spawn.
//!
//! The parents' root asks the launcher for a new job. That job's rank 0 opens a port, and its name is the launcher's
//! answer. So a job that never gets that far is an error to the parents, and the rest is an ordinary connection.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use ferry_bootstrap::wire::{Child, Parent, Service};
use ferry_transport::Port;

use super::connect::failure;
use super::intercomm::listen;
use super::launcher::{ask_launcher, idle};
use crate::{Comm, Error, ErrorClass, Result};

/// How long a new job waits for its parents to connect, once the launcher has its port. They are doing nothing else.
const PARENT_TIMEOUT: Duration = Duration::from_secs(300);
/// The same where the parent may have died.
const MORTAL_PARENT_TIMEOUT: Duration = Duration::from_secs(20);

/// One program of a spawn. Relative paths start at this process's directory.
pub struct Command {
    /// The program first.
    pub arguments: Vec<OsString>,
    pub count: usize,
    pub directory: Option<PathBuf>,
    /// Where to look for the program before the `PATH`, in the same form.
    pub search: Option<OsString>,
    /// As for `mpiexec -hosts`.
    pub hosts: Option<String>,
    /// Lines of `NAME=VALUE`.
    pub environment: Option<OsString>,
}

impl Comm {
    /// Starts a job. Only `root` has the commands, or the reason why its arguments give none. Every rank gets the
    /// number of processes that were asked for, and the intercommunicator if they all started.
    pub fn spawn(&self, root: u32, commands: Option<Result<Vec<Command>>>) -> Result<(usize, Result<Self>)> {
        self.require_intra()?;
        let wanted: usize = commands.iter().flatten().flatten().map(|command| command.count).sum();
        let mut wanted = (wanted as u64).to_le_bytes();
        self.broadcast_bytes(&mut wanted, root)?;
        let runtime = self.runtime();
        let channel = commands.map(|commands| {
            let children = commands?.into_iter().map(Command::into_child).collect::<io::Result<_>>();
            let children =
                children.map_err(failure(ErrorClass::Spawn, "cannot find the working directory"))?;
            // Children that no one could talk to would end the whole job.
            listen(runtime, false).map_err(|cause| Error::new(ErrorClass::Spawn, cause))?;
            let port = ask_launcher(runtime, Service::Spawn(children), ErrorClass::Spawn)?;
            Port::connect(&port, runtime.settings(), &mut idle(runtime, None))
                .map_err(failure(ErrorClass::Spawn, "cannot connect to the new job's port"))
        });
        Ok((u64::from_le_bytes(wanted) as usize, self.connect_over(root, channel, ErrorClass::Spawn)))
    }

    /// Makes the intercommunicator with the job's parents, if it was spawned. Call it once, on the world.
    pub fn connect_to_parents(&self) -> Result<Option<Self>> {
        let runtime = self.runtime();
        let Some(parent) = runtime.bootstrap().identity().parent else { return Ok(None) };
        let channel = (self.rank() == 0).then(|| {
            let failed = failure(ErrorClass::Spawn, "cannot wait for the job that spawned this one");
            let port = Port::open(runtime.settings(), parent == Parent::Afar).map_err(&failed)?;
            ask_launcher(runtime, Service::Ready { port: port.name().into() }, ErrorClass::Spawn)?;
            let timeout = if runtime.tolerates_failures() { MORTAL_PARENT_TIMEOUT } else { PARENT_TIMEOUT };
            port.accept(&mut idle(runtime, Some(timeout))).map_err(failed)
        });
        match self.connect_over(0, channel, ErrorClass::Spawn) {
            // An error in `MPI_Init` would end the parents too. To them this is one more death.
            Err(error) if runtime.tolerates_failures() => {
                eprintln!("ferry: rank {} of a spawned job cannot join its parents: {error}", self.rank());
                std::process::exit(1)
            }
            connected => connected.map(Some),
        }
    }
}

impl Command {
    fn into_child(self) -> io::Result<Child> {
        let Self { arguments, count, directory, search, hosts, environment } = self;
        let folders = search.iter().flat_map(std::env::split_paths).filter(|it| !it.as_os_str().is_empty());
        let search =
            folders.map(|folder| Ok(std::path::absolute(folder)?.into())).collect::<io::Result<_>>()?;
        let directory = directory.filter(|directory| !directory.as_os_str().is_empty());
        let directory = directory.map_or_else(std::env::current_dir, std::path::absolute)?.into();
        let lines = environment.iter().flat_map(|text| text.as_bytes().split(|&byte| byte == b'\n'));
        let assignments = lines.filter_map(|line| {
            let mut halves =
                line.splitn(2, |&byte| byte == b'=').map(|half| OsStr::from_bytes(half).to_owned());
            Some((halves.next().filter(|name| !name.is_empty())?, halves.next()?))
        });
        Ok(Child { arguments, count, directory, search, hosts, environment: assignments.collect() })
    }
}
