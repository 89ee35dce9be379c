//! Duplicating, splitting and merging communicators. `None` is the result on a rank that is left out.
//!
//! A blocking constructor returns on no rank before all have entered it, though most contexts need no traffic. Every
//! other library waits there, and programs rely on it to keep rounds of wildcard receives apart.

use ferry_datatype::Operation;

use super::communicator::{Comm, comes_first, process_names};
use super::context::{Purpose, derive};
use crate::{Call, Error, ErrorClass, Group, Request, Result, Runtime};

/// A rank's choice in a split.
#[derive(Clone, Copy)]
struct Choice {
    colour: Option<u64>,
    key: i32,
}

const NO_COLOUR: u64 = u64::MAX;

impl Comm {
    /// The same groups and topology, in a new context.
    pub fn duplicate(&self) -> Result<Self> {
        self.barrier()?;
        self.duplicate_locally()
    }

    /// A duplicate, and a request that completes once every rank has started to make it.
    pub fn start_duplicate(&self) -> Result<(Self, Request)> {
        Ok((self.duplicate_locally()?, self.start_collective(Call::Barrier)))
    }

    /// A duplicate with no traffic, for a collective call that waits for all ranks anyway.
    pub(crate) fn duplicate_locally(&self) -> Result<Self> {
        let (group, remote) = (self.group().clone(), self.remote_group().cloned());
        let duplicate = Self::between(self.runtime(), self.next_context(0), group, self.rank(), remote)?;
        duplicate.collectives().placement.get_or_init(|| self.placement().clone());
        Ok(duplicate.with_topology(self.topology().cloned()))
    }

    /// Ranks of one colour make a communicator, in the order of their keys and then of their ranks.
    pub fn split(&self, colour: Option<u64>, key: i32) -> Result<Option<Self>> {
        let (own, salt) = (Choice { colour, key }, colour.unwrap_or(NO_COLOUR));
        let (group, remote) = match self.remote_group() {
            None => (own.members(self)?, None),
            Some(_) => (own.members(&self.own_side()?)?, Some(own.members(self)?)),
        };
        let context =
            if remote.is_none() { self.next_context_for(&group, salt) } else { self.next_context(salt) };
        if colour.is_none() || remote.as_ref().is_some_and(|remote| remote.size() == 0) {
            return Ok(None);
        }
        join_if_member(self.runtime(), context, group, remote)
    }

    /// Makes a communicator of some of the ranks. Every rank calls it. They may give different groups, if those do not overlap.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.require_members(group)?;
        if self.remote_group().is_some() {
            let rank = group.rank_of(self.runtime().rank());
            return self.split(rank.map(|_| 0), rank.unwrap_or(0) as i32);
        }
        self.barrier()?;
        join_if_member(self.runtime(), self.next_context_for(group, 0), group.clone(), None)
    }

    /// Like [`create`](Self::create), but only the group's members call it.
    pub fn create_among(&self, group: &Group, tag: u32) -> Result<Option<Self>> {
        self.require_intra()?;
        self.require_members(group)?;
        agree_among(self.runtime(), Some(self.context()), group, [self.context(), tag.into()])
    }

    /// Makes a communicator of a group whose members need have none in common. Only they call it.
    pub fn from_group(runtime: &Runtime, group: &Group, tag: &str) -> Result<Option<Self>> {
        agree_among(runtime, None, group, tag.bytes().map(u64::from))
    }

    /// Makes one group of both sides of an intercommunicator, with the `high` side last.
    pub fn merge(&self, high: bool) -> Result<Self> {
        let remote = self.require_inter()?;
        self.barrier()?;
        let remote_high = self.allgather_bytes(&[high.into()])?[0] != 0;
        let last = if high == remote_high { comes_first(self.runtime(), remote, self.group()) } else { high };
        let (first, second) = if last { (remote, self.group()) } else { (self.group(), remote) };
        let group = first.peers().chain(second.peers()).collect();
        Self::new(
            self.runtime(),
            self.next_context(0),
            group,
            self.rank() + if last { remote.size() } else { 0 },
        )
    }

    pub fn require_inter(&self) -> Result<&Group> {
        self.remote_group()
            .ok_or_else(|| Error::new(ErrorClass::Comm, "the communicator is not an intercommunicator"))
    }

    pub fn require_intra(&self) -> Result<()> {
        let refusal = "the communicator is an intercommunicator; merge it first with MPI_Intercomm_merge";
        self.remote_group().map_or(Ok(()), |_| Err(Error::new(ErrorClass::Comm, refusal)))
    }

    fn require_members(&self, group: &Group) -> Result<()> {
        let stranger = group.peers().position(|peer| self.group().rank_of(peer).is_none());
        let refuse = |rank| {
            Err(Error::new(ErrorClass::Group, format!("rank {rank} of group is not in the communicator")))
        };
        stranger.map_or(Ok(()), refuse)
    }

    /// This side of an intercommunicator, alone.
    fn own_side(&self) -> Result<Self> {
        Self::new(self.runtime(), self.next_context(0), self.group().clone(), self.rank())?
            .serving(Some(self.context()))
    }
}

/// Makes a communicator of a group with no parent. The same call may be made again while its first result lives,
/// so only a temporary context is a hash of `call`.
fn agree_among(
    runtime: &Runtime,
    parent: Option<u64>,
    group: &Group,
    call: impl IntoIterator<Item = u64>,
) -> Result<Option<Comm>> {
    let temporary = derive(Purpose::Agreement, call.into_iter().chain(process_names(runtime, group)));
    let Some(temporary) = join_if_member(runtime, temporary, group.clone(), None)? else { return Ok(None) };
    let proposal = if temporary.rank() == 0 { runtime.contexts().mint() } else { 0 };
    let [context] =
        temporary.serving(parent)?.not_yet_joined().allreduce_words([proposal as i64], Operation::Sum)?;
    join_if_member(runtime, context as u64, group.clone(), None)
}

fn join_if_member(
    runtime: &Runtime,
    context: u64,
    group: Group,
    remote: Option<Group>,
) -> Result<Option<Comm>> {
    group.rank_of(runtime.rank()).map(|rank| Comm::between(runtime, context, group, rank, remote)).transpose()
}

impl Choice {
    /// Collects the choices of the communicator's peers, and gives those of this one's colour in order.
    fn members(self, comm: &Comm) -> Result<Group> {
        let colour = self.colour.unwrap_or(NO_COLOUR).to_le_bytes();
        let all = comm.allgather_bytes([colour, i64::from(self.key).to_le_bytes()].as_flattened())?;
        let choices = all.as_chunks::<8>().0.as_chunks::<2>().0.iter().zip(comm.peers().peers());
        let mut members: Vec<_> = choices.filter(|([theirs, _], _)| *theirs == colour).collect();
        members.sort_by_key(|([_, key], _)| i64::from_le_bytes(*key));
        Ok(members.into_iter().map(|(_, peer)| peer).collect())
    }
}
