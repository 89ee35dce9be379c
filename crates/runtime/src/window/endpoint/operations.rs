//! The operations of an endpoint. Its callers have checked the epoch, and that the two sides' lengths agree.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64};

use ferry_datatype::{Kernel, Region};
use ferry_protocol::Access;
use ferry_transport::Local;
use ferry_transport::rma::LockKind;
use ferry_transport::rma::ordering::{complete_locally, complete_remotely};

use super::cma::{Cma, is_denial};
use super::rdma::Registrations;
use super::resources::Resources;
use crate::guard::guard;
use crate::window::am::{Action, CompletedBy, Transfer};
use crate::window::bounds::{Bounds, Place, Span};
use crate::window::control::Slot;
use crate::window::mapped;
use crate::window::update::{Update, is_integer};
use crate::{Error, ErrorClass, Request, Result};

/// How an origin reaches a target. It is chosen when the window is made, and changes only if CMA is denied later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(in crate::window) enum Route {
    Mapped,
    Cma,
    Remote,
}

/// One origin's way to one target.
pub(in crate::window) struct Endpoint {
    pub bounds: Bounds,
    route: AtomicU8,
    /// Whether the route is mapped. The fast paths test this and the next, which never change, in one instruction.
    is_mapped: bool,
    /// Whether it is mapped, and the processor does the atomics too.
    is_plain_memory: bool,
    /// The target's place in the segment, if it is on this host. Only the remote route can lack one.
    slot: Option<Slot>,
    /// The target's place on this host, for CMA.
    local: Local,
}

/// The fast paths, for bytes in a row in mapped memory. Each does all of its access, or nothing.
impl Endpoint {
    #[inline(always)]
    pub fn try_put(&self, data: &Region, to: Place<'_>) -> bool {
        let Some(address) = self.address(to, data.len(), self.is_mapped) else { return false };
        // SAFETY: the bytes are in the window, and mapped.
        unsafe { Region::bytes(address as *mut u8, data.len()) }.copy_from(data);
        true
    }

    #[inline(always)]
    pub fn try_get(&self, space: &Region, from: Place<'_>) -> bool {
        let Some(address) = self.address(from, space.len(), self.is_mapped) else { return false };
        // SAFETY: the bytes are in the window, and mapped.
        space.copy_from(&unsafe { Region::bytes(address as *mut u8, space.len()) });
        true
    }

    /// Updates one aligned word.
    #[inline(always)]
    pub fn try_atomic(&self, resources: &Resources, update: Update<'_>, at: Place<'_>) -> Result<bool> {
        let len = at.size();
        if let Some(address) = self.address(at, len, self.is_plain_memory)
            && let Some(slot) = self.slot
            && update.fits_word(address, len)
            && update.result.is_none_or(|result| result.len() >= len)
        {
            let (element, kernel) = (at.datatype.element(), update.kernel(at.datatype)?);
            // SAFETY: the word is in the window, and mapped.
            let apply = || unsafe { update.apply_to_word(address, len, element, kernel) };
            resources.segment.controls().update_word(slot, apply);
            return Ok(true);
        }
        Ok(false)
    }

    /// Adds to one aligned 64-bit integer, and gives what it held.
    #[inline(always)]
    pub fn try_fetch_add(
        &self,
        resources: &Resources,
        amount: impl FnOnce() -> u64,
        at: Place<'_>,
    ) -> Option<u64> {
        is_integer(at.datatype.as_predefined()?, 8).then_some(())?;
        let address =
            self.address(at, 8, self.is_plain_memory).filter(|address| address.is_multiple_of(8))?;
        // SAFETY: the word is in the window, mapped and aligned.
        let (word, amount) = (unsafe { AtomicU64::from_ptr(address as *mut u64) }, amount());
        Some(resources.segment.controls().update_word(self.slot?, || word.fetch_add(amount, SeqCst)))
    }

    /// Gives local completion, or with `remotely` remote completion, if a fence is all that it takes.
    #[inline(always)]
    pub fn try_flush(&self, resources: &Resources, remotely: bool) -> bool {
        let fence_suffices = self.fence_suffices(resources, remotely);
        if fence_suffices {
            fence(remotely);
        }
        fence_suffices
    }

    /// Where a place starts, if `is_allowed` and it is `len` bytes in a row within the part.
    #[inline(always)]
    fn address(&self, place: Place<'_>, len: usize, is_allowed: bool) -> Option<usize> {
        let (bounds, datatype) = (&self.bounds, place.datatype);
        let offset = place.displacement.checked_mul(bounds.unit as i64)?;
        let start = offset.checked_add(datatype.true_lower_bound() as i64)?;
        let is_plain = is_allowed && datatype.is_contiguous() && place.size() == len;
        (is_plain && bounds.holds(start, len)).then(|| bounds.base + start as usize)
    }
}

/// Accesses of any shape, on any route. Each gives the request that `completion` asks for, or one that has ended.
impl Endpoint {
    /// `on_host` gives the target's slot and its place on this host.
    pub fn new(
        bounds: Bounds,
        route: Route,
        on_host: Option<(Slot, Local)>,
        registrations: &Registrations,
    ) -> Self {
        let is_mapped = route == Route::Mapped;
        let is_plain_memory = is_mapped && !registrations.adapters_do_atomics;
        let (slot, local) = on_host.unzip();
        Self {
            bounds,
            route: (route as u8).into(),
            is_mapped,
            is_plain_memory,
            slot,
            local: local.unwrap_or_default(),
        }
    }

    #[inline(always)]
    pub fn has_route(&self, route: Route) -> bool {
        self.route.load(Relaxed) == route as u8
    }

    pub fn is_on_host(&self) -> bool {
        self.slot.is_some()
    }

    #[inline]
    pub fn put(
        &self,
        resources: &Resources,
        data: &Region,
        to: Place<'_>,
        completion: CompletedBy,
    ) -> Result<Request> {
        let theirs = self.locate(resources, to)?;
        if self.has_route(Route::Mapped) {
            theirs.copy_from(data);
        } else if !data.is_empty() && !self.by_cma(resources, |cma| cma.write(data, &theirs, 0))? {
            let transfer = Transfer { data, ..self.transfer(Action::Put, to) };
            return self.start_remote(resources, (Access::Write, data, &theirs), &transfer, completion);
        }
        Ok(Request::SENT)
    }

    /// `space` is exactly as long as the target's data.
    #[inline]
    pub fn get(
        &self,
        resources: &Resources,
        space: &Region,
        from: Place<'_>,
        completion: CompletedBy,
    ) -> Result<Request> {
        let theirs = self.locate(resources, from)?;
        if self.has_route(Route::Mapped) {
            space.copy_from(&theirs);
        } else if !space.is_empty() && !self.by_cma(resources, |cma| cma.read(&theirs, 0, space))? {
            let transfer = Transfer { result: Some(space), ..self.transfer(Action::Get, from) };
            return self.start_remote(resources, (Access::Read, space, &theirs), &transfer, completion);
        }
        complete_locally();
        Ok(Request::SENT)
    }

    #[inline]
    pub fn atomic(
        &self,
        resources: &Resources,
        (update, kernel): (Update<'_>, Kernel),
        at: Place<'_>,
        completion: CompletedBy,
    ) -> Result<Request> {
        let (theirs, element, controls) =
            (self.locate(resources, at)?, at.datatype.element(), resources.segment.controls());
        let (len, mut skip) = (if update.result.is_some() { theirs.len() } else { update.operand.len() }, 0);
        match self.slot {
            _ if len == 0 => {}
            _ if resources.registrations.adapters_do_atomics => {
                let target = resources.rdma_target(at.rank)?.expect("adapters reach every part");
                target.update((self.bounds.base, &theirs, len), element, (update, kernel))?;
                resources.origin.note_rdma_write(at.rank);
            }
            Some(slot) if self.has_route(Route::Mapped) => {
                mapped::update((controls, slot), (&theirs, 0, len), element, update, kernel)
            }
            Some(slot)
                if self.by_cma(resources, |cma| {
                    cma.update((controls, slot), (&theirs, len), (update, kernel, element), &mut skip)
                })? => {}
            _ => {
                let Update { operation, operand: data, expected, result } = update;
                let action = if expected.is_some() { Action::Swap } else { Action::Update(operation) };
                let result = result.map(|result| result.clone().truncated(len));
                let transfer =
                    Transfer { data, expected, result: result.as_ref(), skip, ..self.transfer(action, at) };
                return Ok(resources.origin.start(&transfer, completion));
            }
        }
        complete_locally();
        Ok(Request::SENT)
    }

    /// The target's side of an access. What a remote target has attached is left for that target to check.
    #[inline]
    fn locate(&self, resources: &Resources, place: Place<'_>) -> Result<Region> {
        let mut checked = Ok(true);
        let items = (self.bounds.offset(place.displacement), place.count, place.datatype);
        let located = self.bounds.locate(items, |span, region| {
            checked = self.is_attached(resources, span, region);
            checked == Ok(true)
        });
        located.map_err(|span| checked.err().unwrap_or_else(|| self.bounds.out_of_range(span)))
    }

    #[inline(never)]
    fn is_attached(&self, resources: &Resources, span: Span, region: &Region) -> Result<bool> {
        if self.has_route(Route::Mapped) {
            return Ok(guard(&resources.attachments).ranges.cover(span, region));
        }
        let (Some(slot), mut is_covered) = (self.slot, true) else { return Ok(true) };
        self.by_cma(resources, |cma| {
            let (mut replicas, control) = (guard(&resources.replicas), resources.segment.controls().at(slot));
            let replica = replicas.entry(self.bounds.rank).or_default();
            if !replica.is_current(&control.attachments) {
                let _held = resources.segment.controls().hold(slot).ok_or(io::ErrorKind::Interrupted)?;
                replica.refresh(&control.attachments, |theirs, ours| cma.read(theirs, 0, ours))?;
            }
            is_covered = replica.ranges.cover(span, region);
            Ok(())
        })?;
        Ok(is_covered)
    }

    /// Tells whether CMA made the access. If not, the route is remote, or has just become so.
    #[inline(always)]
    fn by_cma(&self, resources: &Resources, access: impl FnOnce(Cma<'_>) -> io::Result<()>) -> Result<bool> {
        if !self.has_route(Route::Cma) {
            return Ok(false);
        }
        match access(Cma { runtime: resources.comm.runtime(), local: self.local }) {
            Ok(()) => Ok(true),
            Err(error) => self.leave_cma(resources, &error).map(|()| false),
        }
    }

    /// Turns to active messages for good, if CMA was denied.
    ///
    /// Order holds, since every earlier access ended within its call. Atomicity holds, since the target's handler
    /// takes the same gate.
    #[cold]
    #[inline(never)]
    fn leave_cma(&self, resources: &Resources, error: &io::Error) -> Result<()> {
        let runtime = resources.comm.runtime();
        let failure = || runtime.check_alive(resources.comm.context(), None).err();
        if runtime.tolerates_failures() && error.raw_os_error() == Some(libc::ESRCH) {
            // The target has died, and the launcher is about to say so.
            runtime.wait_until(|| failure().map(drop));
        }
        failure().map_or(Ok(()), Err)?;
        let Some(slot) = self.slot.filter(|_| is_denial(error)) else {
            let message = format!(
                "cannot copy to or from the window of target rank {}: {error}; \
                 check that its memory and the origin's buffer are still allocated",
                self.bounds.rank
            );
            return Err(Error::new(ErrorClass::Other, message));
        };
        let control = resources.segment.controls().at(slot);
        control.handler_wanted.store(true, SeqCst);
        runtime.host().request_handler(self.local);
        runtime.wait_until(|| {
            runtime.not_blocked();
            if control.handler_running.load(SeqCst) { Some(Ok(())) } else { failure().map(Err) }
        })?;
        self.route.store(Route::Remote as u8, Relaxed);
        Ok(())
    }

    /// Starts a put or a get by RDMA, if adapters reach the target and both sides are contiguous, or else by message.
    #[inline(never)]
    fn start_remote(
        &self,
        resources: &Resources,
        (access, ours, theirs): (Access, &Region, &Region),
        transfer: &Transfer<'_>,
        completion: CompletedBy,
    ) -> Result<Request> {
        let (Bounds { rank, base, .. }, mut operation) = (self.bounds, None);
        if let Some(start) = theirs.as_contiguous()
            && ours.as_contiguous().is_some()
            && let Some(target) = resources.rdma_target(rank)?
        {
            operation = target.transfer(access, ours, start as usize - base);
        }
        let Some(operation) = operation else { return Ok(resources.origin.start(transfer, completion)) };
        if access == Access::Write {
            resources.origin.note_rdma_write(rank);
        }
        Ok(resources.origin.track(rank, operation, completion))
    }

    fn transfer<'a>(&'a self, action: Action, place: Place<'a>) -> Transfer<'a> {
        const NOTHING: &Region = &Region::EMPTY;
        Transfer { action, target: &self.bounds, place, data: NOTHING, expected: None, result: None, skip: 0 }
    }
}

/// Completion and locks. The calls on several endpoints start on all before they wait for any.
impl Endpoint {
    /// Gives local completion on each endpoint, or with `remotely` remote completion, and reports the first error.
    pub fn flush<'a>(
        resources: &Resources,
        endpoints: impl Iterator<Item = &'a Self> + Clone,
        remotely: bool,
    ) -> Result<()> {
        let indirect = endpoints.filter(|endpoint| !endpoint.fence_suffices(resources, remotely));
        for endpoint in indirect.clone().filter(|_| remotely) {
            resources.origin.start_flush(&endpoint.bounds);
            endpoint.start_rdma_flush(resources);
        }
        fence(remotely);
        indirect.map(|endpoint| resources.origin.wait(endpoint.bounds.rank)).fold(Ok(()), Result::and)
    }

    /// Waits for the target's lock.
    pub fn lock(&self, resources: &Resources, kind: LockKind) -> Result<()> {
        let Some(slot) = self.slot else {
            resources.origin.start_lock(&self.bounds, kind);
            return resources.origin.wait(self.bounds.rank);
        };
        let runtime = resources.comm.runtime();
        runtime.block_on(resources.segment.controls().lock(runtime, (slot, kind), Resources::host_time));
        runtime.check_alive(resources.comm.context(), None)
    }

    /// Gives remote completion on each endpoint, and only then releases the lock that is held there, if any.
    pub fn close<'a>(
        resources: &Resources,
        endpoints: impl Iterator<Item = (&'a Self, Option<LockKind>)> + Clone,
    ) -> Result<()> {
        // An unlock by message follows earlier messages, but not RDMA.
        let by_rdma =
            endpoints.clone().filter(|(it, _)| resources.registrations.used(it.bounds.rank).is_some());
        by_rdma.clone().for_each(|(endpoint, _)| endpoint.start_rdma_flush(resources));
        by_rdma.for_each(|(endpoint, _)| resources.origin.drain(endpoint.bounds.rank));
        for (endpoint, held) in endpoints.clone().filter(|(it, _)| it.has_route(Route::Remote)) {
            match held.filter(|_| endpoint.slot.is_none()) {
                Some(kind) => resources.origin.start_unlock(&endpoint.bounds, kind),
                None => resources.origin.start_flush(&endpoint.bounds),
            }
        }
        complete_remotely();
        let mut outcome = Ok(());
        for (endpoint, held) in endpoints {
            if endpoint.has_route(Route::Remote) {
                outcome = outcome.and(resources.origin.wait(endpoint.bounds.rank));
            }
            if let Some((slot, kind)) = endpoint.slot.zip(held) {
                resources.segment.controls().unlock(slot, kind).for_each(|waiter| resources.wake(waiter));
            }
        }
        outcome
    }

    /// Whether a fence gives the completion. An adapter's atomic may store after it has answered, on any route.
    #[inline(always)]
    fn fence_suffices(&self, resources: &Resources, remotely: bool) -> bool {
        self.is_plain_memory
            || !(self.has_route(Route::Remote) || remotely && resources.registrations.adapters_do_atomics)
    }

    fn start_rdma_flush(&self, resources: &Resources) {
        let rank = self.bounds.rank;
        if !resources.registrations.is_empty() {
            resources.origin.start_rdma_flush(rank, || resources.registrations.used(rank)?.flush());
        }
    }
}

#[inline(always)]
fn fence(remotely: bool) {
    if remotely { complete_remotely() } else { complete_locally() }
}
