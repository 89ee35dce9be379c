//! Partitioned sends and receives.
//!
//! The nth send that is made for a peer and a tag pairs with the nth receive. Making the send starts a [`Setup`]
//! message, and making the receive posts a receive for it, so ordinary matching pairs them and neither side keeps
//! a count. The setup names a context for the pair alone, in which each partition is one message.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker, ready};

use ferry_datatype::{Datatype, Region};
use ferry_protocol::Breach;

use crate::diagnosis::PairKey;
use crate::guard::guard;
use crate::{
    Channel, Comm, Error, ErrorClass, Finished, PeerId, Request, Result, Runner, Runtime, SendMode, Source,
    Status,
};

/// The buffer of one side.
pub struct Partitions {
    base: *mut u8,
    partitions: usize,
    /// The items in each.
    count: usize,
    datatype: Datatype,
    fingerprint: u32,
}

// SAFETY: the constructor's contract covers use from any thread.
unsafe impl Send for Partitions {}
// SAFETY: as above.
unsafe impl Sync for Partitions {}

/// One side of a pair. Any thread may call anything.
pub struct Partitioned {
    comm: Comm,
    /// Tells this request from all others. A send's is the context of its partitions.
    id: u64,
    /// The transfer of the setup, until the first run takes it.
    setup: Mutex<Option<SetupTransfer>>,
    /// `None` is `MPI_PROC_NULL`.
    peer: Option<u32>,
    tag: u32,
    buffer: Partitions,
    side: Side,
    failure: OnceLock<Error>,
}

enum Side {
    Send(Mutex<Sending>),
    Receive(Mutex<Receiving>),
}

#[derive(Default)]
struct Sending {
    /// Which partitions of this run have yet to be marked ready, and how many.
    awaited: Vec<bool>,
    remaining: usize,
    sends: Vec<Request>,
    waker: Option<Waker>,
}

#[derive(Default)]
struct Receiving {
    is_active: bool,
    setup: Option<Setup>,
    /// The receive for each of the sender's partitions, until it has been collected.
    receives: Vec<Option<Request>>,
    /// Where partitions arrive if they end inside this side's items, and those have gaps.
    stage: Vec<u8>,
}

/// What a sender tells its receiver, once.
#[derive(Clone, Copy)]
struct Setup {
    context: u64,
    layout: Layout,
    /// It travels in the label.
    fingerprint: u32,
}

/// A send or receive of a [`Setup`], with the bytes that it uses.
struct SetupTransfer {
    request: Request,
    bytes: Vec<u8>,
}

/// How a buffer is divided.
#[derive(Clone, Copy)]
struct Layout {
    partitions: usize,
    /// The packed bytes of each.
    bytes: usize,
}

impl Partitions {
    /// # Safety
    /// As for [`Region::new`] with `partitions * count` items, of which there are fewer than 2^31 partitions.
    pub unsafe fn new(base: *mut u8, partitions: usize, count: usize, datatype: &Datatype) -> Self {
        Self { base, partitions, count, datatype: datatype.clone(), fingerprint: 0 }
    }

    /// Marks a send, for its receive's status to show.
    pub fn with_fingerprint(self, fingerprint: u32) -> Self {
        Self { fingerprint, ..self }
    }

    fn layout(&self) -> Layout {
        Layout { partitions: self.partitions, bytes: self.count.saturating_mul(self.datatype.size()) }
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
        let (id, setup) = (self.runtime().contexts().mint(), Mutex::default());
        let own = Arc::new(Partitioned {
            comm: self.clone(),
            id,
            setup,
            peer,
            tag,
            buffer,
            side,
            failure: OnceLock::new(),
        });
        own.keys().for_each(|key| self.runtime().platform().diagnosis.pairs.enter(key, &own));
        *guard(&own.setup) = peer.map(|peer| own.start_setup(peer));
        let started = own.clone();
        let request = self.runtime().persistent(move || Ok(started.clone().start()));
        self.runtime().set_owner(request, own);
        request
    }
}

impl Partitioned {
    /// The side that a request stands for.
    pub fn of(runtime: &Runtime, request: Request) -> Result<Arc<Self>> {
        let message = "request is not one that MPI_Psend_init or MPI_Precv_init gave";
        runtime.owner(request).ok_or_else(|| Error::new(ErrorClass::Request, message))
    }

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
            sending.sends.push(self.channel(self.id).isend(data, peer, partition as u32, SendMode::Standard));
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

    /// Makes progress, and tells whether a receive's partition is there. It is true of an inactive request.
    pub fn has_arrived(&self, partition: usize) -> Result<bool> {
        let Side::Receive(receiving) = &self.side else {
            return Err(Error::new(
                ErrorClass::Request,
                "request is a send; only a receive's partitions arrive",
            ));
        };
        self.check(partition)?;
        let has_arrived =
            self.comm.runtime().test(|| self.collect_all_of(partition, &mut guard(receiving))).is_some();
        self.check_sound().map(|()| has_arrived)
    }

    pub(crate) fn tag(&self) -> u32 {
        self.tag
    }

    /// The receiver of a started send, while some partition has yet to be marked ready.
    pub(crate) fn kept_waiting(&self) -> Option<PeerId> {
        let Side::Send(sending) = &self.side else { return None };
        self.peer.filter(|_| guard(sending).remaining > 0).map(|rank| self.comm.peers().peer(rank))
    }

    /// The contexts under which reports find this request: its setup's, and its partitions' once that is known.
    fn keys(&self) -> impl Iterator<Item = PairKey> {
        let data = match &self.side {
            Side::Send(_) => Some(self.id),
            Side::Receive(receiving) => guard(receiving).setup.map(|setup| setup.context),
        };
        data.into_iter().chain([self.comm.setup_context(self.tag)]).map(|context| (context, self.id))
    }

    fn start_setup(&self, peer: u32) -> SetupTransfer {
        let fingerprint = self.buffer.fingerprint;
        let channel = self.channel(self.comm.setup_context(self.tag)).with_fingerprint(fingerprint);
        let mut bytes = Setup { context: self.id, layout: self.buffer.layout(), fingerprint }.to_bytes();
        // SAFETY: the vector is kept with the request until that has ended, by a run or by `Drop`.
        let region = unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) };
        let request = match self.side {
            Side::Send(_) => channel.isend(region, peer, self.tag, SendMode::Standard),
            Side::Receive(_) => channel.ireceive(region, Some(peer), Some(self.tag)),
        };
        SetupTransfer { request, bytes }
    }

    /// Waits for the setup's transfer. `None` after the first run.
    async fn finish_setup(&self) -> Option<Setup> {
        let SetupTransfer { request, bytes } = guard(&self.setup).take()?;
        let finished = self.comm.runtime().completing(request).await;
        let fingerprint = finished.status.fingerprint;
        self.is_sound(finished).then(|| Setup::from_bytes(&bytes, fingerprint))
    }

    /// Notes a transfer's failure, which fails this run and all later ones. A message that is too long is none.
    fn is_sound(&self, finished: Finished) -> bool {
        let failure = finished.error.filter(|error| error.class() != ErrorClass::Truncate);
        failure.map(|error| self.failure.get_or_init(|| error)).is_none()
    }

    fn check_sound(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Fails the request's contexts if its communicator was revoked before they were known.
    fn inherit_revocation(&self) {
        let runtime = self.comm.runtime();
        if runtime.check_alive(self.comm.context(), None).is_err() {
            self.keys().for_each(|(context, _)| runtime.fail_context(context, Breach::Revoked));
        }
    }

    fn start(self: Arc<Self>) -> Request {
        let (runtime, context) = (self.comm.runtime().clone(), self.comm.context());
        self.inherit_revocation();
        match (self.peer, &self.side) {
            (None, Side::Send(_)) => Request::SENT,
            (None, Side::Receive(_)) => Request::NO_PEER,
            (Some(peer), _) => runtime.spawn(context, Runner::Any, async move {
                match &self.side {
                    Side::Send(sending) => self.send(sending).await,
                    Side::Receive(receiving) => self.receive(peer, receiving).await,
                }
            }),
        }
    }

    async fn send(&self, sending: &Mutex<Sending>) -> Result<Status> {
        {
            let (mut sending, partitions) = (guard(sending), self.buffer.partitions);
            (sending.awaited, sending.remaining) = (vec![true; partitions], partitions);
        }
        self.finish_setup().await;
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
            self.is_sound(self.comm.runtime().completing(send).await);
        }
        self.check_sound().map(|()| Status::EMPTY)
    }

    async fn receive(self: &Arc<Self>, peer: u32, receiving: &Mutex<Receiving>) -> Result<Status> {
        guard(receiving).is_active = true;
        if let Some(setup) = self.finish_setup().await {
            guard(receiving).setup = Some(setup);
            self.comm.runtime().platform().diagnosis.pairs.enter((setup.context, self.id), self);
            self.inherit_revocation();
        }
        self.check_sound().inspect_err(|_| guard(receiving).is_active = false)?;
        let setup @ Setup { layout, fingerprint, .. } =
            guard(receiving).setup.expect("the first run has stored it");
        self.post(peer, setup, &mut guard(receiving));
        for index in 0..layout.partitions {
            std::future::poll_fn(|context| self.poll_partition(index, &mut guard(receiving), context)).await;
        }
        guard(receiving).is_active = false;
        self.check_sound()?;
        let (len, room) = (layout.len(), self.buffer.layout().len());
        if len > room {
            let message = format!(
                "the partitions from rank {peer} with tag {} have {len} bytes, and the receive has room for {room}; \
                 give both sides the same total",
                self.tag
            );
            return Err(Error::new(ErrorClass::Truncate, message));
        }
        Ok(Status { source: Source::Rank(peer), tag: Some(self.tag), len, fingerprint, ..Status::EMPTY })
    }

    fn post(&self, peer: u32, Setup { context, layout, .. }: Setup, receiving: &mut Receiving) {
        let (whole, item) = (self.buffer.whole(), self.buffer.datatype.size().max(1));
        if whole.as_contiguous().is_none() && !layout.bytes.is_multiple_of(item) {
            receiving.stage.resize(whole.len(), 0);
        }
        let staged = (!receiving.stage.is_empty()).then_some(receiving.stage.as_mut_ptr());
        let receive = |index| {
            let bytes = layout.bytes_of(index, whole.len());
            let space = match whole.as_contiguous().or(staged) {
                // SAFETY: the bytes are within the buffer or the stage, which stays put until the run has ended.
                Some(start) => unsafe { Region::bytes(start.wrapping_add(bytes.start), bytes.len()) },
                None => self.buffer.items(bytes.start / item..bytes.end / item),
            };
            Some(self.channel(context).ireceive(space, Some(peer), Some(index as u32)))
        };
        receiving.receives = (0..layout.partitions).map(receive).collect();
    }

    fn poll_partition(&self, index: usize, receiving: &mut Receiving, context: &mut Context<'_>) -> Poll<()> {
        if let Some(request) = receiving.receives[index] {
            let finished = ready!(self.comm.runtime().poll_request(request, context));
            self.store(index, finished, receiving);
        }
        Poll::Ready(())
    }

    /// Collects the receives that overlap one of this side's partitions. `None` while one is pending.
    fn collect_all_of(&self, partition: usize, receiving: &mut Receiving) -> Option<()> {
        if !receiving.is_active {
            return Some(());
        }
        let (theirs, own) = (receiving.setup?.layout, self.buffer.layout());
        let (first, last) = (partition * theirs.partitions, (partition + 1) * theirs.partitions);
        let overlapping = match theirs.len() == own.len() {
            true => first / own.partitions..last.div_ceil(own.partitions),
            false => 0..theirs.partitions,
        };
        for index in overlapping {
            // The first run may have the setup, and have yet to post its receives.
            if let Some(request) = *receiving.receives.get(index)? {
                let finished =
                    self.comm.runtime().collect(request).expect("no one else knows the request")?;
                self.store(index, finished, receiving);
            }
        }
        Some(())
    }

    /// Marks a collected receive as done, and unpacks its bytes if they were staged.
    fn store(&self, index: usize, finished: Finished, receiving: &mut Receiving) {
        receiving.receives[index] = None;
        self.is_sound(finished);
        let Some(Setup { layout, .. }) = receiving.setup.filter(|_| !receiving.stage.is_empty()) else {
            return;
        };
        let bytes = layout.bytes_of(index, receiving.stage.len());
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

    fn channel(&self, context: u64) -> Channel<'_> {
        Channel::new(self.comm.runtime(), context, self.comm.rank(), self.comm.peers())
    }
}

impl Drop for Partitioned {
    /// The setup of a request that never ran still goes on, so that later requests pair up as they should.
    fn drop(&mut self) {
        let runtime = self.comm.runtime();
        self.keys().for_each(|key| runtime.platform().diagnosis.pairs.leave(key));
        if let Some(SetupTransfer { request, bytes }) = guard(&self.setup).take() {
            runtime.free(runtime.join(0, request, Request::SENT, bytes)).expect("the request was just made");
        }
    }
}

impl Setup {
    fn to_bytes(self) -> Vec<u8> {
        [self.context, self.layout.partitions as u64, self.layout.bytes as u64].map(u64::to_le_bytes).concat()
    }

    fn from_bytes(bytes: &[u8], fingerprint: u32) -> Self {
        let [context, partitions, bytes] =
            std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]));
        Self {
            context,
            layout: Layout { partitions: partitions as usize, bytes: bytes as usize },
            fingerprint,
        }
    }
}

impl Layout {
    fn len(self) -> usize {
        self.partitions * self.bytes
    }

    /// One partition's packed bytes, as far as they fit in `room`.
    fn bytes_of(self, index: usize, room: usize) -> Range<usize> {
        room.min(index * self.bytes)..room.min((index + 1) * self.bytes)
    }
}
