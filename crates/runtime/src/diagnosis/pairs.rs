//! Partitioned requests, as a report sees them. Their messages have contexts and tags that the program never gave.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ferry_protocol::PeerId;

use crate::Partitioned;

/// A context that a request uses, and the request's id.
pub(crate) type PairKey = (u64, u64);

#[derive(Default)]
pub(crate) struct Pairs(Mutex<BTreeMap<PairKey, Weak<Partitioned>>>);

/// A request that is dropped here leaves the list, so none is touched under the lock.
impl Pairs {
    pub fn enter(&self, key: PairKey, side: &Arc<Partitioned>) {
        self.all().insert(key, Arc::downgrade(side));
    }

    pub fn leave(&self, key: PairKey) {
        self.all().remove(&key);
    }

    /// The context of a message's communicator, and the program's tag if the message is a pair's.
    pub(super) fn origin(&self, context: u64) -> (u64, Option<u32>) {
        let keys = (context, 0)..=(context, u64::MAX);
        let side = self.all().range(keys).next().map(|(_, side)| side.clone());
        let side = side.as_ref().and_then(Weak::upgrade);
        side.map_or((context, None), |side| (side.comm().context(), Some(side.tag())))
    }

    /// The receiver and tag of each send that waits for partitions to be marked ready.
    pub(super) fn unready(&self) -> impl Iterator<Item = (PeerId, u32)> {
        let sides: Vec<_> = self.all().values().cloned().collect();
        sides.into_iter().filter_map(|side| {
            let side = side.upgrade()?;
            side.kept_waiting().map(|peer| (peer, side.tag()))
        })
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<PairKey, Weak<Partitioned>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
