//! The error handlers of freed communicators, whose requests may yet fail.

use std::sync::Mutex;

use super::{Communicator, Errhandler, Held, Object, lock};

/// Sweeping looks at every request and communicator, so it waits for as many frees, and these besides.
const LEAST_FREES_A_SWEEP: usize = 64;

static FREED: Mutex<Freed> = Mutex::new(Freed { handlers: Vec::new(), sweep_at: LEAST_FREES_A_SWEEP });

struct Freed {
    /// Each with its communicator's context.
    handlers: Vec<(u64, Held<Errhandler>)>,
    sweep_at: usize,
}

impl Object<Communicator> {
    /// Call it before the handle is freed.
    pub fn bequeath_errhandler(&self) {
        let mut freed = lock(&FREED);
        if freed.handlers.len() >= freed.sweep_at {
            let in_use = self.runtime().contexts_in_use();
            freed.handlers.retain(|(context, _)| in_use.binary_search(context).is_ok());
            freed.sweep_at = freed.handlers.len() + in_use.len() + LEAST_FREES_A_SWEEP;
        }
        freed.handlers.push((self.context(), self.errhandler()));
    }
}

pub fn bequeathed_errhandler(context: u64) -> Option<Held<Errhandler>> {
    lock(&FREED).handlers.iter().rfind(|(freed, _)| *freed == context).map(|(_, handler)| handler.clone())
}
