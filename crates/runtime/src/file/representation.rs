//! How numbers are written in a file. An access in any but the native way goes through a converted copy.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ferry_datatype::{Basic, Datatype, Prefix};

use super::mode::Direction;
use super::refuse::refuse;
use super::stream::{Items, Stream, zeros};
use crate::{Error, ErrorClass, Result};

/// Items that do not lie in a row are converted about this many bytes at a time.
const PIECE: usize = 256 << 10;
/// The bytes for one call of the program's function, so that its elements fit an `int`.
const CUSTOM_PIECE: usize = 1 << 30;

#[derive(Clone)]
pub enum Representation {
    Native,
    /// The same bytes as `Native`.
    Internal,
    External32,
    Custom(Arc<dyn Conversion>),
}

/// A representation of the program's own. It is called only on the application's threads.
pub trait Conversion: Send + Sync {
    fn name(&self) -> &str;

    /// The bytes of an element in the file, which are not zero.
    fn extent(&self, basic: Basic) -> Result<usize>;

    /// If not, the bytes move as they are.
    fn converts(&self, direction: Direction) -> bool;

    /// Converts those of the items' elements from `file`, or to it.
    ///
    /// # Safety
    /// The items must have the elements, and `file` must be exactly as long as their extents.
    unsafe fn convert(
        &self,
        direction: Direction,
        items: &Items,
        elements: Range<usize>,
        file: &mut [u8],
    ) -> Result<()>;
}

impl Representation {
    /// One of the standard's three.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Native, Self::Internal, Self::External32]
            .into_iter()
            .find(|it| it.name().eq_ignore_ascii_case(name))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Native => "native",
            Self::Internal => "internal",
            Self::External32 => "external32",
            Self::Custom(conversion) => conversion.name(),
        }
    }

    /// Whether it calls the program's code.
    pub fn is_custom(&self) -> bool {
        matches!(self, Self::Custom(_))
    }

    /// Where a datatype's bytes lie in the file.
    pub(super) fn layout(&self, datatype: &Datatype) -> Result<Datatype> {
        match self {
            Self::Native | Self::Internal => Ok(datatype.clone()),
            Self::External32 => datatype.external_layout().map_err(unfit),
            Self::Custom(conversion) => Ok(measure(&**conversion, datatype)?.0),
        }
    }

    /// The bytes to write, or room for those that are read.
    pub(super) fn stream(&self, direction: Direction, items: &Items) -> Result<Stream> {
        let (native, datatype) = (items.stream(), items.datatype());
        match self {
            Self::External32 if native.len() > 0 => {
                let mut bytes = zeros(items.count() * datatype.external_size())?;
                if direction == Direction::Write {
                    let mut stage = Vec::new();
                    for (places, piece) in pieces(items).zip(bytes.chunks_mut(external_piece(datatype))) {
                        datatype
                            .to_external32(native.data(places, &mut stage), piece)
                            .map_err(unconvertible)?;
                    }
                }
                Ok(Stream::Converted(bytes))
            }
            Self::Custom(conversion) if native.len() > 0 => {
                let len = self.layout(datatype)?.size().saturating_mul(items.count());
                if !conversion.converts(direction) {
                    let message =
                        "the representation has no conversion function, but its extents are not native";
                    return if len == native.len() {
                        Ok(native)
                    } else {
                        refuse(ErrorClass::Conversion, message)
                    };
                }
                let mut bytes = zeros(len)?;
                if direction == Direction::Write {
                    convert(&**conversion, direction, items, &mut bytes)?;
                }
                Ok(Stream::Converted(bytes))
            }
            _ => Ok(native),
        }
    }

    /// Ends an access that moved `moved` bytes of its stream. Gives the packed bytes that they are in memory.
    pub(super) fn finish(
        &self,
        direction: Direction,
        items: &Items,
        stream: Stream,
        moved: usize,
    ) -> Result<usize> {
        let Stream::Converted(mut bytes) = stream else { return Ok(moved) };
        let (mut native, datatype) = (items.stream(), items.datatype());
        match self {
            _ if direction == Direction::Write => Ok(native.len()),
            Self::Custom(conversion) => convert(&**conversion, direction, items, &mut bytes[..moved]),
            _ => {
                let (mut stage, mut total) = (Vec::new(), 0);
                for (places, piece) in pieces(items).zip(bytes[..moved].chunks(external_piece(datatype))) {
                    let (_, len) = datatype
                        .from_external32(piece, native.space(places, &mut stage))
                        .map_err(unconvertible)?;
                    native.store(total..total + len, &stage);
                    total += len;
                }
                Ok(total)
            }
        }
    }
}

fn items_a_piece(datatype: &Datatype) -> usize {
    PIECE.div_ceil(datatype.size())
}

fn external_piece(datatype: &Datatype) -> usize {
    items_a_piece(datatype) * datatype.external_size()
}

/// The packed bytes of each piece.
fn pieces(items: &Items) -> impl Iterator<Item = Range<usize>> + use<> {
    let size = items.datatype().size();
    let (len, step) = (items.count() * size, items_a_piece(items.datatype()) * size);
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

/// A datatype's layout, and the extent of each kind of element in it.
fn measure(conversion: &dyn Conversion, datatype: &Datatype) -> Result<(Datatype, HashMap<Basic, usize>)> {
    let (mut extents, mut failure) = (HashMap::new(), None);
    let layout = datatype.layout_with(&mut |basic| {
        let ask = || conversion.extent(basic).map_err(|error| failure = Some(error)).unwrap_or(1);
        *extents.entry(basic).or_insert_with(ask)
    });
    failure.map_or_else(|| Ok((layout.map_err(unfit)?, extents)), Err)
}

/// Converts the whole elements that `file` holds, and gives their packed bytes in memory.
fn convert(
    conversion: &dyn Conversion,
    direction: Direction,
    items: &Items,
    file: &mut [u8],
) -> Result<usize> {
    let (layout, extents) = measure(conversion, items.datatype())?;
    let (mut done, len) = (Prefix::default(), file.len().min(layout.size().saturating_mul(items.count())));
    for piece in 1..=len.div_ceil(CUSTOM_PIECE) {
        let room = len.min(piece * CUSTOM_PIECE);
        let next = items.datatype().prefix_within(room, layout.size(), &mut |basic| extents[&basic]);
        if next != done {
            let (elements, bytes) = (done.elements..next.elements, &mut file[done.foreign..next.foreign]);
            // SAFETY: both prefixes are within the items, and measured by these extents.
            unsafe { conversion.convert(direction, items, elements, bytes) }?;
        }
        done = next;
    }
    Ok(done.native)
}

fn unconvertible(error: ferry_datatype::Error) -> Error {
    Error::new(ErrorClass::Conversion, error.to_string())
}

fn unfit(error: ferry_datatype::Error) -> Error {
    Error::new(ErrorClass::Type, format!("in the file's representation, {error}"))
}
