//! Checks each message against its receive: its type signature, and for a ready send, that the receive came first.
//!
//! A sender numbers each distinct [`Declaration`], and a message carries that number as its label's fingerprint. The
//! declaration itself goes to each peer once, in a note, which arrives before the message. So a loop adds no traffic.

use std::collections::{BTreeMap, BTreeSet};

use ferry_bootstrap::frame;
use ferry_datatype::Datatype;
use serde::{Deserialize, Serialize};

use super::signature::Signature;
use super::{CallSite, Mistake, Strict};
use crate::guard::guard;
use crate::{Comm, Message, PeerId, Source, Status};

/// Once a rank's declarations take this many bytes, sends that need a new one go unchecked. It also keeps their numbers
/// below 2³¹, where the fingerprints of Rust's types start.
const MOST_DECLARED: usize = 32 << 20;

/// What a send says of itself.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Declaration {
    site: CallSite,
    signature: Signature,
    is_ready: bool,
}

#[derive(Default)]
pub(super) struct Declarations {
    own: BTreeMap<Declaration, u32>,
    own_bytes: usize,
    told: BTreeSet<(PeerId, u32)>,
    heard: BTreeMap<(PeerId, u32), Declaration>,
    /// The communicator of each message that a matched probe has set aside.
    probed: BTreeMap<u32, Comm>,
}

/// What a receive accepts.
#[derive(Clone)]
pub struct Expectation {
    comm: Comm,
    /// The source and the tag, unless a probe has chosen the message.
    pattern: Option<(Option<u32>, Option<u32>)>,
    signature: Signature,
}

impl Expectation {
    pub fn new(comm: &Comm, from: Option<u32>, tag: Option<u32>, datatype: &Datatype) -> Self {
        Self { pattern: Some((from, tag)), ..Self::of_matched(comm, datatype) }
    }

    /// For a receive that takes no turn among the communicator's others.
    pub fn of_matched(comm: &Comm, datatype: &Datatype) -> Self {
        Self { comm: comm.clone(), pattern: None, signature: Signature::of(datatype) }
    }
}

impl Strict<'_> {
    /// Gives the fingerprint for a send to a peer. Call it before the send starts.
    pub fn declare(self, site: &CallSite, to: PeerId, datatype: &Datatype, is_ready: bool) -> u32 {
        let declaration = Declaration { site: site.clone(), signature: Signature::of(datatype), is_ready };
        let mut all = guard(&self.state().declarations);
        let known = all.own.get(&declaration).copied();
        let number = known.unwrap_or(all.own.len() as u32 + 1);
        if known.is_none() && all.own_bytes > MOST_DECLARED {
            return 0;
        }
        if !all.told.insert((to, number)) {
            return number;
        }
        let bytes = frame::encode(&(number, &declaration));
        if known.is_none() {
            all.own_bytes += bytes.len();
            all.own.insert(declaration.clone(), number);
        }
        if to == self.0.rank() {
            all.heard.insert((to, number), declaration);
        } else {
            let mut state = self.0.lock();
            state.engine.declare(to, bytes);
            self.0.notify_waiters(&mut state);
        }
        number
    }

    /// Checks a message that a probe has found, and for which no receive was therefore posted.
    pub fn check_unexpected(self, comm: &Comm, found: &Status) {
        let Some((peer, sent)) = self.declaration_of(comm, found).filter(|(_, sent)| sent.is_ready) else {
            return;
        };
        let mistake = Mistake::new(
            "a ready send started before its receive was posted",
            "post the receive first and tell the sender so, or use MPI_Send or MPI_Isend",
        );
        let mistake = mistake.row(peer, &sent.site, format!("sent tag {}", found.tag.unwrap_or(0)));
        self.report(mistake.row(self.0.rank(), &CallSite::here(), "found the message already there"));
    }

    /// Like [`check_unexpected`](Self::check_unexpected), for a matched probe.
    pub fn check_probed(self, comm: &Comm, message: Message, found: &Status) {
        self.check_unexpected(comm, found);
        guard(&self.state().declarations).probed.insert(message.0, comm.clone());
    }

    /// What a receive of a probed message accepts.
    pub fn expect_probed(self, message: Message, datatype: &Datatype) -> Option<Expectation> {
        let comm = guard(&self.state().declarations).probed.remove(&message.0)?;
        Some(Expectation::of_matched(&comm, datatype))
    }

    /// Call it just before the receive is posted.
    pub(super) fn check_not_late(self, Expectation { comm, pattern, .. }: &Expectation) {
        if let Some(Ok(Some(found))) = pattern.map(|(from, tag)| comm.channel().iprobe(from, tag)) {
            self.check_unexpected(comm, &found);
        }
    }

    pub(super) fn check_received(self, site: &CallSite, expected: &Expectation, status: &Status) {
        let Some((peer, sent)) = self.declaration_of(&expected.comm, status) else { return };
        let Some(difference) = sent.signature.difference(&expected.signature, status.len) else { return };
        let mistake = Mistake::new(
            "the type signatures of a message and its receive do not match",
            "use the same elements in the same order on both sides, or check the tags",
        );
        let ([theirs, ours], byte, tag) = (difference.names, difference.byte, status.tag.unwrap_or(0));
        let mistake = mistake.row(peer, &sent.site, format!("sends {theirs} at byte {byte}, with tag {tag}"));
        self.report(mistake.row(self.0.rank(), site, format!("receives {ours} there")));
    }

    fn declaration_of(self, comm: &Comm, status: &Status) -> Option<(PeerId, Declaration)> {
        let Source::Rank(source) = status.source else { return None };
        let (peer, mut all) = (comm.peers().peer(source), guard(&self.state().declarations));
        let arrived = self.0.lock().engine.take_declarations();
        for (peer, bytes) in arrived {
            if let Ok(Some((number, declaration))) = frame::decode(&mut &bytes[..]) {
                all.heard.insert((peer, number), declaration);
            }
        }
        all.heard.get(&(peer, status.fingerprint)).map(|declaration| (peer, declaration.clone()))
    }
}
