//! Which of a file's bytes a rank sees. A *place* counts only those, and an *offset* counts them all.

use std::ops::ControlFlow::{self, Break};
use std::ops::Range;

use ferry_datatype::{Basic, Datatype, Region};

use super::refuse::refuse;
use super::representation::Representation;
use crate::{Error, ErrorClass, Result};

pub struct View {
    /// In bytes.
    pub displacement: u64,
    pub etype: Datatype,
    pub filetype: Datatype,
    pub representation: Representation,
    /// The bytes of an etype in the file.
    pub(super) unit: usize,
    /// The filetype as it lies in the file.
    tile: Datatype,
    ascends: bool,
}

/// The bytes of the file that one access covers. Its places count from its own start.
pub(super) struct Stretch {
    /// Its addresses are offsets.
    tiles: Region,
    skip: usize,
    pub len: usize,
    /// Whether each byte lies after the one before. A view that is only read may show a byte twice.
    pub ascends: bool,
}

impl View {
    pub(super) fn of_bytes() -> Self {
        let byte = Basic::Byte.datatype();
        Self::new(byte, byte, Representation::Native).expect("bytes tile any file")
    }

    /// Its displacement is zero.
    pub(super) fn new(etype: &Datatype, filetype: &Datatype, representation: Representation) -> Result<Self> {
        let (unit, tile) = (representation.layout(etype)?.size(), representation.layout(filetype)?);
        let fault = match tile.size() {
            _ if unit == 0 => "etype has no data".into(),
            0 => String::new(),
            size if !size.is_multiple_of(unit) => {
                format!("filetype has {size} bytes, so it is not made of etypes, which have {unit}")
            }
            _ if tile.true_lower_bound() < 0 => "filetype has a negative displacement".into(),
            _ if tile.extent() <= 0 => {
                format!("filetype has extent {}, so it cannot tile a file", tile.extent())
            }
            _ => String::new(),
        };
        if !fault.is_empty() {
            return refuse(ErrorClass::Type, fault);
        }
        let (etype, filetype, ascends) = (etype.clone(), filetype.clone(), tile.ascends());
        Ok(Self { displacement: 0, etype, filetype, representation, unit, tile, ascends })
    }

    /// A datatype's extent in the file.
    pub fn extent_of(&self, datatype: &Datatype) -> Result<isize> {
        Ok(self.representation.layout(datatype)?.extent())
    }

    /// The offset of the etype at this position.
    pub fn byte_offset(&self, position: i64) -> Result<u64> {
        let stretch = self.stretch(natural(position)?, 1)?;
        Ok(if stretch.len == 0 { self.displacement } else { stretch.offset_of(0) })
    }

    /// `len` bytes from a position, or none if the view is empty.
    pub(super) fn stretch(&self, position: u64, len: usize) -> Result<Stretch> {
        if len == 0 || self.tile.size() == 0 {
            return Ok(Stretch::EMPTY);
        }
        let place = (position as usize).checked_mul(self.unit);
        place.and_then(|place| self.stretch_from(place, len)).ok_or_else(|| {
            Error::new(ErrorClass::Arg, format!("offset {position} of the view lies past 2^63 bytes"))
        })
    }

    /// The position of the first etype that starts at or after the end of a file of this size.
    pub(super) fn end(&self, size: u64) -> Result<u64> {
        let reach = size.saturating_sub(self.displacement) as usize;
        if reach == 0 || self.tile.size() == 0 {
            return Ok(0);
        }
        let len = reach.div_ceil(self.tile.extent() as usize).saturating_mul(self.tile.size());
        Ok(self.stretch(0, len)?.len_before(size).div_ceil(self.unit) as u64)
    }

    fn stretch_from(&self, place: usize, len: usize) -> Option<Stretch> {
        let (tile, skip) = (&self.tile, place % self.tile.size());
        let base = (place / tile.size()).checked_mul(tile.extent() as usize)?;
        let base = base.checked_add(self.displacement as usize)?;
        let count = skip.checked_add(len)?.div_ceil(tile.size());
        // The last tile's extent may reach far past its data.
        tile.packed_size(count - 1).ok()?;
        isize::try_from(base).ok()?.checked_add(tile.span(count).ok()?.end)?;
        // SAFETY: the size does not overflow, and only the addresses of the region's runs are ever used.
        let tiles = unsafe { Region::new(std::ptr::without_provenance_mut(base), count, tile) };
        let ascends = self.ascends && (count == 1 || tile.extent() >= tile.true_extent());
        Some(Stretch { tiles, skip, len, ascends })
    }
}

impl Stretch {
    pub const EMPTY: Self = Self { tiles: Region::EMPTY, skip: 0, len: 0, ascends: true };

    /// Calls `visit(offset, length)` for each run among these places, until it breaks.
    pub fn walk<B>(
        &self,
        places: Range<usize>,
        mut visit: impl FnMut(u64, usize) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        self.tiles
            .try_for_each_run(self.skip + places.start, places.len(), |at, len| visit(at.addr() as u64, len))
    }

    pub fn offset_of(&self, place: usize) -> u64 {
        self.walk(place..place + 1, |offset, _| Break(offset)).break_value().expect("a place is in a run")
    }

    /// How many of its bytes lie before an offset, if it ascends.
    pub fn len_before(&self, offset: u64) -> usize {
        if self.len == 0 || self.offset_of(self.len - 1) < offset {
            return self.len;
        }
        let (mut low, mut high) = (0, self.len - 1);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.offset_of(middle) < offset { (middle + 1, high) } else { (low, middle) };
        }
        low
    }
}

pub(super) fn natural(offset: i64) -> Result<u64> {
    u64::try_from(offset)
        .or_else(|_| refuse(ErrorClass::Arg, format!("offset is {offset}, which is negative")))
}
