//! The portable `external32` representation: big-endian, with fixed sizes and no padding.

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
    /// Returns the bytes read and the bytes written. A `long` or a `wchar_t` keeps its low bytes.
    pub fn to_external32(&self, packed: &[u8], external: &mut [u8]) -> (usize, usize) {
        self.transcode(packed, external, true)
    }

    /// The inverse of [`Datatype::to_external32`].
    pub fn from_external32(&self, external: &[u8], packed: &mut [u8]) -> (usize, usize) {
        self.transcode(external, packed, false)
    }

    /// Where this type's bytes lie in an external32 file: the same constructors, on elements of external size.
    pub fn external_layout(&self) -> Result<Datatype, Error> {
        self.layout_with(&mut Basic::external_size)
    }

    fn transcode(&self, from: &[u8], to: &mut [u8], outward: bool) -> (usize, usize) {
        let item = if outward { self.size() } else { self.external_size() };
        let (mut read, mut written) = (0, 0);
        let _ = self.for_each_element(from.len().div_ceil(item.max(1)), &mut |basic, count| {
            let (from_size, to_size) = if outward {
                (basic.size(), basic.external_size())
            } else {
                (basic.external_size(), basic.size())
            };
            let fit = count.min((from.len() - read) / from_size).min((to.len() - written) / to_size);
            convert(basic, &from[read..][..fit * from_size], &mut to[written..][..fit * to_size], outward);
            (read, written) = (read + fit * from_size, written + fit * to_size);
            if fit < count { Break(()) } else { Continue(()) }
        });
        (read, written)
    }
}

fn convert(basic: Basic, from: &[u8], to: &mut [u8], outward: bool) {
    match (basic, basic.class(), outward) {
        (Basic::Long | Basic::UnsignedLong, _, true) => {
            each(from, to, |n| (u64::from_le_bytes(n) as u32).to_be_bytes())
        }
        (Basic::Long, _, false) => each(from, to, |n| i64::from(i32::from_be_bytes(n)).to_le_bytes()),
        (Basic::UnsignedLong, _, false) => each(from, to, |n| u64::from(u32::from_be_bytes(n)).to_le_bytes()),
        (Basic::Wchar, _, true) => each(from, to, |n| (u32::from_le_bytes(n) as u16).to_be_bytes()),
        (Basic::Wchar, _, false) => each(from, to, |n| u32::from(u16::from_be_bytes(n)).to_le_bytes()),
        (_, Class::LongDouble | Class::LongDoubleComplex, true) => {
            each(from, to, |n| reversed(wide::to_quad(n)))
        }
        (_, Class::LongDouble | Class::LongDoubleComplex, false) => {
            each(from, to, |n| wide::from_quad(reversed(n)))
        }
        // Each number is as wide as its alignment, and a complex element is two numbers.
        _ => match basic.alignment() {
            1 => to.copy_from_slice(from),
            2 => each(from, to, reversed::<2>),
            4 => each(from, to, reversed::<4>),
            8 => each(from, to, reversed::<8>),
            _ => each(from, to, reversed::<16>),
        },
    }
}

fn each<const FROM: usize, const TO: usize>(
    from: &[u8],
    to: &mut [u8],
    map: impl Fn([u8; FROM]) -> [u8; TO],
) {
    for (from, to) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
        *to = map(*from);
    }
}

fn reversed<const N: usize>(mut bytes: [u8; N]) -> [u8; N] {
    bytes.reverse();
    bytes
}
