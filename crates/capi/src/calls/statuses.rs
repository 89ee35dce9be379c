//! The fields of a status. They hold the values of the caller's ABI, so none is converted.

use crate::args::Field;
use crate::prelude::*;

pub fn test_cancelled(status: Status) -> Result<bool> {
    Ok(status.is_cancelled())
}

pub fn status_get_source(status: Status) -> Result<i32> {
    Ok(status.field(Field::Source))
}

pub fn status_get_tag(status: Status) -> Result<i32> {
    Ok(status.field(Field::Tag))
}

pub fn status_get_error(status: Status) -> Result<i32> {
    Ok(status.field(Field::Error))
}

pub fn status_set_source(status: Status, source: i32) -> Result<()> {
    status.set_field(Field::Source, source);
    Ok(())
}

pub fn status_set_tag(status: Status, tag: i32) -> Result<()> {
    status.set_field(Field::Tag, tag);
    Ok(())
}

pub fn status_set_error(status: Status, error: i32) -> Result<()> {
    status.set_field(Field::Error, error);
    Ok(())
}

pub fn status_set_cancelled(status: Status, cancelled: bool) -> Result<()> {
    status.set_outcome(status.bytes(), cancelled);
    Ok(())
}
