//! Tagged messaging, written once above every transport: matching, the eager, segmented and rendezvous
//! protocols, and the budget for unexpected messages. `docs/wire-protocol.md` describes what travels.
//!
//! Internal to Ferry: no stable interface. Nothing here makes a system call or reads a clock, so the
//! simulator runs exactly the code that ships.
#![forbid(unsafe_code)]

mod budget;
mod counters;
mod engine;
mod envelope;
mod journey;
mod limits;
mod link;
mod matching;
mod remote;
mod slab;
mod wire;

pub use budget::{MESSAGE_OVERHEAD, opening_credit};
pub use counters::{Counters, Method, ONE_SIDED_TAGS, PeerCounters, Protocol, Purpose, Tally};
pub use engine::{
    Aim, Arrival, Completion, Engine, Fault, MessageId, Offer, Op, Operation, Outcome, Presence, Question,
    Unreceived,
};
pub use envelope::{Envelope, Label, Pattern};
pub use journey::Journey;
pub use limits::{Direct, Limits, Rendezvous};
pub use link::{Access, Buffer, Flow, Link, MAX_RAILS, Payload, PeerId, Piece, Sink, Started, Ticket};
pub use remote::{ByAddress, Courier, RAIL_BLOCK, RailChoice, Step};
pub use slab::Slab;
pub use wire::{MAX_HEAD, is_note};
