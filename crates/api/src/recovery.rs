//! Carrying on after a rank has died.

use std::sync::{Arc, Mutex};

use ferry_runtime::Group;

use crate::relay::lock;
use crate::request::Kind;
use crate::{Comm, Error, Request, Result, job, observed};

/// With `FERRY_FAULT_TOLERANCE=on`, a rank's death leaves the others running. A call that needs the dead rank gives
/// [`ProcessFailed`](crate::ErrorKind::ProcessFailed), perhaps on some ranks only. So whoever sees an error
/// [revokes](Self::revoke), all [agree](Self::agree) on whether the work succeeded, and if not they
/// [shrink](Self::shrink) and do it again:
///
/// ```
/// ferry::run_on(3, |mut comm| {
///     let alive = loop {
///         let sum = comm.all_reduce(&1, ferry::op::Sum).inspect_err(|_| comm.revoke());
///         if let Ok(1) = comm.agree(sum.is_ok().into()) {
///             break sum?;
///         }
///         comm = comm.shrink()?;
///     };
///     assert_eq!(alive, comm.size());
///     Ok(())
/// })?;
/// # Ok::<(), ferry::Error>(())
/// ```
impl Comm {
    /// Whether the job outlives a rank that dies. The other calls for recovery work either way.
    pub fn tolerates_failures(&self) -> bool {
        self.raw.runtime().tolerates_failures()
    }

    /// Makes every rank's messages and collectives on this communicator give [`Revoked`](crate::ErrorKind::Revoked),
    /// now and later. Any one rank may call it, and it waits for no one. Agreeing and shrinking still work, and so do
    /// the communicators, windows and files that were made from this one.
    pub fn revoke(&self) {
        if job::check_running().is_ok() {
            self.raw.revoke();
        }
    }

    /// Whether this rank has heard of a [revocation](Self::revoke). It is false once the job has ended.
    pub fn is_revoked(&self) -> bool {
        job::check_running().is_ok() && self.raw.is_revoked()
    }

    /// The ranks that this one knows to have died, in the order in which it learnt of them.
    pub fn failed(&self) -> Vec<usize> {
        self.ranks_of(&self.raw.failed())
    }

    /// Accepts the deaths that are known so far, and gives those ranks. They then no longer fail a receive from
    /// [`Source::Any`](crate::Source::Any), nor an [agreement](Self::agree) once every rank has accepted them.
    pub fn acknowledge(&self) -> Vec<usize> {
        self.raw.acknowledge(usize::MAX);
        self.ranks_of(&self.raw.acknowledged())
    }

    /// The bitwise AND of the living ranks' flags. Collective.
    ///
    /// Every survivor gets the same result, whoever dies meanwhile. That is
    /// [`ProcessFailed`](crate::ErrorKind::ProcessFailed) if there is a death that not all have
    /// [acknowledged](Self::acknowledge).
    #[track_caller]
    pub fn agree(&self, flag: u32) -> Result<u32> {
        let _call = observed::enter("MPIX_Comm_agree");
        self.in_turn(|| {
            let (agreed, outcome) = self.raw.agree(flag);
            outcome.map(|()| agreed).map_err(Error::of)
        })
    }

    /// Starts an [`agree`](Self::agree).
    #[track_caller]
    pub fn start_agree(&self, flag: u32) -> Result<Request<u32>> {
        let _call = observed::enter("MPIX_Comm_iagree");
        self.start_recovery(|deliver| self.raw.start_agree(flag, deliver))
    }

    /// A communicator of the survivors, in the same order. Collective. A rank that dies meanwhile may be in it.
    #[track_caller]
    pub fn shrink(&self) -> Result<Self> {
        let _call = observed::enter("MPIX_Comm_shrink");
        self.in_turn(|| self.raw.shrink().map_err(Error::of)).map(Self::new)
    }

    /// Starts a [`shrink`](Self::shrink).
    #[track_caller]
    pub fn start_shrink(&self) -> Result<Request<Self>> {
        let _call = observed::enter("MPIX_Comm_ishrink");
        Ok(self.start_recovery(|deliver| self.raw.start_shrink(deliver))?.map(Self::new))
    }

    /// A request for the value that the runtime delivers before the operation ends.
    fn start_recovery<T: Send + 'static>(
        &self,
        start: impl FnOnce(Box<dyn FnOnce(T) + Send>) -> ferry_runtime::Request,
    ) -> Result<Request<T>> {
        let slot = Arc::new(Mutex::new(None));
        let filled = slot.clone();
        let raw = self.in_turn(|| Ok(start(Box::new(move |value| *lock(&filled) = Some(value)))))?;
        Ok(Request::new(raw, Kind::Other, move |finished| {
            finished.into_result().map_err(Error::of)?;
            Ok(lock(&slot).take().expect("an operation that succeeds has delivered"))
        }))
    }

    fn ranks_of(&self, members: &Group) -> Vec<usize> {
        members.peers().filter_map(|peer| self.raw.group().rank_of(peer)).map(|rank| rank as usize).collect()
    }
}
