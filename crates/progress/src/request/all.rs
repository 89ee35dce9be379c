//! Waiting for several requests, for `MPI_Waitall` and its relatives in every language.
//!
//! Once one has been ended by a process's failure or a revocation, the others may depend on ranks that have turned to
//! recovery. So the caller stops waiting, and recovers too.

use std::time::Instant;

use super::{Request, Standing};
use crate::{Awaited, ErrorClass, Platform, Progress};

/// The next search for a failed request comes after this many times the length of the last. Searches then take a
/// small share of a wait, however many requests it has and however often it is woken.
const PAUSE_A_SEARCH: u32 = 8;

/// What one wait for several requests keeps between them.
#[derive(Default)]
pub struct Lookout {
    next_search: Option<Instant>,
}

impl<P: Platform> Progress<P> {
    /// Whether a process's failure or a revocation has ended or held up one of the requests. Makes no progress.
    #[inline]
    pub fn any_failed(&self, mut requests: impl Iterator<Item = Request>) -> bool {
        use ErrorClass::{ProcFailed, ProcFailedPending, Revoked};
        let error = |request| self.peek(request).ok()??.error;
        self.has_failures()
            && requests.any(|it| {
                error(it).is_some_and(|it| matches!(it.class(), ProcFailed | ProcFailedPending | Revoked))
            })
    }

    /// Waits for `request` to end, and leaves it to be collected. Gives false if one of the `others` fails first.
    #[inline]
    pub fn wait_among<I: Iterator<Item = Request>>(
        &self,
        request: Request,
        others: impl Fn() -> I,
        lookout: &mut Lookout,
    ) -> bool {
        self.wait_for(Awaited::Request(request), || {
            if self.standing(request) != Ok(Standing::Pending) {
                return Some(true);
            }
            let began = self.has_failures().then(|| self.platform().now())?;
            if lookout.next_search.is_some_and(|next| began < next) {
                return None;
            }
            let has_failed = self.any_failed(others());
            lookout.next_search = Some(began + (self.platform().now() - began) * PAUSE_A_SEARCH);
            has_failed.then_some(false)
        })
    }
}
