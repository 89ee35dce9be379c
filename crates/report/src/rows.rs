//! The rows of a report's lists. The names of the fields are the keys of the JSON.

use ferry_protocol::{Method, Protocol, Purpose};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub purpose: String,
    pub transport: String,
    pub protocol: String,
    pub messages: u64,
    pub bytes: u64,
}

/// Devices of the same name on different hosts share a row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rail {
    pub transport: String,
    pub rail: String,
    pub method: String,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub protocol: String,
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub messages: u64,
}

/// A cell of the traffic matrix, named by its lowest ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pair {
    pub from: u32,
    pub to: u32,
    pub messages: u64,
    pub bytes: u64,
}

pub(crate) trait Row {
    /// Equal for rows that describe the same thing.
    fn key(&self) -> impl Ord;

    fn add(&mut self, other: &Self);
}

pub(crate) fn tidy(rows: &mut Vec<impl Row>) {
    rows.sort_by(|a, b| a.key().cmp(&b.key()));
    rows.dedup_by(|later, kept| {
        let is_same = later.key() == kept.key();
        if is_same {
            kept.add(later);
        }
        is_same
    });
}

impl Row for Traffic {
    fn key(&self) -> impl Ord {
        let purpose = Purpose::ALL.iter().position(|it| it.name() == self.purpose);
        (purpose, &self.transport, Protocol::ALL.iter().position(|it| it.name() == self.protocol))
    }

    fn add(&mut self, other: &Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
    }
}

impl Row for Rail {
    fn key(&self) -> impl Ord {
        (&self.transport, &self.rail, Method::ALL.iter().position(|it| it.name() == self.method))
    }

    fn add(&mut self, other: &Self) {
        self.bytes += other.bytes;
    }
}

impl Row for Size {
    fn key(&self) -> impl Ord {
        (self.min_bytes, Protocol::ALL.iter().position(|it| it.name() == self.protocol))
    }

    fn add(&mut self, other: &Self) {
        self.messages += other.messages;
    }
}

impl Row for Pair {
    fn key(&self) -> impl Ord {
        (self.from, self.to)
    }

    fn add(&mut self, other: &Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
    }
}
