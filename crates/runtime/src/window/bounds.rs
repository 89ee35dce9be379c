//! Keeps every access within its target's part of the window.

use ferry_datatype::{Datatype, Region};

use crate::{Error, ErrorClass};

/// The target's side of an access. Its packed size must not overflow.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub rank: u32,
    /// In the target's units.
    pub displacement: i64,
    pub count: usize,
    pub datatype: &'a Datatype,
}

/// Where one rank's part lies.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub rank: u32,
    /// The part's address: in this process if it is mapped here, or else in its owner. It is zero on another host.
    pub base: usize,
    /// Zero in a dynamic window, so that every access takes the longer check.
    pub size: usize,
    pub unit: usize,
    pub is_dynamic: bool,
}

/// Bytes of a part, counted from its start. In a dynamic window, that is address zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: i64,
    pub len: u64,
}

impl Place<'_> {
    /// Packed bytes.
    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.count * self.datatype.size()
    }
}

impl Bounds {
    /// The region of `count` items at `offset` bytes into the part, or else their span if it is not all exposed.
    ///
    /// `is_attached` is asked only in a dynamic window. The packed size must not overflow.
    #[inline]
    pub fn locate(
        &self,
        (offset, count, datatype): (i64, usize, &Datatype),
        is_attached: impl FnOnce(Span, &Region) -> bool,
    ) -> Result<Region, Span> {
        let span = Span::of(offset, count, datatype);
        // SAFETY: it is given out only once it is known to lie in the window, and is used by the target's route.
        let region =
            unsafe { Region::new(self.base.wrapping_add(offset as usize) as *mut u8, count, datatype) };
        let is_inside = self.holds(span.start, span.len as usize)
            || region.is_empty()
            || self.is_dynamic && span.start >= 0 && is_attached(span, &region);
        if is_inside { Ok(region) } else { Err(span) }
    }

    /// A displacement in bytes. One that overflows comes out as an offset that no window has.
    #[inline(always)]
    pub(super) fn offset(&self, displacement: i64) -> i64 {
        displacement.saturating_mul(self.unit as i64)
    }

    #[inline(always)]
    pub(super) fn holds(&self, start: i64, len: usize) -> bool {
        self.size.checked_sub(start as usize).is_some_and(|room| len <= room)
    }

    #[cold]
    pub(super) fn out_of_range(&self, Span { start, len }: Span) -> Error {
        let Self { rank, size, .. } = self;
        let message = if self.is_dynamic {
            format!("target rank {rank} has not attached all the {len} bytes at address {start:#x}")
        } else {
            format!(
                "the {len} bytes at offset {start} are outside the window of target rank {rank}, which has \
                 {size} bytes"
            )
        };
        Error::new(ErrorClass::RmaRange, message)
    }
}

impl Span {
    /// The span from the lowest byte of the items to their highest. One that overflows starts where no window does.
    #[inline]
    pub(super) fn of(offset: i64, count: usize, datatype: &Datatype) -> Self {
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
