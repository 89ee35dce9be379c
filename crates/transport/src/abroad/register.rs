//! The processes of other jobs that a rank has been told of. They get the peer ids after its own job's ranks.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::os::unix::ffi::OsStrExt;
use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard};

use ferry_bootstrap::{Bootstrap, JobKey, proof};
use ferry_protocol::PeerId;
use serde::{Deserialize, Serialize};

use crate::network::{Card, Contact};
use crate::tcp::Contacts;

/// All that it takes to call a process. Two that hold each other's can prove themselves to each other.
#[derive(Clone, Serialize, Deserialize)]
pub struct Passport {
    job: u64,
    rank: u32,
    /// The lowest rank of its job that it can share memory with.
    host: u32,
    machine: u64,
    host_name: String,
    /// Tells nothing of its job's key.
    key: JobKey,
    /// For callers on its machine, and then for others, if it listens for them.
    cards: Vec<Card>,
}

/// A process's *name* means the same in every job, unlike its peer id. It is its job's random number plus its rank.
pub struct Register {
    job: u64,
    rank: u32,
    ranks: u32,
    host: u32,
    key: JobKey,
    known: RwLock<Known>,
}

#[derive(Default)]
struct Known {
    /// Each with the first peer that was heard of on its host.
    passports: Vec<(Passport, PeerId)>,
    by_name: BTreeMap<u64, PeerId>,
    by_host: BTreeMap<u64, PeerId>,
}

/// Equal for processes that share a loopback interface, and only for those.
pub fn machine() -> u64 {
    static MACHINE: LazyLock<u64> = LazyLock::new(|| {
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host_name().into());
        let namespace = std::fs::read_link("/proc/self/ns/net").unwrap_or_default();
        number(proof::derive(&JobKey::default(), &[&boot, namespace.as_os_str().as_bytes()].concat()))
    });
    *MACHINE
}

impl Register {
    /// `host` is the lowest rank that this one can share memory with.
    pub fn new(bootstrap: &dyn Bootstrap, host: u32) -> Self {
        let (rank, job) = (bootstrap.rank(), bootstrap.job_name());
        let derive = |purpose: String| proof::derive(&bootstrap.job_key(), purpose.as_bytes());
        let (job, key) =
            (number(derive(format!("number of {job}"))), derive(format!("passport {rank} of {job}")));
        Self { job, rank, ranks: bootstrap.size(), host, key, known: RwLock::default() }
    }

    #[inline]
    pub fn is_foreign(&self, peer: PeerId) -> bool {
        peer >= self.ranks
    }

    /// Gives the holder's peer id, which it keeps for good. It may be one of this job's own ranks.
    pub fn admit(&self, passport: Passport) -> PeerId {
        if passport.job == self.job && passport.rank < self.ranks {
            return passport.rank;
        }
        let known = &mut *self.known.write().unwrap_or_else(PoisonError::into_inner);
        let next = self.ranks + known.passports.len() as u32;
        match known.by_name.entry(name(passport.job, passport.rank)) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                let host = *known.by_host.entry(name(passport.job, passport.host)).or_insert(next);
                known.passports.push((passport, host));
                *entry.insert(next)
            }
        }
    }

    pub fn knows_any(&self) -> bool {
        !self.known().passports.is_empty()
    }

    /// The number of a peer's job, and its rank there.
    pub fn origin(&self, peer: PeerId) -> (u64, u32) {
        self.read(peer, |passport, _| (passport.job, passport.rank)).unwrap_or((self.job, peer))
    }

    pub fn name_of(&self, peer: PeerId) -> u64 {
        let (job, rank) = self.origin(peer);
        name(job, rank)
    }

    /// `None` for this job's own ranks. Otherwise it is equal for the peers that can share memory with each other.
    pub fn host_of(&self, peer: PeerId) -> Option<PeerId> {
        self.read(peer, |_, host| host)
    }

    /// For a peer of another job.
    pub fn is_on_this_machine(&self, peer: PeerId) -> bool {
        self.read(peer, |passport, _| passport.machine == machine()).unwrap_or(false)
    }

    pub(crate) fn rank(&self) -> PeerId {
        self.rank
    }

    pub(super) fn passport(&self, cards: Vec<Card>) -> Passport {
        let Self { job, rank, host, key, .. } = *self;
        Passport { job, rank, host, machine: machine(), host_name: host_name(), key, cards }
    }

    fn read<T>(&self, peer: PeerId, read: impl FnOnce(&Passport, PeerId) -> T) -> Option<T> {
        let index = peer.checked_sub(self.ranks)? as usize;
        self.known().passports.get(index).map(|(passport, host)| read(passport, *host))
    }

    fn known(&self) -> RwLockReadGuard<'_, Known> {
        self.known.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Contacts for Register {
    fn contact(&self, peer: PeerId) -> Option<Contact> {
        self.read(peer, |passport, host| {
            let is_host_mate = passport.machine == machine();
            Some(Contact {
                card: passport.cards.get(usize::from(!is_host_mate))?.clone(),
                host_name: passport.host_name.clone(),
                key: proof::derive(&self.key.min(passport.key), &self.key.max(passport.key)),
                name: name(passport.job, passport.rank),
                host,
                is_host_mate,
            })
        })?
    }

    fn peer_named(&self, name: u64) -> Option<PeerId> {
        self.known().by_name.get(&name).copied()
    }
}

fn name(job: u64, rank: u32) -> u64 {
    job.wrapping_add(rank.into())
}

fn number(hash: [u8; 32]) -> u64 {
    u64::from_le_bytes(*hash.first_chunk().expect("32 bytes"))
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
