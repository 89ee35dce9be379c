use ferry_datatype::Region;

use crate::memory::{self, NoMemory, Scratch};
use crate::{Area, Kind, Mates, Mismatch, Network};

/// The ranks that run one algorithm together, numbered from zero: a whole group, one host's ranks, or one
/// rank of each host.
pub(crate) struct Team<'a, N> {
    pub network: &'a N,
    pub rank: usize,
    pub size: usize,
    pub kind: Kind,
    /// Present when the team is exactly the ranks that share it.
    pub area: Option<&'a Area>,
    /// Whether its ranks all take turns on one host's processors.
    pub is_crowded: bool,
    members: Members<'a>,
}

enum Members<'a> {
    From(usize),
    Mates(Mates<'a>),
    /// Each host's lowest rank, except that `root` stands for its own host.
    Leaders {
        root: usize,
        root_host: usize,
    },
}

impl<'a, N: Network> Team<'a, N> {
    /// The local group.
    #[inline]
    pub fn whole(network: &'a N, kind: Kind) -> Self {
        let is_one_host = network.placement().is_one_host();
        let (area, is_crowded) =
            (network.area().filter(|_| is_one_host), is_one_host && network.is_crowded());
        Self {
            network,
            rank: network.rank(),
            size: network.size(),
            kind,
            area,
            is_crowded,
            members: Members::From(0),
        }
    }

    /// An intercommunicator's other group. `rank` stays this rank's place in its own.
    pub fn remote(&self) -> Self {
        Self {
            size: self.network.remote_size(),
            area: None,
            is_crowded: false,
            members: Members::From(self.size),
            ..*self
        }
    }

    /// Splits a group on several hosts into this host's ranks and the team of leaders.
    pub fn levels(&self, root: usize) -> Levels<'a, N> {
        let placement = self.network.placement();
        let (host, root_host) = (placement.host_of(self.rank), placement.host_of(root));
        let mates = placement.ranks_on(host);
        let local = Self {
            rank: mates.place_of(self.rank),
            size: mates.count(),
            area: self.network.area(),
            is_crowded: self.network.is_crowded(),
            members: Members::Mates(mates),
            ..*self
        };
        let leader = if host == root_host { mates.place_of(root) } else { 0 };
        let members = Members::Leaders { root, root_host };
        let leaders = Self { rank: host, size: placement.hosts().len(), area: None, members, ..*self };
        Levels { leaders: (local.rank == leader).then_some(leaders), local, leader, root_host }
    }

    /// Every rank but this one, starting with the next.
    #[inline]
    pub fn others(&self) -> impl Iterator<Item = usize> + use<N> {
        self.others_from(0)
    }

    /// As [`others`](Self::others), without the first `skipped`.
    #[inline]
    pub fn others_from(&self, skipped: usize) -> impl Iterator<Item = usize> + use<N> {
        let size = self.size;
        (self.rank + 1 + skipped..self.rank + size)
            .map(move |rank| if rank < size { rank } else { rank - size })
    }

    /// The rank `distance` places up, going round.
    pub fn after(&self, distance: usize) -> usize {
        (self.rank + distance) % self.size
    }

    /// The rank `distance` places down, going round.
    pub fn before(&self, distance: usize) -> usize {
        (self.rank + self.size - distance) % self.size
    }

    pub fn send(&self, to: usize, data: impl Into<Region>) -> N::Transfer {
        self.network.send(self.member(to), data.into())
    }

    pub fn receive(&self, from: usize, space: impl Into<Region>) -> N::Transfer {
        self.network.receive(self.member(from), space.into())
    }

    /// Sends and receives at once.
    pub async fn exchange(&self, to: usize, data: impl Into<Region>, from: usize, space: impl Into<Region>) {
        let arrival = self.receive(from, space);
        self.send(to, data).await;
        arrival.await;
    }

    /// This rank's message to itself.
    pub fn copy(&self, data: &Region, space: &Region) {
        self.check_fits(self.rank, data.len(), space.len());
        memory::copy(data, space);
    }

    #[inline]
    pub fn wake_if(&self, rank: usize, can_go_on: impl FnOnce() -> bool) {
        self.network.wake_if(self.member(rank), can_go_on);
    }

    /// Like a receive, accepts less than was expected but not more, unless the call has a fingerprint.
    #[inline]
    pub fn check_fits(&self, from: usize, sent: usize, expected: usize) {
        if sent > expected || sent < expected && self.network.fingerprint() != 0 {
            self.mismatch(from, sent, expected);
        }
    }

    #[cold]
    pub fn mismatch(&self, from: usize, sent: usize, expected: usize) {
        self.network.fail(Mismatch::Seen { from: self.member(from), sent, expected });
    }

    /// Room for the result of a step that writes none if the ranks disagree.
    pub fn scratch_for_result(&self, len: usize) -> Result<Scratch, NoMemory> {
        if self.network.fingerprint() == 0 { Scratch::new(len) } else { Scratch::zeroed(len) }
    }

    #[inline]
    pub fn member(&self, rank: usize) -> usize {
        match self.members {
            Members::From(first) => first + rank,
            Members::Mates(mates) => mates.at(rank),
            Members::Leaders { root, root_host } if rank == root_host => root,
            Members::Leaders { .. } => self.network.placement().ranks_on(rank).at(0),
        }
    }
}

pub(crate) struct Levels<'a, N> {
    pub local: Team<'a, N>,
    /// The rank of `local` that speaks for the host.
    pub leader: usize,
    /// Present on that rank alone.
    pub leaders: Option<Team<'a, N>>,
    /// The root's rank among the leaders.
    pub root_host: usize,
}
