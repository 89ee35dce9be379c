//! Sessions, and their process sets.

use ferry_runtime::Group;

use super::lifecycle::THREAD_LEVELS;
use crate::prelude::*;
use crate::process;

const WORLD: &str = "mpi://WORLD";
const SELF: &str = "mpi://SELF";
const PROCESS_SETS: [&str; 2] = [WORLD, SELF];

/// The runtime is always thread-safe, so a session gets the level that it asks for.
pub fn session_init(hints: &Hints, errhandler: &Object<Errhandler>) -> Result<Held<Session>> {
    let wanted = hints.text("thread_level").unwrap_or("MPI_THREAD_MULTIPLE");
    let Some(&(thread_level, _)) = THREAD_LEVELS.iter().find(|level| level.1.eq_ignore_ascii_case(wanted))
    else {
        fail!(ERR_INFO_VALUE, "thread_level is {wanted:?}, but must be a name such as MPI_THREAD_MULTIPLE")
    };
    let session = Object::create(Session { thread_level, buffer: Default::default() })?;
    session.set_errhandler(errhandler)?;
    process::start(thread_level).map(|_| session)
}

pub fn session_finalize(session: &Object<Session>) -> Result<()> {
    session.buffer.detach()?;
    process::end_session(session.thread_level)
}

pub fn session_get_info(session: &Object<Session>) -> Result<Hints> {
    let mut hints = Hints::default();
    let level = THREAD_LEVELS.iter().find(|level| level.0 == session.thread_level);
    hints.set("thread_level", level.expect("it came from the table").1);
    hints.set_memory_kinds();
    Ok(hints)
}

pub fn session_get_num_psets(_: &Object<Session>, _: &Hints) -> Result<usize> {
    Ok(PROCESS_SETS.len())
}

pub fn session_get_nth_pset(_: &Object<Session>, _: &Hints, n: usize) -> Result<String> {
    let Some(name) = PROCESS_SETS.get(n) else {
        fail!(ERR_ARG, "n is {n}, but the session has process sets 0 to {}", PROCESS_SETS.len() - 1)
    };
    Ok(name.to_string())
}

pub fn session_get_pset_info(_: &Object<Session>, name: &str) -> Result<Hints> {
    let mut hints = Hints::default();
    hints.set("mpi_size", members(name)?.size().to_string());
    Ok(hints)
}

pub fn group_from_session_pset(session: &Object<Session>, name: &str) -> Result<Held<ProcessGroup>> {
    ProcessGroup::object_for(members(name)?, &Some(session.buffer.clone()))
}

pub fn session_attach_buffer(session: &Object<Session>, buffer: Buffer, size: usize) -> Result<()> {
    session.buffer.attach(buffer, size)
}

pub fn session_detach_buffer(session: &Object<Session>) -> Result<(Address, usize)> {
    session.buffer.detach()
}

pub fn session_flush_buffer(session: &Object<Session>) -> Result<()> {
    session.buffer.flush()
}

pub fn session_iflush_buffer(session: &Object<Session>) -> Result<Request> {
    session.buffer.iflush()
}

fn members(name: &str) -> Result<Group> {
    let runtime = process::runtime()?;
    match PROCESS_SETS.into_iter().find(|known| known.eq_ignore_ascii_case(name)) {
        Some(WORLD) => Ok(Group::first(runtime.size())),
        Some(_) => Ok(Group::from_iter([runtime.rank()])),
        None => fail!(ERR_ARG, "pset_name is {name:?}, but the process sets are {WORLD} and {SELF}"),
    }
}
