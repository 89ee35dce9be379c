//! Closes the connections that have been idle longest, when sockets run short.
//!
//! ```text
//! each end   a Close frame on every rail, after all that it has accepted. Either may begin, or both
//! each end   the end of its stream, once it has both sent and read a Close on that rail
//! ```
//!
//! So the end of a stream proves that the peer has taken everything on it. The arbiter gives no new rail until it has
//! seen that on all the old ones, which keeps the order. A stream that ends in any other way is broken.

use std::cmp::Reverse;
use std::net::Shutdown;
use std::time::Duration;

use ferry_protocol::PeerId;

use super::stream::{Closing, State, Tail};
use super::{Tcp, socket};

/// A peer that takes longer to answer a Close may be stopped, so another is asked as well.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a rank that is about to exit waits for connections to close and open again, if none does.
const LINGER: Duration = Duration::from_secs(5);

impl Tcp {
    /// Answers the peers that have asked to close, and asks others if there is need. Tells whether it did either.
    ///
    /// Call it before new connections are taken, so that the engine has had a turn on each. Then even one that is
    /// closed at once carries something.
    #[cold]
    pub(super) fn make_room(&mut self) -> bool {
        let asked = std::mem::take(&mut self.asked_to_close);
        asked.iter().for_each(|id| self.close_rails_beside(*id));
        let is_recent = |id: &&u32| self.schedule.clock - self.streams[**id].closing_since < PATIENCE;
        let wanted = self.cm.excess(self.closing.iter().filter(is_recent).count());
        let before = self.closing.len();
        for id in if wanted > 0 { self.idlest_first() } else { Vec::new() } {
            if self.closing.len() - before < wanted {
                self.close_rails_beside(id);
            }
        }
        let has_begun = self.closing.len() > before;
        if has_begun {
            self.closing_warning.print("TCP connections", "file descriptors", || "raise `ulimit -Hn`".into());
        }
        has_begun || !asked.is_empty()
    }

    /// Takes each closing stream as far as it can go. Tells whether any has gone.
    #[cold]
    pub(super) fn advance_closing(&mut self) -> bool {
        let mut moved = false;
        for id in self.closing.clone() {
            let stream = &mut self.streams[id];
            if stream.closing == Some(Closing::Flushing) && stream.state == State::Closing {
                stream.outbox.push_close(&mut self.pool);
                stream.closing = Some(Closing::Sent);
                self.flush(id, Tail::Sent);
            }
            let stream = &mut self.streams[id];
            if stream.closing == Some(Closing::Sent) && stream.has_exchanged_closes() {
                // If the connection has broken, the next read says so.
                let _ = stream.socket.shutdown(Shutdown::Write);
                stream.closing = Some(Closing::ShutDown);
            }
            if stream.closing == Some(Closing::Ended) {
                // A forked child may hold the socket open.
                let _ = stream.socket.shutdown(Shutdown::Write);
                self.poller.remove(&stream.socket);
                self.remove_closed(id);
                moved = true;
            }
        }
        moved
    }

    /// The peers that a send may be waiting for only because a connection has closed. A rank's last words must reach
    /// them, or they could take its exit for a fault.
    pub(super) fn reconnecting(&self) -> impl Iterator<Item = PeerId> {
        let is_moving = self.turned_over.is_some_and(|then| self.schedule.clock - then < LINGER);
        let closing = self.closing.iter().map(|id| &self.streams[*id]).filter(|it| it.state != State::Broken);
        let was_closed = |peer: &PeerId| self.peers.get(peer).is_some_and(|rails| rails.closed != 0);
        closing.map(|it| it.peer).chain(self.cm.searching().filter(was_closed)).filter(move |_| is_moving)
    }

    /// Drops a stream that has closed or broken, and gives its peer.
    pub(super) fn remove_stream(&mut self, id: u32) -> PeerId {
        let peer = self.streams.remove(id).expect("a live stream").peer;
        self.schedule.hot = None;
        self.closing.retain(|other| *other != id);
        self.asked_to_close.retain(|other| *other != id);
        let rails = self.rails_of(peer);
        rails.streams = rails.streams.map(|rail| rail.filter(|rail| *rail != id));
        self.cm.release_socket();
        peer
    }

    fn remove_closed(&mut self, id: u32) {
        let rails = self.rails_of(self.streams[id].peer);
        if let Some(rail) = rails.streams.iter().position(|it| *it == Some(id)) {
            rails.closed |= 1 << rail;
        }
        let peer = self.remove_stream(id);
        self.turned_over = Some(self.schedule.clock);
        let rails = self.rails_of(peer);
        if !rails.has_broken && rails.streams.iter().all(Option::is_none) {
            rails.has_dialled = false;
            self.cm.closed(peer);
        }
    }

    /// Starts to close a stream and its peer's other rails, unless it is closing already.
    fn close_rails_beside(&mut self, id: u32) {
        if !self.streams[id].may_close() {
            return;
        }
        let peer = self.streams[id].peer;
        self.cm.closing(peer);
        self.turned_over = Some(self.schedule.clock);
        for id in self.rails_of(peer).streams.into_iter().flatten() {
            if self.streams[id].may_close() {
                self.streams[id].begin_closing(self.schedule.clock);
                self.closing.push(id);
            }
        }
    }

    /// A stream of each peer that could be closed. The kernel keeps the times, so that no message pays for them.
    fn idlest_first(&self) -> Vec<u32> {
        let idle = |id: u32| {
            let (stream, health) = (&self.streams[id], socket::health(&self.streams[id].socket));
            stream.outbox.is_empty().then_some(health.idle)
        };
        let mut peers = Vec::new();
        for rails in self.peers.values() {
            let open = || rails.streams.into_iter().flatten().filter(|id| self.streams[*id].may_close());
            peers.extend(open().next().map(|id| (Reverse(open().map(idle).min()), rails.opened, id)));
        }
        peers.sort_unstable();
        peers.into_iter().map(|(.., id)| id).collect()
    }
}
