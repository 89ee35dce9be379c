//! Partitioned sends and receives.
//!
//! The nth send that is made for a peer and a tag pairs with the nth receive. Both sides count, and derive from the
//! count a context for the pair alone, so pairing needs no traffic. In it, the sender tells once how it cuts its
//! data, and then each of its partitions is one message, which leaves when it is ready.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};

use ferry_datatype::{Datatype, Region};

use crate::diagnosis::PairKey;
use crate::{
    Channel, Comm, Error, ErrorClass, Mode, PeerId, Request, Result, Runner, Runtime, Source, Status,
};

/// The tag of the sender's [`Cut`]. Its partitions have the tags from 1.
const CUT: u32 = 0;

/// The buffer of one side.
pub struct Partitions {
    base: *mut u8,
    partitions: usize,
    /// The items in each.
    count: usize,
    datatype: Datatype,
}

// SAFETY: the constructor's contract covers use from any thread.
unsafe impl Send for Partitions {}
// SAFETY: as above.
unsafe impl Sync for Partitions {}

/// One side of a pair. Any thread may call anything.
pub struct Partitioned {
    comm: Comm,
    context: u64,
    /// `None` is `MPI_PROC_NULL`.
    peer: Option<u32>,
    tag: u32,
    buffer: Partitions,
    side: Side,
}

enum Side {
    Send(Mutex<Sending>),
    Receive(Mutex<Receiving>),
}

#[derive(Default)]
struct Sending {
    has_started: bool,
    /// Which partitions of this run have yet to be marked ready, and how many.
    awaited: Vec<bool>,
    remaining: usize,
    sends: Vec<Request>,
    waker: Option<Waker>,
}

#[derive(Default)]
struct Receiving {
    is_active: bool,
    cut: Option<Cut>,
    /// The receive for each of the sender's partitions, until it has been collected.
    receives: Vec<Option<Request>>,
    /// Where partitions arrive if they end inside this side's items, and those have gaps.
    stage: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Cut {
    partitions: usize,
    /// The packed bytes of each.
    bytes: usize,
}

impl Partitions {
    /// # Safety
    /// As for [`Region::new`] with `partitions * count` items, of which there are fewer than 2^31 partitions.
    pub unsafe fn new(base: *mut u8, partitions: usize, count: usize, datatype: &Datatype) -> Self {
        Self { base, partitions, count, datatype: datatype.clone() }
    }

    fn cut(&self) -> Cut {
        Cut { partitions: self.partitions, bytes: self.count.saturating_mul(self.datatype.size()) }
    }

    fn items(&self, items: Range<usize>) -> Region {
        assert!(items.end <= self.partitions * self.count);
        let start = self.base.wrapping_offset(items.start as isize * self.datatype.extent());
        // SAFETY: the constructor's contract, which covers these items.
        unsafe { Region::new(start, items.len(), &self.datatype) }
    }

    fn whole(&self) -> Region {
        self.items(0..self.partitions * self.count)
    }
}

impl Comm {
    pub fn partitioned_send(&self, data: Partitions, to: Option<u32>, tag: u32) -> Request {
        self.partitioned(data, to, tag, Side::Send(Mutex::default()))
    }

    pub fn partitioned_receive(&self, space: Partitions, from: Option<u32>, tag: u32) -> Request {
        self.partitioned(space, from, tag, Side::Receive(Mutex::default()))
    }

    fn partitioned(&self, buffer: Partitions, peer: Option<u32>, tag: u32, side: Side) -> Request {
        let context = peer.map_or(0, |peer| self.next_pair_context(matches!(side, Side::Send(_)), peer, tag));
        let own = Arc::new(Partitioned { comm: self.clone(), context, peer, tag, buffer, side });
        if let Some(key) = own.key() {
            self.runtime().shared.diagnosis.pairs.enter(key, &own);
        }
        let started = own.clone();
        let request = self.runtime().persistent(move || Ok(started.clone().start()));
        self.runtime().lock().set_partitioned(request, own);
        request
    }
}

impl Runtime {
    pub fn partitioned(&self, request: Request) -> Result<Arc<Partitioned>> {
        let message = "request is not one that MPI_Psend_init or MPI_Precv_init gave";
        self.lock().partitioned(request).ok_or_else(|| Error::new(ErrorClass::Request, message))
    }
}

impl Partitioned {
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// Sends these partitions. It stops at the first that is refused.
    pub fn mark_ready(&self, mut partitions: impl Iterator<Item = usize> + Clone) -> Result<()> {
        let Side::Send(sending) = &self.side else {
            return Err(Error::new(
                ErrorClass::Request,
                "request is a receive; only a send's partitions get ready",
            ));
        };
        partitions.clone().try_for_each(|partition| self.check(partition))?;
        let Some(peer) = self.peer else { return Ok(()) };
        let (mut sending, count) = (guard(sending), self.buffer.count);
        let sent = partitions.try_for_each(|partition| {
            if !sending.awaited.get_mut(partition).is_some_and(std::mem::take) {
                let message =
                    format!("partition {partition} is ready already, or request has not been started");
                return Err(Error::new(ErrorClass::Request, message));
            }
            let data = self.buffer.items(partition * count..(partition + 1) * count);
            sending.sends.push(self.channel().isend(data, peer, partition as u32 + 1, Mode::Standard));
            sending.remaining -= 1;
            Ok(())
        });
        let waker = if sending.remaining == 0 { sending.waker.take() } else { None };
        drop(sending);
        waker.into_iter().for_each(Waker::wake);
        // Another thread may be asleep in its wait for the request.
        self.comm.runtime().run_ready_tasks(Runner::Application);
        sent
    }

    /// Makes progress. It is true of an inactive request.
    pub fn has_arrived(&self, partition: usize) -> Result<bool> {
        let Side::Receive(receiving) = &self.side else {
            return Err(Error::new(
                ErrorClass::Request,
                "request is a send; only a receive's partitions arrive",
            ));
        };
        self.check(partition)?;
        Ok(self.comm.runtime().test(|| self.collect_all_of(partition, &mut guard(receiving))).is_some())
    }

    pub(crate) fn tag(&self) -> u32 {
        self.tag
    }

    /// The receiver of a started send, while some partition has yet to be marked ready.
    pub(crate) fn kept_waiting(&self) -> Option<PeerId> {
        let Side::Send(sending) = &self.side else { return None };
        self.peer.filter(|_| guard(sending).remaining > 0).map(|rank| self.comm.peers().peer(rank))
    }

    fn key(&self) -> Option<PairKey> {
        self.peer.map(|peer| (self.context, matches!(self.side, Side::Send(_)), peer))
    }

    fn start(self: Arc<Self>) -> Request {
        let (runtime, context) = (self.comm.runtime().clone(), self.comm.context());
        match (self.peer, &self.side) {
            (None, Side::Send(_)) => Request::SENT,
            (None, Side::Receive(_)) => Request::NO_PEER,
            (Some(peer), _) => runtime.spawn(context, Runner::Any, async move {
                match &self.side {
                    Side::Send(sending) => self.send(peer, sending).await,
                    Side::Receive(receiving) => self.receive(peer, receiving).await,
                }
            }),
        }
    }

    async fn send(&self, peer: u32, sending: &Mutex<Sending>) -> Result<Status> {
        let Cut { partitions, bytes } = self.buffer.cut();
        let mut words = [partitions, bytes].map(usize::to_le_bytes);
        {
            let mut sending = guard(sending);
            (sending.awaited, sending.remaining) = (vec![true; partitions], partitions);
            if !std::mem::replace(&mut sending.has_started, true) {
                sending.sends.push(self.channel().isend(
                    lend(words.as_flattened_mut()),
                    peer,
                    CUT,
                    Mode::Standard,
                ));
            }
        }
        let all_ready = std::future::poll_fn(|context| {
            let mut sending = guard(sending);
            sending.waker = (sending.remaining > 0).then(|| context.waker().clone());
            if sending.remaining > 0 {
                Poll::Pending
            } else {
                Poll::Ready(std::mem::take(&mut sending.sends))
            }
        });
        for send in all_ready.await {
            self.comm.runtime().completing(send).await;
        }
        Ok(Status::EMPTY)
    }

    async fn receive(&self, peer: u32, receiving: &Mutex<Receiving>) -> Result<Status> {
        guard(receiving).is_active = true;
        let known = guard(receiving).cut;
        let cut = match known {
            Some(cut) => cut,
            None => self.learn_cut(peer).await,
        };
        self.post(peer, cut, &mut guard(receiving));
        for index in 0..cut.partitions {
            std::future::poll_fn(|context| self.poll_partition(index, &mut guard(receiving), context)).await;
        }
        guard(receiving).is_active = false;
        let (len, room) = (cut.len(), self.buffer.cut().len());
        if len > room {
            let message = format!(
                "the partitions from rank {peer} with tag {} have {len} bytes, and the receive has room for {room}; \
                 give both sides the same total",
                self.tag
            );
            return Err(Error::new(ErrorClass::Truncate, message));
        }
        Ok(Status { source: Source::Rank(peer), tag: Some(self.tag), len, ..Status::EMPTY })
    }

    async fn learn_cut(&self, peer: u32) -> Cut {
        let mut words = [[0; 8]; 2];
        let request = self.channel().ireceive(lend(words.as_flattened_mut()), Some(peer), Some(CUT));
        self.comm.runtime().completing(request).await;
        let [partitions, bytes] = words.map(usize::from_le_bytes);
        Cut { partitions, bytes }
    }

    fn post(&self, peer: u32, cut: Cut, receiving: &mut Receiving) {
        let (whole, item) = (self.buffer.whole(), self.buffer.datatype.size().max(1));
        if whole.as_contiguous().is_none() && !cut.bytes.is_multiple_of(item) {
            receiving.stage.resize(whole.len(), 0);
        }
        let staged = (!receiving.stage.is_empty()).then_some(receiving.stage.as_mut_ptr());
        let receive = |index| {
            let bytes = cut.bytes_of(index, whole.len());
            let space = match whole.as_contiguous().or(staged) {
                // SAFETY: the bytes are within the buffer or the stage, which stays put until the run has ended.
                Some(start) => unsafe { Region::bytes(start.wrapping_add(bytes.start), bytes.len()) },
                None => self.buffer.items(bytes.start / item..bytes.end / item),
            };
            Some(self.channel().ireceive(space, Some(peer), Some(index as u32 + 1)))
        };
        (receiving.cut, receiving.receives) = (Some(cut), (0..cut.partitions).map(receive).collect());
    }

    fn poll_partition(&self, index: usize, receiving: &mut Receiving, context: &mut Context<'_>) -> Poll<()> {
        if let Some(request) = receiving.receives[index] {
            ready!(self.comm.runtime().poll_request(request, context));
            self.keep(index, receiving);
        }
        Poll::Ready(())
    }

    /// Gives something if all that the sender puts in one of this side's partitions is there.
    fn collect_all_of(&self, partition: usize, receiving: &mut Receiving) -> Option<()> {
        if !receiving.is_active {
            return Some(());
        }
        let (theirs, own) = (receiving.cut?, self.buffer.cut());
        let (first, last) = (partition * theirs.partitions, (partition + 1) * theirs.partitions);
        let overlapping = match theirs.len() == own.len() {
            true => first / own.partitions..last.div_ceil(own.partitions),
            false => 0..theirs.partitions,
        };
        for index in overlapping {
            if let Some(request) = receiving.receives[index] {
                self.comm.runtime().collect(request).expect("no one else knows the request")?;
                self.keep(index, receiving);
            }
        }
        Some(())
    }

    /// Follows the collecting of a receive.
    fn keep(&self, index: usize, receiving: &mut Receiving) {
        receiving.receives[index] = None;
        let Some(cut) = receiving.cut.filter(|_| !receiving.stage.is_empty()) else { return };
        let bytes = cut.bytes_of(index, receiving.stage.len());
        // SAFETY: these bytes of the stage have arrived. Others may still be being written, so are not borrowed.
        let arrived =
            unsafe { std::slice::from_raw_parts(receiving.stage.as_ptr().add(bytes.start), bytes.len()) };
        self.buffer.whole().unpack(bytes.start, arrived);
    }

    fn check(&self, partition: usize) -> Result<()> {
        let partitions = self.buffer.partitions;
        let refusal =
            || format!("partition is {partition}, but request has {partitions}, which count from 0");
        if partition < partitions { Ok(()) } else { Err(Error::new(ErrorClass::Arg, refusal())) }
    }

    fn channel(&self) -> Channel<'_> {
        Channel::new(self.comm.runtime(), self.context, self.comm.rank(), self.comm.peers())
    }
}

impl Drop for Partitioned {
    fn drop(&mut self) {
        if let Some(key) = self.key() {
            self.comm.runtime().shared.diagnosis.pairs.leave(key);
        }
    }
}

impl Cut {
    fn len(self) -> usize {
        self.partitions * self.bytes
    }

    /// One partition's packed bytes, as far as they fit in `room`.
    fn bytes_of(self, index: usize, room: usize) -> Range<usize> {
        room.min(index * self.bytes)..room.min((index + 1) * self.bytes)
    }
}

/// Both uses wait for their transfer while the bytes are alive, and a task is never dropped while it waits.
fn lend(bytes: &mut [u8]) -> Region {
    // SAFETY: as above.
    unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) }
}

/// A panic ends the process, so no lock is ever poisoned.
fn guard<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
