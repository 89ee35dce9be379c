//! Spawning, ports, published names and disconnecting.

use std::os::fd::BorrowedFd;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferry_runtime::{Comm, Command, MOST_RANKS, Names};
use rustix::net::SocketType;

use crate::prelude::*;
use crate::process::runtime;

static PARENT: Mutex<Option<Held<Communicator>>> = Mutex::new(None);
static WAS_SPAWNED: AtomicBool = AtomicBool::new(false);

/// The intercommunicator and each process's code, which are stored even when the spawn has failed.
type Spawned = ((Option<Held<Communicator>>, Vec<i32>), Result<()>);

pub fn comm_spawn(
    command: Later<OsString>,
    argv: Later<Vec<OsString>>,
    maxprocs: Later<usize>,
    info: Later<Hints>,
    root: u32,
    comm: &Object<Communicator>,
) -> Result<Spawned> {
    spawn(root, comm, "maxprocs", || Ok(vec![describe(command()?, argv()?, maxprocs()?, &info()?)]))
}

pub fn comm_spawn_multiple(
    count: Later<usize>,
    commands: WithLength<Vec<OsString>>,
    argvs: WithLength<Vec<Vec<OsString>>>,
    maxprocs: WithLength<Vec<usize>>,
    infos: WithLength<Vec<Hints>>,
    root: u32,
    comm: &Object<Communicator>,
) -> Result<Spawned> {
    spawn(root, comm, "array_of_maxprocs", || {
        let count = count()?;
        let all = commands(count)?.into_iter().zip(argvs(count)?).zip(maxprocs(count)?).zip(infos(count)?);
        Ok(all.map(|(((command, argv), count), hints)| describe(command, argv, count, &hints)).collect())
    })
}

pub fn comm_get_parent() -> Result<Option<Held<Communicator>>> {
    runtime().map(|_| lock(&PARENT).clone())
}

pub fn open_port(_: &Hints) -> Result<String> {
    Ok(ferry_runtime::open_port(runtime()?)?)
}

pub fn close_port(port: &str) -> Result<()> {
    Ok(ferry_runtime::close_port(runtime()?, port)?)
}

pub fn comm_accept(
    port: Later<String>,
    info: Later<Hints>,
    root: u32,
    comm: &Object<Communicator>,
) -> Result<Held<Communicator>> {
    let met = at_root(root, comm, || Ok((port()?, timeout(&info()?)?)), |port| comm.accept(root, port));
    comm.child(met?)
}

pub fn comm_connect(
    port: Later<String>,
    info: Later<Hints>,
    root: u32,
    comm: &Object<Communicator>,
) -> Result<Held<Communicator>> {
    let met = at_root(root, comm, || Ok((port()?, timeout(&info()?)?)), |port| comm.connect(root, port));
    comm.child(met?)
}

pub fn comm_join(fd: i32) -> Result<Held<Communicator>> {
    // SAFETY: the number is not -1, and one that is not open only makes the calls on it fail.
    let socket = (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) });
    let is_stream = |socket: &BorrowedFd| rustix::net::sockopt::socket_type(socket) == Ok(SocketType::STREAM);
    let Some(socket) = socket.filter(is_stream) else {
        fail!(ERR_ARG, "fd is {fd}, which is not a stream socket")
    };
    let copy = socket.try_clone_to_owned();
    let copy = copy.map_err(|error| Error::new(abi::ERR_OTHER, format!("cannot copy fd: {error}")))?;
    let joined = Comm::join_over(runtime()?, copy)?;
    match Object::<Communicator>::find(abi::COMM_SELF) {
        Some(own) => own.child(joined),
        None => Object::create(Communicator::new(joined)),
    }
}

pub fn comm_disconnect(comm: &Object<Communicator>) -> Result<()> {
    comm.delete_attributes()?;
    // The other side can no longer be waited for, and the program has no other way to end the connection.
    comm.disconnect()
        .map_err(Error::from)
        .or_else(|error| if error.calls_for_recovery() { Ok(()) } else { Err(error) })?;
    forget_if_parent(comm);
    Ok(())
}

pub fn publish_name(service: &str, _: &Hints, port: &str) -> Result<()> {
    Ok(Names::new(runtime()?).publish(service, port)?)
}

pub fn unpublish_name(service: &str, _: &Hints, port: &str) -> Result<()> {
    Ok(Names::new(runtime()?).unpublish(service, port)?)
}

pub fn lookup_name(service: &str, _: &Hints) -> Result<String> {
    Ok(Names::new(runtime()?).look_up(service)?)
}

pub(super) fn was_spawned() -> bool {
    WAS_SPAWNED.load(Relaxed)
}

/// Part of `MPI_Init`.
pub(super) fn meet_parents(world: &Comm) -> Result<()> {
    let Some(parent) = world.connect_to_parents()? else { return Ok(()) };
    WAS_SPAWNED.store(true, Relaxed);
    parent.set_name("MPI_COMM_PARENT");
    let parent = Object::create(Communicator::new(parent))?;
    parent.set_name("MPI_COMM_PARENT".as_ref());
    *lock(&PARENT) = Some(parent);
    Ok(())
}

/// However often the program has asked for its parents' communicator, it frees it once.
pub(super) fn forget_if_parent(comm: &Object<Communicator>) {
    let parent = lock(&PARENT).take_if(|parent| parent.handle() == comm.handle());
    parent.into_iter().for_each(Object::retire);
}

fn spawn(
    root: u32,
    comm: &Object<Communicator>,
    counts: &str,
    commands: impl FnOnce() -> Result<Vec<Command>>,
) -> Result<Spawned> {
    let commands = || match commands()? {
        commands if commands.iter().all(|it| it.count == 0) => fail!(ERR_ARG, "{counts} asks for no process"),
        commands if commands.iter().map(|it| it.count).sum::<usize>() > MOST_RANKS => {
            fail!(ERR_ARG, "{counts} asks for more than the {MOST_RANKS} ranks that a job may have")
        }
        commands => Ok(commands),
    };
    let (wanted, children) = at_root(root, comm, commands, |commands| comm.spawn(root, commands))?;
    Ok(match children {
        Ok(children) => ((Some(comm.child(children)?), vec![abi::SUCCESS; wanted]), Ok(())),
        Err(error) => ((None, vec![abi::ERR_SPAWN; wanted]), Err(error.into())),
    })
}

/// Makes a collective call whose arguments only the root has. If they are bad, the other ranks fail too.
fn at_root<T, U>(
    root: u32,
    comm: &Communicator,
    arguments: impl FnOnce() -> Result<T>,
    call: impl FnOnce(Option<ferry_runtime::Result<T>>) -> ferry_runtime::Result<U>,
) -> Result<U> {
    match (comm.rank() == root && !comm.is_inter()).then(arguments).transpose() {
        Ok(arguments) => Ok(call(arguments.map(Ok))?),
        Err(error) => {
            let for_others = format!("on the root, {}", error.message());
            drop(call(Some(Err(ferry_runtime::Error::new(ferry_runtime::ErrorClass::Arg, for_others)))));
            Err(error)
        }
    }
}

fn describe(command: OsString, argv: Vec<OsString>, count: usize, hints: &Hints) -> Command {
    Command {
        arguments: [command].into_iter().chain(argv).collect(),
        count,
        directory: hints.get("wdir").map(Into::into),
        search: hints.get("path").map(Into::into),
        hosts: hints.get("host").map(|hosts| hosts.to_string_lossy().into()),
        environment: hints.get("env").map(Into::into),
    }
}

fn timeout(hints: &Hints) -> Result<Option<Duration>> {
    let Some(text) = hints.text("timeout") else { return Ok(None) };
    match text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
        None => fail!(ERR_INFO_VALUE, "timeout is {text:?}, but must be a number of seconds"),
        limit => Ok(limit),
    }
}
