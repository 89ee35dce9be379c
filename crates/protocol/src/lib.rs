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
mod kinds;
mod limits;
mod link;
mod list;
mod matching;
mod recovery;
mod remote;
mod slab;
mod wire;

pub use budget::{MESSAGE_OVERHEAD, opening_credit};
pub use counters::{Counters, ONE_SIDED_TAGS, Observer, PeerCounters, Tally};
pub use engine::{
    Aim, Arrival, Breach, Engine, Failure, Fault, MessageId, News, Op, Operation, Outcome, Presence,
    Question, SendId, SendMode, Stall, Unreceived,
};
pub use envelope::{Envelope, Label, Pattern, Selector};
pub use journey::Journey;
pub use kinds::{Method, Protocol, Purpose};
pub use limits::{Direct, Limits, Rendezvous};
pub use link::{Access, Buffer, Flow, Link, MAX_RAILS, Payload, PeerId, Piece, Sink, Started, Ticket};
pub use recovery::{Action, AgreementId, Members, Name, Recovery, Vote};
pub use remote::{ByAddress, RAIL_BLOCK, RailChoice, RailScheduler, Step};
pub use slab::Slab;
pub use wire::{MAX_HEAD, PLAIN_HEAD};
