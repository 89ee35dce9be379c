//! The operations that an origin has started on one target, until they are locally complete.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;

use ferry_datatype::Region;
use ferry_progress::{Platform, Progress};
use ferry_transport::rma::RdmaOperation;

use super::wire::Ack;
use crate::window::bounds::{Bounds, Span};
use crate::{Error, Finished, Request, Result};

/// An origin with this many operations pending on one target waits, which bounds its own memory.
const MOST_PENDING: usize = 1024;

/// One target's pending operations, oldest first.
#[derive(Default)]
pub(super) struct Queue {
    entries: VecDeque<Entry>,
    /// The sum of the entries' charges.
    charged: usize,
}

pub(super) struct Entry {
    /// Counts up over all of a window's operations.
    pub number: u64,
    pub operation: Pending,
    /// The bytes that its end shows the target to have dealt with.
    pub charge: usize,
}

pub(super) enum Pending {
    Message(Message),
    /// An access with a request of its own belongs to a task, which raises this once the request has ended.
    Task(Arc<AtomicBool>),
    Rdma(Arc<RdmaOperation>),
}

/// A send or a receive that is under way.
pub(super) struct Message {
    pub request: Request,
    pub role: Role,
}

pub(super) enum Role {
    /// Keeps the bytes that are being sent, unless they are the program's.
    Send {
        _bytes: Vec<u8>,
    },
    /// Receives fetched data. The target refuses the access to the span by replying with nothing.
    Reply {
        target: Bounds,
        span: Span,
        staged: Option<Box<Staged>>,
    },
    Ack {
        target: Bounds,
        ack: Box<Ack>,
    },
}

/// A piece of a reply, on its way into a buffer that is not contiguous.
pub(super) struct Staged {
    pub bytes: Vec<u8>,
    pub result: Region,
    pub offset: usize,
}

impl Queue {
    pub fn push(&mut self, entry: Entry) {
        self.charged += entry.charge;
        self.entries.push_back(entry);
    }

    /// The number of the oldest operation, if there is one.
    pub fn oldest(&self) -> Option<u64> {
        self.entries.front().map(|entry| entry.number)
    }

    /// If the queue is too long, or is charged more than `most`, the number before which all operations should end.
    pub fn excess(&self, most: usize) -> Option<u64> {
        if self.entries.len() > MOST_PENDING {
            return Some(self.entries[self.entries.len() - MOST_PENDING / 2].number);
        }
        let mut over = self.charged.checked_sub(most + 1)?;
        let is_last_over =
            |entry: &&Entry| over.checked_sub(entry.charge).inspect(|left| over = *left).is_none();
        self.entries.iter().find(is_last_over).map(|entry| entry.number + 1)
    }

    /// Drops the oldest operations for as long as they have ended, and gives the first error among them.
    pub fn reap<P: Platform>(&mut self, progress: &Progress<P>) -> Option<Error> {
        let mut error = None;
        while let Some(oldest) = self.entries.front() {
            match &oldest.operation {
                Pending::Task(has_ended) if has_ended.load(Acquire) => {}
                Pending::Task(_) => break,
                Pending::Rdma(operation) if operation.is_done() => {}
                Pending::Rdma(_) => {
                    // An adapter ends it, so waiting for it is no deadlock.
                    progress.not_blocked();
                    break;
                }
                Pending::Message(Message { request, role }) => {
                    let Some(finished) = progress.collect(*request).expect("only the queue has the request")
                    else {
                        break;
                    };
                    error = error.or(role.finish(finished).err());
                }
            }
            self.charged -= oldest.charge;
            self.entries.pop_front();
        }
        error
    }
}

impl Role {
    /// Does what is left once the message has ended, and reports its failure or the target's refusal.
    pub fn finish(&self, finished: Finished) -> Result<()> {
        let len = finished.into_result()?.len;
        match self {
            Self::Reply { target, span, .. } if len == 0 => return Err(target.out_of_range(*span)),
            Self::Reply { staged: Some(staged), .. } => staged.result.unpack(staged.offset, &staged.bytes),
            Self::Ack { target, ack } if len > 0 => return Err(target.out_of_range(Span::from_ack(**ack))),
            _ => {}
        }
        Ok(())
    }
}
