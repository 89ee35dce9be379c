//! Internal to Ferry: no stable interface.

mod error;

pub use error::{Error, ErrorClass, Result};
