//! Keeps every access within its target's part of the window.

use std::ops::ControlFlow;

use ferry_datatype::{Datatype, Region};

use super::{Flavor, Path, Target, Window};
use crate::{Error, ErrorClass, Result};

/// Bytes of a part, from its start. In a dynamic window, that is address zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Span {
    pub start: i64,
    pub len: u64,
}

/// What an error says of a target.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    rank: u32,
    /// `None` in a dynamic window.
    size: Option<usize>,
}

impl Window {
    /// `count` items at `offset` bytes into a rank's part, or else the bytes that are not all in it. The packed size
    /// must not overflow. What is attached to a rank with no direct path is left for that rank to check.
    #[inline]
    pub(super) fn locate(
        &self,
        rank: u32,
        offset: i64,
        count: usize,
        datatype: &Datatype,
    ) -> Result<Result<Region, Span>> {
        let (target, span) = (self.target(rank), Span::of(offset, count, datatype));
        // SAFETY: it is given out only once it is known to lie in the window, and is used by the target's path.
        let region =
            unsafe { Region::new(target.base.wrapping_add(offset as usize) as *mut u8, count, datatype) };
        let is_inside = target.holds(span.start, span.len as usize)
            || region.is_empty()
            || self.flavor == Flavor::Dynamic && span.start >= 0 && self.is_attached(rank, span, &region)?;
        Ok(if is_inside { Ok(region) } else { Err(span) })
    }

    #[cold]
    pub(super) fn out_of_range(&self, rank: u32, span: Span) -> Error {
        self.bounds(rank).error(span)
    }

    pub(super) fn bounds(&self, rank: u32) -> Bounds {
        Bounds { rank, size: (self.flavor != Flavor::Dynamic).then_some(self.target(rank).size) }
    }

    fn is_attached(&self, rank: u32, span: Span, region: &Region) -> Result<bool> {
        if self.target(rank).path == Path::Distant {
            return Ok(true);
        }
        self.with_list(rank, |list| {
            let covers =
                |start: usize, len| start.checked_add(len).is_some_and(|end| list.covers(start, end));
            // A datatype's gaps need not be attached.
            let check = |at: *mut u8, len| {
                if covers(at as usize, len) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            covers(span.start as usize, span.len as usize)
                || region.try_for_each_run(0, region.len(), check).is_continue()
        })
    }
}

impl Target {
    /// An offset that overflows comes out as one that no window has.
    #[inline(always)]
    pub(super) fn offset(&self, displacement: i64) -> i64 {
        displacement.saturating_mul(self.unit as i64)
    }

    #[inline(always)]
    pub(super) fn holds(&self, start: i64, len: usize) -> bool {
        self.size.checked_sub(start as usize).is_some_and(|room| len <= room)
    }
}

impl Bounds {
    #[cold]
    pub fn error(self, Span { start, len }: Span) -> Error {
        let rank = self.rank;
        let message = match self.size {
            Some(size) => format!(
                "the {len} bytes at offset {start} are outside the window of target rank {rank}, which has \
                 {size} bytes"
            ),
            None => format!("target rank {rank} has not attached all the {len} bytes at address {start:#x}"),
        };
        Error::new(ErrorClass::RmaRange, message)
    }
}

impl Span {
    /// From the lowest byte of the items to their highest. One that overflows starts where no window does.
    #[inline]
    pub fn of(offset: i64, count: usize, datatype: &Datatype) -> Self {
        let (low, len) = if datatype.is_contiguous() {
            (Some(datatype.true_lower_bound()), count * datatype.size())
        } else {
            datatype
                .span(count)
                .map_or((None, usize::MAX), |span| (Some(span.start), span.end.abs_diff(span.start)))
        };
        let start = low.filter(|_| offset != i64::MAX).and_then(|low| offset.checked_add(low as i64));
        Self { start: start.unwrap_or(i64::MIN), len: len as u64 }
    }
}
