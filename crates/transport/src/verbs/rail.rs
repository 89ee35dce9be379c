//! What all of a rank's connections on one port share: buffers, a receive queue and a completion queue.

use std::io;
use std::ptr;
use std::sync::Arc;

use ferry_protocol::MAX_HEAD;

use super::device::{Keys, Queues};
use super::handshake::{self, HandshakeQueue};
use super::port::Port;
use super::sys::*;
use super::work::Work;
use crate::rdma::{Pool, PoolSizes};

/// Fields are dropped in order, so the device has let go of each pool before it is unmapped.
pub struct Rail {
    pub handshake_queue: HandshakeQueue,
    pub queues: Arc<Queues>,
    pub send_keys: Keys,
    receive_keys: Keys,
    /// For packets, and for the small reads and writes of windows.
    pub sends: Pool,
    /// Its free slots are those that wait to be posted again.
    pub receives: Pool,
    /// How many more requests may ask for a completion. This keeps the queue from overflowing.
    pub signals: usize,
    /// Completions that have been taken from the queue, of which those in `unread` are yet to be handled.
    harvest: [ibv_wc; BATCH],
    unread: std::ops::Range<usize>,
    pub port: Port,
}

const BATCH: usize = 16;
const MOST_SIGNALS: usize = 1024;

impl Rail {
    pub fn open(port: Port, sizes: PoolSizes, queue_key: u32) -> io::Result<Self> {
        let (device, slot_size) = (&port.device, MAX_HEAD + sizes.payload);
        let receive_slots = sizes.receives.min(device.limits.max_srq_wr as usize);
        let reserved = receive_slots + handshake::COMPLETIONS;
        let signals = (device.limits.max_cqe as usize).saturating_sub(reserved).min(MOST_SIGNALS);
        if device.limits.max_srq == 0 || receive_slots == 0 || signals == 0 {
            let what = "it lacks a shared receive queue, or its queues are too short";
            return Err(io::Error::new(io::ErrorKind::Unsupported, what));
        }
        let (sends, receives) = (Pool::new(sizes.sends, slot_size)?, Pool::new(receive_slots, slot_size)?);
        let queues = Queues::new(device, reserved + signals, receive_slots)?;
        let mut rail = Self {
            handshake_queue: HandshakeQueue::open(&port, &queues, queue_key)?,
            queues,
            send_keys: device.register(sends.range(), IBV_ACCESS_LOCAL_WRITE)?,
            receive_keys: device.register(receives.range(), IBV_ACCESS_LOCAL_WRITE)?,
            sends,
            receives,
            signals,
            harvest: Default::default(),
            unread: 0..0,
            port,
        };
        while rail.receives.free_slots() > 0 {
            rail.post_receives()?;
        }
        Ok(rail)
    }

    /// Takes a batch from the queue, unless some of the last one is left.
    #[inline]
    pub fn harvest(&mut self) -> io::Result<()> {
        if self.unread.is_empty() {
            self.unread = 0..self.queues.poll(&mut self.harvest)?;
        }
        Ok(())
    }

    #[inline]
    pub fn next_completion(&mut self) -> Option<ibv_wc> {
        self.unread.next().map(|at| self.harvest[at])
    }

    /// Gives a receive buffer back to the device, once there are enough to be worth a doorbell.
    #[inline]
    pub fn recycle(&mut self, slot: u32) -> io::Result<()> {
        self.receives.give_back(slot);
        if self.receives.free_slots() < BATCH.min(self.receives.slots() / 4) {
            return Ok(());
        }
        self.post_receives()
    }

    fn post_receives(&mut self) -> io::Result<()> {
        let (mut buffers, mut requests) = ([ibv_sge::default(); BATCH], [ibv_recv_wr::default(); BATCH]);
        let mut first = ptr::null_mut();
        for (buffer, request) in buffers.iter_mut().zip(&mut requests) {
            let Some(slot) = self.receives.take() else { break };
            let (addr, length) = (self.receives.address(slot) as u64, self.receives.slot_size() as u32);
            *buffer = ibv_sge { addr, length, lkey: self.receive_keys.local };
            *request =
                ibv_recv_wr { wr_id: Work::Packet { slot }.id(), next: first, sg_list: buffer, num_sge: 1 };
            first = request;
        }
        // SAFETY: the list lives through the call, and its slots have left the pool.
        unsafe { self.queues.post_receives(first) }
    }
}
