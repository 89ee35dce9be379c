//! The ranks of a host: how they find each other, and where things lie in their memory file.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use ferry_protocol::PeerId;

use super::assist::{AssistRecord, AssistSlot};
use super::bells::Bells;
use super::mapping::{Mapping, MemoryFile, Shareable, whole_pages};
use super::presence::Presence;
use super::segment_server::{self, Password, SegmentServer};
use super::sleep_flags::{FenceCount, Membarrier, register_for_barriers};
use super::turns::{PROCESSORS, Turns};

/// A rank's place among those of its host, in the order of their ids.
pub type Local = u16;

/// The bytes of a spare block for small segments, which is a multiple of any page size, and of one rank's blocks.
pub(super) const SPARE_BYTES: usize = 64 << 10;
pub(super) const SPARES_SIZE: usize = 4 * SPARE_BYTES;

/// What each rank adds to the memory that collectives go through. It is a multiple of any page size.
pub const STAGING_BYTES: usize = 6 << 20;

/// This rank's view of its host.
pub struct Host {
    pub(super) file: Arc<MemoryFile>,
    roster: Mapping,
    presences: Mapping,
    assists: Mapping,
    pub(super) turns: Mapping,
    pub(super) spares: Arc<Mapping>,
    pub(super) spares_start: u64,
    pub(super) members: Vec<Member>,
    pub(super) me: Local,
    pub(crate) barrier: Membarrier,
    pub(super) bells: Bells,
    pub(super) board_start: u64,
    mailboxes_start: u64,
    /// Set by the mapping of the mailboxes, or by the first segment of a rank that has none.
    heap_start: OnceLock<u64>,
    /// Set by the mapping of the mailboxes.
    staging_start: OnceLock<u64>,
    /// What a CMA read of this rank must find.
    _token: Box<u64>,
}

/// What a rank tells the others of its host as it joins them.
pub struct Applicant<'a> {
    /// The same on all of a job's ranks, and on no other job's.
    pub name: &'a str,
    pub password: Password,
    pub peer: PeerId,
    pub job_size: u32,
    pub unexpected_budget: usize,
    pub uses_shm: bool,
}

/// What this rank knows of another on its host.
pub(super) struct Member {
    peer: PeerId,
    pub pid: libc::pid_t,
    pub token: u64,
    pub token_address: u64,
    unexpected_budget: usize,
    uses_shm: bool,
    takes_barriers: bool,
    /// The first processor that it may run on, and how many it may keep busy.
    processors: (u64, u64),
    /// Whether CMA works with it.
    pub reachable: OnceLock<bool>,
    pub assists: AssistRecord,
    pub fences: FenceCount,
}

/// The roster's first row holds the counters, and each later one a member.
#[repr(C, align(64))]
struct Row([AtomicU64; 8]);

// SAFETY: only atomics.
unsafe impl Shareable for Row {}

const MEMBER_COUNT: usize = 0;
const HEAP_USED: usize = 1;

/// The start-up board has an entry of this size for each rank, and one more.
pub(super) const BOARD_ENTRY: usize = 32;

impl Host {
    /// Finds the job's other ranks on this host. `fence` returns once every rank of the job has called it.
    pub fn join(applicant: &Applicant<'_>, fence: impl FnOnce()) -> io::Result<Self> {
        let takes_barriers = applicant.job_size > 1 && register_for_barriers();
        let (file, server) = match applicant.job_size {
            1 => (MemoryFile::create()?, None),
            _ => segment_server::serve_or_fetch(applicant.name, applicant.password)?,
        };
        let token = Box::new(RandomState::new().hash_one(applicant.peer));
        let bells = Bells::bind(applicant.name, (applicant.peer, *token))?;
        let capacity = applicant.job_size.min(Local::MAX.into()) as usize;
        let roster = file.map(0, whole_pages((1 + capacity) * size_of::<Row>()))?;
        let (counters, rows) = roster.as_slice::<Row>()[..=capacity].split_first().expect("one row or more");
        let row = rows.get(counters.0[MEMBER_COUNT].fetch_add(1, Relaxed) as usize);
        let row =
            row.ok_or_else(|| io::Error::other(format!("more than {capacity} ranks are on this host")))?;
        row.write(applicant, &token, processors()?, takes_barriers);

        fence();
        server.map_or(Ok(()), SegmentServer::close)?;

        let mut members: Vec<_> =
            rows[..counters.0[MEMBER_COUNT].load(Relaxed) as usize].iter().map(Row::read).collect();
        members.sort_unstable_by_key(|member| member.peer);
        let me = members.partition_point(|member| member.peer < applicant.peer) as Local;
        let presences = file.map(roster.size() as u64, whole_pages(members.len() * size_of::<Presence>()))?;
        let assists_start = (roster.size() + presences.size()) as u64;
        let assists = file.map(assists_start, whole_pages(members.len() * size_of::<AssistSlot>()))?;
        let turns =
            file.map(assists_start + assists.size() as u64, whole_pages(PROCESSORS * size_of::<Turns>()))?;
        let spares_start = assists_start + (assists.size() + turns.size()) as u64;
        let spares = Arc::new(file.map(spares_start, members.len() * SPARES_SIZE)?.leave_out_of_dumps()?);
        let board_start = spares_start + spares.size() as u64;
        let mailboxes_start = board_start + board_size(members.len()) as u64;
        let barrier = Membarrier(members.iter().all(|member| member.takes_barriers));
        presences.as_slice::<Presence>()[usize::from(me)].sleepers.relax(&barrier);
        Ok(Self {
            file: file.into(),
            barrier,
            roster,
            presences,
            assists,
            turns,
            spares,
            spares_start,
            members,
            me,
            bells,
            board_start,
            mailboxes_start,
            heap_start: OnceLock::new(),
            staging_start: OnceLock::new(),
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

    /// The lowest processor that a rank may run on.
    pub(crate) fn first_processor(&self, local: Local) -> usize {
        self.members[usize::from(local)].processors.0 as usize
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

    /// Sets aside whole pages of the heap, and gives their offset. Offsets are never reused: 64 bits are plenty, and
    /// memory is taken and given back by the page.
    pub(super) fn reserve_heap(&self, len: usize) -> u64 {
        let used = self.roster.as_slice::<Row>()[0].0[HEAP_USED].fetch_add(len as u64, Relaxed);
        self.heap_start.get_or_init(|| self.mailboxes_start) + used
    }

    /// Maps the mailboxes, which lie before the heap. Every rank gives the same length, before it makes a segment.
    pub(crate) fn map_mailboxes(&self, lens: [usize; 2]) -> io::Result<[Mapping; 2]> {
        let [first, second] = lens.map(whole_pages);
        let staging_start =
            *self.staging_start.get_or_init(|| self.mailboxes_start + (first + second) as u64);
        let end = staging_start + (self.size() * STAGING_BYTES) as u64;
        assert_eq!(*self.heap_start.get_or_init(|| end), end, "the mailboxes are mapped before any segment");
        let map = |start, len| self.file.map(start, len)?.leave_out_of_dumps();
        // The far one first, so that a limit which is too low is reported with all that is needed.
        let far = map(self.mailboxes_start + first as u64, second)?;
        Ok([map(self.mailboxes_start, first)?, far])
    }

    /// Maps [`STAGING_BYTES`] for each rank, which last as long as the job. Only a host with mailboxes has them.
    pub fn map_staging(&self) -> io::Result<Mapping> {
        let start = self.staging_start.get().ok_or(io::ErrorKind::Unsupported)?;
        self.file.map(*start, self.size() * STAGING_BYTES)?.leave_out_of_dumps()
    }

    #[inline(always)]
    pub(crate) fn presence(&self, local: Local) -> &Presence {
        &self.presences.as_slice()[usize::from(local)]
    }

    #[inline(always)]
    pub(super) fn assist_slot(&self, local: Local) -> &AssistSlot {
        &self.assists.as_slice()[usize::from(local)]
    }
}

pub(super) fn board_size(ranks: usize) -> usize {
    whole_pages((ranks + 1) * BOARD_ENTRY)
}

/// The first processor that this rank may run on, and how many it may keep busy under its cgroup's quota.
fn processors() -> io::Result<(u64, u64)> {
    let first = crate::topology::allowed_cpus().next().unwrap_or(0);
    Ok((first as u64, std::thread::available_parallelism()?.get() as u64))
}

impl Row {
    fn write(
        &self,
        applicant: &Applicant<'_>,
        token: &u64,
        (first, count): (u64, u64),
        takes_barriers: bool,
    ) {
        let (address, budget) = (std::ptr::from_ref(token) as u64, applicant.unexpected_budget as u64);
        let words = [
            applicant.peer.into(),
            std::process::id().into(),
            *token,
            address,
            budget,
            first,
            count,
            u64::from(applicant.uses_shm) | u64::from(takes_barriers) << 1,
        ];
        self.0.iter().zip(words).for_each(|(cell, word)| cell.store(word, Release));
    }

    fn read(&self) -> Member {
        let [peer, pid, token, token_address, budget, first, count, switches] =
            self.0.each_ref().map(|cell| cell.load(Acquire));
        let (peer, pid, unexpected_budget) = (peer as PeerId, pid as libc::pid_t, budget as usize);
        let (processors, reachable) = ((first, count), OnceLock::new());
        Member {
            peer,
            pid,
            token,
            token_address,
            unexpected_budget,
            uses_shm: switches & 1 != 0,
            takes_barriers: switches & 2 != 0,
            processors,
            reachable,
            assists: AssistRecord::default(),
            fences: FenceCount::default(),
        }
    }
}
