//! Type signatures, in a form that can be sent and compared in time that does not grow with the data.
//!
//! Each byte stands for the kind of its element. Two signatures match if they give the same string of kinds, which a
//! polynomial hash tells. A collision can only hide a mismatch.

use ferry_datatype::{Basic, Class, Datatype};
use serde::{Deserialize, Serialize};

/// A datatype of several kinds of element with more members than this, at all depths, is not checked.
const MOST_MEMBERS: usize = 4096;
const MODULUS: u64 = (1 << 61) - 1;
const BASE: u64 = 0x0123_4567_89ab_cdef;

/// The elements of any number of items.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Signature {
    /// It matches everything, as `MPI_PACKED` does.
    Any,
    /// An index into [`Basic::ALL`].
    Uniform(u8),
    /// One item's members, each with its bytes.
    Mixed(Vec<(usize, Signature)>),
}

/// The first byte at which two signatures differ, and each one's element there.
#[derive(Debug, PartialEq)]
pub(super) struct Difference {
    pub byte: usize,
    pub names: [&'static str; 2],
}

/// A string's hash, and the base to the power of its length.
#[derive(Clone, Copy, PartialEq)]
struct Digest(u64, u64);

impl Signature {
    pub fn of(datatype: &Datatype) -> Self {
        Self::within(datatype, &mut { MOST_MEMBERS }).unwrap_or(Self::Any)
    }

    /// Compares the first `bytes`.
    pub fn difference(&self, other: &Self, bytes: usize) -> Option<Difference> {
        let agree = |bytes| self.digest(bytes) == other.digest(bytes);
        if self == other || *self == Self::Any || *other == Self::Any || agree(bytes) {
            return None;
        }
        let (mut equal, mut unequal) = (0, bytes);
        while unequal - equal > 1 {
            let middle = equal.midpoint(unequal);
            if agree(middle) { equal = middle } else { unequal = middle }
        }
        Some(Difference { byte: equal, names: [self, other].map(|it| it.name_at(equal)) })
    }

    /// A hash of the first `bytes`.
    pub fn hash(&self, bytes: usize) -> u64 {
        self.digest(bytes).0
    }

    fn within(datatype: &Datatype, budget: &mut usize) -> Option<Self> {
        match datatype.element() {
            Some(Basic::Packed) => return None,
            Some(basic) if !matches!(basic.class(), Class::Pair(..)) => {
                return Some(Self::Uniform(basic as u8));
            }
            _ => {}
        }
        let mut members = Vec::<(usize, Self)>::new();
        for (count, member) in datatype.members().filter(|(count, member)| count * member.size() > 0) {
            *budget = budget.checked_sub(1)?;
            let (bytes, signature) = (count * member.size(), Self::within(member, budget)?);
            match members.last_mut() {
                Some(last) if last.1 == signature => last.0 += bytes,
                _ => members.push((bytes, signature)),
            }
        }
        if members.len() > 1 { Some(Self::Mixed(members)) } else { members.pop().map(|only| only.1) }
    }

    fn digest(&self, bytes: usize) -> Digest {
        let members = match self {
            Self::Any => return Digest::EMPTY,
            Self::Uniform(basic) => return Digest(u64::from(kind(basic_at(*basic))) + 1, BASE).times(bytes),
            Self::Mixed(members) => members,
        };
        let first = |mut bytes: usize| {
            members.iter().fold(Digest::EMPTY, |so_far, (len, member)| {
                let len = bytes.min(*len);
                bytes -= len;
                if len == 0 { so_far } else { so_far.then(member.digest(len)) }
            })
        };
        let size = item_size(members);
        let whole = if bytes < size { Digest::EMPTY } else { first(size).times(bytes / size) };
        whole.then(first(bytes % size))
    }

    fn name_at(&self, byte: usize) -> &'static str {
        match self {
            Self::Any => Basic::Packed.name(),
            Self::Uniform(basic) => basic_at(*basic).name(),
            Self::Mixed(members) => {
                let mut byte = byte % item_size(members);
                let holder =
                    members.iter().find(|(len, _)| byte.checked_sub(*len).map(|it| byte = it).is_none());
                holder.map_or("nothing", |(_, member)| member.name_at(byte))
            }
        }
    }
}

/// Types that differ only in name, such as `MPI_LONG` and `MPI_INT64_T`, are of one kind. So are bytes and characters,
/// which bindings use for each other.
pub(super) fn kind(basic: Basic) -> u8 {
    if basic.size() == 1 && matches!(basic.class(), Class::Signed | Class::Unsigned) {
        return Basic::Byte as u8;
    }
    let is_alike = |other: &Basic| (other.class(), other.size()) == (basic.class(), basic.size());
    Basic::ALL.into_iter().find(is_alike).unwrap_or(basic) as u8
}

fn basic_at(index: u8) -> Basic {
    Basic::ALL[usize::from(index) % Basic::ALL.len()]
}

fn item_size(members: &[(usize, Signature)]) -> usize {
    members.iter().map(|(len, _)| len).sum::<usize>().max(1)
}

impl Digest {
    const EMPTY: Self = Self(0, 1);

    fn then(self, next: Self) -> Self {
        let product =
            |one: u64, other: u64| (u128::from(one) * u128::from(other) % u128::from(MODULUS)) as u64;
        Self((product(self.0, next.1) + next.0) % MODULUS, product(self.1, next.1))
    }

    fn times(mut self, mut count: usize) -> Self {
        let mut all = Self::EMPTY;
        while count > 0 {
            if count % 2 == 1 {
                all = all.then(self);
            }
            (self, count) = (self.then(self), count / 2);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(basic: Basic) -> Signature {
        Signature::of(basic.datatype())
    }

    #[test]
    fn pairs_and_nests_match_their_elements() {
        let (int, double) = (of(Basic::Int), of(Basic::Double));
        assert_eq!(of(Basic::TwoInt), int);
        let shifted = Signature::Mixed(vec![(4, int.clone()), (8, double.clone())]);
        let nested = Signature::Mixed(vec![(8, double), (12_000, shifted), (4, int)]);
        assert_eq!(nested.difference(&of(Basic::DoubleInt), 1 << 50), None);
        assert_eq!(of(Basic::Long).difference(&of(Basic::Int64), 8), None);
        assert_eq!(of(Basic::UnsignedChar).difference(&of(Basic::Byte), 8), None);
        assert_eq!(of(Basic::Packed).difference(&nested, 100), None);
    }

    #[test]
    fn the_first_byte_that_differs_is_found() {
        let late = Signature::Mixed(vec![(12 << 30, of(Basic::DoubleInt)), (8, of(Basic::Long))]);
        let expected = Difference { byte: 12 << 30, names: ["MPI_LONG", "MPI_DOUBLE"] };
        assert_eq!(late.difference(&of(Basic::DoubleInt), 1 << 40), Some(expected));
        assert_eq!(late.difference(&of(Basic::DoubleInt), 12 << 30), None);
    }
}
