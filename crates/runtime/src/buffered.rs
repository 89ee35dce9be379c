//! Buffered sends. The copies live on the heap; the buffer that the user attached only bounds them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ferry_datatype::Region;

use crate::{Channel, Error, ErrorClass, Finished, Request, Result, Runner, Runtime, SendMode};

/// What a message is charged beyond its bytes. No ABI's `MPI_BSEND_OVERHEAD` is less.
pub const BUFFERED_OVERHEAD: usize = 96;

/// An attached buffer, and the messages that count against it.
#[derive(Clone)]
pub struct SendBuffer {
    capacity: usize,
    ledger: Arc<Mutex<Ledger>>,
}

/// The copies whose sends have not been seen to end. Each call looks for those that have before it refuses a message.
#[derive(Default)]
struct Ledger {
    /// Oldest first.
    copies: VecDeque<Copy>,
    used: usize,
    /// What `used` was after the last sweep. Sweeping again when it has doubled costs each send a constant.
    swept: usize,
    sent: u64,
}

struct Copy {
    number: u64,
    request: Request,
    bytes: Vec<u8>,
    runtime: Runtime,
}

impl SendBuffer {
    /// `usize::MAX` is `MPI_BUFFER_AUTOMATIC`.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ledger: Arc::default() }
    }

    /// Sends a copy of `data`, and returns at once.
    pub fn send(&self, channel: Channel<'_>, data: &Region, to: u32, tag: u32) -> Result<()> {
        channel.check_alive(to)?;
        let (runtime, cost) = (channel.runtime(), data.len().saturating_add(BUFFERED_OVERHEAD));
        // Earlier messages may have gone without this rank having noticed.
        while !self.ledger().has_room(cost, self.capacity) && runtime.progress() {}
        // An adapter may report a write only after its receiver has replied.
        runtime.wait_until(|| self.ledger().is_settled(cost, self.capacity).then_some(()));
        let mut ledger = self.ledger();
        if !ledger.has_room(cost, self.capacity) {
            return Err(self.too_small(data.len(), ledger.used));
        }
        let mut bytes =
            data.try_to_vec().map_err(|error| Error::new(ErrorClass::NoMem, error.to_string()))?;
        // SAFETY: the ledger keeps the copy until the send has ended.
        let copy = unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) };
        let request = channel.isend(copy, to, tag, SendMode::Standard);
        if request != Request::SENT {
            let number = ledger.sent;
            (ledger.used, ledger.sent) = (ledger.used + cost, number + 1);
            ledger.copies.push_back(Copy { number, request, bytes, runtime: runtime.clone() });
        }
        Ok(())
    }

    /// Waits until the messages that are in the buffer now have left it.
    pub fn flush(&self, runtime: &Runtime) {
        let sent = self.ledger().sent;
        runtime.wait_until(|| self.ledger().is_clear_of(sent).then_some(()));
    }

    pub fn iflush(&self, runtime: &Runtime, context: u64) -> Request {
        let (buffer, driver, sent) = (self.clone(), runtime.clone(), self.ledger().sent);
        runtime.spawn(context, Runner::Any, async move {
            driver.until(|| buffer.ledger().is_clear_of(sent)).await;
            Finished::EMPTY
        })
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    fn too_small(&self, len: usize, used: usize) -> Error {
        let message = format!(
            "a message of {len} bytes does not fit in the attached buffer of {}, of which {used} are in use; \
             attach a larger one, with MPI_BSEND_OVERHEAD for each message",
            self.capacity
        );
        Error::new(ErrorClass::Buffer, message)
    }
}

impl Ledger {
    fn has_room(&mut self, cost: usize, capacity: usize) -> bool {
        if cost > capacity - self.used || self.used > 2 * self.swept {
            self.copies.retain(|copy| !copy.collect());
            self.used = self.copies.iter().map(Copy::cost).sum();
            self.swept = self.used;
        }
        cost <= capacity - self.used
    }

    /// Whether there is room, or else none will come without the help of a receiver.
    fn is_settled(&mut self, cost: usize, capacity: usize) -> bool {
        self.has_room(cost, capacity) || !self.copies.iter().any(|copy| copy.runtime.is_pushing(copy.request))
    }

    /// Whether the first `count` messages have all gone.
    fn is_clear_of(&mut self, count: u64) -> bool {
        while let Some(copy) = self.copies.pop_front_if(|copy| copy.collect()) {
            self.used -= copy.cost();
        }
        self.copies.front().is_none_or(|copy| copy.number >= count)
    }
}

impl Drop for Ledger {
    /// Lets the messages finish in the background, as when a communicator is freed with its buffer attached.
    fn drop(&mut self) {
        for Copy { request, bytes, runtime, .. } in self.copies.drain(..) {
            runtime.free(runtime.join(0, request, Request::SENT, bytes)).expect("the request was just made");
        }
    }
}

impl Copy {
    fn cost(&self) -> usize {
        self.bytes.len() + BUFFERED_OVERHEAD
    }

    /// Tells whether the send has ended, in which case its request is gone.
    fn collect(&self) -> bool {
        self.runtime.collect(self.request).expect("no one else knows the request").is_some()
    }
}
