//! Fortran's parameterised types, with the kinds that gfortran and flang share.

use crate::{Basic, Error};

/// The arguments of `selected_real_kind` or `selected_int_kind`. `None` is `MPI_UNDEFINED`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum F90 {
    Real { precision: Option<i32>, range: Option<i32> },
    Complex { precision: Option<i32>, range: Option<i32> },
    Integer { range: i32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeClass {
    Integer,
    Real,
    Complex,
}

/// Decimal precision, decimal exponent range, and the real and complex types.
const REAL_KINDS: &[(i32, i32, Basic, Basic)] = &[
    (6, 37, Basic::Real4, Basic::Complex8),
    (15, 307, Basic::Real8, Basic::Complex16),
    #[cfg(target_arch = "x86_64")]
    (18, 4931, Basic::LongDouble, Basic::CLongDoubleComplex),
    (33, 4931, Basic::Real16, Basic::Complex32),
];

const INTEGER_KINDS: [(i32, Basic); 5] = [
    (2, Basic::Integer1),
    (4, Basic::Integer2),
    (9, Basic::Integer4),
    (18, Basic::Integer8),
    (38, Basic::Integer16),
];

impl F90 {
    /// The smallest predefined type that has this precision and range.
    pub(crate) fn basic(self) -> Result<Basic, Error> {
        Ok(match self {
            F90::Real { precision, range } => real_kind(precision, range)?.0,
            F90::Complex { precision, range } => real_kind(precision, range)?.1,
            F90::Integer { range } => match INTEGER_KINDS.into_iter().find(|kind| range <= kind.0) {
                Some((_, basic)) => basic,
                None => return Err(Error::Argument(format!("r is {range}, but the widest integer's is 38"))),
            },
        })
    }
}

impl TypeClass {
    /// The size-specific type of `size` bytes, if there is one.
    pub fn with_size(self, size: usize) -> Option<Basic> {
        use Basic::*;
        let sized: &[Basic] = match self {
            Self::Integer => &[Integer1, Integer2, Integer4, Integer8, Integer16],
            Self::Real => &[Real2, Real4, Real8, Real16],
            Self::Complex => &[Complex4, Complex8, Complex16, Complex32],
        };
        sized.iter().copied().find(|basic| basic.size() == size)
    }
}

fn real_kind(precision: Option<i32>, range: Option<i32>) -> Result<(Basic, Basic), Error> {
    if precision.is_none() && range.is_none() {
        return Err(Error::Argument("p and r are both MPI_UNDEFINED; give at least one".into()));
    }
    let (p, r) = (precision.unwrap_or(0), range.unwrap_or(0));
    match REAL_KINDS.iter().find(|kind| p <= kind.0 && r <= kind.1) {
        Some(&(_, _, real, complex)) => Ok((real, complex)),
        None => Err(Error::Argument(format!("p is {p} and r is {r}, but the widest real's are 33 and 4931"))),
    }
}
