//! Partitioned requests, as a report sees them. Their messages have contexts and tags that the program never gave.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ferry_protocol::PeerId;

use crate::Partitioned;

/// A context that a request uses, and the request's id.
pub(crate) type PairKey = (u64, u64);

#[derive(Default)]
pub(crate) struct Pairs(Mutex<BTreeMap<PairKey, Entry>>);

/// The context of the request's communicator, its tag, and the request.
type Entry = (u64, u32, Weak<Partitioned>);

/// A request that is dropped here leaves the list, so none is touched under the lock.
impl Pairs {
    pub fn enter(&self, key: PairKey, side: &Arc<Partitioned>) {
        self.all().insert(key, (side.comm().context(), side.tag(), Arc::downgrade(side)));
    }

    pub fn leave(&self, key: PairKey) {
        self.all().remove(&key);
    }

    /// The context of a message's communicator, and the program's tag if the message is a pair's.
    pub fn origin(&self, context: u64) -> (u64, Option<u32>) {
        let keys = (context, 0)..=(context, u64::MAX);
        self.all().range(keys).next().map_or((context, None), |(_, (comm, tag, _))| (*comm, Some(*tag)))
    }

    /// The contexts that a communicator's partitioned requests use.
    pub fn contexts_of(&self, comm: u64) -> Vec<u64> {
        self.all().iter().filter(|(_, entry)| entry.0 == comm).map(|(key, _)| key.0).collect()
    }

    /// The receiver and tag of each send that waits for partitions to be marked ready.
    pub(super) fn unready(&self) -> impl Iterator<Item = (PeerId, u32)> {
        let sides: Vec<_> = self.all().values().map(|(.., side)| side.clone()).collect();
        sides.into_iter().filter_map(|side| {
            let side = side.upgrade()?;
            side.kept_waiting().map(|peer| (peer, side.tag()))
        })
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<PairKey, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
