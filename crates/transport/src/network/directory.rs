//! Who is where, and how each is reached.
//!
//! A host's lowest rank gathers the host's cards and publishes them as one record, under its own rank. The
//! lowest rank that no record so far has listed is the key of the next, so a walk from rank 0 finds them all.
//! That one rank does the walk, and leaves the result in shared memory for the others.

use std::io;

use ferry_bootstrap::{Bootstrap, JobKey, proof};
use ferry_protocol::PeerId;
use ferry_settings::Transport;
use serde::{Deserialize, Serialize};

use crate::codec::{decode, encode, garbled};
use crate::host::{Host, Notice};
use crate::machine::host_name;

/// What a network tells others so that they can reach one rank.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    /// What a host's ranks are likely to have alike, such as its addresses. Equal ones are published once.
    pub common: Vec<u8>,
    pub own: Vec<u8>,
}

/// All that a network needs in order to reach one peer.
pub struct Contact {
    pub card: Card,
    /// For messages only: hosts may be named alike.
    pub host_name: String,
    /// The secret that this rank and that peer both know.
    pub key: JobKey,
    /// See [`name_of`].
    pub name: u64,
    /// Equal for the peers of one host, and only for those.
    pub host: PeerId,
    pub is_host_mate: bool,
}

/// What one rank has published, without the parts of its cards that are its own.
pub(crate) struct Profile<'a> {
    pub rank: PeerId,
    pub host: PeerId,
    pub host_name: &'a str,
    /// Why it does not use its host's RDMA adapter.
    pub trouble: Option<&'a str>,
    commons: Vec<(u8, &'a [u8])>,
}

/// The peers that TCP may dial and accept: this job's ranks, or the known processes of other jobs.
pub trait Contacts: Send + Sync {
    fn contact(&self, peer: PeerId) -> Option<Contact>;
    fn peer_named(&self, name: u64) -> Option<PeerId>;
    fn count(&self) -> usize;
}

pub struct Directory {
    key: JobKey,
    ranks: u32,
    me: PeerId,
    /// The name of rank 0.
    first_name: u64,
    /// The job's least budget, then for each rank its host's lowest rank and where that host's record is,
    /// then the records.
    table: Notice,
}

#[derive(Serialize, Deserialize)]
struct Record<'a> {
    host_name: &'a str,
    least_budget: u64,
    #[serde(borrow)]
    commons: Vec<&'a [u8]>,
    ranks: Vec<(PeerId, Vec<Entry<'a>>)>,
}

#[derive(Serialize, Deserialize)]
struct Entry<'a> {
    transport: u8,
    common: usize,
    own: &'a [u8],
}

type Cards = Vec<(u8, Card)>;

const WORD: usize = size_of::<u64>();
/// In place of a transport, it marks the card whose common part is the rank's trouble.
const TROUBLE: u8 = u8::MAX;

impl Directory {
    /// Every rank of the job calls it, once.
    pub(crate) fn exchange(
        host: &Host,
        bootstrap: &dyn Bootstrap,
        cards: impl Iterator<Item = (Transport, Card)>,
        trouble: Option<String>,
    ) -> io::Result<Self> {
        let trouble = trouble.map(|text| (TROUBLE, Card { common: text.into(), own: Vec::new() }));
        let cards: Cards = cards.map(|(transport, card)| (transport as u8, card)).chain(trouble).collect();
        let board = host.board()?;
        let gathered = board.gather(&encode(&cards))?;
        if let Some(gathered) = &gathered {
            bootstrap.put(&key_of(bootstrap.rank()), &record_of(host, gathered)?);
        }
        bootstrap.fence();
        let table = gathered.map(|_| walk(bootstrap.size(), |first| bootstrap.get(&key_of(first), first)));
        let table = board.share(table.transpose()?.as_deref())?;
        Ok(Self {
            key: bootstrap.job_key(),
            ranks: bootstrap.size(),
            me: bootstrap.rank(),
            first_name: name_of(bootstrap, 0),
            table,
        })
    }

    /// `None` unless the peer exists and has that transport open. It parses a record, so keep the answer.
    pub fn contact(&self, peer: PeerId, transport: Transport) -> Option<Contact> {
        let record = (peer < self.ranks).then(|| self.record(peer))?;
        let (_, entries) = record.ranks.iter().find(|(rank, _)| *rank == peer)?;
        let entry = entries.iter().find(|entry| entry.transport == transport as u8)?;
        let card = Card { common: record.commons.get(entry.common)?.to_vec(), own: entry.own.to_vec() };
        let (name, is_host_mate) =
            (self.first_name + u64::from(peer), self.host_of(peer) == self.host_of(self.me));
        Some(Contact {
            card,
            host_name: record.host_name.into(),
            key: self.key,
            name,
            host: self.host_of(peer),
            is_host_mate,
        })
    }

    /// Those of each host in turn. A rank that is like the one before it is left out.
    pub(crate) fn profiles(&self) -> impl Iterator<Item = Profile<'_>> {
        (0..self.ranks).filter(|rank| self.host_of(*rank) == *rank).flat_map(|host| {
            let Record { host_name, commons, ranks, .. } = self.record(host);
            let profile = |(rank, entries): &(PeerId, Vec<Entry<'_>>)| {
                let commons: Vec<_> =
                    entries.iter().filter_map(|it| Some((it.transport, *commons.get(it.common)?))).collect();
                let trouble =
                    commons.iter().find(|it| it.0 == TROUBLE).and_then(|it| str::from_utf8(it.1).ok());
                Profile { rank: *rank, host, host_name, trouble, commons }
            };
            let mut profiles: Vec<_> = ranks.iter().map(profile).collect();
            profiles.dedup_by(|one, other| one.commons == other.commons);
            profiles
        })
    }

    /// The lowest rank on the peer's host.
    pub fn host_of(&self, peer: PeerId) -> PeerId {
        self.word(1 + peer as usize) as PeerId
    }

    pub fn host_name(&self, peer: PeerId) -> &str {
        self.record(peer).host_name
    }

    pub fn least_unexpected_budget(&self) -> usize {
        self.word(0) as usize
    }

    fn record(&self, peer: PeerId) -> Record<'_> {
        let start = (self.word(1 + peer as usize) >> 32) as usize;
        decode(&self.table[start..]).expect("the walk has read it")
    }

    fn word(&self, index: usize) -> u64 {
        u64::from_ne_bytes(self.table.as_chunks::<WORD>().0[index])
    }
}

impl<'a> Profile<'a> {
    /// `None` unless it has that transport open.
    pub fn common(&self, transport: Transport) -> Option<&'a [u8]> {
        self.commons.iter().find(|it| it.0 == transport as u8).map(|it| it.1)
    }
}

impl Contacts for Directory {
    fn contact(&self, peer: PeerId) -> Option<Contact> {
        self.contact(peer, Transport::Tcp)
    }

    fn peer_named(&self, name: u64) -> Option<PeerId> {
        PeerId::try_from(name.wrapping_sub(self.first_name)).ok().filter(|rank| *rank < self.ranks)
    }

    fn count(&self) -> usize {
        self.ranks as usize
    }
}

/// What a rank calls itself on the wire: a tag for its job, then its rank. Unlike a peer id, it means the same
/// to the ranks of every job.
pub(crate) fn name_of(bootstrap: &dyn Bootstrap, rank: PeerId) -> u64 {
    proof::derive_number(&bootstrap.job_key(), bootstrap.job_name().as_bytes()) << 32 | u64::from(rank)
}

fn key_of(first: PeerId) -> String {
    format!("ferry-host-{first}")
}

fn record_of(host: &Host, gathered: &[Vec<u8>]) -> io::Result<Vec<u8>> {
    let gathered: Vec<Cards> = gathered.iter().map(|bytes| decode(bytes)).collect::<io::Result<_>>()?;
    let mut commons: Vec<&[u8]> = gathered.iter().flatten().map(|(_, card)| &card.common[..]).collect();
    commons.sort_unstable();
    commons.dedup();
    let ranks = gathered.iter().zip(0..).map(|(cards, local)| {
        let entries = cards.iter().map(|(transport, card)| {
            let common = commons.partition_point(|common| **common < card.common[..]);
            Entry { transport: *transport, common, own: &card.own }
        });
        (host.peer(local), entries.collect())
    });
    let (ranks, least_budget) = (ranks.collect(), host.least_unexpected_budget() as u64);
    Ok(encode(&Record { host_name: &host_name(), least_budget, commons, ranks }))
}

/// Builds the table from each host's record, which `fetch` gives by the host's lowest rank.
fn walk(ranks: u32, mut fetch: impl FnMut(PeerId) -> Vec<u8>) -> io::Result<Vec<u8>> {
    let (mut places, mut records, mut least_budget) = (vec![None; ranks as usize], Vec::new(), u64::MAX);
    for first in 0..ranks {
        if places[first as usize].is_some() {
            continue;
        }
        let bytes = fetch(first);
        let record: Record<'_> = decode(&bytes)?;
        let start = u32::try_from((1 + places.len()) * WORD + records.len()).map_err(|_| garbled())?;
        for (rank, _) in &record.ranks {
            let place = places.get_mut(*rank as usize).filter(|place| place.is_none()).ok_or_else(garbled)?;
            *place = Some(u64::from(start) << 32 | u64::from(first));
        }
        least_budget = least_budget.min(record.least_budget);
        records.extend(bytes);
    }
    let places: Vec<u64> = places.into_iter().collect::<Option<_>>().ok_or_else(garbled)?;
    Ok([least_budget].into_iter().chain(places).flat_map(u64::to_ne_bytes).chain(records).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(ranks: &[PeerId], least_budget: u64) -> Vec<u8> {
        let ranks = ranks.iter().map(|rank| (*rank, vec![Entry { transport: 1, common: 0, own: b"port" }]));
        encode(&Record { host_name: "h", least_budget, commons: vec![b"addresses"], ranks: ranks.collect() })
    }

    #[test]
    fn the_walk_asks_once_for_each_host_however_ranks_are_dealt() {
        let (hosts, mut asked) = ([&[0, 3, 4][..], &[1, 5], &[2]], Vec::new());
        let table = walk(6, |first| {
            asked.push(first);
            record(hosts[first as usize], [9, 7, 8][first as usize])
        });
        let words: Vec<_> =
            table.unwrap().as_chunks().0[..7].iter().map(|word| u64::from_ne_bytes(*word) as u32).collect();
        assert_eq!(asked, [0, 1, 2]);
        assert_eq!(words, [7, 0, 1, 2, 0, 0, 1]);
    }

    #[test]
    fn a_damaged_record_is_refused_unless_it_still_lists_each_rank_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut bytes = record(&[0, 1, 2], 5);
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            let listed =
                decode::<Record<'_>>(&bytes).map(|it| it.ranks.iter().map(|rank| rank.0).collect::<Vec<_>>());
            assert_eq!(walk(3, |_| bytes.clone()).is_ok(), listed.is_ok_and(|ranks| ranks == [0, 1, 2]));
        }
    }
}
