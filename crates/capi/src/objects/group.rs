//! Groups.

use super::object::kind;

/// No call makes one yet.
pub enum ProcessGroup {}

kind!(ProcessGroup, "group", 2, GROUP_NULL, ERR_GROUP);
