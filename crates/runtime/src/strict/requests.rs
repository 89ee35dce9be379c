//! Follows each operation from the call that starts it to the one that completes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::loans::LoanId;
use super::{Buffers, CallSite, Expectation, Mistake, Strict};
use crate::guard::guard;
use crate::process::Awaited;
use crate::{ErrorClass, Finished, Request, Standing, Status};

/// What the checks know of an operation.
pub struct Transfer {
    pub site: CallSite,
    pub buffers: Buffers,
    /// For a receive of a message.
    pub expects: Option<Expectation>,
}

/// The requests that the program has.
#[derive(Default)]
pub(super) struct Ledger {
    /// By the request's bits.
    entries: BTreeMap<u32, Entry>,
    /// The request that was last stored in each variable, by its address.
    variables: BTreeMap<usize, Request>,
    /// Whether the front enters every request.
    is_kept: bool,
}

struct Entry {
    transfer: Arc<Transfer>,
    /// Until the program has seen the operation complete.
    loan: Option<LoanId>,
    is_cancelled: bool,
    variable: usize,
    overwritten_by: Option<CallSite>,
}

impl Transfer {
    /// The calling thread's.
    pub fn new(buffers: Buffers) -> Self {
        Self { site: CallSite::here(), buffers, expects: None }
    }
}

impl Strict<'_> {
    /// Runs a blocking operation.
    pub fn perform(self, transfer: &Transfer, run: impl FnOnce() -> Finished) -> Finished {
        self.check_buffers(&transfer.site, &transfer.buffers);
        let loan = self.begin(transfer);
        let finished = run();
        self.end(transfer, loan, &finished.status);
        finished
    }

    /// Starts a non-blocking one.
    pub fn start(self, transfer: Transfer, start: impl FnOnce() -> Request) -> Request {
        self.check_buffers(&transfer.site, &transfer.buffers);
        let loan = self.begin(&transfer);
        self.adopt(transfer, loan, start(), 0)
    }

    /// Enters a persistent request that has just been made.
    pub fn keep(self, transfer: Transfer, request: Request) -> Request {
        self.check_buffers(&transfer.site, &transfer.buffers);
        self.enter(request, transfer, None);
        request
    }

    /// Call it just before a persistent request is started.
    pub fn restart(self, request: Request) {
        let Some(transfer) = self.with(request, |entry| entry.transfer.clone()) else { return };
        if self.0.standing(request) == Ok(Standing::Inactive) {
            let loan = self.begin(&transfer);
            self.with(request, |entry| (entry.loan, entry.is_cancelled) = (Some(loan), false));
        }
    }

    /// Notes where a new request has been stored. If it has not been entered, it is now, with these buffers.
    pub fn note_variable(self, request: Request, variable: usize, buffers: Buffers) {
        if request.has_slot() && self.with(request, |_| ()).is_none() {
            let transfer = Transfer::new(buffers);
            let is_active = self.0.standing(request) != Ok(Standing::Inactive);
            let loan = is_active.then(|| self.begin(&transfer));
            self.enter(request, transfer, loan);
        }
        let mut ledger = guard(&self.state().requests);
        ledger.is_kept = true;
        let Some(entry) = ledger.entries.get_mut(&request.to_bits()) else { return };
        entry.variable = variable;
        let site = entry.transfer.site.clone();
        // The program may have copied the earlier one, so only `MPI_Finalize` can tell.
        let earlier = ledger.variables.insert(variable, request);
        if let Some(earlier) = earlier.and_then(|earlier| ledger.entries.get_mut(&earlier.to_bits())) {
            earlier.overwritten_by = Some(site);
        }
    }

    /// Waits for a request to end, and leaves it to be collected.
    pub fn await_end(self, request: Request) {
        let has_ended = || (self.0.standing(request) != Ok(Standing::Pending)).then_some(());
        self.0.wait_for(Awaited::Request(request), has_ended);
    }

    /// Checks a request that the program now learns has ended. Call it before any collection of it.
    pub fn conclude(self, request: Request, is_collected: bool) {
        let Ok(Some(finished)) = self.0.peek(request) else { return };
        if finished.error.is_some_and(|error| error.class() == ErrorClass::ProcFailedPending) {
            // The receive stays posted.
            return;
        }
        let open = self.with(request, |entry| Some((entry.transfer.clone(), entry.loan.take()?))).flatten();
        if let Some((transfer, loan)) = open {
            self.end(&transfer, loan, &finished.status);
        }
        if is_collected && !finished.persistent {
            self.remove(request);
        }
    }

    /// Once it is cancelled, a receive may be freed and its buffer used again.
    pub fn note_cancellation(self, request: Request) {
        let loan = self.with(request, |entry| {
            entry.is_cancelled = true;
            entry.loan
        });
        loan.flatten().into_iter().for_each(|loan| self.end_loan(loan));
    }

    /// Call it just before a request is freed.
    pub fn release(self, request: Request) {
        let Some(Entry { transfer, loan: Some(loan), is_cancelled, .. }) = self.remove(request) else {
            return;
        };
        self.end_loan(loan);
        if !is_cancelled && transfer.buffers.receives() {
            // The standard only advises against it.
            let mistake = Mistake::new(
                "a request was freed while receiving, so nothing tells when its buffer is full",
                "wait for the request, or cancel it and then wait",
            );
            let mistake = mistake.row(self.0.rank(), &transfer.site, "is not complete");
            self.warn(mistake.row(self.0.rank(), &CallSite::here(), "frees its request"));
        }
    }

    /// At the end, reports the receives that were never completed because their requests were lost. A send's is only a
    /// leftover.
    pub(crate) fn check_overwritten(self) {
        let lost =
            |entry: &Entry| Some((entry.transfer.clone(), entry.loan.and(entry.overwritten_by.clone())?));
        let lost: Vec<_> = guard(&self.state().requests).entries.values().filter_map(lost).collect();
        for (transfer, later) in lost.into_iter().filter(|(transfer, _)| transfer.buffers.receives()) {
            let mistake = Mistake::new(
                "a request was never completed, and seems to have been overwritten",
                "keep each request in a variable of its own, and wait for it",
            );
            let mistake = mistake.row(self.0.rank(), &transfer.site, "was still active at MPI_Finalize");
            self.report(mistake.row(self.0.rank(), &later, "stored its request at the same address"));
        }
    }

    /// Every request that the program has, with the call that made it. `None` if the front does not enter them.
    pub(crate) fn requests(self) -> Option<Vec<(Request, CallSite)>> {
        let ledger = guard(&self.state().requests);
        let all =
            ledger.entries.iter().map(|(bits, it)| (Request::from_bits(*bits), it.transfer.site.clone()));
        ledger.is_kept.then(|| all.collect())
    }

    /// Enters an operation that has started. One that is over already gets a request of its own, so that its buffers
    /// stay lent until the program's wait.
    pub(super) fn adopt(self, transfer: Transfer, loan: LoanId, request: Request, context: u64) -> Request {
        let request = match request {
            Request::SENT if !transfer.buffers.is_empty() => {
                self.0.join(context, request, request, Vec::new())
            }
            _ => request,
        };
        if request.has_slot() {
            self.enter(request, transfer, Some(loan))
        } else {
            self.end_loan(loan)
        }
        request
    }

    fn begin(self, transfer: &Transfer) -> LoanId {
        transfer.expects.iter().for_each(|expected| self.check_not_late(expected));
        self.lend(&transfer.site, &transfer.buffers)
    }

    fn end(self, transfer: &Transfer, loan: LoanId, status: &Status) {
        transfer.expects.iter().for_each(|expected| self.check_received(&transfer.site, expected, status));
        self.end_loan(loan);
    }

    fn enter(self, request: Request, transfer: Transfer, loan: Option<LoanId>) {
        let entry =
            Entry { transfer: transfer.into(), loan, is_cancelled: false, variable: 0, overwritten_by: None };
        guard(&self.state().requests).entries.insert(request.to_bits(), entry);
    }

    fn with<T>(self, request: Request, action: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        guard(&self.state().requests).entries.get_mut(&request.to_bits()).map(action)
    }

    fn remove(self, request: Request) -> Option<Entry> {
        let mut ledger = guard(&self.state().requests);
        let entry = ledger.entries.remove(&request.to_bits())?;
        if ledger.variables.get(&entry.variable) == Some(&request) {
            ledger.variables.remove(&entry.variable);
        }
        Some(entry)
    }
}
