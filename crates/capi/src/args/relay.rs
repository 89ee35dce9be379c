//! Relays: functions of a language binding that stand between Ferry and a callback in that language.
//!
//! C gives a reduction or an error handler no state, so a binding could not find the program's function from a C
//! callback of its own. `fronts/relay.h` describes the C side.

use std::sync::{Arc, OnceLock};

use super::{Address, Callback};

/// The most callbacks that an object has, or kinds of object that it serves.
pub const RELAYS: usize = 4;

pub struct Relay {
    /// Each is null, or is called in place of a callback, with that callback and `state` as further arguments.
    pub functions: [Address; RELAYS],
    pub state: Address,
    pub release: Option<extern "C" fn(Address)>,
}

/// An object's relay, if a binding has given it one. A clone keeps the relay's state alive.
#[derive(Clone, Default)]
pub struct RelaySlot(OnceLock<Arc<Relay>>);

impl RelaySlot {
    /// The first relay stays.
    pub fn fill(&self, relay: Relay) {
        self.0.get_or_init(|| Arc::new(relay));
    }

    pub fn has(&self, place: usize) -> bool {
        self.0.get().is_some_and(|relay| relay.functions[place] != Address::NULL)
    }

    /// What to call for `callback`, which is the object's in this place.
    pub fn route(&self, place: usize, callback: Callback) -> Callback {
        match self.0.get().filter(|_| self.has(place) && !callback.is_null()) {
            Some(relay) => Callback {
                function: relay.functions[place],
                relayed: (callback.function, relay.state),
                ..callback
            },
            None => callback,
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.release.inspect(|release| release(self.state));
    }
}
