//! What the ranks of one host have in common, whichever transports they use: a memory file, doorbells, and
//! access to each other's memory.
//!
//! The file holds the roster, then each rank's [`Presence`], then the start-up board, then the mailboxes
//! of the shared-memory transport, then a heap for collectives and windows.

mod board;
mod cross_memory;
mod doorbell;
mod favour;
mod mapping;
mod meeting;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub(crate) use board::Notice;
pub use cross_memory::admit_descendants_of;
use doorbell::Bells;
pub(crate) use doorbell::Presence;
pub use doorbell::Sleeper;
use ferry_protocol::PeerId;
pub use mapping::Mapping;
pub(crate) use mapping::Shareable;
use mapping::{MemoryFile, whole_pages};
pub use meeting::{Password, is_same_user};

/// A rank's place among those of its host, in the order of their ids.
pub type Local = u16;

pub struct Host {
    file: MemoryFile,
    roster: Mapping,
    presences: Mapping,
    members: Vec<Member>,
    me: Local,
    bells: Bells,
    board_start: u64,
    mailboxes_start: u64,
    heap_start: u64,
    /// What a cross-memory read of this rank must find.
    _token: Box<u64>,
}

/// What a rank brings to its host's meeting.
pub struct Applicant<'a> {
    /// The same on all of a job's ranks, and on no other job's.
    pub name: &'a str,
    pub password: Password,
    pub peer: PeerId,
    pub job_size: u32,
    pub unexpected_budget: usize,
    pub uses_shm: bool,
}

struct Member {
    peer: PeerId,
    pid: libc::pid_t,
    token: u64,
    token_address: u64,
    unexpected_budget: usize,
    uses_shm: bool,
    /// The first processor that it may run on, and how many it may keep busy.
    processors: (u64, u64),
    reachable: OnceLock<bool>,
    favours: favour::Record,
}

/// The roster's first row holds the counters, and each later one a member.
#[repr(C, align(64))]
struct Row([AtomicU64; 8]);

// SAFETY: only atomics.
unsafe impl Shareable for Row {}

const MEMBER_COUNT: usize = 0;
const HEAP_USED: usize = 1;

impl Host {
    /// Finds the job's other ranks on this host. `fence` returns once every rank of the job has called it.
    pub fn join(applicant: &Applicant<'_>, fence: impl FnOnce()) -> io::Result<Self> {
        let (file, door) = match applicant.job_size {
            1 => (MemoryFile::create()?, None),
            _ => meeting::meet(applicant.name, applicant.password)?,
        };
        let bells = Bells::bind(applicant.name, applicant.peer)?;
        let token = Box::new(RandomState::new().hash_one(applicant.peer));
        let capacity = applicant.job_size.min(Local::MAX.into()) as usize;
        let roster = file.map(0, whole_pages((1 + capacity) * size_of::<Row>()))?;
        let (counters, rows) = roster.as_slice::<Row>()[..=capacity].split_first().expect("one row or more");
        let row = rows.get(counters.0[MEMBER_COUNT].fetch_add(1, Relaxed) as usize);
        let row =
            row.ok_or_else(|| io::Error::other(format!("more than {capacity} ranks are on this host")))?;
        row.write(applicant, &token, processors()?);

        fence();
        door.map_or(Ok(()), meeting::Door::close)?;

        let mut members: Vec<_> =
            rows[..counters.0[MEMBER_COUNT].load(Relaxed) as usize].iter().map(Row::read).collect();
        members.sort_unstable_by_key(|member| member.peer);
        let me = members.partition_point(|member| member.peer < applicant.peer) as Local;
        let presences = file.map(roster.size() as u64, whole_pages(members.len() * size_of::<Presence>()))?;
        let board_start = (roster.size() + presences.size()) as u64;
        let mailboxes_start = board_start + board::size(members.len()) as u64;
        let heap_start = mailboxes_start + whole_pages(crate::shm::mailboxes_size(members.len())) as u64;
        Ok(Self {
            file,
            roster,
            presences,
            members,
            me,
            bells,
            board_start,
            mailboxes_start,
            heap_start,
            _token: token,
        })
    }

    /// How many of the job's ranks are here.
    #[inline]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    #[inline]
    pub fn me(&self) -> Local {
        self.me
    }

    #[inline]
    pub fn peer(&self, local: Local) -> PeerId {
        self.members[usize::from(local)].peer
    }

    /// `None` for a rank on another host.
    #[inline]
    pub fn local(&self, peer: PeerId) -> Option<Local> {
        // A host's ranks are most often consecutive.
        let guess = peer.wrapping_sub(self.members[0].peer) as usize;
        if self.members.get(guess).is_some_and(|member| member.peer == peer) {
            return Some(guess as Local);
        }
        self.members.binary_search_by_key(&peer, |member| member.peer).ok().map(|at| at as Local)
    }

    pub fn least_unexpected_budget(&self) -> usize {
        self.members.iter().map(|member| member.unexpected_budget).min().unwrap_or(0)
    }

    pub(crate) fn all_agree_on_shm(&self) -> bool {
        self.members.iter().all(|member| member.uses_shm == self.members[0].uses_shm)
    }

    /// The most ranks here that take turns on one processor. All of them get the same answer.
    pub fn ranks_a_processor(&self) -> u32 {
        let mut shares: Vec<_> = self.members.iter().map(|member| member.processors).collect();
        shares.sort_unstable();
        let groups = shares.chunk_by(|one, other| one == other);
        groups.map(|sharers| (sharers.len() as u64).div_ceil(sharers[0].1) as u32).max().unwrap_or(1)
    }

    /// Sets aside `len` zeroed bytes that any rank here can [`map`](Self::map), and gives their offset.
    /// Offsets are never reused: 64 bits are plenty, and memory is taken and given back by the page.
    pub fn allocate(&self, len: usize) -> u64 {
        self.heap_start
            + self.roster.as_slice::<Row>()[0].0[HEAP_USED].fetch_add(block_size(len) as u64, Relaxed)
    }

    pub fn map(&self, offset: u64, len: usize) -> io::Result<Mapping> {
        self.file.map(offset, block_size(len))
    }

    /// Gives a block's memory back, once no rank will touch it again.
    pub fn free(&self, offset: u64, len: usize) -> io::Result<()> {
        self.file.discard(offset, block_size(len))
    }

    pub(crate) fn map_mailboxes(&self) -> io::Result<Mapping> {
        self.file
            .map(self.mailboxes_start, (self.heap_start - self.mailboxes_start) as usize)?
            .leave_out_of_dumps()
    }

    #[inline(always)]
    pub(crate) fn presence(&self, local: Local) -> &Presence {
        &self.presences.as_slice()[usize::from(local)]
    }
}

fn block_size(len: usize) -> usize {
    whole_pages(len.max(1))
}

/// The first processor that this rank may run on, and how many it may keep busy under its cgroup's quota.
fn processors() -> io::Result<(u64, u64)> {
    let first = crate::topology::allowed_cpus().next().unwrap_or(0);
    Ok((first as u64, std::thread::available_parallelism()?.get() as u64))
}

impl Row {
    fn write(&self, applicant: &Applicant<'_>, token: &u64, (first, count): (u64, u64)) {
        let (address, budget) = (std::ptr::from_ref(token) as u64, applicant.unexpected_budget as u64);
        let words = [
            applicant.peer.into(),
            std::process::id().into(),
            *token,
            address,
            budget,
            first,
            count,
            applicant.uses_shm.into(),
        ];
        self.0.iter().zip(words).for_each(|(cell, word)| cell.store(word, Release));
    }

    fn read(&self) -> Member {
        let [peer, pid, token, token_address, budget, first, count, shm] =
            self.0.each_ref().map(|cell| cell.load(Acquire));
        let (peer, pid, unexpected_budget) = (peer as PeerId, pid as libc::pid_t, budget as usize);
        let (processors, reachable) = ((first, count), OnceLock::new());
        Member {
            peer,
            pid,
            token,
            token_address,
            unexpected_budget,
            uses_shm: shm != 0,
            processors,
            reachable,
            favours: favour::Record::default(),
        }
    }
}
