//! Opening the transport, and moving large messages by CMA.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ferry_protocol::{Access, Direct, Limits, Payload, Piece, Rendezvous, Started, Ticket};
use ferry_settings::{Settings, Transport};

use super::mailbox::{Mailboxes, Queue};
use super::pool::Pool;
use super::state::{Incoming, Outgoing, Shm, Source};
use super::trial::{Method, Trial};
use crate::limits::{Bounds, limits};
use crate::{Host, Local, Memory};

const BOUNDS: Bounds = Bounds {
    longest_payload: Queue::LONGEST_PAYLOAD,
    // A CMA call cannot be interrupted to serve other peers, so each is kept to milliseconds.
    largest_transfer: 16 << 20,
    copy_piece: 32 << 10,
    stripe: usize::MAX,
};

impl Shm {
    pub fn open(host: Arc<Host>, settings: &Settings) -> io::Result<Self> {
        let limits = limits(settings, Transport::Shm, &BOUNDS);
        if let Rendezvous::Read | Rendezvous::Write = limits.rendezvous {
            host.try_reach(((usize::from(host.me()) + 1) % host.size()) as Local).map_err(|cause| {
                let wanted = if limits.rendezvous == Rendezvous::Read { "read" } else { "write" };
                io::Error::other(format!(
                    "FERRY_RENDEZVOUS={wanted} needs process_vm_{wanted}v between ranks, which this machine \
                     forbids: {cause}; use auto or copy"
                ))
            })?;
        }
        let mailboxes = Mailboxes::map(&host)?;
        let incoming = Incoming {
            sources: vec![Source::new(mailboxes.inbox(host.me()), None, &host)],
            next: 0,
            fairness: <_>::default(),
        };
        let outgoing = (0..host.size()).map(|_| Outgoing::default()).collect();
        let pool = Pool::new(host.ranks_a_processor() > 1);
        let trial = Trial::new(host.ranks_a_processor() == 1 && limits.rendezvous == Rendezvous::Auto);
        Ok(Self {
            host,
            limits,
            incoming,
            outgoing,
            pool,
            prefetch: <_>::default(),
            refused: Vec::new(),
            dead: Vec::new(),
            trial,
            mailboxes,
        })
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// The CMA transfers to use with a rank. The receiver's own measurements decide.
    /// A write costs what a read does, so it goes by the same verdict.
    pub fn direct(&self, local: Local) -> Direct {
        let wins = |rank: Local| {
            self.host.presence(rank).prefers_reading.load(Relaxed) && self.host.can_reach(local)
        };
        let write = self.trial.is_settled() && wins(self.host.me());
        Direct { read: wins(local), write, split: write && self.trial.splits() }
    }

    pub fn expose(&self, local: Local, buffer: &Memory) -> Option<Ticket> {
        let address = buffer.0.as_contiguous().filter(|_| self.host.can_reach(local))?;
        Ticket::new(&(address as u64).to_ne_bytes())
    }

    pub fn transfer(&mut self, local: Local, piece: &Piece<'_, Memory>) -> Started {
        let Payload { buffer, offset, len } = piece.local;
        let (Some(ours), Ok(theirs)) = (buffer.0.as_contiguous(), piece.remote.bytes().try_into()) else {
            return Started::Unable;
        };
        assert!(offset + len <= buffer.0.len());
        let (ours, theirs) = (ours.wrapping_add(offset), u64::from_ne_bytes(theirs) + offset as u64);
        let began = self.trial.start(Method::Read);
        let moved = self.host.can_reach(local)
            && match piece.access {
                // SAFETY: the range is within the receive's buffer.
                Access::Read => unsafe { self.host.read(local, theirs, ours, len) }.is_ok(),
                // SAFETY: the range is within the send's buffer, and the receiver has asked for just this write.
                Access::Write => unsafe { self.host.write(local, ours, theirs, len) }.is_ok(),
            };
        if !moved {
            return Started::Unable;
        }
        // The trial is of what this rank receives. A phase spent on its writes would end with no timing.
        if piece.access == Access::Read {
            self.trial.finish(Method::Read, len, began);
            self.publish_preference();
        }
        Started::Finished
    }

    /// Shows senders whether this rank would rather read their large messages.
    pub(super) fn publish_preference(&self) {
        let (published, prefers) =
            (&self.host.presence(self.host.me()).prefers_reading, self.trial.method() == Method::Read);
        // Every sender keeps this line in its cache, so it is written only to change it.
        if published.load(Relaxed) != prefers {
            published.store(prefers, Relaxed);
        }
    }
}
