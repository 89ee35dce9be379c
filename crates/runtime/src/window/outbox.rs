//! The origin's side of a distant target: starts orders and RDMA jobs, and keeps track of them until they are over.
//!
//! A target answers one origin's orders in turn. So an outbox's lock is held while an order's messages and the
//! receive for its reply are posted, and never while waiting.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ferry_datatype::{Basic, Region};
use ferry_protocol::Access;

use super::access::Ending;
use super::lanes::{Job, Lanes, by_adapter};
use super::order::{Action, Header, Verdict, tag};
use super::range::Span;
use super::{Place, Window, guard};
use crate::{Mode, Request, Result, Runner, Runtime, Status};

/// An origin that is this far ahead of a target waits, which bounds its memory.
const MOST_PENDING: usize = 1024;

/// A target that has not answered by now is probably outside MPI.
const NUDGE_AFTER: Duration = Duration::from_micros(100);

/// What is under way to one target. It is made at first use.
#[derive(Default)]
pub(super) struct Outbox {
    lanes: Option<Arc<Lanes>>,
    pending: VecDeque<Pending>,
    /// How many have left the front of `pending`.
    ended: usize,
    /// Whether an order has been sent that no reply will account for.
    is_dirty: bool,
    refused: Option<Span>,
}

/// An access that has passed the origin's checks, and moves at least one byte.
pub(super) struct Transfer<'a> {
    pub action: Action,
    pub place: Place<'a>,
    pub data: &'a Region,
    pub expected: Option<&'a Region>,
    /// Exactly as long as the reply.
    pub result: Option<&'a Region>,
}

enum Pending {
    Message(Message),
    /// The work of a call with a request of its own belongs to a task, which raises this once that has ended.
    Task(Arc<AtomicBool>),
    Job(Arc<Job>),
}

struct Message {
    request: Request,
    role: Role,
}

enum Role {
    /// It owns its bytes, unless they are the program's.
    Send {
        _bytes: Option<Arc<Vec<u8>>>,
    },
    /// The target refuses the access to the span by replying with nothing.
    Reply(Span),
    Verdict(Box<Verdict>),
}

impl Window {
    #[inline(never)]
    pub(super) fn send_transfer(&self, transfer: Transfer<'_>, ending: Ending) -> Request {
        let (rank, mut outbox) = (transfer.place.rank, self.outbox(transfer.place.rank));
        let request = match outbox.lanes.as_ref().and_then(|lanes| self.start_job(lanes, &transfer)) {
            Some(job) => self.track_job(&mut outbox, job, ending),
            None => self.send_order(&mut outbox, transfer, ending),
        };
        outbox.reap(self.runtime());
        if outbox.pending.len() > MOST_PENDING {
            let mark = outbox.mark() - MOST_PENDING / 2;
            drop(outbox);
            drop(self.await_mark(rank, mark));
        }
        request
    }

    /// Sends an order that is answered with a verdict, once all earlier ones have been carried out.
    pub(super) fn send_request(&self, rank: u32, action: Action) {
        self.post_request(&mut self.outbox(rank), rank, action);
    }

    /// Completes this rank's RDMA to these targets, which no order would wait for.
    pub(super) fn flush_lanes(&self, ranks: impl Iterator<Item = u32>) {
        let flush = |rank| {
            let mut outbox = self.used_outbox(rank)?;
            let job = outbox.lanes.as_ref()?.flush();
            outbox.pending.extend(job.map(Pending::Job));
            Some((rank, outbox.mark()))
        };
        let marks: Vec<_> = ranks.filter_map(flush).collect();
        marks.into_iter().for_each(|(rank, mark)| drop(self.await_mark(rank, mark)));
    }

    pub(super) fn lanes(&self, rank: u32) -> Option<Arc<Lanes>> {
        self.outbox(rank).lanes.clone()
    }

    /// Asks for a verdict, unless the replies that are on their way will show that everything has been done.
    pub(super) fn send_flush(&self, rank: u32) {
        if let Some(mut outbox) = self.used_outbox(rank).filter(|outbox| outbox.is_dirty) {
            self.post_request(&mut outbox, rank, Action::Flush);
        }
    }

    /// Waits for what has been sent so far to be over, and reports the first access that the target refused.
    #[inline]
    pub(super) fn settle(&self, rank: u32) -> Result<()> {
        let Some(mark) = self.used_outbox(rank).map(|outbox| outbox.mark()) else { return Ok(()) };
        let refused = self.await_mark(rank, mark).refused.take();
        refused.map_or(Ok(()), |span| Err(self.out_of_range(rank, span)))
    }

    /// `None` for a transfer that needs the target's processor.
    fn start_job(&self, lanes: &Arc<Lanes>, transfer: &Transfer<'_>) -> Option<Arc<Job>> {
        let (access, ours) = match transfer.action {
            Action::Put => (Access::Write, transfer.data),
            Action::Get => (Access::Read, transfer.result?),
            _ => return None,
        };
        let Place { rank, displacement, count, datatype } = transfer.place;
        // SAFETY: it serves only to find the offset.
        let theirs =
            unsafe { Region::new(self.target(rank).offset(displacement) as *mut u8, count, datatype) };
        let (local, offset) = (ours.as_contiguous()?, theirs.as_contiguous()? as usize);
        // SAFETY: a region's memory is promised until its transfer is over.
        Some(unsafe { lanes.transfer(access, local, offset, ours.len()) })
    }

    fn track_job(&self, outbox: &mut Outbox, job: Arc<Job>, ending: Ending) -> Request {
        if ending == Ending::Synchronisation {
            outbox.pending.push_back(Pending::Job(job));
            return Request::SENT;
        }
        let runtime = self.runtime().clone();
        self.request_for(outbox, async move {
            by_adapter(&runtime, || job.is_done()).await;
            Ok(Status::EMPTY)
        })
    }

    fn send_order(&self, outbox: &mut Outbox, transfer: Transfer<'_>, ending: Ending) -> Request {
        let (rank, mut messages) = (transfer.place.rank, Vec::new());
        outbox.is_dirty |= transfer.result.is_none();
        let span = self.post_transfer(transfer, &mut messages);
        if ending == Ending::Synchronisation || messages.is_empty() {
            outbox.pending.extend(messages.into_iter().map(Pending::Message));
            return Request::SENT;
        }
        self.watch(outbox, rank, span, messages)
    }

    fn post_transfer(&self, transfer: Transfer<'_>, messages: &mut Vec<Message>) -> Span {
        let Transfer { action, place: Place { rank, displacement, count, datatype }, data, .. } = transfer;
        let offset = self.target(rank).offset(displacement);
        let span = Span::of(offset, count, datatype);
        // Items in a row travel as their elements, whatever their type's construction.
        let (offset, count, datatype) = match datatype.element().unwrap_or(Basic::Byte).datatype() {
            element if datatype.is_contiguous() && element.is_contiguous() => {
                (span.start, span.len as usize / element.size(), element)
            }
            _ => (offset, count, datatype),
        };

        let mut order = Vec::with_capacity(256);
        order.resize(Header::SIZE, 0);
        datatype.encode(&mut order);
        let data_len = data.len() + transfer.expected.map_or(0, Region::len);
        let (datatype_len, reply_len) = (order.len() - Header::SIZE, transfer.result.map_or(0, Region::len));
        let header = Header { action, offset, count, datatype_len, data_len, reply_len };
        order[..Header::SIZE].copy_from_slice(&header.encode());
        let datatype_apart = (!header.holds_datatype()).then(|| order.split_off(Header::SIZE));
        for part in [data].into_iter().chain(transfer.expected).filter(|_| header.holds_data()) {
            let start = order.len();
            order.resize(start + part.len(), 0);
            part.pack(0, &mut order[start..]);
        }

        let reply = transfer.result.map(|result| self.post_receive(rank, result.clone(), Role::Reply(span)));
        messages.extend(self.post_bytes(rank, tag::ORDER, order));
        messages.extend(datatype_apart.and_then(|bytes| self.post_bytes(rank, tag::SEQUEL, bytes)));
        if !header.holds_data() {
            self.post_sequels(rank, &header, data, messages);
        }
        messages.extend(reply);
        span
    }

    fn post_sequels(&self, rank: u32, header: &Header, data: &Region, messages: &mut Vec<Message>) {
        if header.sequels().nth(1).is_none() {
            return messages.extend(self.post_send(rank, tag::SEQUEL, data.clone(), || None));
        }
        let packed = data.as_contiguous().is_none().then(|| Arc::new(data.to_vec()));
        let start = packed.as_ref().map(|packed| packed.as_ptr().cast_mut()).or(data.as_contiguous());
        for piece in header.sequels() {
            // SAFETY: the piece lies in the program's buffer, or in a copy that its message keeps.
            let piece =
                unsafe { Region::bytes(start.expect("one or the other").add(piece.start), piece.len()) };
            messages.extend(self.post_send(rank, tag::SEQUEL, piece, || packed.clone()));
        }
    }

    fn post_request(&self, outbox: &mut Outbox, rank: u32, action: Action) {
        let mut verdict = Box::<Verdict>::default();
        // SAFETY: the message keeps the box until it is over.
        let space = unsafe { Region::bytes(verdict.as_mut_ptr(), verdict.len()) };
        let reply = self.post_receive(rank, space, Role::Verdict(verdict));
        let order = self.post_bytes(rank, tag::ORDER, Header::bare(action).encode().into());
        outbox.pending.extend(order.into_iter().chain([reply]).map(Pending::Message));
        outbox.is_dirty = false;
    }

    fn post_bytes(&self, rank: u32, tag: u32, mut bytes: Vec<u8>) -> Option<Message> {
        // SAFETY: the message keeps the vector until it is over.
        let data = unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) };
        self.post_send(rank, tag, data, || Some(Arc::new(bytes)))
    }

    /// `None` if it is over already.
    fn post_send(
        &self,
        rank: u32,
        tag: u32,
        data: Region,
        bytes: impl FnOnce() -> Option<Arc<Vec<u8>>>,
    ) -> Option<Message> {
        let request = self.comm.channel().isend(data, rank, tag, Mode::Standard);
        (request != Request::SENT).then(|| Message { request, role: Role::Send { _bytes: bytes() } })
    }

    fn post_receive(&self, rank: u32, space: Region, role: Role) -> Message {
        Message { request: self.comm.channel().ireceive(space, Some(rank), Some(tag::REPLY)), role }
    }

    /// One request for all of a call's messages.
    fn watch(&self, outbox: &mut Outbox, rank: u32, span: Span, messages: Vec<Message>) -> Request {
        let (runtime, refusal) = (self.runtime().clone(), self.bounds(rank));
        self.request_for(outbox, async move {
            let mut is_refused = false;
            for message in messages {
                let status = runtime.completing(message.request).await.status;
                is_refused |= message.role.refusal(status).is_some();
            }
            if is_refused { Err(refusal.error(span)) } else { Ok(Status::EMPTY) }
        })
    }

    /// The request ends before a flush can, so a test of it after a flush is true whichever thread ran the task.
    fn request_for(
        &self,
        outbox: &mut Outbox,
        work: impl Future<Output = Result<Status>> + Send + 'static,
    ) -> Request {
        let (runtime, is_over) = (self.runtime().clone(), Arc::new(AtomicBool::new(false)));
        let request = runtime.promise(self.comm.context());
        outbox.pending.push_back(Pending::Task(is_over.clone()));
        let task = self.runtime().spawn(0, Runner::Any, async move {
            let ended = runtime.complete(request, work.await.into());
            is_over.store(true, Release);
            ended.map(|()| Status::EMPTY)
        });
        self.runtime().free(task).expect("the task was just made");
        request
    }

    fn await_mark(&self, rank: u32, mark: usize) -> MutexGuard<'_, Outbox> {
        let (runtime, since, mut has_nudged) = (self.runtime(), Instant::now(), false);
        runtime.wait_until(|| {
            let mut outbox = self.outbox(rank);
            outbox.reap(runtime);
            if outbox.ended >= mark {
                return Some(outbox);
            }
            if !has_nudged && since.elapsed() > NUDGE_AFTER {
                has_nudged = true;
                runtime.nudge(self.comm.group().peer(rank));
            }
            None
        })
    }

    fn outbox(&self, rank: u32) -> MutexGuard<'_, Outbox> {
        let open =
            || Mutex::new(Outbox { lanes: self.adapters.lanes(&self.comm, rank), ..Outbox::default() });
        guard(self.target(rank).outbox.get_or_init(|| open().into()))
    }

    #[inline]
    fn used_outbox(&self, rank: u32) -> Option<MutexGuard<'_, Outbox>> {
        self.target(rank).outbox.get().map(|outbox| guard(outbox))
    }
}

impl Outbox {
    /// What `ended` will be once all that is pending now is over.
    fn mark(&self) -> usize {
        self.ended + self.pending.len()
    }

    fn reap(&mut self, runtime: &Runtime) {
        while let Some(oldest) = self.pending.front() {
            match oldest {
                Pending::Task(is_over) if is_over.load(Acquire) => {}
                Pending::Job(job) if job.is_done() => {}
                Pending::Job(_) => return runtime.not_blocked(),
                Pending::Task(_) => return,
                Pending::Message(Message { request, role }) => {
                    let collected = runtime.collect(*request).expect("only the outbox has the request");
                    let Some(finished) = collected else { return };
                    self.refused = self.refused.or(role.refusal(finished.status));
                }
            }
            self.pending.pop_front();
            self.ended += 1;
        }
    }
}

impl Role {
    fn refusal(&self, status: Status) -> Option<Span> {
        match self {
            Self::Reply(span) if status.len == 0 => Some(*span),
            Self::Verdict(verdict) if status.len > 0 => Some(Span::from_verdict(**verdict)),
            _ => None,
        }
    }
}
