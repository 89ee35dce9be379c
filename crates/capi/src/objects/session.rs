//! Sessions.

use std::sync::Arc;

use super::Attachment;
use super::object::kind;

pub struct Session {
    pub thread_level: i32,
    pub buffer: Arc<Attachment>,
}

/// The buffer of the session that a group or a communicator comes from. The world model's have none.
pub type SessionBuffer = Option<Arc<Attachment>>;

kind!(Session, "session", 14, SESSION_NULL, ERR_SESSION);
