//! The tool interface, MPI_T. It works before `MPI_Init` and after `MPI_Finalize`, on any thread.

pub mod categories;
pub mod control;
pub mod events;
pub mod performance;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use crate::prelude::*;

static TOOLS: Mutex<Tools> = Mutex::new(Tools {
    users: 0,
    last_handle: FIRST_HANDLE,
    controls: BTreeMap::new(),
    sessions: BTreeMap::new(),
});

/// The handles up to here are predefined ones and enumerations. No later one is ever used twice.
const FIRST_HANDLE: Handle = 1 << 16;

struct Tools {
    /// The calls of `MPI_T_init_thread` that no `MPI_T_finalize` has undone.
    users: usize,
    last_handle: Handle,
    controls: BTreeMap<Handle, &'static control::Variable>,
    sessions: BTreeMap<Handle, performance::Gauges>,
}

pub fn t_init_thread(required: i32) -> Result<i32> {
    let levels = [abi::THREAD_SINGLE, abi::THREAD_FUNNELED, abi::THREAD_SERIALIZED, abi::THREAD_MULTIPLE];
    if !levels.contains(&required) {
        fail!(T_ERR_INVALID, "required is {required}, which is not a thread level");
    }
    lock(&TOOLS).users += 1;
    Ok(required)
}

pub fn t_finalize() -> Result<()> {
    let mut tools = tools()?;
    tools.users -= 1;
    if tools.users == 0 {
        tools.controls.clear();
        tools.sessions.clear();
    }
    Ok(())
}

impl Tools {
    fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        self.last_handle
    }
}

fn tools() -> Result<MutexGuard<'static, Tools>> {
    let tools = lock(&TOOLS);
    if tools.users == 0 {
        fail!(T_ERR_NOT_INITIALIZED, "call MPI_T_init_thread first");
    }
    Ok(tools)
}

fn count_of<T>(list: &[T]) -> Result<usize> {
    tools().map(|_initialised| list.len())
}

fn item_at<T>(list: &[T], index: i32) -> Result<&T> {
    let count = count_of(list)?;
    let Some(item) = usize::try_from(index).ok().and_then(|index| list.get(index)) else {
        fail!(T_ERR_INVALID_INDEX, "the index is {index}, but there are {count}")
    };
    Ok(item)
}

fn index_of<T>(list: &[T], is_wanted: impl Fn(&T) -> bool) -> Result<usize> {
    count_of(list)?;
    let Some(index) = list.iter().position(is_wanted) else {
        fail!(T_ERR_INVALID_NAME, "nothing has that name")
    };
    Ok(index)
}

fn no_such_handle() -> Error {
    Error::new(abi::T_ERR_INVALID_HANDLE, "the handle is not a live one".into())
}

fn load<const N: usize>(buffer: Buffer) -> Result<[u8; N]> {
    Ok(*buffer.bytes(N)?.first_chunk().expect("that many bytes"))
}

fn store(buffer: Buffer, bytes: &[u8]) -> Result<()> {
    buffer.bytes_mut(bytes.len()).map(|room| room.copy_from_slice(bytes))
}
