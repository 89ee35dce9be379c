//! What is under way in the engine, for telling a user why a rank waits.

use super::operation::{Completion, Op, SendStage, Watch};
use super::{Engine, message::Rest};
use crate::{Buffer, Envelope, Link, MESSAGE_OVERHEAD, Pattern, PeerId};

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
    pub offer: Option<(u32, usize)>,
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
                bufferable: send.completion == Completion::Standard && send.stage == SendStage::Offered,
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
            polled: receive.watch == Watch::Polled,
        }))
    }

    pub fn unreceived(&self) -> impl Iterator<Item = Unreceived> {
        self.state.messages.iter().map(|(_, message)| Unreceived {
            peer: message.peer,
            envelope: message.label.envelope,
            len: message.len,
            offer: match message.rest {
                Rest::WithSender { send, .. } => {
                    Some((send, message.len + MESSAGE_OVERHEAD - message.charged))
                }
                _ => None,
            },
        })
    }

    /// The context of each message that a matched probe has set aside.
    pub fn claimed_contexts(&self) -> impl Iterator<Item = u64> {
        let claimed = self.state.messages.iter().filter(|(_, message)| message.claimed);
        claimed.map(|(_, message)| message.label.envelope.context)
    }

    /// The room that the budget would have if all credit were recalled.
    pub fn spare_budget(&self) -> usize {
        self.state.budget.spare()
    }
}
