//! The target's side: the handler that carries out active messages, on whichever thread makes progress.
//!
//! Each origin's messages are carried out one at a time, in turn, which gives accumulates their order and a flush
//! its meaning. A task serves each origin that has any, so one that is slow does not hold up the others. Nothing in a
//! message is trusted.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferry_datatype::{Datatype, Operation, Region};
use ferry_transport::rma::ordering::complete_remotely;

use super::backlog::{Backlog, Received};
use super::channel::{Carrier, Channel};
use super::wire::{Action, Header, LONGEST_MESSAGE, tag};
use crate::guard::guard;
use crate::window::bounds::Span;
use crate::window::control::{Controls, Slot};
use crate::window::mapped;
use crate::window::update::Update;
use crate::{Request, Runner, Source, Status};

/// The handler's backlog may take this share of the budget for unexpected messages, up to [`LARGEST_BACKLOG`].
const BACKLOG_SHARE: usize = 8;
const LARGEST_BACKLOG: usize = 2 << 20;

/// A rank's own part of a window, as its handler sees it.
pub trait Exposure: Send + Sync + 'static {
    /// The region of so many items at an offset, or else their span if it is not all exposed.
    fn locate(&self, items: (i64, usize, &Datatype)) -> Result<Region, Span>;

    /// What an origin needs to reach the part by RDMA.
    fn descriptor(&self) -> &[u8];

    fn controls(&self) -> Controls<'_>;

    /// The time on a clock that all ranks of the host share.
    fn host_time(&self) -> Duration;

    /// Wakes a rank of the host that waits for a lock.
    fn wake(&self, slot: Slot);

    /// Ends the job.
    fn abort(&self, message: &str) -> !;
}

/// A running handler.
pub struct Handler {
    /// Until it is stopped.
    listener: Mutex<Option<Request>>,
    backlog: Arc<Mutex<Backlog>>,
}

struct Target<P: Carrier, E> {
    channel: Channel<P>,
    exposure: Arc<E>,
    backlog: Arc<Mutex<Backlog>>,
    /// What each origin's next acknowledgement will report.
    refusals: Mutex<BTreeMap<u32, Span>>,
}

/// No origin of this version sends such a message, unless the window's failure has cut it short.
struct Malformed;

impl Handler {
    /// Starts serving a window. `budget` is the rank's for unexpected messages.
    pub fn start<P: Carrier>(channel: &Channel<P>, exposure: Arc<impl Exposure>, budget: usize) -> Self {
        let backlog = Arc::new(Mutex::new(Backlog::new(LARGEST_BACKLOG.min(budget / BACKLOG_SHARE))));
        let target = Target {
            channel: channel.clone(),
            exposure,
            backlog: backlog.clone(),
            refusals: Mutex::default(),
        };
        let listener = channel.progress.spawn(channel.context, Runner::Any, Arc::new(target).listen());
        Self { listener: Some(listener).into(), backlog }
    }

    /// Stops it. No origin may have a message under way, unless the window has failed.
    pub fn stop<P: Carrier>(&self, channel: &Channel<P>) {
        let Some(listener) = guard(&self.listener).take() else { return };
        let mut message = Header::bare(Action::Stop).encode();
        let send = channel.send(lend(&mut message), channel.rank, tag::ACTIVE);
        for request in [send, listener] {
            channel.progress.wait(request).expect("only the window has the request");
        }
        channel.progress.wait_until(|| guard(&self.backlog).is_empty().then_some(()));
    }
}

impl<P: Carrier, E: Exposure> Target<P, E> {
    async fn listen(self: Arc<Self>) -> crate::Result<Status> {
        let (progress, mut buffer) = (&self.channel.progress, vec![0; LONGEST_MESSAGE]);
        loop {
            poll_fn(|context| guard(&self.backlog).poll_room(context)).await;
            let request = self.channel.receive(lend(&mut buffer), None, tag::ACTIVE);
            let Status { source: Source::Rank(origin), len, .. } = progress.completing(request).await.status
            else {
                // The receive has failed, and with it the window's context.
                return Ok(Status::EMPTY);
            };
            let header = Header::decode(&buffer[..len]).unwrap_or_else(|| self.give_up(origin));
            if header.action == Action::Stop {
                return Ok(Status::EMPTY);
            }
            let message = Received { origin, header, rest: buffer[Header::SIZE..len].to_vec() };
            let first = guard(&self.backlog).push(message);
            if let Some(first) = first {
                let task =
                    progress.spawn(self.channel.context, Runner::Any, self.clone().serve_origin(first));
                progress.free(task).expect("the task was just made");
            }
        }
    }

    /// Carries out one origin's messages until it has none left.
    async fn serve_origin(self: Arc<Self>, first: Received) -> crate::Result<Status> {
        let (origin, mut next) = (first.origin, Some(first));
        while let Some(message) = next {
            if self.is_alive() && self.carry_out(message).await.is_err() && self.is_alive() {
                self.give_up(origin);
            }
            next = guard(&self.backlog).next(origin);
        }
        Ok(Status::EMPTY)
    }

    async fn carry_out(&self, message: Received) -> Result<(), Malformed> {
        let (exposure, controls, origin) = (&self.exposure, self.exposure.controls(), message.origin);
        match message.header.action {
            Action::Lock(kind) => {
                controls.lock(&self.channel.progress, (controls.own, kind), || exposure.host_time()).await
            }
            Action::Unlock(kind) => {
                complete_remotely();
                controls.unlock(controls.own, kind).for_each(|slot| exposure.wake(slot));
            }
            Action::Flush => complete_remotely(),
            Action::Signal(signal) => {
                complete_remotely();
                self.channel.progress.completing(self.channel.relay(origin, signal.tag())).await;
                return Ok(());
            }
            Action::Describe => {
                let mut descriptor = exposure.descriptor().to_vec();
                let send = self.channel.send(lend(&mut descriptor), origin, tag::DESCRIPTOR);
                self.channel.progress.completing(send).await;
                return Ok(());
            }
            _ => return self.access(message).await,
        }
        let mut ack = guard(&self.refusals).remove(&origin).map(Span::to_ack);
        self.reply(origin, ack.as_mut().map_or(Region::EMPTY, |ack| lend(ack))).await;
        Ok(())
    }

    async fn access(&self, Received { origin, header, mut rest }: Received) -> Result<(), Malformed> {
        let (datatype, data) = if header.holds_datatype() {
            let (datatype, data) = rest.split_at_mut(header.datatype_len);
            (Datatype::decode(datatype), data)
        } else {
            let mut datatype = vec![0; header.datatype_len];
            self.receive(origin, lend(&mut datatype)).await?;
            (Datatype::decode(&datatype), &mut rest[..])
        };
        let datatype = datatype.map_err(|_| Malformed)?;
        let size = datatype.packed_size(header.count).ok().and_then(|size| size.checked_sub(header.skip));
        if size.is_none_or(|size| {
            header.reply_len > size || header.data_len > size && header.action != Action::Swap
        }) {
            return Err(Malformed);
        }
        let memory = match self.exposure.locate((header.offset, header.count, &datatype)) {
            Ok(memory) => memory,
            Err(span) => return self.refuse(origin, header, span).await,
        };
        match header.action {
            Action::Put if header.holds_data() => memory.unpack(0, data),
            Action::Put => self.receive(origin, memory.truncated(header.data_len)).await?,
            Action::Get => self.reply(origin, memory.truncated(header.reply_len)).await,
            _ => self.update((origin, header), data, &memory, &datatype).await?,
        }
        Ok(())
    }

    /// Applies an update a piece at a time, and replies with each piece's old contents if they are wanted.
    async fn update(
        &self,
        (origin, header): (u32, Header),
        data: &mut [u8],
        memory: &Region,
        datatype: &Datatype,
    ) -> Result<(), Malformed> {
        let (operation, (inline, expected), operand_len) = match header.action {
            Action::Update(operation) => (operation, (data, &mut [][..]), header.data_len),
            _ => (
                Operation::Replace,
                data.split_at_mut_checked(header.reply_len).ok_or(Malformed)?,
                header.reply_len,
            ),
        };
        let expected = (header.action == Action::Swap).then(|| lend(expected));
        let update = Update { operation, operand: &Region::EMPTY, expected: expected.as_ref(), result: None };
        let kernel = update.kernel(datatype).map_err(|_| Malformed)?;
        if [header.skip, operand_len, header.reply_len]
            .iter()
            .any(|len| !len.is_multiple_of(kernel.element_size()))
        {
            return Err(Malformed);
        }
        let (controls, mut received, mut fetched) = (self.exposure.controls(), Vec::new(), Vec::new());
        for piece in header.pieces(operand_len.max(header.reply_len)) {
            let operand = match operand_len.min(piece.end).saturating_sub(piece.start) {
                0 => Region::EMPTY,
                _ if header.holds_data() => lend(inline),
                len => {
                    received.resize(len, 0);
                    self.receive(origin, lend(&mut received)).await?;
                    lend(&mut received)
                }
            };
            let result = (header.reply_len > 0).then(|| {
                fetched.resize(piece.len(), 0);
                lend(&mut fetched)
            });
            let (update, theirs) = (
                Update { operand: &operand, result: result.as_ref(), ..update },
                (memory, header.skip + piece.start, piece.len()),
            );
            mapped::update((controls, controls.own), theirs, datatype.element(), update, kernel);
            if let Some(result) = result {
                // The reply stands for remote completion too.
                complete_remotely();
                self.reply(origin, result).await;
            }
        }
        Ok(())
    }

    /// Drops the access's data, and tells the origin now if it awaits a reply, or else in its next acknowledgement.
    async fn refuse(&self, origin: u32, header: Header, span: Span) -> Result<(), Malformed> {
        for _ in header.continuations() {
            self.receive(origin, Region::EMPTY).await?;
        }
        for _ in header.replies() {
            self.reply(origin, Region::EMPTY).await;
        }
        if header.reply_len == 0 {
            guard(&self.refusals).entry(origin).or_insert(span);
        }
        Ok(())
    }

    /// Fills `space` from the origin's next continuation.
    async fn receive(&self, origin: u32, space: Region) -> Result<(), Malformed> {
        let (len, request) = (space.len(), self.channel.receive(space, Some(origin), tag::CONTINUATION));
        if self.channel.progress.completing(request).await.status.len == len {
            Ok(())
        } else {
            Err(Malformed)
        }
    }

    /// Sends a reply and waits for the send, so that no later access or unlock lets the data change under it.
    async fn reply(&self, origin: u32, data: Region) {
        self.channel.progress.completing(self.channel.send(data, origin, tag::REPLY)).await;
    }

    fn is_alive(&self) -> bool {
        self.channel.progress.check_alive(self.channel.context, None).is_ok()
    }

    fn give_up(&self, origin: u32) -> ! {
        self.exposure.abort(&format!("rank {origin} of a window sent a malformed active message"))
    }
}

/// Makes a region of borrowed bytes.
///
/// Every use in this file waits for its transfer while the bytes are alive and otherwise untouched, and a task is
/// never dropped while it waits.
fn lend(bytes: &mut [u8]) -> Region {
    // SAFETY: as above.
    unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) }
}
