//! One reliable queue pair: its set-up, and the accounting of what it has been given to send.

use std::collections::VecDeque;
use std::ffi::c_uint;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferry_protocol::{Payload, PeerId};

use super::address::Address;
use super::device::{QueuePair, Registration};
use super::queue_size::QueueSize;
use super::rail::Rail;
use super::sys::*;
use super::work::Work;
use crate::Memory;
use crate::network::outage::HostTimeout;
use crate::rdma::{PendingRma, Pool};

pub struct Connection {
    pair: QueuePair,
    pub id: u32,
    pub peer: PeerId,
    /// Its place among this rank's rails.
    pub rail: usize,
    /// Its place among the rails that reach the peer.
    pub route: usize,
    /// What the peer calls it, once this end can receive.
    pub their_id: Option<u32>,
    /// Whether the peer's end can receive too, and this one is not closing.
    pub is_open: bool,
    pub has_failed: bool,
    pub is_abandoned: bool,
    /// The last request that the device has given back with an error.
    pub last_failed: Option<u32>,
    /// How many of the rail's signals its requests have.
    signals: usize,
    /// Requests are numbered from 1, with wrapping. These are the last of each kind.
    posted: u32,
    signalled: u32,
    completed: u32,
    held: VecDeque<(u32, Held)>,
    held_slots: usize,
    held_bytes: usize,
    /// The value of `completed` a second ago, and for how many seconds it has stood short of `posted`.
    progress: (u32, u32),
    /// How many of those seconds had passed when the peer last sent a datagram.
    answered_at: u32,
    /// Whether this rank wanted it, and so has something to post.
    pub was_requested: bool,
    /// When it opened, was last seen to have been used, or began to close. `seen` is the value of `posted` then.
    pub since: Instant,
    seen: u32,
    pub closing: Option<Closing>,
    pub has_peers_close: bool,
    /// Whether the peer has destroyed its end, which it does only once it has this end's Close.
    pub is_peer_done: bool,
}

/// The steps of an orderly close.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Closing {
    /// It waits for all that it has posted.
    Draining,
    /// It has posted its Close, and posts nothing more.
    Sent,
    /// Nothing is left to acknowledge that Close, so the device has been told to give it back.
    Cancelled,
}

/// What a request needs until it has completed.
pub enum Held {
    Slot(u32),
    Piece { token: u32, len: usize, _registration: Arc<Registration> },
    PendingRma { pending: PendingRma, _registration: Option<Arc<Registration>> },
}

/// A read, write or atomic operation.
pub struct Direct {
    pub opcode: c_uint,
    pub local: ibv_sge,
    pub remote: Destination,
}

const DEPTH: u32 = QueueSize::LARGE.depth;
/// The length of head that marks a Close packet, which is empty.
pub const CLOSE: usize = 0xff;
/// How long a connection is kept open for the request that it was made for, which may have gone by another rail.
const TURN: Duration = Duration::from_millis(10);
const SIGNAL_EVERY: u32 = 16;
/// A device states no limit for inline data, but refuses too much. These are tried in turn.
const LESS_INLINE: [u32; 3] = [96, 32, 0];
const MOST_INLINE: usize = QueueSize::LARGE.inline as usize;
/// With this much under way a rail is busy: enough to fill a fast one, and little for a slow one to sit on.
const BUSY_BYTES: usize = 1 << 20;

/// The unit of a queue pair's time-out, which is doubled as many times as its attribute says.
const TIMEOUT_UNIT: Duration = Duration::from_nanos(4096);
/// About a second, which a slow rail needs.
const SHORTEST_TIMEOUT: u8 = 18;
/// A queue pair cannot wait for ever and still resend. This gives a user who asks for that 27 minutes.
const TIMEOUT_FOR_EVER: u8 = 26;
/// The most but one. Soft-RoCE takes 7 to mean for ever, which would turn a dead rail into a hang.
const RETRIES: u8 = 6;
/// A receiver that is out of buffers is waited for without end, and tried every 0.32 ms.
const RECEIVER_RETRIES: u8 = 7;
const RECEIVER_TIMER: u8 = 10;

impl Connection {
    /// Its owner gives it its id.
    pub fn new(rail: &Rail, at: usize, (peer, route): (PeerId, usize), size: QueueSize) -> io::Result<Self> {
        let (port, limits) = (&rail.port, &rail.port.device.limits);
        let create = |max_inline_data| {
            let max_send_wr = size.depth.min(limits.max_qp_wr as u32);
            let capacity = ibv_qp_cap { max_send_wr, max_send_sge: 1, max_inline_data, ..Default::default() };
            QueuePair::new(&rail.queues, IBV_QPT_RC, capacity)
        };
        let smaller = LESS_INLINE.into_iter().filter(|inline| *inline < size.inline);
        let pair = smaller.fold(create(size.inline), |pair, inline| pair.or_else(|_| create(inline)))?;
        // Each key allows only some of these.
        let atomic = if port.address.has_atomics { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        let attributes = ibv_qp_attr {
            qp_access_flags: IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | atomic,
            pkey_index: port.partition,
            port_num: port.number,
            ..Default::default()
        };
        pair.enter(IBV_QPS_INIT, &attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)?;
        Ok(Self {
            pair,
            id: 0,
            peer,
            rail: at,
            route,
            their_id: None,
            is_open: false,
            has_failed: false,
            is_abandoned: false,
            last_failed: None,
            signals: 0,
            posted: 0,
            signalled: 0,
            completed: 0,
            held: VecDeque::new(),
            held_slots: 0,
            held_bytes: 0,
            progress: Default::default(),
            answered_at: 0,
            was_requested: false,
            since: Instant::now(),
            seen: 0,
            closing: None,
            has_peers_close: false,
            is_peer_done: false,
        })
    }

    #[inline]
    pub fn number(&self) -> u32 {
        self.pair.number()
    }

    /// Connects the queue pair to the peer's. Both ends must give the same first packet number.
    pub fn join(
        &self,
        rail: &Rail,
        theirs: &Address,
        their_number: u32,
        first_packet: u32,
        timeout: HostTimeout,
    ) -> io::Result<()> {
        let (ours, first_packet) = (&rail.port.address, first_packet & 0xff_ffff);
        let attributes = ibv_qp_attr {
            ah_attr: rail.port.path_to(theirs),
            path_mtu: ours.mtu.min(theirs.mtu),
            dest_qp_num: their_number,
            rq_psn: first_packet,
            sq_psn: first_packet,
            max_dest_rd_atomic: ours.reads.min(theirs.reads),
            max_rd_atomic: ours.reads.min(theirs.reads),
            min_rnr_timer: RECEIVER_TIMER,
            rnr_retry: RECEIVER_RETRIES,
            timeout: retry_timeout(timeout),
            retry_cnt: RETRIES,
            ..Default::default()
        };
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        let receiving = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        self.pair.enter(IBV_QPS_RTR, &attributes, path | receiving)?;
        let retrying = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        self.pair.enter(IBV_QPS_RTS, &attributes, IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | retrying)
    }

    /// One post, with the head's length and the connection in its immediate data. `false` means "try again".
    #[inline]
    pub fn send(
        &mut self,
        rail: &mut Rail,
        head: &[u8],
        payload: Option<&Payload<'_, Memory>>,
    ) -> io::Result<bool> {
        let Some(their_id) = self.their_id.filter(|_| self.has_room(rail)) else { return Ok(false) };
        let len = head.len() + payload.map_or(0, |payload| payload.len);
        let imm_data = (their_id << 8 | head.len() as u32).to_be();
        let mut request = ibv_send_wr { opcode: IBV_WR_SEND_WITH_IMM, imm_data, ..Default::default() };
        if len <= MOST_INLINE.min(self.pair.capacity.max_inline_data as usize) {
            let mut bytes = [0; MOST_INLINE];
            let length = Pool::fill(&mut bytes, head, payload) as u32;
            request.send_flags = IBV_SEND_INLINE;
            let buffer = ibv_sge { addr: bytes.as_ptr() as u64, length, lkey: 0 };
            // SAFETY: inline data is copied during the call.
            return unsafe { self.post(rail, request, buffer, false) }.map(|()| true);
        }
        let half = rail.sends.slots() / 2;
        let Some(slot) = self.may_take_slot(rail).then(|| rail.sends.take()).flatten() else {
            return Ok(false);
        };
        let length = Pool::fill(rail.sends.bytes(slot), head, payload) as u32;
        let buffer = ibv_sge { addr: rail.sends.address(slot) as u64, length, lkey: rail.send_keys.local };
        // A slot with no completion of its own comes back only with a later one. Half can be spared for that.
        self.held_slots += 1;
        let is_scarce = rail.sends.free_slots() <= half || self.held_slots == half;
        self.held.push_back((self.posted.wrapping_add(1), Held::Slot(slot)));
        // SAFETY: the slot is held until the request has completed.
        unsafe { self.post(rail, request, buffer, is_scarce) }.map(|()| true)
    }

    /// Whether the peer's adapter has all that was posted. If no completion would show that, it posts an empty
    /// packet that has one.
    pub fn confirm(&mut self, rail: &mut Rail) -> io::Result<bool> {
        if self.signalled != self.posted {
            self.probe(rail)?;
        }
        Ok(self.completed == self.posted || self.has_sent_close())
    }

    /// Whether to leave it open a little longer, so that every connection carries something.
    pub fn is_owed_a_turn(&self) -> bool {
        self.was_requested && self.posted == 0 && self.since.elapsed() < TURN
    }

    /// When it last posted anything, as far as calls of this can tell.
    pub fn last_used(&mut self, now: Instant) -> Instant {
        if std::mem::replace(&mut self.seen, self.posted) != self.posted {
            self.since = now;
        }
        self.since
    }

    /// Takes nothing more to send.
    pub fn begin_closing(&mut self) {
        (self.is_open, self.closing, self.since) = (false, Some(Closing::Draining), Instant::now());
    }

    /// Takes the steps of a close that it can, and tells whether the queue pair may now be destroyed.
    pub fn advance_closing(&mut self, rail: &mut Rail) -> io::Result<bool> {
        if self.closing.is_none() && !self.is_owed_a_turn() {
            self.begin_closing();
        }
        if self.closing == Some(Closing::Draining) && self.confirm(rail)? && self.post_empty(rail, CLOSE)? {
            self.closing = Some(Closing::Sent);
        }
        let is_complete = self.completed == self.posted;
        if self.closing == Some(Closing::Sent) && self.has_peers_close && self.is_peer_done && !is_complete {
            self.closing = Some(Closing::Cancelled);
            self.pair.enter(IBV_QPS_ERR, &ibv_qp_attr::default(), 0)?;
        }
        Ok(self.has_sent_close() && self.has_peers_close && is_complete)
    }

    /// Has the device give back all its requests, and refuse the peer's.
    pub fn shut_out(&mut self, rail: &mut Rail) {
        (self.is_abandoned, self.has_failed, self.is_open) = (true, true, false);
        rail.signals += std::mem::take(&mut self.signals);
        // Only a device that has died refuses, and that is reported by itself.
        let _ = self.pair.enter(IBV_QPS_ERR, &ibv_qp_attr::default(), 0);
    }

    /// Returns the signal of a request that has completed.
    #[inline]
    pub fn return_signal(&mut self, rail: &mut Rail) {
        self.signals -= 1;
        rail.signals += 1;
    }

    fn has_sent_close(&self) -> bool {
        matches!(self.closing, Some(Closing::Sent | Closing::Cancelled))
    }

    /// Call it once a second. Gives how long requests have gone with none completing.
    ///
    /// Most packets ask for no completion, so it probes, ever more rarely. A probe also shows the peer's adapter that
    /// earlier packets were lost, long before the retry timer would.
    pub fn stalled_for(&mut self, rail: &mut Rail) -> io::Result<Duration> {
        let is_stalled = self.completed != self.posted && self.completed == self.progress.0;
        let seconds = if is_stalled { self.progress.1.saturating_add(1) } else { 0 };
        self.progress = (self.completed, seconds);
        self.answered_at = self.answered_at.min(seconds);
        if seconds > 1 && seconds.is_power_of_two() {
            self.probe(rail)?;
        }
        Ok(Duration::from_secs(if self.signalled == self.completed { 0 } else { seconds.into() }))
    }

    /// Records that the peer runs, and that the rail reaches it.
    pub fn note_answer(&mut self) {
        self.answered_at = self.progress.1;
    }

    /// How much of the present stall has passed with no datagram from the peer.
    pub fn silent_for(&self) -> Duration {
        Duration::from_secs((self.progress.1 - self.answered_at).into())
    }

    fn probe(&mut self, rail: &mut Rail) -> io::Result<()> {
        self.post_empty(rail, 0).map(drop)
    }

    /// Posts an empty packet that has a completion, and tells whether there was room.
    fn post_empty(&mut self, rail: &mut Rail, head_len: usize) -> io::Result<bool> {
        let may_post = (self.is_open || self.closing == Some(Closing::Draining)) && self.has_entry(rail);
        let Some(their_id) = self.their_id.filter(|_| may_post) else { return Ok(false) };
        let imm_data = (their_id << 8 | head_len as u32).to_be();
        let request = ibv_send_wr { opcode: IBV_WR_SEND_WITH_IMM, imm_data, ..Default::default() };
        // SAFETY: it has no buffer.
        unsafe { self.post(rail, request, ibv_sge::default(), true) }.map(|()| true)
    }

    /// Whether it may take another of the rail's send buffers. One slow peer leaves half of them to the others.
    #[inline]
    pub fn may_take_slot(&self, rail: &Rail) -> bool {
        self.held_slots < rail.sends.slots() / 2
    }

    /// Whether it can take another read or write.
    pub fn takes_more(&self, rail: &Rail) -> bool {
        self.has_room(rail) && (self.held_bytes < BUSY_BYTES || self.held.len() < 2)
    }

    /// Posts a read, write or atomic operation. Call it only if [`takes_more`](Self::takes_more).
    ///
    /// # Safety
    /// The local buffer is left to the device until `held` is given back.
    pub unsafe fn start(&mut self, rail: &mut Rail, direct: Direct, held: Held) -> io::Result<()> {
        self.held_slots += usize::from(held.has_slot());
        self.held_bytes += held.bytes();
        self.held.push_back((self.posted.wrapping_add(1), held));
        let mut request = ibv_send_wr { opcode: direct.opcode, wr: direct.remote, ..Default::default() };
        if direct.opcode == IBV_WR_RDMA_WRITE && direct.local.length <= self.pair.capacity.max_inline_data {
            request.send_flags = IBV_SEND_INLINE;
        }
        // SAFETY: the caller's promise.
        unsafe { self.post(rail, request, direct.local, true) }
    }

    /// Gives back, one at a time, what was held by the requests up to `serial`, which has completed.
    #[inline]
    pub fn release(&mut self, serial: u32) -> Option<Held> {
        self.completed = serial;
        let (_, held) = self.held.pop_front_if(|(holder, _)| serial.wrapping_sub(*holder) < DEPTH)?;
        self.held_slots -= usize::from(held.has_slot());
        self.held_bytes -= held.bytes();
        Some(held)
    }

    #[inline]
    fn has_room(&self, rail: &Rail) -> bool {
        self.is_open && self.has_entry(rail)
    }

    #[inline]
    fn has_entry(&self, rail: &Rail) -> bool {
        self.posted.wrapping_sub(self.completed) < self.depth() && rail.signals > 0
    }

    #[inline]
    fn depth(&self) -> u32 {
        DEPTH.min(self.pair.capacity.max_send_wr)
    }

    /// # Safety
    /// As for [`QueuePair::post_send`].
    #[inline]
    unsafe fn post(
        &mut self,
        rail: &mut Rail,
        mut request: ibv_send_wr,
        buffer: ibv_sge,
        signal: bool,
    ) -> io::Result<()> {
        self.posted = self.posted.wrapping_add(1);
        if signal || self.posted.wrapping_sub(self.signalled) >= SIGNAL_EVERY.min(self.depth() / 2) {
            request.send_flags |= IBV_SEND_SIGNALED;
            self.signalled = self.posted;
            rail.signals -= 1;
            self.signals += 1;
        }
        request.wr_id = Work::Posted { connection: self.id, serial: self.posted }.id();
        // Some devices take a length of zero to mean 2 GiB.
        (request.sg_list, request.num_sge) = (&buffer, (buffer.length > 0).into());
        // SAFETY: the caller's promise.
        unsafe { self.pair.post_send(&mut request) }
    }
}

impl Held {
    #[inline]
    fn has_slot(&self) -> bool {
        match self {
            Held::Slot(_) => true,
            Held::Piece { .. } => false,
            Held::PendingRma { pending, .. } => pending.has_slot(),
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Held::Slot(_) | Held::PendingRma { .. } => 0,
            Held::Piece { len, .. } => *len,
        }
    }
}

/// The time-out attribute that puts a queue pair's last retry after the longest outage that the job must survive.
fn retry_timeout(timeout: HostTimeout) -> u8 {
    if timeout.0 == Duration::MAX {
        return TIMEOUT_FOR_EVER;
    }
    let is_enough = |power: &u8| timeout.is_last_attempt(TIMEOUT_UNIT * (1 << power) * RETRIES.into());
    (SHORTEST_TIMEOUT..31).find(is_enough).unwrap_or(31)
}

/// The connection and the length of the head that a packet's immediate data gives.
#[inline]
pub fn decode_immediate(completion: &ibv_wc) -> (u32, usize) {
    let word = u32::from_be(completion.imm_data);
    (word >> 8, (word & 0xff) as usize)
}

const _: () = assert!(ferry_protocol::MAX_HEAD < CLOSE);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_retry_follows_the_host_time_out() {
        let timeouts = [1, 5, 6, 20, 120, 1 << 40].map(|seconds| HostTimeout(Duration::from_secs(seconds)));
        assert_eq!(timeouts.map(retry_timeout), [18, 18, 19, 20, 23, 31]);
    }
}
