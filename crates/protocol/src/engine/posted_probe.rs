//! Matched probes that wait among the posted receives, for a receive whose length is not known yet.
//!
//! Such a probe takes its turn like any receive. Its message is stored as an unexpected one, hidden from all others.

use super::calls::MessageId;
use super::operation::{Op, Receive, ReceiveStage};
use super::state::{Engine, State};
use crate::{Buffer, Link, Selector};

impl<L: Link> Engine<L> {
    /// Posts a matched probe, which ends like a receive but stores nothing in `unused`. Take its message by
    /// [`probed_by`](Self::probed_by) before releasing it.
    pub fn post_mprobe(&mut self, selector: impl Into<Selector>, unused: L::Buffer) -> Op {
        let Selector { pattern, peer } = selector.into();
        let id =
            self.state.receives.insert(Receive { is_probe: true, ..Receive::new(pattern, peer, unused) });
        if let Some(message) = self.state.messages.find(&pattern) {
            self.state.give_to_probe(message, Some(id));
        } else {
            self.state.post_among_failures(id);
        }
        Op::Receive(id)
    }

    /// The message that a posted probe has set aside, for [`mrecv`](Self::mrecv).
    pub fn probed_by(&self, op: Op) -> Option<MessageId> {
        let Op::Receive(id) = op else { return None };
        let ReceiveStage::Probed { message } = self.state.receives.get(id)?.stage else { return None };
        Some(MessageId(message))
    }
}

impl<B: Buffer> State<B> {
    /// Sets a listed message aside for the posted probe that has matched it, if one has.
    pub(super) fn give_to_probe(&mut self, message: u32, probe: Option<u32>) {
        let Some(probe) = probe else { return };
        self.messages.unlist(message);
        self.messages.set_probed(message, true);
        self.receives[probe].arrival = self.messages.arrival(message);
        self.finish_receive(probe, ReceiveStage::Probed { message });
    }
}
