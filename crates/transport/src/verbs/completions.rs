//! Hands on what the devices report.

use std::io;
use std::time::Duration;

use ferry_protocol::{Flow, Sink};

use super::Verbs;
use super::connection::{CLOSE, Closing, decode_immediate};
use super::sys::*;
use super::work::Work;
use crate::network::outage::WARN_AFTER;

/// A stalled connection's peer is asked from here on whether it is there.
const ASK_AFTER: Duration = Duration::from_secs(3);
/// A stall this long is warned of even if the peer answers: a switch may pass datagrams and drop full packets.
const WARN_ANYWAY_AFTER: Duration = Duration::from_secs(60);

impl Verbs {
    /// Handles at most one batch. Tells whether there was anything.
    #[inline]
    pub(super) fn poll_rail(&mut self, at: usize, sink: &mut impl Sink) -> bool {
        if let Err(error) = self.rails[at].harvest() {
            self.fail_rail(at, None, &error);
        }
        let mut moved = false;
        while let Some(completion) = self.rails[at].next_completion() {
            moved = true;
            match self.complete(at, &completion, sink) {
                Ok(Flow::Continue) => {}
                Ok(Flow::Pause) => break,
                Err(error) => self.fail_rail(at, Some(completion.qp_num), &error),
            }
        }
        moved
    }

    /// Handles the devices' fatal events. A device that has died gives no completions, only these.
    #[cold]
    pub(super) fn check_fatal_events(&mut self) {
        for at in 0..self.rails.len() {
            let Some(event) = self.rails[at].port.device.fatal_event() else { continue };
            let (error, device) = (io::Error::other(event.what), self.rails[at].port.device.name.clone());
            let mut hit: Vec<_> =
                (0..self.rails.len()).filter(|at| self.rails[*at].port.device.name == device).collect();
            // A device's ports share its events, and the loss of one queue pair leaves its other ports whole.
            let pair = event.queue_pair;
            let owner = self
                .connections
                .iter()
                .map(|(_, it)| it)
                .find(|it| hit.contains(&it.rail) && Some(it.number()) == pair);
            hit.retain(|at| owner.is_none_or(|owner| owner.rail == *at));
            for at in hit {
                self.fail_rail(at, pair, &error);
            }
        }
    }

    /// Warns of a connection that has stalled, and restarts a failed handshake queue. Call it once a second.
    ///
    /// A stall alone is no outage. Senders compete for a slow receiver's buffers by retrying, with no queue, so one
    /// may lose for as long as the others keep sending. Datagrams have buffers of their own, and tell the two apart.
    #[cold]
    pub(super) fn check_outages(&mut self) {
        for id in self.connection_ids() {
            let connection = &mut self.connections[id];
            let (peer, ours, rail) = (connection.peer, connection.rail, connection.route);
            if connection.has_failed {
                continue;
            }
            match connection.stalled_for(&mut self.rails[ours]) {
                Ok(stall) if stall >= ASK_AFTER => {
                    if connection.silent_for() >= WARN_AFTER || stall >= WARN_ANYWAY_AFTER {
                        self.warn_of_outage(peer, ours);
                    }
                    let asked = self.send_handshake(peer, rail, true).map(drop);
                    asked.unwrap_or_else(|error| self.fail_unless_transient(peer, rail, &error));
                }
                Ok(_) => {}
                Err(error) => self.fail(peer, ours, &error),
            }
        }
        for at in 0..self.rails.len() {
            if let Err(error) = self.rails[at].handshake_queue.recover() {
                self.fail_rail(at, None, &error);
            }
        }
    }

    #[inline]
    fn complete(&mut self, at: usize, completion: &ibv_wc, sink: &mut impl Sink) -> io::Result<Flow> {
        let (rail, len) = (&mut self.rails[at], completion.byte_len as usize);
        let mut flow = Flow::Continue;
        match Work::of(completion.wr_id) {
            Work::HandshakeReceived { slot } | Work::HandshakeSent { slot }
                if completion.status == IBV_WC_WR_FLUSH_ERR =>
            {
                rail.handshake_queue.flushed(slot)
            }
            // Anyone on the fabric may have sent it. If the rail is at fault, its connections will say so.
            Work::HandshakeReceived { slot } if completion.status != IBV_WC_SUCCESS => {
                rail.handshake_queue.post_receive(slot)?
            }
            Work::Posted { connection, serial } if self.connections[connection].is_abandoned => {
                self.connections[connection].last_failed = None;
                self.give_back(connection, serial, sink)
            }
            Work::Posted { connection, serial }
                if completion.status != IBV_WC_SUCCESS
                    && self.connections[connection].closing == Some(Closing::Cancelled) =>
            {
                self.connections[connection].return_signal(rail);
                self.connections[connection].release(serial);
            }
            Work::Posted { connection, serial } if completion.status != IBV_WC_SUCCESS => {
                self.connections[connection].last_failed = Some(serial);
                return Err(self.explain(at, completion.status));
            }
            Work::Packet { slot } if completion.status != IBV_WC_SUCCESS => {
                rail.recycle(slot)?;
                return Err(self.explain(at, completion.status));
            }
            _ if completion.status != IBV_WC_SUCCESS => return Err(self.explain(at, completion.status)),
            Work::Packet { slot } => {
                let (id, head_len) = decode_immediate(completion);
                let connection = self.connections.get(id).filter(|it| it.number() == completion.qp_num);
                let parts =
                    rail.receives.bytes(slot).get(..len).and_then(|bytes| bytes.split_at_checked(head_len));
                let Some((connection, (head, payload))) = connection.zip(parts) else {
                    if connection.is_none() || (head_len, len) != (CLOSE, 0) {
                        return Err(io::Error::other("it sent a packet that makes no sense"));
                    }
                    self.receive_close(id);
                    return self.rails[at].recycle(slot).map(|()| flow);
                };
                if !head.is_empty() {
                    flow = sink.packet(connection.peer, head, payload);
                }
                rail.recycle(slot)?;
            }
            Work::Posted { connection, serial } => {
                self.connections[connection].return_signal(rail);
                self.give_back(connection, serial, sink);
            }
            Work::HandshakeReceived { slot } => {
                let datagram = rail.handshake_queue.receive(slot, len)?;
                self.receive_handshake(at, &datagram);
            }
            Work::HandshakeSent { slot } => rail.handshake_queue.sent(slot),
        }
        Ok(flow)
    }

    #[cold]
    fn explain(&self, at: usize, status: u32) -> io::Error {
        let what = self.rails[at].port.device.describe_status(status);
        let why = if status == IBV_WC_RETRY_EXC_ERR {
            "; the rail is down, that rank has ended, or a switch has a lower MTU than the ports \
             (set FERRY_VERBS_MTU)"
        } else {
            ""
        };
        io::Error::other(what + why)
    }

    /// Fails the peer of that queue pair, or else any on the rail. An unused rail's failure is ignored.
    #[cold]
    fn fail_rail(&mut self, at: usize, queue_pair: Option<u32>, error: &io::Error) {
        let on_rail = self.connections.iter().map(|(_, it)| it).filter(|connection| connection.rail == at);
        if let Some(connection) = on_rail.min_by_key(|connection| Some(connection.number()) != queue_pair) {
            self.fail(connection.peer, at, error);
        }
    }
}
