//! A communicator: a group, and a context that keeps its messages apart from all others.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use ferry_collective::Placement;
use ferry_progress::World;
use ferry_protocol::{AgreementId, Link};

use super::context::{self, Purpose, derive};
use crate::collective::Collectives;
use crate::recovery::inherit_deaths;
use crate::{Channel, Group, Result, Runtime, Topology};

/// A communicator. It is cheap to clone. Operations that are under way need no clone to be alive.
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
    agreements: AtomicU64,
    /// How many of its dead members the program has acknowledged.
    acknowledgements: AtomicUsize,
    /// The other group of an intercommunicator.
    remote: Option<Group>,
    topology: OnceLock<Arc<Topology>>,
    collectives: Collectives,
}

impl Comm {
    /// Makes the job's communicator and this rank's own. Keep them: they can be made only once.
    pub fn predefined(runtime: &Runtime) -> Result<(Self, Self)> {
        runtime.lock().world = World::Running;
        let world = Self::new(runtime, context::WORLD, Group::first(runtime.size()), runtime.rank())?;
        let own = Self::new(runtime, context::SELF, Group::from_iter([runtime.rank()]), 0)?;
        Ok((world.not_yet_joined(), own))
    }

    /// Makes an intracommunicator with no traffic. Every member passes the same context, from [`next_context`](Self::next_context).
    pub fn new(runtime: &Runtime, context: u64, group: Group, rank: u32) -> Result<Self> {
        Self::between(runtime, context, group, rank, None)
    }

    /// Like [`new`](Self::new). With a remote group, which must pass the same context, it is an intercommunicator.
    pub fn between(
        runtime: &Runtime,
        context: u64,
        group: Group,
        rank: u32,
        remote: Option<Group>,
    ) -> Result<Self> {
        runtime.contexts().enter(context, group.clone(), remote.clone())?;
        inherit_deaths(runtime, context);
        Ok(Self(Arc::new(Inner {
            runtime: runtime.clone(),
            context,
            rank,
            group,
            children: 0.into(),
            agreements: 0.into(),
            acknowledgements: 0.into(),
            remote,
            topology: OnceLock::new(),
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

    /// Whom messages are addressed to.
    #[inline(always)]
    pub fn peers(&self) -> &Group {
        self.remote_group().unwrap_or(self.group())
    }

    /// Sets what reports call it.
    pub fn set_name(&self, name: &str) {
        self.runtime().contexts().set_name(self.context(), name);
    }

    /// Records that the other members may have yet to make this communicator, or even to begin a session.
    pub(crate) fn not_yet_joined(self) -> Self {
        self.runtime().contexts().set_not_yet_joined(self.context());
        self
    }

    /// Records that this communicator serves one call on `parent`, whose revocation must end that call.
    pub(crate) fn serving(self, parent: Option<u64>) -> Result<Self> {
        let Some(parent) = parent else { return Ok(self) };
        self.runtime().contexts().set_parent(self.context(), parent);
        self.runtime().check_alive(parent, None).map(|()| self)
    }

    pub fn topology(&self) -> Option<&Arc<Topology>> {
        self.0.topology.get()
    }

    pub(crate) fn with_topology(self, topology: Option<Arc<Topology>>) -> Self {
        topology.map(|topology| self.0.topology.get_or_init(|| topology));
        self
    }

    #[inline(always)]
    pub(crate) fn collectives(&self) -> &Collectives {
        &self.0.collectives
    }

    /// Which of the ranks share a host.
    #[inline]
    pub(crate) fn placement(&self) -> &Arc<Placement> {
        let hosts = || self.group().peers().map(|peer| self.runtime().host_of(peer));
        self.collectives().placement.get_or_init(|| Placement::new(hosts()).into())
    }

    #[inline(always)]
    pub fn context(&self) -> u64 {
        self.0.context
    }

    /// The user's point-to-point messages.
    #[inline(always)]
    pub fn channel(&self) -> Channel<'_> {
        Channel::new(self.runtime(), self.context(), self.rank(), self.peers())
    }

    /// Messages that no receive of the user's can match.
    #[inline(always)]
    pub fn collective_channel(&self) -> Channel<'_> {
        Channel::new(self.runtime(), self.context() + 1, self.rank(), self.group())
    }

    /// A context for something that all members create in one call. Parts of a split pass different salts.
    pub fn next_context(&self, salt: u64) -> u64 {
        derive(Purpose::Child, [self.context(), self.0.children.fetch_add(1, Relaxed), salt])
    }

    /// Like [`next_context`](Self::next_context), for a child with these members. Ranks that disagree on them get
    /// different contexts. With one, they would lay its shared memory out differently.
    pub(crate) fn next_context_for(&self, group: &Group, salt: u64) -> u64 {
        derive(
            Purpose::Child,
            [self.next_context(salt)].into_iter().chain(process_names(self.runtime(), group)),
        )
    }

    pub(crate) fn next_agreement(&self) -> AgreementId {
        (self.context(), self.0.agreements.fetch_add(1, Relaxed))
    }

    pub(crate) fn acknowledgements(&self) -> &AtomicUsize {
        &self.0.acknowledgements
    }

    /// The context in which partitioned requests with this tag find their partners.
    pub(crate) fn setup_context(&self, tag: u32) -> u64 {
        derive(Purpose::Partitioned, [self.context(), tag.into()])
    }

    /// The sizes at which messages to its peers change protocol.
    pub fn limits(&self) -> MessageLimits {
        let is_other = |peer: &u32| *peer != self.runtime().rank() || self.size() == 1;
        let least = MessageLimits { eager: usize::MAX, segment: usize::MAX };
        self.runtime().with_link(|link| {
            self.peers().peers().filter(is_other).fold(least, |least, peer| {
                let limits = link.limits(peer).consistent();
                MessageLimits {
                    eager: least.eager.min(limits.eager),
                    segment: least.segment.min(limits.segment),
                }
            })
        })
    }
}

/// The members' names, which unlike their peer ids mean the same to the processes of every job.
pub(crate) fn process_names(runtime: &Runtime, group: &Group) -> impl Iterator<Item = u64> {
    group.peers().map(|peer| runtime.platform().register.name_of(peer))
}

/// Puts two groups in an order that the members of both compute alike.
pub(crate) fn comes_first(runtime: &Runtime, one: &Group, other: &Group) -> bool {
    process_names(runtime, one).next() < process_names(runtime, other).next()
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.runtime.contexts().leave(self.context);
    }
}
