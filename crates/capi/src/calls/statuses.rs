//! The fields of a status.

use crate::prelude::*;

pub fn test_cancelled(status: &Status) -> Result<bool> {
    Ok(status.is_cancelled())
}

pub fn status_get_source(status: &Status) -> Result<i32> {
    Ok(status.source)
}

pub fn status_get_tag(status: &Status) -> Result<i32> {
    Ok(status.tag)
}

pub fn status_get_error(status: &Status) -> Result<i32> {
    Ok(status.error)
}

pub fn status_set_source(status: &mut Status, source: i32) -> Result<()> {
    status.source = source;
    Ok(())
}

pub fn status_set_tag(status: &mut Status, tag: i32) -> Result<()> {
    status.tag = tag;
    Ok(())
}

pub fn status_set_error(status: &mut Status, error: i32) -> Result<()> {
    status.error = error;
    Ok(())
}

pub fn status_set_cancelled(status: &mut Status, cancelled: bool) -> Result<()> {
    status.set_outcome(status.bytes(), cancelled);
    Ok(())
}
