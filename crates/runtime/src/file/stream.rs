//! The program's memory, as the sequence of bytes that goes to or comes from the file.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use ferry_datatype::{Datatype, Region};

use super::refuse::refuse;
use crate::{ErrorClass, Result};

/// The buffer of an access.
#[derive(Clone)]
pub struct Items {
    base: *mut u8,
    count: usize,
    datatype: Datatype,
    label: Option<Arc<dyn Any + Send + Sync>>,
}

// SAFETY: the constructor's contract covers use from any thread.
unsafe impl Send for Items {}
// SAFETY: as above.
unsafe impl Sync for Items {}

pub(super) enum Stream {
    /// The items themselves.
    Native(Region),
    /// A copy in the file's representation.
    Converted(Vec<u8>),
}

impl Items {
    /// # Safety
    /// `datatype.packed_size(count)` must not overflow. Until the access has ended, the items must be readable
    /// and unchanged if they are written to a file, and writable and otherwise unused if they are read from one.
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Self {
        Self { base, count, datatype: datatype.clone(), label: None }
    }

    /// Adds something for a [`Conversion`](super::Conversion) to find, such as the datatype's handle.
    pub fn labelled(self, label: Arc<dyn Any + Send + Sync>) -> Self {
        Self { label: Some(label), ..self }
    }

    pub fn label<T: Any>(&self) -> Option<&T> {
        self.label.as_deref()?.downcast_ref()
    }

    pub fn base(&self) -> *mut u8 {
        self.base
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    pub(super) fn stream(&self) -> Stream {
        // SAFETY: the constructor's contract.
        Stream::Native(unsafe { Region::new(self.base, self.count, &self.datatype) })
    }
}

/// Bytes that do not lie in a row pass through `stage`.
impl Stream {
    pub fn len(&self) -> usize {
        match self {
            Self::Native(region) => region.len(),
            Self::Converted(bytes) => bytes.len(),
        }
    }

    pub fn is_staged(&self) -> bool {
        matches!(self, Self::Native(region) if region.as_contiguous().is_none())
    }

    /// The bytes to write.
    pub fn data<'a>(&'a self, places: Range<usize>, stage: &'a mut Vec<u8>) -> &'a [u8] {
        assert!(places.end <= self.len());
        match self {
            _ if places.is_empty() => &[],
            Self::Converted(bytes) => &bytes[places],
            Self::Native(region) => match region.as_contiguous() {
                // SAFETY: the places are within the region, which is readable.
                Some(base) => unsafe { std::slice::from_raw_parts(base.add(places.start), places.len()) },
                None => {
                    region.pack(places.start, room(stage, places.len()));
                    &stage[..places.len()]
                }
            },
        }
    }

    /// Where to put bytes that are read. [`store`](Self::store) must follow.
    pub fn space<'a>(&'a mut self, places: Range<usize>, stage: &'a mut Vec<u8>) -> &'a mut [u8] {
        assert!(places.end <= self.len());
        match self {
            _ if places.is_empty() => &mut [],
            Self::Converted(bytes) => &mut bytes[places],
            Self::Native(region) => match region.as_contiguous() {
                // SAFETY: the places are within the region, which is writable and otherwise unused.
                Some(base) => unsafe { std::slice::from_raw_parts_mut(base.add(places.start), places.len()) },
                None => room(stage, places.len()),
            },
        }
    }

    /// Keeps these places, with which the last [`space`](Self::space) began.
    pub fn store(&self, places: Range<usize>, stage: &[u8]) {
        if let Self::Native(region) = self
            && self.is_staged()
        {
            region.unpack(places.start, &stage[..places.len()]);
        }
    }
}

/// The first `len` bytes of a buffer that only grows. What they hold is arbitrary.
pub(super) fn room(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len {
        *buffer = vec![0; len];
    }
    &mut buffer[..len]
}

/// For a size that the program chooses.
pub(super) fn zeros(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if bytes.try_reserve_exact(len).is_err() {
        return refuse(ErrorClass::NoMem, format!("converting needs {len} bytes; access less in one call"));
    }
    bytes.resize(len, 0);
    Ok(bytes)
}
