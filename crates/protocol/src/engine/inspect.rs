//! What is under way in the engine, for telling a user why a rank waits.

use super::message::Rest;
use super::operation::{Op, SendMode, SendStage, Watch};
use super::state::Engine;
use crate::{Buffer, Envelope, Link, Pattern, PeerId};

/// A send or a receive that has not been both finished and released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub op: Op,
    pub aim: Aim,
    /// The size of its buffer.
    pub len: usize,
    pub ended: bool,
    /// Whether its maker has yet to ask for the outcome, with no task awaiting it.
    pub polled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// `bufferable` is a standard send that its receiver knows of and has not taken up.
    Send {
        peer: PeerId,
        envelope: Envelope,
        bufferable: bool,
    },
    Receive(Pattern),
}

/// A message that no receive has asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unreceived {
    pub peer: PeerId,
    pub envelope: Envelope,
    pub len: usize,
    /// The sender's id for it, and what fetching it would add to the budget, while its sender waits.
    pub rts: Option<(u32, usize)>,
}

impl Aim {
    pub fn context(&self) -> u64 {
        match self {
            Aim::Send { envelope, .. } => envelope.context,
            Aim::Receive(pattern) => pattern.context(),
        }
    }
}

impl<L: Link> Engine<L> {
    pub fn operations(&self) -> impl Iterator<Item = Operation> {
        let sends = self.state.sends.iter().map(|(id, send)| Operation {
            op: Op::Send(id),
            aim: Aim::Send {
                peer: send.peer,
                envelope: send.label.envelope,
                bufferable: send.mode == SendMode::Standard && send.stage == SendStage::RtsSent,
            },
            len: send.buffer.size(),
            ended: send.outcome().is_some(),
            polled: send.watch == Watch::Polled,
        });
        sends.chain(self.state.receives.iter().map(|(id, receive)| Operation {
            op: Op::Receive(id),
            aim: Aim::Receive(receive.pattern),
            len: receive.buffer.size(),
            ended: receive.outcome().is_some(),
            polled: matches!(receive.watch, Watch::Polled | Watch::Observed),
        }))
    }

    pub fn unreceived(&self) -> impl Iterator<Item = Unreceived> {
        let messages = &self.state.messages;
        messages.all().map(|id| Unreceived {
            peer: messages.get(id).peer,
            envelope: messages.label(id).envelope,
            len: messages.arrival(id).len,
            rts: messages.partial(id).and_then(|partial| match partial.rest {
                Rest::WithSender { send, .. } => Some((send, partial.cost_of_fetch())),
                _ => None,
            }),
        })
    }

    /// The context of each message that a matched probe has set aside.
    pub fn probed_contexts(&self) -> impl Iterator<Item = u64> {
        let messages = &self.state.messages;
        messages.all().filter(|id| messages.is_probed(*id)).map(|id| messages.label(id).envelope.context)
    }
}
