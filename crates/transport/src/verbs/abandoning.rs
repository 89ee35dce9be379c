//! Gives up a peer that has died.
//!
//! Its queue pairs go to the error state, which shuts it out of this rank's memory and makes the device give back every
//! request. Each is then treated as if it had completed. The queue pairs stay, since completions name them.

use ferry_protocol::{PeerId, Sink};

use super::Verbs;
use super::connection::Held;

impl Verbs {
    pub(super) fn abandon_peer(&mut self, peer: PeerId) {
        self.abandoned.insert(peer);
        self.connecting.retain(|request| request.peer != peer);
        self.room.forget(peer);
        for id in self.connection_ids() {
            let connection = &mut self.connections[id];
            if connection.peer == peer {
                connection.shut_out(&mut self.rails[connection.rail]);
                self.to_empty.push(id);
            }
        }
    }

    /// Reports what the abandoned connections held for requests that had already failed.
    #[cold]
    pub(super) fn empty_abandoned(&mut self, sink: &mut impl Sink) -> bool {
        for id in std::mem::take(&mut self.to_empty) {
            self.connections[id].last_failed.into_iter().for_each(|serial| self.give_back(id, serial, sink));
        }
        true
    }

    /// Gives back what a connection's requests held, up to one that is over.
    #[inline]
    pub(super) fn give_back(&mut self, id: u32, serial: u32, sink: &mut impl Sink) {
        let connection = &mut self.connections[id];
        let sends = &mut self.rails[connection.rail].sends;
        while let Some(held) = connection.release(serial) {
            match held {
                Held::Slot(slot) => sends.give_back(slot),
                Held::Piece { token, .. } => sink.transferred(token),
                Held::PendingRma { pending, .. } => pending.finish(sends),
            }
        }
    }
}
