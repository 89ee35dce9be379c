//! Every way of making a communicator. `None` is the result on a rank that is left out.
//!
//! A blocking constructor returns on no rank before all have entered it, though most contexts need no traffic. Every
//! other library waits there, and programs rely on it to keep rounds of wildcard receives apart.

use ferry_datatype::Operation;
use ferry_protocol::PeerId;

use super::context::{Purpose, derive};
use crate::dynamic::Line;
use crate::{Call, Channel, Comm, Error, ErrorClass, Group, Request, Result, Runtime};

/// How an intercommunicator's two leaders reach each other.
pub struct Bridge {
    context: u64,
    other_leader: PeerId,
}

/// A rank's choice in a split.
#[derive(Clone, Copy)]
struct Ballot {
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
        self.share_placement_with(&duplicate);
        Ok(duplicate.with_topology(self.topology().cloned()))
    }

    /// Ranks of one colour make a communicator, in the order of their keys and then of their ranks.
    pub fn split(&self, colour: Option<u64>, key: i32) -> Result<Option<Self>> {
        let (own, context) = (Ballot { colour, key }, self.next_context(colour.unwrap_or(NO_COLOUR)));
        let (group, remote) = match self.remote_group() {
            None => (own.count(self)?, None),
            Some(_) => (own.count(&self.own_side()?)?, Some(own.count(self)?)),
        };
        if colour.is_none() || remote.as_ref().is_some_and(|remote| remote.size() == 0) {
            return Ok(None);
        }
        let context = if remote.is_none() { self.runtime().bind(context, &group) } else { context };
        self.runtime().join_if_member(context, group, remote)
    }

    /// The first of these ways of splitting that would leave this rank with fewer companions.
    pub fn first_dividing(&self, colourings: &[Option<u64>]) -> Result<Option<usize>> {
        let own: Vec<_> = colourings.iter().map(|colour| colour.unwrap_or(NO_COLOUR).to_le_bytes()).collect();
        let all = self.allgather_bytes(own.as_flattened())?;
        let divides =
            |level: &usize| all.as_chunks().0.chunks(own.len()).any(|theirs| theirs[*level] != own[*level]);
        Ok((0..own.len()).find(divides))
    }

    /// Every rank calls it. Ranks may give different groups, if those do not overlap.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.require_members(group)?;
        if self.remote_group().is_some() {
            let rank = group.rank_of(self.runtime().rank());
            return self.split(rank.map(|_| 0), rank.unwrap_or(0) as i32);
        }
        self.barrier()?;
        let context = self.runtime().bind(self.next_context(0), group);
        self.runtime().join_if_member(context, group.clone(), None)
    }

    /// Only the group's members call it.
    pub fn create_among(&self, group: &Group, tag: u32) -> Result<Option<Self>> {
        self.require_intra()?;
        self.require_members(group)?;
        self.runtime().agree_among(group, [self.context(), tag.into()])
    }

    /// For the leader of [`join_across`](Self::join_across), where `leader` is a peer of this communicator.
    pub fn bridge_to(&self, leader: u32, tag: u32) -> Bridge {
        self.runtime().bridge(self.peers().peer(leader), [self.context(), tag.into()])
    }

    /// Makes an intercommunicator with another group that does the same. Only `leader` has the bridge.
    pub fn join_across(&self, leader: u32, bridge: Option<Bridge>) -> Result<Self> {
        self.require_intra()?;
        // Each leader speaks only once its whole group has entered.
        self.barrier()?;
        let line = bridge.map(|Bridge { context, other_leader }| -> Result<Line<'_>> {
            let other = Group::from_iter([other_leader]);
            Ok(Box::new(move |own| {
                Channel::new(self.runtime(), context | 1, 0, &other).swap_bytes(own, 0, 0)
            }))
        });
        self.meet(leader, line, ErrorClass::Other)
    }

    /// One group of both sides of an intercommunicator, with the `high` side last.
    pub fn merge(&self, high: bool) -> Result<Self> {
        let remote = self.require_inter()?;
        self.barrier()?;
        let remote_high = self.allgather_bytes(&[high.into()])?[0] != 0;
        let last = if high == remote_high { self.rank_zero_is_later()? } else { high };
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
        Self::new(self.runtime(), self.next_context(0), self.group().clone(), self.rank())
    }

    /// Breaks a tie between the two sides, by numbers that both can see.
    fn rank_zero_is_later(&self) -> Result<bool> {
        let mut own = self.runtime().contexts().mint().to_le_bytes();
        self.own_side()?.broadcast_bytes(&mut own, 0)?;
        Ok(own[..] > self.allgather_bytes(&own)?[..own.len()])
    }
}

impl Runtime {
    /// Only the group's members call it. They need no communicator in common.
    pub fn comm_from_group(&self, group: &Group, tag: &str) -> Result<Option<Comm>> {
        self.agree_among(group, tag.bytes().map(u64::from))
    }

    /// For the leader of [`Comm::join_across`], where the leaders have no communicator in common.
    pub fn bridge_to(&self, other_leader: PeerId, tag: &str) -> Bridge {
        self.bridge(other_leader, tag.bytes().map(u64::from))
    }

    /// Ranks that disagree on a communicator's members get different contexts. With one, they would lay its shared
    /// memory out differently.
    pub(crate) fn bind(&self, context: u64, group: &Group) -> u64 {
        derive(Purpose::Child, [context].into_iter().chain(group.peers().map(|peer| self.name_of(peer))))
    }

    /// Other leaders may use the same tag with this one, so each pair has a context of its own.
    fn bridge(&self, other_leader: PeerId, call: impl IntoIterator<Item = u64>) -> Bridge {
        let mut pair = [self.rank(), other_leader].map(|peer| self.name_of(peer));
        pair.sort_unstable();
        Bridge { context: derive(Purpose::Leaders, call.into_iter().chain(pair)), other_leader }
    }

    /// The same call may be made again while its first result lives, so the context cannot be a hash of it.
    fn agree_among(&self, group: &Group, call: impl IntoIterator<Item = u64>) -> Result<Option<Comm>> {
        let scaffold =
            derive(Purpose::Scaffold, call.into_iter().chain(group.peers().map(|peer| self.name_of(peer))));
        let Some(scaffold) = self.join_if_member(scaffold, group.clone(), None)? else { return Ok(None) };
        let proposal = if scaffold.rank() == 0 { self.contexts().mint() } else { 0 };
        let [context] = scaffold.allreduce_words([proposal as i64], Operation::Sum)?;
        self.join_if_member(context as u64, group.clone(), None)
    }

    fn join_if_member(&self, context: u64, group: Group, remote: Option<Group>) -> Result<Option<Comm>> {
        group.rank_of(self.rank()).map(|rank| Comm::between(self, context, group, rank, remote)).transpose()
    }
}

impl Ballot {
    /// Collects the ballots of the communicator's peers, and gives those of this one's colour in order.
    fn count(self, comm: &Comm) -> Result<Group> {
        let colour = self.colour.unwrap_or(NO_COLOUR).to_le_bytes();
        let all = comm.allgather_bytes([colour, i64::from(self.key).to_le_bytes()].as_flattened())?;
        let ballots = all.as_chunks::<8>().0.as_chunks::<2>().0.iter().zip(comm.peers().peers());
        let mut members: Vec<_> = ballots.filter(|([theirs, _], _)| *theirs == colour).collect();
        members.sort_by_key(|([_, key], _)| i64::from_le_bytes(*key));
        Ok(members.into_iter().map(|(_, peer)| peer).collect())
    }
}
