//! Communicators.

use std::ops::Deref;
use std::sync::Mutex;

use ferry_runtime::Comm;

use super::object::kind;
use super::{Attachment, Held, Hints, Object, SessionBuffer};
use crate::args::Ranks;
use crate::error::Result;

/// It dereferences to the runtime's communicator.
pub struct Communicator {
    comm: Comm,
    /// The hints that the program gave and that Ferry knows.
    pub hints: Mutex<Hints>,
    pub buffer: Attachment,
    pub session_buffer: SessionBuffer,
}

kind!(Communicator, "communicator", 1, COMM_NULL, ERR_COMM, {
    fn context(&self) -> Option<u64> {
        Some(self.comm.context())
    }
});

impl Communicator {
    pub fn new(comm: Comm) -> Communicator {
        Communicator { comm, hints: Mutex::default(), buffer: Attachment::new(), session_buffer: None }
    }

    pub fn in_session(self, session_buffer: &SessionBuffer) -> Communicator {
        Communicator { session_buffer: session_buffer.clone(), ..self }
    }

    #[inline]
    pub fn is_inter(&self) -> bool {
        self.remote_group().is_some()
    }
}

impl Object<Communicator> {
    /// An object for a communicator that was made from this one. It inherits the error handler.
    pub fn child(&self, comm: Comm) -> Result<Held<Communicator>> {
        let child = Object::create(Communicator::new(comm).in_session(&self.session_buffer))?;
        child.set_errhandler(&self.errhandler())?;
        Ok(child)
    }

    pub fn child_if_any(&self, comm: Option<Comm>) -> Result<Option<Held<Communicator>>> {
        comm.map(|comm| self.child(comm)).transpose()
    }
}

impl Deref for Communicator {
    type Target = Comm;

    #[inline(always)]
    fn deref(&self) -> &Comm {
        &self.comm
    }
}

impl Ranks for Communicator {
    #[inline(always)]
    fn peers(&self) -> u32 {
        self.comm.peers().size()
    }
}
