//! The handshake: the datagrams by which two ranks tell each other their queue pairs.
//! They cross the rail that they set up.
//!
//! A message is its sender's state. A rank that wants a connection repeats it, as a request, until it hears that the
//! peer is ready. A rank sends it when it has made or joined a queue pair, and in answer to a request. So losses,
//! repeats and crossed messages do no harm.
//!
//! The lower rank makes its queue pair first, whichever wants the connection. So a queue pair only ever waits for a
//! higher rank to find room, and no ranks can wait for each other in a circle.

use std::io;
use std::sync::Arc;

use ferry_bootstrap::{JobKey, proof};
use ferry_protocol::PeerId;
use serde::{Deserialize, Serialize};

use super::device::{AddressHandle, Keys, QueuePair, Queues};
use super::port::Port;
use super::sys::*;
use super::work::Work;
use crate::codec::{decode, encode};
use crate::rdma::Pool;

/// A rail's unreliable datagram queue pair.
pub struct HandshakeQueue {
    pair: QueuePair,
    keys: Keys,
    /// Its free slots are for sending.
    pool: Pool,
    attributes: ibv_qp_attr,
    /// Whether the queue pair has entered the error state, as it does on some adapters when a datagram is too long.
    has_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handshake {
    pub from: PeerId,
    pub to: PeerId,
    /// Its place among those that join the two ranks.
    pub rail: u8,
    /// How many connections on that rail the sender has closed.
    pub epoch: u32,
    pub end: Option<End>,
    /// The sender's queue pair can receive.
    pub is_ready: bool,
    pub is_request: bool,
}

/// One rank's end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub queue_pair: u32,
    /// What that rank calls the connection. Packets to it carry this.
    pub connection: u32,
}

const RECEIVES: u32 = 96;
const SENDS: u32 = RECEIVES;
pub const COMPLETIONS: usize = (RECEIVES + SENDS) as usize;
const SLOT_SIZE: usize = 128;
const SIGNATURE: usize = 16;

/// The job's Q_Key, which lets the device drop other jobs' datagrams. Keys with the top bit set are for the kernel.
pub fn queue_key(key: &JobKey) -> u32 {
    proof::derive_number(key, b"verbs queue key") as u32 >> 1
}

impl HandshakeQueue {
    pub fn open(port: &Port, queues: &Arc<Queues>, qkey: u32) -> io::Result<Self> {
        let pool = Pool::new(COMPLETIONS, SLOT_SIZE)?;
        let keys = port.device.register(pool.range(), IBV_ACCESS_LOCAL_WRITE)?;
        let (max_send_wr, max_recv_wr) = (SENDS, RECEIVES);
        let capacity =
            ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge: 1, max_recv_sge: 1, max_inline_data: 0 };
        let attributes =
            ibv_qp_attr { pkey_index: port.partition, port_num: port.number, qkey, ..Default::default() };
        let pair = QueuePair::new(queues, IBV_QPT_UD, capacity)?;
        let mut queue = Self { pair, keys, pool, attributes, has_failed: false };
        queue.start().map(|()| queue)
    }

    pub fn number(&self) -> u32 {
        self.pair.number()
    }

    /// Posts a datagram, and tells whether there was room. `to` must last until its completion.
    pub fn send(
        &mut self,
        to: &AddressHandle,
        remote_qpn: u32,
        remote_qkey: u32,
        bytes: &[u8],
    ) -> io::Result<bool> {
        if self.has_failed {
            // It counts as lost.
            return Ok(true);
        }
        let Some(slot) = self.pool.take() else { return Ok(false) };
        let buffer = self.buffer(slot, bytes.len());
        self.pool.bytes(slot)[..bytes.len()].copy_from_slice(bytes);
        let mut request =
            ibv_send_wr { sg_list: &buffer, num_sge: 1, opcode: IBV_WR_SEND, ..Default::default() };
        (request.wr_id, request.send_flags) = (Work::HandshakeSent { slot }.id(), IBV_SEND_SIGNALED);
        request.wr.ud = Datagram { ah: to.raw(), remote_qpn, remote_qkey };
        // SAFETY: the slot has left the pool until the completion.
        unsafe { self.pair.post_send(&mut request) }.map(|()| true)
    }

    pub fn sent(&mut self, slot: u32) {
        self.pool.give_back(slot);
    }

    /// Copies a datagram out, and posts its slot again.
    pub fn receive(&mut self, slot: u32, len: usize) -> io::Result<Vec<u8>> {
        let bytes = self.pool.bytes(slot).get(ROUTE_HEADER..len).unwrap_or_default().to_vec();
        self.post_receive(slot).map(|()| bytes)
    }

    pub fn post_receive(&mut self, slot: u32) -> io::Result<()> {
        let (buffer, wr_id) = (self.buffer(slot, SLOT_SIZE), Work::HandshakeReceived { slot }.id());
        let mut request = ibv_recv_wr { wr_id, sg_list: &buffer, num_sge: 1, ..Default::default() };
        // SAFETY: the slot is out of the pool, and is read only between a completion and this call.
        unsafe { self.pair.post_receives(&mut request) }
    }

    /// Takes back the slot of a send or receive that the queue pair's failure has cancelled.
    pub fn flushed(&mut self, slot: u32) {
        self.has_failed = true;
        self.pool.give_back(slot);
    }

    /// Restarts a failed queue pair, once all its slots are back. It keeps its number.
    pub fn recover(&mut self) -> io::Result<()> {
        if !self.has_failed || self.pool.free_slots() < self.pool.slots() {
            return Ok(());
        }
        self.has_failed = false;
        self.pair.enter(IBV_QPS_RESET, &self.attributes, 0)?;
        self.start()
    }

    fn start(&mut self) -> io::Result<()> {
        self.pair.enter(IBV_QPS_INIT, &self.attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)?;
        for _ in 0..RECEIVES {
            let slot = self.pool.take().expect("a slot for each receive");
            self.post_receive(slot)?;
        }
        self.pair.enter(IBV_QPS_RTR, &self.attributes, 0)?;
        self.pair.enter(IBV_QPS_RTS, &self.attributes, IBV_QP_SQ_PSN)
    }

    fn buffer(&self, slot: u32, len: usize) -> ibv_sge {
        ibv_sge { addr: self.pool.address(slot) as u64, length: len as u32, lkey: self.keys.local }
    }
}

impl Handshake {
    pub fn sign(&self, key: &JobKey) -> Vec<u8> {
        let text = encode(self);
        [&proof::derive(key, &[b"verbs handshake ", &text[..]].concat())[..SIGNATURE], &text].concat()
    }

    /// Decodes a message. `None` unless it was signed with the key that `key_of` gives for its sender.
    pub fn verify(bytes: &[u8], key_of: impl FnOnce(PeerId) -> Option<JobKey>) -> Option<Self> {
        let message: Self = decode(bytes.get(SIGNATURE..)?).ok()?;
        let expected = message.sign(&key_of(message.from)?);
        // The time taken must not tell how much of a signature was right.
        let difference = expected.iter().zip(bytes).fold(0, |sum, (a, b)| sum | (a ^ b));
        (difference == 0 && expected.len() == bytes.len()).then_some(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unchanged_message_of_this_job_is_believed() {
        let most = u32::MAX;
        let message = Handshake {
            from: most,
            to: most,
            rail: 7,
            epoch: most,
            end: Some(End { queue_pair: most, connection: most }),
            is_ready: true,
            is_request: false,
        };
        let (signed, open) =
            (message.sign(&[1; 32]), |bytes: &[u8]| Handshake::verify(bytes, |_| Some([1; 32])));
        assert!(ROUTE_HEADER + signed.len() <= SLOT_SIZE);
        assert_eq!(open(&signed), Some(message));
        assert_eq!(open(&message.sign(&[2; 32])), None);
        for at in 0..signed.len() {
            let mut changed = signed.clone();
            changed[at] ^= 1;
            assert_eq!([open(&changed), open(&signed[..at])], [None, None]);
        }
    }
}
