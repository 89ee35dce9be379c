//! Failing a call on a file.

use crate::{Error, ErrorClass, Result};

pub(super) fn refuse<T>(class: ErrorClass, message: impl Into<String>) -> Result<T> {
    Err(Error::new(class, message))
}
