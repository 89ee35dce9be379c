//! Communicators.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, OnceLock};

use ferry_runtime::Comm;

use super::object::kind;
use super::{Attachment, Held, Hints, Object, SessionBuffer};
use crate::args::Ranks;
use crate::error::Result;

/// It dereferences to the runtime's communicator.
pub struct Communicator {
    /// A [future child](Object::future_child)'s is replaced once. No other ever changes.
    comm: UnsafeCell<Comm>,
    is_ready: AtomicBool,
    /// What was replaced, kept so that a call that came too early finds nothing freed.
    placeholder: OnceLock<Comm>,
    /// The hints that the program gave and that Ferry knows.
    pub hints: Mutex<Hints>,
    pub buffer: Attachment,
    pub session_buffer: SessionBuffer,
}

// SAFETY: the cell is written only before the communicator is ready, when neither Ferry nor a correct program reads it.
unsafe impl Sync for Communicator {}

kind!(Communicator, "communicator", 1, COMM_NULL, ERR_COMM, {
    fn context(&self) -> Option<u64> {
        self.is_ready.load(Acquire).then(|| Comm::context(self))
    }
});

impl Communicator {
    pub fn new(comm: Comm) -> Communicator {
        Communicator {
            comm: comm.into(),
            is_ready: true.into(),
            placeholder: OnceLock::new(),
            hints: Mutex::default(),
            buffer: Attachment::new(),
            session_buffer: None,
        }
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

    /// A child whose members are not known yet, and what gives it them, on any thread. Until then the program may only
    /// convert its handle, and set its error handler and attributes.
    pub fn future_child(&self) -> Result<(Held<Communicator>, impl FnOnce(Comm) + Send + use<>)> {
        let child = self.child(Comm::clone(self))?;
        child.is_ready.store(false, Release);
        Ok((child.clone(), move |comm| {
            // SAFETY: the communicator is not ready, so nothing reads the cell, and this closure runs once.
            let placeholder = unsafe { child.comm.get().replace(comm) };
            child.placeholder.get_or_init(|| placeholder);
            child.is_ready.store(true, Release);
        }))
    }

    pub fn child_if_any(&self, comm: Option<Comm>) -> Result<Option<Held<Communicator>>> {
        comm.map(|comm| self.child(comm)).transpose()
    }
}

impl Deref for Communicator {
    type Target = Comm;

    #[inline(always)]
    fn deref(&self) -> &Comm {
        // SAFETY: the cell does not change once the program may use the communicator.
        unsafe { &*self.comm.get() }
    }
}

impl Ranks for Communicator {
    #[inline(always)]
    fn peers(&self) -> u32 {
        Comm::peers(self).size()
    }
}
