//! The target's side: a task that takes the origins' notices, on whichever thread makes progress.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ferry_bootstrap::frame;
use ferry_datatype::Region;
use ferry_protocol::ONE_SIDED_TAGS;
use serde::{Deserialize, Serialize};

use super::{AccessKind, Assertions};
use crate::diagnosis::size;
use crate::strict::ranges::Ranges;
use crate::strict::{CallSite, Mistake, Strict};
use crate::{Comm, PeerId, Result, Source, Status};

/// In the window's own context, clear of the tags of its protocol.
pub(super) const NOTICE_TAG: u32 = ONE_SIDED_TAGS | 0xff;

/// What a rank tells a target, with the call that does so. Those from `Fence` on come only from the target itself.
#[derive(Serialize, Deserialize)]
pub(super) enum Notice {
    /// The runs count bytes from the displacement, and wrap.
    Access {
        class: Class,
        displacement: i64,
        runs: Vec<(usize, usize)>,
    },
    /// The origin's accesses are about to be complete, or only those that fetch.
    Flush {
        is_local: bool,
    },
    Locked {
        is_exclusive: bool,
        no_check: bool,
    },
    Unlocking,
    Starting {
        no_check: bool,
    },
    Fence(Assertions),
    Posting(Assertions, Vec<u32>),
    Waited,
    /// The call asserts `MPI_MODE_NOSTORE`, but the memory has changed since this one.
    Changed(CallSite),
    Stop,
}

/// All that decides whether two accesses to the same bytes conflict.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Class {
    pub kind: AccessKind,
    pub is_passive: bool,
    pub is_awaited: bool,
}

pub(super) struct Target {
    comm: Comm,
    unit: usize,
    /// The bytes of the accesses that are not complete, by origin.
    open: BTreeMap<u32, BTreeMap<Class, Ranges<Arc<CallSite>>>>,
    /// By origin: whether it is exclusive, whether it is unchecked, and the call.
    locks: BTreeMap<u32, (bool, bool, CallSite)>,
    /// By origin, the post or the start that came before its counterpart, and whether it is unchecked.
    posts: BTreeMap<u32, (bool, CallSite)>,
    starts: BTreeMap<u32, (bool, CallSite)>,
    /// The call that has promised that no one writes in this epoch.
    no_put: Option<CallSite>,
    /// The count of writes to this rank's windows at the end of the last epoch.
    writes_before: u64,
}

impl Class {
    /// Whether a later access conflicts with this one.
    ///
    /// Under locks a rank may poll what another writes, and act on it before that one has flushed. So between two origins
    /// there, only two puts count.
    fn conflicts(self, later: Self, is_same_origin: bool) -> bool {
        let clashes = match (self.kind, later.kind) {
            (one, other) if !one.writes() && !other.writes() => false,
            (AccessKind::Update { element: one, .. }, AccessKind::Update { element: other, .. }) => {
                one != other
            }
            _ => true,
        };
        let are_puts = self.kind == AccessKind::Put && later.kind == AccessKind::Put;
        clashes && if is_same_origin { !self.is_awaited } else { are_puts || !later.is_passive }
    }
}

impl Target {
    pub fn new(comm: Comm, unit: usize) -> Self {
        let (open, locks, posts, starts) = Default::default();
        Self { comm, unit, open, locks, posts, starts, no_put: None, writes_before: 0 }
    }

    /// Runs until it is stopped, or the window's context fails.
    pub async fn listen(mut self) -> Result<Status> {
        let runtime = self.comm.runtime().clone();
        loop {
            let probe = self.comm.channel().post_mprobe(None, Some(NOTICE_TAG));
            let (found, message) = (runtime.ending(probe).await.status, runtime.probed_by(probe));
            runtime.free(probe)?;
            let (Source::Rank(origin), Some(message)) = (found.source, message) else {
                return Ok(Status::EMPTY);
            };
            let mut bytes = vec![0; found.len];
            // SAFETY: the receive ends before the vector is used or dropped.
            let space = unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) };
            let receive = runtime.receive_message(message, space)?;
            runtime.completing(receive).await;
            match frame::decode(&mut &bytes[..]) {
                Ok(Some((_, Notice::Stop))) => return Ok(Status::EMPTY),
                Ok(Some((site, notice))) => self.take(origin, site, notice),
                // Its origin has failed.
                _ => {}
            }
        }
    }

    fn take(&mut self, origin: u32, site: CallSite, notice: Notice) {
        match notice {
            Notice::Access { class, displacement, runs } => {
                let base = (displacement as usize).wrapping_mul(self.unit);
                let starts = runs.into_iter().map(|(start, len)| (base.wrapping_add(start), len));
                let runs = starts.map(|(start, len)| start..start.saturating_add(len));
                self.access(origin, site, class, runs.filter(|run| !run.is_empty()).collect());
            }
            Notice::Flush { is_local } => {
                let classes = self.open.entry(origin).or_default();
                classes.retain(|class, _| is_local && !class.kind.fetches());
            }
            Notice::Locked { is_exclusive, no_check } => self.lock(origin, (is_exclusive, no_check, site)),
            Notice::Unlocking => {
                self.locks.remove(&origin);
                self.open.remove(&origin);
            }
            Notice::Starting { no_check } => self.start(origin, (no_check, site)),
            Notice::Fence(assertions) => {
                self.end_epoch();
                self.no_put = assertions.no_put.then_some(site);
            }
            Notice::Posting(assertions, origins) => {
                for origin in origins {
                    self.posts.insert(origin, (assertions.no_check, site.clone()));
                    self.match_post(origin);
                }
                self.no_put = assertions.no_put.then_some(site);
            }
            Notice::Waited => self.end_epoch(),
            Notice::Changed(since) if self.writes() == self.writes_before => {
                let mistake = false_assertion().row(self.own(), &since, "was the last synchronisation");
                let part = "asserts MPI_MODE_NOSTORE, but the rank has changed its window since";
                self.strict().report(mistake.row(self.own(), &site, part));
            }
            Notice::Changed(_) | Notice::Stop => {}
        }
    }

    fn access(&mut self, origin: u32, site: CallSite, class: Class, runs: Vec<Range<usize>>) {
        if class.kind.writes() {
            self.strict().state().window_writes.fetch_add(1, Relaxed);
            if let Some(promise) = self.no_put.as_ref().filter(|_| !class.is_passive) {
                let mistake = false_assertion().row(self.own(), promise, "asserts MPI_MODE_NOPUT");
                self.strict().report(mistake.row(self.peer(origin), &site, "writes that rank's window"));
            }
        }
        let all =
            self.open.iter().flat_map(|(rank, classes)| classes.iter().map(move |it| (*rank, it.0, it.1)));
        let conflict = all.filter(|(rank, other, _)| other.conflicts(class, *rank == origin)).find_map(
            |(rank, other, bytes)| {
                runs.iter().find_map(|run| bytes.find(run)).map(|found| (rank, other, found))
            },
        );
        if let Some((rank, other, (bytes, earlier))) = conflict {
            let mistake = Mistake::new(
                "two one-sided accesses conflict in one epoch",
                "put a fence, flush or unlock between them, or use the accumulating calls, with one type of element",
            );
            let (verb, len, start, target) = (other.kind.verb(), size(bytes.len()), bytes.start, self.own());
            let part = format!("{verb} {len} at offset {start} of rank {target}");
            let mistake = mistake.row(self.peer(rank), earlier, part);
            let part = format!("{} the same bytes", class.kind.verb());
            self.strict().report(mistake.row(self.peer(origin), &site, part));
        }
        let (bytes, site) = (self.open.entry(origin).or_default().entry(class).or_default(), Arc::new(site));
        runs.into_iter().for_each(|run| bytes.insert(run, site.clone()));
    }

    fn lock(&mut self, origin: u32, lock: (bool, bool, CallSite)) {
        let conflict = self.locks.iter().find(|(_, other)| (lock.0 || other.0) && (lock.1 || other.1));
        if let Some((rank, other)) = conflict {
            let part = |(is_exclusive, no_check, _): &(bool, bool, CallSite)| {
                let kind = if *is_exclusive { "an exclusive" } else { "a shared" };
                let assertion = if *no_check { ", and asserts MPI_MODE_NOCHECK" } else { "" };
                format!("holds {kind} lock on rank {}{assertion}", self.own())
            };
            let mistake = false_assertion().row(self.peer(*rank), &other.2, part(other));
            self.strict().report(mistake.row(self.peer(origin), &lock.2, part(&lock)));
        }
        self.locks.insert(origin, lock);
    }

    fn start(&mut self, origin: u32, start: (bool, CallSite)) {
        if start.0 && !self.posts.contains_key(&origin) {
            let part =
                format!("asserts MPI_MODE_NOCHECK, but rank {} has not called MPI_Win_post", self.own());
            self.strict().report(false_assertion().row(self.peer(origin), &start.1, part));
        }
        self.starts.insert(origin, start);
        self.match_post(origin);
    }

    fn match_post(&mut self, origin: u32) {
        let (Some(post), Some(start)) = (self.posts.get(&origin), self.starts.get(&origin)) else { return };
        if post.0 != start.0 {
            let part = |no_check| if no_check { "asserts MPI_MODE_NOCHECK" } else { "must assert it too" };
            let mut rows = [(self.own(), post), (self.peer(origin), start)];
            rows.sort_by_key(|(_, (no_check, _))| !no_check);
            let mistake =
                rows.iter().fold(false_assertion(), |all, (rank, it)| all.row(*rank, &it.1, part(it.0)));
            self.strict().report(mistake);
        }
        self.posts.remove(&origin);
        self.starts.remove(&origin);
    }

    fn end_epoch(&mut self) {
        self.open.clear();
        (self.no_put, self.writes_before) = (None, self.writes());
    }

    fn writes(&self) -> u64 {
        self.strict().state().window_writes.load(Relaxed)
    }

    fn strict(&self) -> Strict<'_> {
        self.comm.runtime().strict()
    }

    fn peer(&self, rank: u32) -> PeerId {
        self.comm.group().peer(rank)
    }

    fn own(&self) -> PeerId {
        self.comm.runtime().rank()
    }
}

pub(super) fn false_assertion() -> Mistake {
    Mistake::new("an assertion on a window is false", "pass 0 in its place, or keep its promise")
}
