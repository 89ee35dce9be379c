//! MPI's matching rules in their plainest form: two lists a rank, searched from the front.

use std::collections::BTreeMap;

use ferry_protocol::{Envelope, Pattern};

#[derive(Default)]
pub struct Model {
    posted: Vec<(usize, Pattern)>,
    unexpected: Vec<(usize, Envelope)>,
    /// The send that each receive has matched.
    pub matches: BTreeMap<usize, usize>,
}

impl Model {
    pub fn arrive(&mut self, send: usize, envelope: Envelope) {
        match self.posted.iter().position(|(_, pattern)| accepts(pattern, &envelope)) {
            Some(at) => assert_eq!(self.matches.insert(self.posted.remove(at).0, send), None),
            None => self.unexpected.push((send, envelope)),
        }
    }

    pub fn probe(&self, pattern: &Pattern) -> Option<usize> {
        self.unexpected.iter().find(|(_, envelope)| accepts(pattern, envelope)).map(|(send, _)| *send)
    }

    pub fn post(&mut self, receive: usize, pattern: Pattern) {
        match self.probe(&pattern) {
            Some(send) => {
                self.withdraw_send(send);
                self.matches.insert(receive, send);
            }
            None => self.posted.push((receive, pattern)),
        }
    }

    /// Tells whether it was still unmatched.
    pub fn withdraw_send(&mut self, send: usize) -> bool {
        self.unexpected.extract_if(.., |(waiting, _)| *waiting == send).count() == 1
    }

    pub fn withdraw_receive(&mut self, receive: usize) {
        self.posted.retain(|(waiting, _)| *waiting != receive);
    }

    pub fn is_matched(&self, send: usize) -> bool {
        self.matches.values().any(|matched| *matched == send)
    }
}

fn accepts(pattern: &Pattern, envelope: &Envelope) -> bool {
    pattern.context() == envelope.context
        && pattern.source().is_none_or(|source| source == envelope.source)
        && pattern.tag().is_none_or(|tag| tag == envelope.tag)
}
