//! The program's data buffers.

use ferry_collective::Blocks;
use ferry_datatype::Region;

use super::{Address, Pointer};
use crate::abi::{self, Abi};
use crate::error::{Error, Result};
use crate::fail;
use crate::objects::{Object, Type};

/// Linux maps nothing below this, so a smaller displacement is not an absolute address.
const LOWEST_ADDRESS: usize = 4096;

/// An unchecked buffer argument.
#[derive(Clone, Copy)]
pub struct Buffer(pub(super) Pointer);

/// A buffer with its count and its committed datatype, checked together.
#[derive(Clone, Copy)]
pub struct Data {
    address: *mut u8,
    count: usize,
    datatype: &'static Object<Type>,
}

impl Buffer {
    #[inline]
    pub fn address(self) -> Address {
        Address(self.0.address)
    }

    #[inline]
    pub fn is_in_place(self) -> bool {
        self.0.is(self.0.abi.constants.in_place)
    }

    pub fn is_automatic(self) -> bool {
        self.0.is(self.0.abi.constants.buffer_automatic)
    }

    /// The buffer as the `count` items that the call's other arguments say it has.
    #[inline(always)]
    pub fn data(self, count: usize, datatype: &'static Object<Type>) -> Result<Data> {
        if datatype.accepts(count) {
            self.accepted(count, datatype)
        } else {
            Err(too_large(self.0.name, count))
        }
    }

    /// As [`Buffer::data`], `bytes` further on. With `MPI_BOTTOM`, that displacement may be the address.
    pub(super) fn data_at(self, bytes: i64, count: usize, datatype: &'static Object<Type>) -> Result<Data> {
        if self.0.is(abi::BOTTOM) && bytes >= LOWEST_ADDRESS as i64 {
            let address = std::ptr::with_exposed_provenance_mut(bytes as usize);
            return Buffer(Pointer { address, ..self.0 }).data(count, datatype);
        }
        Ok(self.data(count, datatype)?.displaced(bytes))
    }

    /// As [`Buffer::data`], for a count that the datatype accepts.
    #[inline(always)]
    pub(super) fn accepted(self, count: usize, datatype: &'static Object<Type>) -> Result<Data> {
        // One comparison covers null and every ABI's sentinels.
        if (self.0.address as usize).wrapping_add(2) <= 4 {
            let layout = &datatype.layout;
            check_sentinel(
                self.0.name,
                self.0.address as isize,
                count * layout.size(),
                layout.true_lower_bound(),
                self.0.abi,
            )?;
        }
        Ok(Data { address: self.0.address.cast(), count, datatype })
    }

    /// The buffer as the `size` bytes that the call's other arguments say it has.
    pub fn bytes(self, size: usize) -> Result<&'static [u8]> {
        self.check_bytes(size)?;
        self.0.slice(size)
    }

    /// As [`Buffer::bytes`], for a buffer that the call may write.
    pub fn bytes_mut(self, size: usize) -> Result<&'static mut [u8]> {
        self.check_bytes(size)?;
        self.0.slice_mut(size)
    }

    /// The buffer as the C string that the call's other arguments say it is.
    pub fn string(self) -> Result<String> {
        super::input::string(self.0)
    }

    /// Refuses a sentinel where there must be `size` bytes.
    pub fn check_bytes(self, size: usize) -> Result<()> {
        check_sentinel(self.0.name, self.0.address as isize, size, 0, self.0.abi)
    }
}

impl Data {
    #[inline(always)]
    pub fn region(&self) -> Region {
        // SAFETY: the size was checked, and the program promises the memory until its operation completes.
        unsafe { Region::new(self.address, self.count, &self.datatype.layout) }
    }

    #[inline]
    pub fn address(&self) -> *mut u8 {
        self.address
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn datatype(&self) -> &'static Object<Type> {
        self.datatype
    }

    /// Packed bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.count * self.datatype.layout.size()
    }

    /// The buffer of a gather or a scatter, which has this count for each of `ranks`.
    #[inline]
    pub fn times(self, ranks: usize) -> Result<Data> {
        let count = self.count.saturating_mul(ranks);
        self.datatype.layout.packed_size(count).map_err(|_| too_large("the whole buffer", count))?;
        Ok(Data { count, ..self })
    }

    /// This buffer as the first of `ranks` consecutive blocks.
    #[inline]
    pub fn blocks(self, ranks: usize) -> Result<Blocks> {
        self.times(ranks)?;
        // SAFETY: as in `region`.
        Ok(unsafe { Blocks::equal(self.address, self.count, &self.datatype.layout, ranks) })
    }

    /// One of the [`blocks`](Self::blocks).
    #[inline]
    pub(crate) fn block(self, index: usize) -> Data {
        self.displaced((index * self.count) as i64 * self.datatype.layout.extent() as i64)
    }

    /// The same items, `bytes` further on.
    fn displaced(self, bytes: i64) -> Data {
        Data { address: self.address.wrapping_offset(bytes as isize), ..self }
    }
}

#[cold]
#[inline(never)]
pub(super) fn too_large(name: &str, count: usize) -> Error {
    Error::new(abi::ERR_COUNT, format!("the count of {name} is {count}, whose size in bytes overflows"))
}

#[cold]
#[inline(never)]
fn check_sentinel(
    name: &str,
    address: isize,
    size: usize,
    lowest_displacement: isize,
    abi: &Abi,
) -> Result<()> {
    match address {
        _ if size == 0 => Ok(()),
        _ if address == abi.constants.in_place => {
            fail!(ERR_BUFFER, "{name} is MPI_IN_PLACE, which this argument may not be")
        }
        _ if address == abi.constants.buffer_automatic => {
            fail!(ERR_BUFFER, "{name} is MPI_BUFFER_AUTOMATIC, which this argument may not be")
        }
        abi::BOTTOM if lowest_displacement.unsigned_abs() < LOWEST_ADDRESS => {
            fail!(ERR_BUFFER, "{name} is NULL, but must hold {size} bytes")
        }
        _ => Ok(()),
    }
}
