//! The portable `external32` representation: big-endian, with fixed sizes and no padding.

use std::fmt::Display;
use std::ops::ControlFlow::{Break, Continue};

use crate::reduce::wide;
use crate::{Basic, Class, Datatype, Error};

const _: () = assert!(cfg!(target_endian = "little"), "conversion reverses each number's bytes");

impl Datatype {
    /// Bytes of one item in external32. It is never more than [`Datatype::size`].
    pub fn external_size(&self) -> usize {
        self.node().signature.external_size
    }

    /// Converts packed items to external32, for as long as both buffers hold another whole element.
    /// Returns the bytes read and the bytes written. Fails at a `long` or a `wchar_t` that is too wide.
    pub fn to_external32(&self, packed: &[u8], external: &mut [u8]) -> Result<(usize, usize), Error> {
        self.transcode(packed, external, true)
    }

    /// The inverse of [`Datatype::to_external32`]. Fails at a number that is too large for a `long double`.
    pub fn from_external32(&self, external: &[u8], packed: &mut [u8]) -> Result<(usize, usize), Error> {
        self.transcode(external, packed, false)
    }

    /// Where this type's bytes lie in an external32 file: the same constructors, on elements of external size.
    pub fn external_layout(&self) -> Result<Datatype, Error> {
        self.layout_with(&mut Basic::external_size)
    }

    fn transcode(&self, from: &[u8], to: &mut [u8], outward: bool) -> Result<(usize, usize), Error> {
        let item = if outward { self.size() } else { self.external_size() };
        let (mut read, mut written, mut outcome) = (0, 0, Ok(()));
        let _ = self.for_each_element(from.len().div_ceil(item.max(1)), &mut |basic, count| {
            let (from_size, to_size) = if outward {
                (basic.size(), basic.external_size())
            } else {
                (basic.external_size(), basic.size())
            };
            let fit = count.min((from.len() - read) / from_size).min((to.len() - written) / to_size);
            outcome = convert(
                basic,
                &from[read..][..fit * from_size],
                &mut to[written..][..fit * to_size],
                outward,
            );
            (read, written) = (read + fit * from_size, written + fit * to_size);
            if fit < count || outcome.is_err() { Break(()) } else { Continue(()) }
        });
        outcome.map(|()| (read, written))
    }
}

fn convert(basic: Basic, from: &[u8], to: &mut [u8], outward: bool) -> Result<(), Error> {
    match (basic, basic.class(), outward) {
        (Basic::Long, _, true) => {
            each(from, to, |n| narrow(i64::from_le_bytes(n), basic, "MPI_INT64_T").map(i32::to_be_bytes))
        }
        (Basic::UnsignedLong, _, true) => {
            each(from, to, |n| narrow(u64::from_le_bytes(n), basic, "MPI_UINT64_T").map(u32::to_be_bytes))
        }
        (Basic::Wchar, _, true) => {
            each(from, to, |n| narrow(i32::from_le_bytes(n), basic, "MPI_INT32_T").map(u16::to_be_bytes))
        }
        (Basic::Long, _, false) => each(from, to, |n| Ok(i64::from(i32::from_be_bytes(n)).to_le_bytes())),
        (Basic::UnsignedLong, _, false) => {
            each(from, to, |n| Ok(u64::from(u32::from_be_bytes(n)).to_le_bytes()))
        }
        (Basic::Wchar, _, false) => each(from, to, |n| Ok(u32::from(u16::from_be_bytes(n)).to_le_bytes())),
        (_, Class::LongDouble | Class::LongDoubleComplex, true) => {
            each(from, to, |n| reversed(wide::to_quad(n)))
        }
        (_, Class::LongDouble | Class::LongDoubleComplex, false) => each(from, to, long_double),
        // Each number is as wide as its alignment, and a complex element is two numbers.
        _ => match basic.alignment() {
            1 => {
                to.copy_from_slice(from);
                Ok(())
            }
            2 => each(from, to, reversed::<2>),
            4 => each(from, to, reversed::<4>),
            8 => each(from, to, reversed::<8>),
            _ => each(from, to, reversed::<16>),
        },
    }
}

/// An integer in external32's narrower type. The error suggests `wider` in place of `basic`.
fn narrow<Wide: Copy + Display, Narrow: TryFrom<Wide>>(
    value: Wide,
    basic: Basic,
    wider: &str,
) -> Result<Narrow, Error> {
    Narrow::try_from(value).map_err(|_| {
        let (name, bytes) = (basic.name(), basic.external_size());
        Error::Conversion(format!(
            "{value} does not fit the {bytes} bytes of {name} in external32; use {wider}"
        ))
    })
}

/// Rounds a big-endian binary128 number to a `long double`. Fails if a finite one would become infinite.
fn long_double(external: [u8; 16]) -> Result<[u8; 16], Error> {
    let is_finite = |quad: [u8; 16]| u128::from_le_bytes(quad) >> 112 & 0x7fff != 0x7fff;
    let quad = u128::from_be_bytes(external).to_le_bytes();
    let native = wide::from_quad(quad);
    if is_finite(quad) && !is_finite(wide::to_quad(native)) {
        let message = "a number in external32 is too large for MPI_LONG_DOUBLE; read it as MPI_REAL16";
        return Err(Error::Conversion(message.into()));
    }
    Ok(native)
}

fn each<const FROM: usize, const TO: usize>(
    from: &[u8],
    to: &mut [u8],
    map: impl Fn([u8; FROM]) -> Result<[u8; TO], Error>,
) -> Result<(), Error> {
    for (from, to) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
        *to = map(*from)?;
    }
    Ok(())
}

fn reversed<const N: usize>(mut bytes: [u8; N]) -> Result<[u8; N], Error> {
    bytes.reverse();
    Ok(bytes)
}
