//! Sessions.

use super::object::kind;

/// No call makes one yet.
pub enum Session {}

kind!(Session, "session", 14, SESSION_NULL, ERR_SESSION);
