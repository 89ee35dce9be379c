//! One rail to one peer.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use ferry_protocol::PeerId;

use super::batch::Run;
use super::inbox::Inbox;
use super::liveness::{Liveness, Status};
use super::outbox::Outbox;
use super::poller::{Interest, Poller};
use super::pool::Pool;
use super::socket::{self, Health};
use crate::network::outage::HostTimeout;

/// How much a connection must have carried before its measured rate is believed.
const MEASURED_AFTER: u64 = 256 << 10;

pub struct Stream {
    pub peer: PeerId,
    pub socket: TcpStream,
    /// The host and the interface, for messages.
    pub path: String,
    pub inbox: Inbox,
    pub outbox: Outbox,
    pub run: Run,
    /// The token of the write that is in the outbox.
    pub piece: Option<u32>,
    pub state: State,
    /// The state that an empty outbox means.
    when_flushed: State,
    pub closing: Option<Closing>,
    pub closing_since: Duration,
    watches_for_room: bool,
    /// Whether the kernel sends only full segments.
    is_corked: bool,
    /// Whether something has been sent since the other host was last seen to have everything.
    unconfirmed: bool,
    liveness: Liveness,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Open,
    /// The kernel has no room for the outbox, so nothing more is accepted.
    Full,
    /// The outbox is empty, and nothing more is accepted.
    Closing,
    Broken,
}

/// The steps of an orderly close.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Closing {
    /// The Close waits for the outbox to empty.
    Flushing,
    /// It is in the outbox, or has left.
    Sent,
    /// The peer's has come too, and this end has ended its stream.
    ShutDown,
    /// The peer has ended its stream.
    Ended,
}

/// What becomes of the bytes of a write that do not fill a segment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tail {
    Sent,
    /// They wait in the kernel for the next write, since a short segment costs nearly as much as a full one.
    Held,
}

impl Stream {
    pub fn new(peer: PeerId, socket: TcpStream, path: String) -> Self {
        let (inbox, state) = (Inbox::new(peer), State::Open);
        let (outbox, run, piece, watches_for_room, is_corked, unconfirmed) = Default::default();
        Self {
            peer,
            socket,
            path,
            inbox,
            outbox,
            run,
            piece,
            state,
            when_flushed: state,
            closing: None,
            closing_since: Duration::ZERO,
            watches_for_room,
            is_corked,
            unconfirmed,
            liveness: Liveness::default(),
        }
    }

    pub fn may_close(&self) -> bool {
        self.closing.is_none() && self.state != State::Broken
    }

    /// Accepts nothing more.
    pub fn begin_closing(&mut self, clock: Duration) {
        (self.closing, self.closing_since) = (Some(Closing::Flushing), clock);
        self.when_flushed = State::Closing;
        if self.state == State::Open {
            self.state = if self.outbox.is_empty() { State::Closing } else { State::Full };
        }
    }

    /// Whether both ends have sent their last frame, and this one has read the other's.
    pub fn has_exchanged_closes(&self) -> bool {
        self.inbox.is_closed && self.state == State::Closing && self.closing != Some(Closing::Flushing)
    }

    /// Writes what the kernel takes of the outbox, and tells whether that was anything. `id` is the stream's name in
    /// the poller.
    #[inline]
    pub fn flush(&mut self, id: u32, tail: Tail, poller: &Poller, pool: &mut Pool) -> io::Result<bool> {
        if tail == Tail::Held {
            self.cork(true)?;
        }
        let moved = !self.outbox.is_empty() && self.outbox.write(self.socket.as_fd(), pool)?;
        if tail == Tail::Sent {
            self.cork(false)?;
        }
        self.unconfirmed |= moved;
        self.state = if self.outbox.is_empty() { self.when_flushed } else { State::Full };
        // The watch stays after a write that empties the outbox, since the next piece usually fills it again.
        let watch = self.state == State::Full || (moved && self.watches_for_room);
        if std::mem::replace(&mut self.watches_for_room, watch) != watch {
            poller.change(
                &self.socket,
                id,
                if watch { Interest::IN | Interest::OUT } else { Interest::IN },
            )?;
        }
        Ok(moved)
    }

    #[inline]
    fn cork(&mut self, is_wanted: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.is_corked, is_wanted) != is_wanted {
            rustix::net::sockopt::set_tcp_cork(&self.socket, is_wanted)?;
        }
        Ok(())
    }

    /// Asks the kernel whether the other host answers. With nothing outstanding, it asks only if `even_if_idle`.
    pub fn check_host(&mut self, now: Instant, timeout: HostTimeout, even_if_idle: bool) -> Status {
        if self.state == State::Broken || !(even_if_idle || self.unconfirmed || self.liveness.is_in_doubt()) {
            return Status::Alive;
        }
        let health = socket::health(&self.socket);
        self.unconfirmed = health.queued > 0;
        self.liveness.update(now, health.attempts, health.silence, timeout)
    }
}

/// Whether `other` would deliver all the `rest` of a message before `rail` had delivered one `piece` of it.
/// Giving that piece to `rail` would then only make the message late.
pub fn is_outrun(rail: Health, piece: usize, other: Health, rest: usize) -> bool {
    let seconds = |health: Health, bytes: usize| {
        (health.acknowledged >= MEASURED_AFTER && health.rate > 0)
            .then(|| (health.queued + bytes as u64) as f64 / health.rate as f64)
    };
    seconds(rail, piece).zip(seconds(other, rest)).is_some_and(|(here, there)| there < here)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_rail_takes_a_piece_only_while_that_makes_the_message_earlier() {
        let rail = |rate, queued| Health { queued, acknowledged: 1 << 30, rate, ..Health::default() };
        let (slow, fast, piece) = (rail(1 << 20, 0), rail(100 << 20, 0), 128 << 10);
        assert!(is_outrun(slow, piece, fast, 1 << 20));
        assert!(!is_outrun(slow, piece, fast, 64 << 20));
        assert!(!is_outrun(slow, piece, rail(100 << 20, 64 << 20), piece), "the fast one has a long queue");
        assert!(!is_outrun(fast, piece, slow, piece) && !is_outrun(fast, piece, fast, piece));
        assert!(
            !is_outrun(Health { acknowledged: 100, ..slow }, piece, fast, piece),
            "it is not yet measured"
        );
    }
}
