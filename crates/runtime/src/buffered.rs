//! Buffered sends. The copies live on the heap; the buffer that the user attached only bounds them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use ferry_datatype::Region;

use crate::{Channel, Error, ErrorClass, Finished, Mode, Request, Result, Runner, Runtime};

/// What a message is charged beyond its bytes. No ABI's `MPI_BSEND_OVERHEAD` is less.
pub const BUFFERED_OVERHEAD: usize = 96;

#[derive(Clone)]
pub struct SendBuffer {
    capacity: usize,
    used: Arc<AtomicUsize>,
}

impl SendBuffer {
    /// `usize::MAX` is `MPI_BUFFER_AUTOMATIC`.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, used: Arc::default() }
    }

    /// Returns at once, with `data` free to be reused.
    pub fn send(&self, channel: Channel<'_>, data: &Region, to: u32, tag: u32) -> Result<()> {
        let (runtime, cost) = (channel.runtime().clone(), data.len() + BUFFERED_OVERHEAD);
        while !self.reserve(cost) {
            // Earlier messages may have gone without this rank having noticed.
            let before = self.used.load(Acquire);
            if !runtime.progress() && self.used.load(Acquire) >= before {
                return Err(self.too_small(data.len()));
            }
        }
        let mut copy = data.to_vec();
        // SAFETY: the task below keeps the copy until the send has ended.
        let request =
            channel.isend(unsafe { Region::bytes(copy.as_mut_ptr(), copy.len()) }, to, tag, Mode::Standard);
        let used = self.used.clone();
        let task = channel.runtime().spawn(channel.context(), Runner::Any, async move {
            let finished = runtime.completing(request).await;
            drop(copy);
            used.fetch_sub(cost, AcqRel);
            finished
        });
        channel.runtime().free(task)
    }

    /// Waits until every message has left the buffer.
    pub fn flush(&self, runtime: &Runtime) {
        runtime.wait_until(|| self.is_empty().then_some(()));
    }

    pub fn iflush(&self, runtime: &Runtime, context: u64) -> Request {
        let (buffer, driver) = (self.clone(), runtime.clone());
        runtime.spawn(context, Runner::Any, async move {
            driver.until(|| buffer.is_empty()).await;
            Finished::EMPTY
        })
    }

    fn is_empty(&self) -> bool {
        self.used.load(Acquire) == 0
    }

    fn reserve(&self, cost: usize) -> bool {
        self.used
            .fetch_update(AcqRel, Acquire, |used| (cost <= self.capacity - used).then_some(used + cost))
            .is_ok()
    }

    #[cold]
    fn too_small(&self, len: usize) -> Error {
        let (capacity, used) = (self.capacity, self.used.load(Acquire));
        let message = format!(
            "a message of {len} bytes does not fit in the attached buffer of {capacity}, of which {used} are in use; \
             attach a larger one, with MPI_BSEND_OVERHEAD for each message"
        );
        Error::new(ErrorClass::Buffer, message)
    }
}
