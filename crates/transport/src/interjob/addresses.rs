//! The processes of other jobs that a rank has been told of. They get the peer ids after its own job's ranks.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard};

use ferry_bootstrap::seal::{Public, Seal};
use ferry_bootstrap::{Bootstrap, JobKey, proof};
use ferry_protocol::PeerId;
use serde::{Deserialize, Serialize};

use crate::machine::{host_name, machine};
use crate::network::{Card, Contact, Contacts};

/// A process's endpoint address: all that it takes to connect to it. It holds no secret, so it may travel in the
/// clear. Two processes that have each other's compute a key of their own from them, by X25519.
#[derive(Clone, Serialize, Deserialize)]
pub struct EndpointAddress {
    job: u64,
    rank: u32,
    /// The lowest rank of its job that it can share memory with.
    host: u32,
    machine: u64,
    host_name: String,
    public_key: Public,
    /// For callers on its machine, and then for others, if it listens for them.
    cards: Vec<Card>,
}

/// A process's *name* means the same in every job, unlike its peer id. It is its job's random number plus its rank.
pub struct Register {
    job: u64,
    rank: u32,
    ranks: u32,
    host: u32,
    secret_key: Seal,
    /// Computed on first use, since most jobs meet no other.
    public_key: OnceLock<Public>,
    known: RwLock<Known>,
    /// Read-locked by each [`pin`](Self::pin).
    pins: RwLock<()>,
}

#[derive(Default)]
struct Known {
    /// Each with the first peer that was heard of on its host.
    addresses: BTreeMap<PeerId, (EndpointAddress, PeerId)>,
    /// How many have ever been admitted. Peer ids are never reused, since a group may outlive its members.
    admitted: u32,
    by_name: BTreeMap<u64, PeerId>,
    by_host: BTreeMap<u64, PeerId>,
}

impl Register {
    /// `host` is the lowest rank that this one can share memory with.
    pub fn new(bootstrap: &dyn Bootstrap, host: u32) -> Self {
        Self::of_rank(&bootstrap.job_key(), bootstrap.job_name(), bootstrap.rank(), bootstrap.size(), host)
    }

    fn of_rank(key: &JobKey, job_name: &str, rank: u32, ranks: u32, host: u32) -> Self {
        let job = proof::derive_number(key, format!("number of {job_name}").as_bytes());
        let secret_key = Seal::new(proof::derive(key, format!("secret key {rank} of {job_name}").as_bytes()));
        Self {
            job,
            rank,
            ranks,
            host,
            secret_key,
            public_key: OnceLock::new(),
            known: RwLock::default(),
            pins: RwLock::default(),
        }
    }

    #[inline]
    pub fn is_foreign(&self, peer: PeerId) -> bool {
        peer >= self.ranks
    }

    /// Gives the holder's peer id, which it keeps for good. It may be one of this job's own ranks.
    pub fn admit(&self, address: EndpointAddress) -> PeerId {
        if address.job == self.job && address.rank < self.ranks {
            return address.rank;
        }
        let known = &mut *self.known.write().unwrap_or_else(PoisonError::into_inner);
        let next = self.ranks + known.admitted;
        match known.by_name.entry(name(address.job, address.rank)) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                let host = *known.by_host.entry(name(address.job, address.host)).or_insert(next);
                known.addresses.insert(next, (address, host));
                known.admitted += 1;
                *entry.insert(next)
            }
        }
    }

    /// Keeps [`unpinned_jobs`](Self::unpinned_jobs) from giving any, while new peers are not yet in a communicator.
    pub fn pin(&self) -> impl Sized {
        self.pins.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// The peers of each other job, and a guard that holds off pins. `None` while there is a pin.
    pub fn unpinned_jobs(&self) -> Option<(Vec<Vec<PeerId>>, impl Sized)> {
        let (guard, mut jobs) = (self.pins.try_write().ok()?, BTreeMap::<u64, Vec<PeerId>>::new());
        for (peer, (address, _)) in &self.known().addresses {
            jobs.entry(address.job).or_default().push(*peer);
        }
        Some((jobs.into_values().collect(), guard))
    }

    /// Drops the address of a process whose job has ended.
    pub(super) fn forget(&self, peer: PeerId) {
        let known = &mut *self.known.write().unwrap_or_else(PoisonError::into_inner);
        if let Some((address, _)) = known.addresses.remove(&peer) {
            known.by_name.remove(&name(address.job, address.rank));
            known.by_host.remove(&name(address.job, address.host));
        }
    }

    pub fn knows_any(&self) -> bool {
        !self.known().addresses.is_empty()
    }

    /// The number of a peer's job, and its rank there.
    pub fn origin(&self, peer: PeerId) -> (u64, u32) {
        self.read(peer, |address, _| (address.job, address.rank)).unwrap_or((self.job, peer))
    }

    pub fn name_of(&self, peer: PeerId) -> u64 {
        let (job, rank) = self.origin(peer);
        name(job, rank)
    }

    /// The peer with this name, unless it is of another job and has not been admitted.
    pub fn peer_of(&self, name: u64) -> Option<PeerId> {
        let rank = u32::try_from(name.wrapping_sub(self.job)).ok().filter(|rank| *rank < self.ranks);
        rank.or_else(|| self.peer_named(name))
    }

    /// `None` for this job's own ranks. Otherwise it is equal for the peers that can share memory with each other.
    pub fn host_of(&self, peer: PeerId) -> Option<PeerId> {
        self.is_foreign(peer).then(|| self.read(peer, |_, host| host).unwrap_or(peer))
    }

    /// Whether a peer of another job is on this machine. One that has been forgotten is, so that a send to it fails.
    pub fn is_on_this_machine(&self, peer: PeerId) -> bool {
        self.read(peer, |address, _| address.machine == machine()).unwrap_or(self.is_foreign(peer))
    }

    pub(super) fn own_name(&self) -> u64 {
        name(self.job, self.rank)
    }

    pub(super) fn own_address(&self, cards: Vec<Card>) -> EndpointAddress {
        let (&Self { job, rank, host, .. }, public_key) = (self, *self.public_key());
        EndpointAddress { job, rank, host, machine: machine(), host_name: host_name(), public_key, cards }
    }

    fn public_key(&self) -> &Public {
        self.public_key.get_or_init(|| self.secret_key.public())
    }

    fn read<T>(&self, peer: PeerId, read: impl FnOnce(&EndpointAddress, PeerId) -> T) -> Option<T> {
        if !self.is_foreign(peer) {
            return None;
        }
        self.known().addresses.get(&peer).map(|(address, host)| read(address, *host))
    }

    fn known(&self) -> RwLockReadGuard<'_, Known> {
        self.known.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Contacts for Register {
    fn contact(&self, peer: PeerId) -> Option<Contact> {
        self.read(peer, |address, host| {
            let is_host_mate = address.machine == machine();
            Some(Contact {
                card: address.cards.get(usize::from(!is_host_mate))?.clone(),
                host_name: address.host_name.clone(),
                key: self.secret_key.shared_key(address.public_key),
                name: name(address.job, address.rank),
                host,
                is_host_mate,
            })
        })?
    }

    fn peer_named(&self, name: u64) -> Option<PeerId> {
        self.known().by_name.get(&name).copied()
    }

    fn count(&self) -> usize {
        self.known().addresses.len()
    }
}

fn name(job: u64, rank: u32) -> u64 {
    job.wrapping_add(rank.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::encode;

    fn process(job: u8) -> Register {
        Register::of_rank(&[job; 32], "job", 0, 1, 0)
    }

    fn key_with(own: &Register, theirs: &Register) -> JobKey {
        own.contact(own.admit(theirs.own_address(vec![Card::default()]))).unwrap().key
    }

    #[test]
    fn two_processes_agree_on_a_key_that_their_addresses_do_not_give_away() {
        let [first, second] = [1, 2].map(process);
        let key = key_with(&first, &second);
        assert_eq!(key, key_with(&second, &first));
        // It has read both addresses, and poses as the first.
        let eavesdropper =
            Register { job: first.job, public_key: (*first.public_key()).into(), ..process(3) };
        assert_eq!(encode(&eavesdropper.own_address(Vec::new())), encode(&first.own_address(Vec::new())));
        assert_ne!(key_with(&eavesdropper, &second), key);
    }
}
