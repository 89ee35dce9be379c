//! Communicators: a group, and a context that keeps its messages apart from all others.
//!
//! A new context is a hash of its parent's and of how many the parent has had. Every member computes the same
//! one with no traffic, from no pool, and from any thread. A clash matters only to a process that is in both
//! communicators, and that process sees it and refuses.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ferry_protocol::Link;

use crate::collective::Collectives;
use crate::{Channel, Error, ErrorClass, Group, Result, Runtime};

/// Cheap to clone. Operations that are under way need no clone to be alive.
#[derive(Clone)]
pub struct Comm(Arc<Inner>);

/// The least of each limit over a communicator's peers, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageLimits {
    pub eager: usize,
    pub segment: usize,
}

struct Inner {
    runtime: Runtime,
    /// Even. The next number is the context of its collectives.
    context: u64,
    rank: u32,
    group: Group,
    children: AtomicU64,
    /// The other group of an intercommunicator.
    remote: Option<Group>,
    collectives: Collectives,
}

const WORLD_CONTEXT: u64 = 2;
const SELF_CONTEXT: u64 = 4;

impl Runtime {
    /// The job's communicator, and this rank's own. Keep them: they can be made only once.
    pub fn predefined_comms(&self) -> Result<(Comm, Comm)> {
        let world = Comm::new(self, WORLD_CONTEXT, Group::first(self.size()), self.rank())?;
        Ok((world, Comm::new(self, SELF_CONTEXT, Group::new(&[self.rank()]), 0)?))
    }
}

impl Comm {
    /// Every member passes the same context, from [`next_context`](Self::next_context).
    pub fn new(runtime: &Runtime, context: u64, group: Group, rank: u32) -> Result<Self> {
        if !runtime.contexts().insert(context) {
            return Err(Error::new(
                ErrorClass::Intern,
                "two communicators drew the same context; create it again",
            ));
        }
        Ok(Self(Arc::new(Inner {
            runtime: runtime.clone(),
            context,
            rank,
            group,
            children: 0.into(),
            remote: None,
            collectives: Collectives::default(),
        })))
    }

    #[inline(always)]
    pub fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    #[inline(always)]
    pub fn rank(&self) -> u32 {
        self.0.rank
    }

    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.0.group.size()
    }

    #[inline(always)]
    pub fn group(&self) -> &Group {
        &self.0.group
    }

    #[inline(always)]
    pub fn remote_group(&self) -> Option<&Group> {
        self.0.remote.as_ref()
    }

    #[inline(always)]
    pub(crate) fn collectives(&self) -> &Collectives {
        &self.0.collectives
    }

    #[inline(always)]
    pub fn context(&self) -> u64 {
        self.0.context
    }

    /// The user's point-to-point messages.
    #[inline(always)]
    pub fn channel(&self) -> Channel<'_> {
        Channel::new(self.runtime(), self.context(), self.rank(), self.group())
    }

    /// Messages that no receive of the user's can match.
    #[inline(always)]
    pub fn collective_channel(&self) -> Channel<'_> {
        Channel::new(self.runtime(), self.context() + 1, self.rank(), self.group())
    }

    /// A context for something that all members create in one call. Parts of a split pass different salts.
    pub fn next_context(&self, salt: u64) -> u64 {
        mix(mix(mix(self.context()) ^ self.0.children.fetch_add(1, Relaxed)) ^ salt) & !1
    }

    /// It needs no traffic, so it serves the non-blocking form too.
    pub fn duplicate(&self) -> Result<Self> {
        let duplicate = Self::new(self.runtime(), self.next_context(0), self.group().clone(), self.rank())?;
        self.share_placement_with(&duplicate);
        Ok(duplicate)
    }

    pub fn limits(&self) -> MessageLimits {
        let mut state = self.runtime().lock();
        let is_other = |peer: &u32| *peer != self.runtime().rank() || self.size() == 1;
        let least = MessageLimits { eager: usize::MAX, segment: usize::MAX };
        self.group().peers().filter(is_other).fold(least, |least, peer| {
            let limits = state.engine.link().limits(peer).consistent();
            MessageLimits { eager: least.eager.min(limits.eager), segment: least.segment.min(limits.segment) }
        })
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.runtime.contexts().remove(&self.context);
    }
}

/// The finaliser of SplitMix64: one to one, and every bit depends on every other.
fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
