//! The target's side of the message path. Its tasks run on whichever thread makes progress, the helper included.
//!
//! Each origin's orders are carried out one at a time, in turn, which gives accumulates their order and a flush its
//! meaning. Origins do not wait for each other. Nothing in an order is trusted.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use ferry_datatype::{Datatype, Operation, Region};

use super::order::{Action, Header, ORDER_ROOM, tag};
use super::range::Span;
use super::{Update, Window, guard};
use crate::{Mode, Request, Runner, Source, Status};

struct Service {
    window: Arc<Window>,
    /// The origins that have an order under way, and the orders that wait behind it.
    backlogs: Mutex<BTreeMap<u32, VecDeque<Order>>>,
    /// What each origin's next verdict will report.
    refusals: Mutex<BTreeMap<u32, Span>>,
}

struct Order {
    origin: u32,
    header: Header,
    /// What followed the header in its message.
    rest: Vec<u8>,
}

/// Why the job must end: no origin of this version sends such an order.
struct Malformed;

impl Window {
    pub(super) fn start_service(self: &Arc<Self>) -> Request {
        let service = Service { window: self.clone(), backlogs: <_>::default(), refusals: <_>::default() };
        self.runtime().spawn(self.comm.context(), Runner::Any, async {
            Arc::new(service).listen().await;
            Ok(Status::EMPTY)
        })
    }

    /// No origin may have an order under way.
    pub(super) fn stop_service(&self, service: Request) {
        let mut order = Header::bare(Action::Stop).encode();
        self.comm.channel().send(lend(&mut order), self.comm.rank(), tag::ORDER, Mode::Standard);
        self.runtime().wait(service).expect("only the window has the request");
    }
}

impl Service {
    async fn listen(self: Arc<Self>) {
        let (runtime, comm, mut room) = (self.window.runtime(), &self.window.comm, vec![0; ORDER_ROOM]);
        loop {
            let request = comm.channel().ireceive(lend(&mut room), None, Some(tag::ORDER));
            let status = runtime.completing(request).await.status;
            let Source::Rank(origin) = status.source else { unreachable!("a message has a source") };
            let header = Header::decode(&room[..status.len]).unwrap_or_else(|| self.give_up(origin));
            if header.action == Action::Stop {
                return;
            }
            let order = Order { origin, header, rest: room[Header::SIZE..status.len].to_vec() };
            if let Some(order) = self.enqueue(order) {
                let task = runtime.spawn(comm.context(), Runner::Any, self.clone().work_through(order));
                runtime.free(task).expect("the task was just made");
            }
        }
    }

    /// Gives the order back if its origin has no other under way.
    fn enqueue(&self, order: Order) -> Option<Order> {
        match guard(&self.backlogs).entry(order.origin) {
            Entry::Occupied(backlog) => backlog.into_mut().push_back(order),
            Entry::Vacant(backlog) => {
                backlog.insert(VecDeque::new());
                return Some(order);
            }
        }
        None
    }

    fn dequeue(&self, origin: u32) -> Option<Order> {
        let mut backlogs = guard(&self.backlogs);
        let next = backlogs.get_mut(&origin)?.pop_front();
        if next.is_none() {
            backlogs.remove(&origin);
        }
        next
    }

    async fn work_through(self: Arc<Self>, first: Order) -> crate::Result<Status> {
        let (origin, mut next) = (first.origin, Some(first));
        while let Some(order) = next {
            self.carry_out(order).await.unwrap_or_else(|Malformed| self.give_up(origin));
            next = self.dequeue(origin);
        }
        Ok(Status::EMPTY)
    }

    async fn carry_out(&self, order: Order) -> Result<(), Malformed> {
        let (window, origin) = (&self.window, order.origin);
        match order.header.action {
            Action::Lock(kind) => window.acquire(window.block.own_control(), kind).await,
            Action::Unlock(kind) => window.release(window.block.own_control(), kind),
            Action::Flush => {}
            _ => return self.access(order).await,
        }
        let mut verdict = guard(&self.refusals).remove(&origin).map(Span::to_verdict);
        self.reply(origin, verdict.as_mut().map_or(Region::EMPTY, |verdict| lend(verdict))).await;
        Ok(())
    }

    async fn access(&self, Order { origin, header, mut rest }: Order) -> Result<(), Malformed> {
        let (datatype, data) = if header.holds_datatype() {
            let (datatype, data) = rest.split_at_mut(header.datatype_len);
            (Datatype::decode(datatype), data)
        } else {
            let mut datatype = vec![0; header.datatype_len];
            self.receive(origin, lend(&mut datatype)).await?;
            (Datatype::decode(&datatype), &mut rest[..])
        };
        let datatype = datatype.map_err(|_| Malformed)?;
        let size = datatype.packed_size(header.count).map_err(|_| Malformed)?;
        if header.reply_len > size || header.data_len > size && header.action != Action::Swap {
            return Err(Malformed);
        }
        let located = self.window.locate(self.window.comm.rank(), header.offset, header.count, &datatype);
        let memory = match located.expect("a rank can read its own list") {
            Ok(memory) => memory,
            Err(span) => return self.refuse(origin, header, span).await,
        };
        match header.action {
            Action::Put if header.holds_data() => memory.unpack(0, data),
            Action::Put => self.receive(origin, memory.truncated(header.data_len)).await?,
            Action::Get => self.reply(origin, memory.truncated(header.reply_len)).await,
            _ => self.update(origin, header, data, &memory, &datatype).await?,
        }
        Ok(())
    }

    async fn update(
        &self,
        origin: u32,
        header: Header,
        data: &mut [u8],
        memory: &Region,
        datatype: &Datatype,
    ) -> Result<(), Malformed> {
        let (operation, (operand, expected)) = match header.action {
            Action::Update(operation) => (operation, (data, &mut [][..])),
            _ => (Operation::Replace, data.split_at_mut_checked(header.reply_len).ok_or(Malformed)?),
        };
        let (expected, mut result) =
            ((header.action == Action::Swap).then(|| lend(expected)), vec![0; header.reply_len]);
        let update = Update { operation, operand: &Region::EMPTY, expected: expected.as_ref(), result: None };
        let kernel = update.kernel(datatype).map_err(|_| Malformed)?;
        if [header.data_len, header.reply_len].iter().any(|len| !len.is_multiple_of(kernel.element_size())) {
            return Err(Malformed);
        }
        // The last piece also fetches whatever lies past the operand.
        let mut apply = |offset: usize, operand: &mut [u8], is_last: bool| {
            let end = if is_last { header.reply_len } else { 0 }.max(offset + operand.len());
            let (operand, result) = (&lend(operand), result.get_mut(offset..end).map(lend));
            let (update, rank) =
                (Update { operand, result: result.as_ref(), ..update }, self.window.comm.rank());
            let applied =
                self.window.apply(rank, (memory, offset, end - offset), datatype.element(), update, kernel);
            applied.expect("a rank's own memory is mapped");
        };
        if header.holds_data() {
            apply(0, operand, true);
        }
        let mut piece = Vec::new();
        for range in header.sequels() {
            piece.resize(range.len(), 0);
            self.receive(origin, lend(&mut piece)).await?;
            apply(range.start, &mut piece, range.end == header.data_len);
        }
        if header.reply_len > 0 {
            self.reply(origin, lend(&mut result)).await;
        }
        Ok(())
    }

    /// Drops the access's data, and tells the origin now if it awaits a reply, or else in its next verdict.
    async fn refuse(&self, origin: u32, header: Header, span: Span) -> Result<(), Malformed> {
        for _ in header.sequels() {
            self.receive(origin, Region::EMPTY).await?;
        }
        if header.reply_len > 0 {
            self.reply(origin, Region::EMPTY).await;
        } else {
            guard(&self.refusals).entry(origin).or_insert(span);
        }
        Ok(())
    }

    /// Fills `space` from the origin's next sequel.
    async fn receive(&self, origin: u32, space: Region) -> Result<(), Malformed> {
        let (len, channel) = (space.len(), self.window.comm.channel());
        let finished =
            channel.runtime().completing(channel.ireceive(space, Some(origin), Some(tag::SEQUEL))).await;
        if finished.status.len == len { Ok(()) } else { Err(Malformed) }
    }

    /// Waits for the send, so that no later order or unlock lets the data change under it.
    async fn reply(&self, origin: u32, data: Region) {
        let channel = self.window.comm.channel();
        channel.runtime().completing(channel.isend(data, origin, tag::REPLY, Mode::Standard)).await;
    }

    fn give_up(&self, origin: u32) -> ! {
        self.window
            .runtime()
            .abort(1, &format!("rank {origin} of a window sent a malformed one-sided request"))
    }
}

/// Every use in this file waits for its transfer while the bytes are alive and otherwise untouched, and a task is
/// never dropped while it waits.
fn lend(bytes: &mut [u8]) -> Region {
    // SAFETY: as above.
    unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) }
}
