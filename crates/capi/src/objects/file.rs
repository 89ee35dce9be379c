//! Files.

use super::object::kind;

/// No call makes one yet.
pub enum File {}

kind!(File, "file", 12, FILE_NULL, ERR_FILE);
