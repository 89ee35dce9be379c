//! Opening, describing and closing files, and their views and pointers.

pub mod access;
pub mod representations;

use ferry_runtime::file::{self, Mode, Whence};

use crate::prelude::*;
use crate::process::runtime;

pub fn file_open(comm: &Object<Communicator>, name: &OsStr, amode: i32, hints: &Hints) -> Result<Held<File>> {
    let file = file::File::open(comm, name.as_ref(), mode(amode), &texts(hints))?;
    let file = Object::create(File { file, amode, session_buffer: comm.session_buffer.clone() })?;
    file.set_errhandler(&default_file_handler())?;
    Ok(file)
}

pub fn file_delete(name: &OsStr, _hints: &Hints) -> Result<()> {
    runtime()?;
    Ok(file::File::delete(name.as_ref())?)
}

pub fn file_close(fh: &Object<File>) -> Result<()> {
    Ok(fh.close()?)
}

pub fn file_set_size(fh: &Object<File>, size: i64) -> Result<()> {
    Ok(fh.set_size(size)?)
}

pub fn file_preallocate(fh: &Object<File>, size: i64) -> Result<()> {
    Ok(fh.preallocate(size)?)
}

pub fn file_get_size(fh: &Object<File>) -> Result<u64> {
    Ok(fh.size()?)
}

pub fn file_get_group(fh: &Object<File>) -> Result<Held<ProcessGroup>> {
    ProcessGroup::object_for(fh.comm().group().clone(), &fh.session_buffer)
}

pub fn file_get_amode(fh: &Object<File>) -> Result<i32> {
    Ok(fh.amode)
}

pub fn file_set_info(fh: &Object<File>, hints: &Hints) -> Result<()> {
    fh.set_hints(&texts(hints));
    Ok(())
}

pub fn file_get_info(fh: &Object<File>) -> Result<Hints> {
    let mut hints = Hints::default();
    let fitting = fh.hints().into_iter().filter(|(_, value)| value.len() < abi::info_value_room());
    fitting.for_each(|(key, value)| hints.set(key, value));
    hints.set_memory_kinds();
    Ok(hints)
}

pub fn file_set_atomicity(fh: &Object<File>, flag: bool) -> Result<()> {
    Ok(fh.set_atomic(flag)?)
}

pub fn file_get_atomicity(fh: &Object<File>) -> Result<bool> {
    Ok(fh.is_atomic())
}

pub fn file_sync(fh: &Object<File>) -> Result<()> {
    Ok(fh.sync()?)
}

pub fn file_set_view(
    fh: &Object<File>,
    disp: i64,
    etype: &Object<Type>,
    filetype: &Object<Type>,
    datarep: &str,
    hints: &Hints,
    caller: &Abi,
) -> Result<()> {
    let Some(representation) = representations::find(datarep) else {
        fail!(
            ERR_UNSUPPORTED_DATAREP,
            "datarep is {datarep:?}; use \"native\", \"internal\", \"external32\" or one that is registered"
        )
    };
    let disp = (disp != caller.constants.displacement_current).then_some(disp);
    Ok(fh.set_view(disp, &etype.layout, &filetype.layout, representation, &texts(hints))?)
}

pub fn file_get_view(fh: &Object<File>) -> Result<(u64, Held<Type>, Held<Type>, String)> {
    let view = fh.view();
    let (etype, filetype) = (Type::object_for(&view.etype)?, Type::object_for(&view.filetype)?);
    Ok((view.displacement, etype, filetype, view.representation.name().into()))
}

pub fn file_get_type_extent(fh: &Object<File>, datatype: &Object<Type>) -> Result<isize> {
    Ok(fh.view().extent_of(&datatype.layout)?)
}

pub fn file_seek(fh: &Object<File>, offset: i64, whence: i32) -> Result<()> {
    Ok(fh.seek(offset, origin(whence)?)?)
}

pub fn file_seek_shared(fh: &Object<File>, offset: i64, whence: i32) -> Result<()> {
    Ok(fh.seek_shared(offset, origin(whence)?)?)
}

pub fn file_get_position(fh: &Object<File>) -> Result<u64> {
    Ok(fh.position()?)
}

pub fn file_get_position_shared(fh: &Object<File>) -> Result<u64> {
    Ok(fh.shared_position()?)
}

pub fn file_get_byte_offset(fh: &Object<File>, offset: i64) -> Result<u64> {
    Ok(fh.view().byte_offset(offset)?)
}

/// Without exactly one way of access it neither reads nor writes, which the ranks then refuse together.
fn mode(amode: i32) -> Mode {
    let has = |flag| amode & flag != 0;
    let access = amode & (abi::MODE_RDONLY | abi::MODE_WRONLY | abi::MODE_RDWR);
    Mode {
        read: matches!(access, abi::MODE_RDONLY | abi::MODE_RDWR),
        write: matches!(access, abi::MODE_WRONLY | abi::MODE_RDWR),
        create: has(abi::MODE_CREATE),
        exclusive: has(abi::MODE_EXCL),
        delete_on_close: has(abi::MODE_DELETE_ON_CLOSE),
        unique: has(abi::MODE_UNIQUE_OPEN),
        sequential: has(abi::MODE_SEQUENTIAL),
        append: has(abi::MODE_APPEND),
    }
}

fn origin(whence: i32) -> Result<Whence> {
    match whence {
        abi::SEEK_SET => Ok(Whence::Start),
        abi::SEEK_CUR => Ok(Whence::Current),
        abi::SEEK_END => Ok(Whence::End),
        _ => fail!(ERR_ARG, "whence is {whence}, not MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END"),
    }
}

fn texts(hints: &Hints) -> Vec<(&str, &str)> {
    hints.iter().filter_map(|(key, value)| key.to_str().zip(value.to_str())).collect()
}
