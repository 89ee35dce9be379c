//! The buffers that the program has lent to operations that are not complete.
//!
//! One that is read has a checksum, which must be the same when the loan ends. One that is written may overlap no other
//! that is.

use std::collections::BTreeMap;

use ferry_datatype::Region;

use super::memory::checksum;
use super::ranges::{Ranges, overlap, runs};
use super::{CallSite, Mistake, Strict};
use crate::diagnosis::size;
use crate::guard::guard;

/// The memory that one operation uses.
#[derive(Clone, Default)]
pub struct Buffers {
    pub read: Vec<Region>,
    pub written: Vec<Region>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(super) struct LoanId(u64);

#[derive(Default)]
pub(super) struct Loans {
    last: LoanId,
    open: BTreeMap<LoanId, Loan>,
    written: Ranges<LoanId>,
}

struct Loan {
    site: CallSite,
    read: Vec<(Region, u64)>,
    /// The starts of its ranges in [`Loans::written`].
    written: Vec<usize>,
}

impl Buffers {
    pub fn receives(&self) -> bool {
        !self.written.iter().all(Region::is_empty)
    }

    pub fn is_empty(&self) -> bool {
        self.read.iter().chain(&self.written).all(Region::is_empty)
    }
}

impl Strict<'_> {
    /// Checks what is wrong with the buffers whenever they are used.
    pub fn check_buffers(self, site: &CallSite, buffers: &Buffers) {
        buffers.read.iter().chain(&buffers.written).for_each(|buffer| self.check_size(site, buffer));
        if let Some(twice) = overlap(buffers.written.iter().flat_map(runs).collect()) {
            let mistake = Mistake::new(
                "a receive's datatype or blocks overlap themselves",
                "give each element a place of its own: check the displacements, strides and extents",
            );
            let part = format!("would write {} at {:#x} twice", size(twice.len()), twice.start);
            self.report(mistake.row(self.0.rank(), site, part));
        }
    }

    pub(super) fn lend(self, site: &CallSite, buffers: &Buffers) -> LoanId {
        let read = buffers.read.iter().filter_map(|it| Some((it.clone(), checksum(it)?))).collect();
        let (mut written, mut clash, mut loans) = (Vec::new(), None, guard(&self.state().loans));
        let id = LoanId(loans.last.0 + 1);
        for run in buffers.written.iter().flat_map(runs) {
            if let Some((common, other)) = loans.written.find(&run) {
                clash = clash.or_else(|| Some((common, loans.open.get(other)?.site.clone())));
            } else {
                written.push(run.start);
                loans.written.insert(run, id);
            }
        }
        loans.open.insert(id, Loan { site: site.clone(), read, written });
        loans.last = id;
        drop(loans);
        if let Some((common, earlier)) = clash {
            let mistake = Mistake::new(
                "the buffers of two pending receives overlap",
                "give each its own memory, or complete the first before starting the second",
            );
            let part = format!("may write {} of the same bytes, at {:#x}", common.len(), common.start);
            self.report(mistake.row(self.0.rank(), &earlier, "is not complete").row(
                self.0.rank(),
                site,
                part,
            ));
        }
        id
    }

    /// Ends a loan, unless it has ended. The calling thread's call is what completes the operation.
    pub(super) fn end_loan(self, id: LoanId) {
        let mut loans = guard(&self.state().loans);
        let Some(loan) = loans.open.remove(&id) else { return };
        loan.written.iter().for_each(|start| loans.written.remove(*start));
        drop(loans);
        if let Some((buffer, _)) = loan.read.iter().find(|(buffer, before)| checksum(buffer) != Some(*before))
        {
            let mistake = Mistake::new(
                "a send or origin buffer changed before its operation completed",
                "complete the operation before changing or freeing its buffer, or give it a copy",
            );
            let mistake = mistake.row(self.0.rank(), &loan.site, format!("was given {}", size(buffer.len())));
            self.report(mistake.row(self.0.rank(), &CallSite::here(), "found a change"));
        }
    }
}
