//! Messages that a matched probe has found.

use super::object::kind;

/// No call makes one yet.
pub enum Message {}

kind!(Message, "message", 11, MESSAGE_NULL, ERR_REQUEST);
