//! The origin's side. A front calls it around each of its calls on a window.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use ferry_bootstrap::frame;
use ferry_datatype::{Datatype, Region};

use super::target::{Class, NOTICE_TAG, Notice, Target, false_assertion};
use super::{Access, AccessKind, Assertions};
use crate::guard::guard;
use crate::strict::loans::LoanId;
use crate::strict::memory::careful_checksum;
use crate::strict::ranges::{overlap, runs};
use crate::strict::signature::Signature;
use crate::strict::{Buffers, CallSite, Mistake, Strict, Transfer};
use crate::window::{Flavor, Place, Window};
use crate::{Comm, Group, PeerId, Request, Result, Runner, SendMode};

/// A larger window gets checksums only once the program has asserted `MPI_MODE_NOSTORE` on it.
const ALWAYS_SUMMED: usize = 1 << 20;

pub struct WindowChecks {
    comm: Comm,
    listener: Request,
    /// The address and size of the rank's part, if only the rank itself can store to it.
    memory: Option<(usize, usize)>,
    epochs: Mutex<Epochs>,
    /// Held from a change to [`Epochs::open`] until its notice is taken, so that targets see threads' accesses and
    /// flushes in the same order.
    telling: Mutex<()>,
}

#[derive(Default)]
struct Epochs {
    /// The targets that know of a lock of this rank's.
    locked: BTreeSet<u32>,
    /// The call, and whether it is unchecked.
    lock_all: Option<(CallSite, bool)>,
    is_started: bool,
    is_exposed: bool,
    /// By target, the buffers of the accesses that it takes to be open.
    open: BTreeMap<u32, Vec<LoanId>>,
    /// The first since the last fence, if that opened its epoch.
    first_access: Option<CallSite>,
    /// A fence with `MPI_MODE_NOSUCCEED` that no other synchronisation has followed.
    last_fence: Option<CallSite>,
    /// The last synchronisation, if it ended an epoch, and the memory's checksum then.
    checksum: Option<(CallSite, u64)>,
    has_asserted_no_store: bool,
}

impl WindowChecks {
    /// Under `--strict`, starts to check a new window. With `is_stored_to`, the program has its part's address.
    pub fn attach(window: &Window, is_stored_to: bool) -> Option<Arc<Self>> {
        window.comm().is_strict().then_some(())?;
        let (comm, part) = (window.comm().clone(), window.part(window.comm().rank()));
        let is_private = is_stored_to && matches!(window.flavor(), Flavor::Created | Flavor::Allocated);
        let listen = Target::new(comm.clone(), part.unit).listen();
        let listener = comm.runtime().spawn(comm.context(), Runner::Any, listen);
        let memory = is_private.then_some((part.base.expose_provenance(), part.size));
        let (epochs, telling) = Default::default();
        let checks = Arc::new(Self { comm, listener, memory, epochs, telling });
        guard(&checks.strict().state().windows).insert(checks.comm.context(), checks.clone());
        Some(checks)
    }

    pub fn of(window: &Window) -> Option<Arc<Self>> {
        guard(&window.comm().runtime().strict().state().windows).get(&window.comm().context()).cloned()
    }

    /// Stops checking a window that has [ended](Window::end), if it is checked.
    pub fn detach(window: &Window) {
        let runtime = window.comm().runtime();
        let Some(checks) = guard(&runtime.strict().state().windows).remove(&window.comm().context()) else {
            return;
        };
        checks.end_loans(None);
        checks.tell_self(&CallSite::here(), &Notice::Stop);
        // It has already ended if the context has failed.
        let _ = runtime.wait(checks.listener);
    }

    /// Checks a put's or a get's type signatures, before it is made.
    pub fn check_types(&self, access: &Access<'_>, origin: &Datatype) {
        let [ours, theirs] = [origin, access.place.datatype].map(Signature::of);
        if let Some(difference) = ours.difference(&theirs, access.bytes) {
            let mistake = Mistake::new(
                "the type signatures of a one-sided call's origin and target do not match",
                "use the same elements in the same order in both datatypes",
            );
            let ([ours, theirs], byte) = (difference.names, difference.byte);
            let part = format!("has {ours} at byte {byte} of the origin, and {theirs} at the target");
            self.strict().report(mistake.row(self.own(), &access.transfer.site, part));
        }
    }

    /// Makes an access by `run`, which gives its request if it has one.
    pub fn access<E>(
        &self,
        access: Access<'_>,
        run: impl FnOnce() -> Result<Option<Request>, E>,
    ) -> Result<Option<Request>, E> {
        let (strict, site) = (self.strict(), &access.transfer.site);
        strict.check_buffers(site, &access.transfer.buffers);
        let last_fence = guard(&self.epochs).last_fence.clone();
        if let Some(fence) = last_fence {
            let mistake = false_assertion().row(self.own(), &fence, "asserts MPI_MODE_NOSUCCEED");
            strict.report(mistake.row(self.own(), site, "follows it"));
        }
        let request = run()?;
        let loan = strict.lend(site, &access.transfer.buffers);
        self.announce(&access, loan);
        Ok(request.map(|request| strict.adopt(access.transfer, loan, request, self.comm.context())))
    }

    /// Call it after an access of a front that has checked the buffers itself, and that waits for what it fetches.
    #[cold]
    pub fn note_access(&self, call: &str, kind: AccessKind, place: Place<'_>) {
        let transfer =
            Transfer { site: CallSite::or_named(call), buffers: Buffers::default(), expects: None };
        let bytes = place.count * place.datatype.size();
        self.announce(
            &Access { transfer, kind, place, bytes, is_awaited: kind.fetches() },
            LoanId::default(),
        );
    }

    /// Makes a fence by `run`.
    pub fn fence<E: From<crate::Error>>(
        &self,
        assertions: Assertions,
        run: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let (site, mut epochs) = (CallSite::or_named("a fence"), guard(&self.epochs));
        if epochs.is_accessing() || epochs.is_exposed {
            // It is refused, on this rank alone.
            drop(epochs);
            return run();
        }
        let first_access = epochs.first_access.take();
        epochs.last_fence = assertions.no_succeed.then(|| site.clone());
        drop(epochs);
        if let Some(access) = first_access.filter(|_| assertions.no_precede) {
            let mistake = false_assertion().row(self.own(), &access, "is not complete");
            self.strict().report(mistake.row(self.own(), &site, "asserts MPI_MODE_NOPRECEDE"));
        }
        self.end_loans(None);
        // After this, every notice of the epoch has reached its target. None of the next can before the fence itself.
        self.compare_assertions(&site, assertions)?;
        self.check_stores(&site, assertions);
        self.tell_self(&site, &Notice::Fence(assertions));
        run().inspect(|()| self.take_checksum(site))
    }

    /// Call it before a post.
    pub fn posting(&self, origins: &Group, assertions: Assertions) {
        let Some(origins) = self.ranks_of(origins) else { return };
        if !std::mem::replace(&mut guard(&self.epochs).is_exposed, true) {
            let site = CallSite::or_named("a post");
            self.check_stores(&site, assertions);
            self.tell_self(&site, &Notice::Posting(assertions, origins));
        }
    }

    /// Call it once a wait or a test has ended the exposure.
    pub fn waited(&self) {
        let site = CallSite::or_named("a wait");
        guard(&self.epochs).is_exposed = false;
        self.tell_self(&site, &Notice::Waited);
        self.take_checksum(site);
    }

    /// Call it before a start.
    pub fn starting(&self, targets: &Group, no_check: bool) {
        let mut epochs = guard(&self.epochs);
        let is_idle = !epochs.is_accessing() && epochs.first_access.is_none();
        let Some(targets) = self.ranks_of(targets).filter(|_| is_idle) else { return };
        (epochs.is_started, epochs.last_fence, epochs.checksum) = (true, None, None);
        drop(epochs);
        let site = CallSite::or_named("a start");
        targets.into_iter().for_each(|rank| self.tell(rank, &site, &Notice::Starting { no_check }));
    }

    /// Call it before a complete.
    pub fn completing(&self) {
        self.synchronised();
        if std::mem::take(&mut guard(&self.epochs).is_started) {
            self.end_loans(None);
        }
    }

    /// Call it once a lock is held. `None` is all ranks, each of which learns of it at its first access.
    pub fn locked(&self, rank: Option<u32>, is_exclusive: bool, no_check: bool) {
        let (site, mut epochs) = (CallSite::or_named("a lock"), guard(&self.epochs));
        (epochs.last_fence, epochs.checksum) = (None, None);
        let Some(rank) = rank else { return epochs.lock_all = Some((site, no_check)) };
        epochs.locked.insert(rank);
        drop(epochs);
        self.tell(rank, &site, &Notice::Locked { is_exclusive, no_check });
    }

    /// Call it before an unlock. `None` is that of all ranks.
    pub fn unlocking(&self, rank: Option<u32>) {
        let mut epochs = guard(&self.epochs);
        let ranks = match rank {
            Some(rank) if epochs.lock_all.is_none() => BTreeSet::from_iter(epochs.locked.take(&rank)),
            None if epochs.lock_all.take().is_some() => std::mem::take(&mut epochs.locked),
            _ => return,
        };
        drop(epochs);
        for rank in ranks {
            self.end_loans(Some(rank));
            self.tell(rank, &CallSite::NONE, &Notice::Unlocking);
        }
    }

    /// Call it before a flush. `None` is that of all ranks.
    pub fn flushing(&self, rank: Option<u32>, is_local: bool) {
        let _telling = guard(&self.telling);
        let epochs = guard(&self.epochs);
        let open = epochs.open.range(rank.unwrap_or(0)..=rank.unwrap_or(u32::MAX));
        let open =
            open.filter(|(rank, loans)| epochs.locked.contains(rank) && !(is_local && loans.is_empty()));
        let ranks = Vec::from_iter(open.map(|(rank, _)| *rank));
        drop(epochs);
        for rank in ranks {
            self.end_loans(Some(rank));
            if is_local {
                // The target still takes the puts to be open.
                guard(&self.epochs).open.entry(rank).or_default();
            }
            self.tell(rank, &CallSite::NONE, &Notice::Flush { is_local });
        }
    }

    /// Call it for any other synchronisation, which `MPI_MODE_NOSTORE` may count from.
    pub fn synchronised(&self) {
        guard(&self.epochs).checksum = None;
    }

    fn announce(&self, Access { transfer, kind, place, bytes, is_awaited }: &Access<'_>, loan: LoanId) {
        // The middle of the address space stands for the displacement, so that no run wraps.
        const MIDDLE: usize = 1 << (usize::BITS - 1);
        // SAFETY: no byte of it is touched, and the access has checked its size.
        let region =
            unsafe { Region::new(std::ptr::without_provenance_mut(MIDDLE), place.count, place.datatype) };
        let runs = runs(&region.truncated(*bytes));
        if kind.writes() && overlap(runs.clone()).is_some() {
            let mistake = Mistake::new(
                "a target's datatype overlaps itself",
                "give each element a place of its own: check the displacements, strides and extents",
            );
            self.strict().report(mistake.row(self.own(), &transfer.site, "would write some bytes twice"));
        }

        let _telling = guard(&self.telling);
        let mut epochs = guard(&self.epochs);
        let lock = epochs.lock_all.clone().filter(|_| epochs.locked.insert(place.rank));
        let is_passive = epochs.locked.contains(&place.rank);
        if !epochs.is_accessing() {
            epochs.first_access.get_or_insert_with(|| transfer.site.clone());
        }
        epochs.open.entry(place.rank).or_default().push(loan);
        drop(epochs);
        if let Some((site, no_check)) = lock {
            self.tell(place.rank, &site, &Notice::Locked { is_exclusive: false, no_check });
        }
        let class = Class { kind: *kind, is_passive, is_awaited: *is_awaited };
        let runs = runs.iter().map(|run| (run.start.wrapping_sub(MIDDLE), run.len())).collect();
        self.tell(
            place.rank,
            &transfer.site,
            &Notice::Access { class, displacement: place.displacement, runs },
        );
    }

    /// `MPI_MODE_NOPRECEDE` and `MPI_MODE_NOSUCCEED` must each come from all ranks or none.
    fn compare_assertions(&self, site: &CallSite, own: Assertions) -> Result<()> {
        let all = self.comm.allgather_bytes(&[own.no_precede.into(), own.no_succeed.into()])?;
        for (at, name) in ["MPI_MODE_NOPRECEDE", "MPI_MODE_NOSUCCEED"].into_iter().enumerate() {
            let first = |given| all.chunks(2).position(|it| it[at] == given).map(|rank| rank as u32);
            let (Some(with), Some(without)) = (first(1), first(0)) else { continue };
            let message = (self.comm.rank() == without).then(|| (with, frame::encode(site)));
            let bytes = self.comm.deliver_bytes(&BTreeMap::from_iter(message))?;
            if let Ok(Some(theirs)) = frame::decode(&mut &bytes[..]) {
                let mistake = false_assertion().row(self.own(), site, format!("asserts {name}"));
                self.strict().report(mistake.row(
                    self.comm.group().peer(without),
                    &theirs,
                    "must assert it too",
                ));
            }
        }
        Ok(())
    }

    /// The listener knows whether an origin may have made the change.
    fn check_stores(&self, site: &CallSite, assertions: Assertions) {
        let mut epochs = guard(&self.epochs);
        epochs.has_asserted_no_store |= assertions.no_store;
        let before = epochs.checksum.take().filter(|_| assertions.no_store);
        drop(epochs);
        if let Some(((since, before), (start, size))) = before.zip(self.memory)
            && careful_checksum(start, size).is_some_and(|now| now != before)
        {
            self.tell_self(site, &Notice::Changed(since));
        }
    }

    fn take_checksum(&self, site: CallSite) {
        let mut epochs = guard(&self.epochs);
        let memory = self.memory.filter(|(_, size)| *size <= ALWAYS_SUMMED || epochs.has_asserted_no_store);
        epochs.checksum = memory.and_then(|(start, size)| Some((site, careful_checksum(start, size)?)));
    }

    /// Ends the loans to one target's accesses, or to all.
    fn end_loans(&self, rank: Option<u32>) {
        let mut epochs = guard(&self.epochs);
        let loans = match rank {
            Some(rank) => epochs.open.remove(&rank).unwrap_or_default(),
            None => std::mem::take(&mut epochs.open).into_values().flatten().collect(),
        };
        drop(epochs);
        loans.into_iter().for_each(|loan| self.strict().end_loan(loan));
    }

    /// Returns once the target has begun to take it.
    fn tell(&self, rank: u32, site: &CallSite, notice: &Notice) {
        let mut bytes = frame::encode(&(site, notice));
        // SAFETY: the send blocks, so the vector outlives it.
        let data = unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) };
        // If the target has failed, the program's own call says so.
        let _ = self.comm.channel().send(data, rank, NOTICE_TAG, SendMode::Synchronous);
    }

    /// A rank's own notices wait their turn too.
    fn tell_self(&self, site: &CallSite, notice: &Notice) {
        self.tell(self.comm.rank(), site, notice);
    }

    fn ranks_of(&self, group: &Group) -> Option<Vec<u32>> {
        group.peers().map(|peer| self.comm.group().rank_of(peer)).collect()
    }

    fn strict(&self) -> Strict<'_> {
        self.comm.runtime().strict()
    }

    fn own(&self) -> PeerId {
        self.comm.runtime().rank()
    }
}

impl Epochs {
    /// Whether a lock or a start is open.
    fn is_accessing(&self) -> bool {
        self.is_started || self.lock_all.is_some() || !self.locked.is_empty()
    }
}
