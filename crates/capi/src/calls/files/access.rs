//! Reading and writing files.

use std::sync::Arc;

use ferry_runtime::file::Direction::{self, Read, Write};
use ferry_runtime::file::Position::{self, At, Individual, Shared};
use ferry_runtime::file::{Access, Items};

use crate::prelude::*;

pub fn file_read(fh: &Object<File>, data: Data, status: Option<Status>) -> Result<()> {
    conclude(fh.access(access(Read, Individual, data)), status)
}

pub fn file_read_all(fh: &Object<File>, data: Data, status: Option<Status>) -> Result<()> {
    conclude(fh.access_all(access(Read, Individual, data)), status)
}

pub fn file_read_at(fh: &Object<File>, offset: i64, data: Data, status: Option<Status>) -> Result<()> {
    conclude(fh.access(access(Read, At(offset), data)), status)
}

pub fn file_read_at_all(fh: &Object<File>, offset: i64, data: Data, status: Option<Status>) -> Result<()> {
    conclude(fh.access_all(access(Read, At(offset), data)), status)
}

pub fn file_read_shared(fh: &Object<File>, data: Data, status: Option<Status>) -> Result<()> {
    conclude(fh.access(access(Read, Shared, data)), status)
}

pub fn file_read_ordered(fh: &Object<File>, data: Data, status: Option<Status>) -> Result<()> {
    conclude(fh.access_all(access(Read, Shared, data)), status)
}

pub fn file_iread(fh: &Object<File>, data: Data) -> Result<Request> {
    Ok(fh.start(access(Read, Individual, data))?)
}

pub fn file_iread_all(fh: &Object<File>, data: Data) -> Result<Request> {
    Ok(fh.start_all(access(Read, Individual, data))?)
}

pub fn file_iread_at(fh: &Object<File>, offset: i64, data: Data) -> Result<Request> {
    Ok(fh.start(access(Read, At(offset), data))?)
}

pub fn file_iread_at_all(fh: &Object<File>, offset: i64, data: Data) -> Result<Request> {
    Ok(fh.start_all(access(Read, At(offset), data))?)
}

pub fn file_iread_shared(fh: &Object<File>, data: Data) -> Result<Request> {
    Ok(fh.start(access(Read, Shared, data))?)
}

pub fn file_read_all_begin(fh: &Object<File>, data: Data) -> Result<()> {
    Ok(fh.begin(access(Read, Individual, data))?)
}

pub fn file_read_at_all_begin(fh: &Object<File>, offset: i64, data: Data) -> Result<()> {
    Ok(fh.begin(access(Read, At(offset), data))?)
}

pub fn file_read_ordered_begin(fh: &Object<File>, data: Data) -> Result<()> {
    Ok(fh.begin(access(Read, Shared, data))?)
}

pub fn file_read_all_end(fh: &Object<File>, _buf: Buffer, status: Option<Status>) -> Result<()> {
    conclude(fh.end(Read), status)
}

pub fn file_write(fh: &Object<File>, data: Data, status: Option<Status>) -> Result<()> {
    conclude(fh.access(access(Write, Individual, data)), status)
}

pub fn file_write_all(fh: &Object<File>, data: Data, status: Option<Status>) -> Result<()> {
    conclude(fh.access_all(access(Write, Individual, data)), status)
}

pub fn file_write_at(fh: &Object<File>, offset: i64, data: Data, status: Option<Status>) -> Result<()> {
    conclude(fh.access(access(Write, At(offset), data)), status)
}

pub fn file_write_at_all(fh: &Object<File>, offset: i64, data: Data, status: Option<Status>) -> Result<()> {
    conclude(fh.access_all(access(Write, At(offset), data)), status)
}

pub fn file_write_shared(fh: &Object<File>, data: Data, status: Option<Status>) -> Result<()> {
    conclude(fh.access(access(Write, Shared, data)), status)
}

pub fn file_write_ordered(fh: &Object<File>, data: Data, status: Option<Status>) -> Result<()> {
    conclude(fh.access_all(access(Write, Shared, data)), status)
}

pub fn file_iwrite(fh: &Object<File>, data: Data) -> Result<Request> {
    Ok(fh.start(access(Write, Individual, data))?)
}

pub fn file_iwrite_all(fh: &Object<File>, data: Data) -> Result<Request> {
    Ok(fh.start_all(access(Write, Individual, data))?)
}

pub fn file_iwrite_at(fh: &Object<File>, offset: i64, data: Data) -> Result<Request> {
    Ok(fh.start(access(Write, At(offset), data))?)
}

pub fn file_iwrite_at_all(fh: &Object<File>, offset: i64, data: Data) -> Result<Request> {
    Ok(fh.start_all(access(Write, At(offset), data))?)
}

pub fn file_iwrite_shared(fh: &Object<File>, data: Data) -> Result<Request> {
    Ok(fh.start(access(Write, Shared, data))?)
}

pub fn file_write_all_begin(fh: &Object<File>, data: Data) -> Result<()> {
    Ok(fh.begin(access(Write, Individual, data))?)
}

pub fn file_write_at_all_begin(fh: &Object<File>, offset: i64, data: Data) -> Result<()> {
    Ok(fh.begin(access(Write, At(offset), data))?)
}

pub fn file_write_ordered_begin(fh: &Object<File>, data: Data) -> Result<()> {
    Ok(fh.begin(access(Write, Shared, data))?)
}

pub fn file_write_all_end(fh: &Object<File>, _buf: Buffer, status: Option<Status>) -> Result<()> {
    conclude(fh.end(Write), status)
}

fn access(direction: Direction, position: Position, data: Data) -> Access {
    // SAFETY: the size was checked, and the program promises the memory until its operation completes.
    let items = unsafe { Items::new(data.address(), data.count(), &data.datatype().layout) };
    Access { direction, position, items: items.labelled(Arc::new(data.datatype().hold())) }
}

/// After an error the count is zero.
fn conclude(moved: ferry_runtime::Result<usize>, status: Option<Status>) -> Result<()> {
    let len = *moved.as_ref().unwrap_or(&0);
    status
        .into_iter()
        .for_each(|status| status.fill(&ferry_runtime::Status { len, ..ferry_runtime::Status::EMPTY }));
    Ok(moved.map(drop)?)
}
