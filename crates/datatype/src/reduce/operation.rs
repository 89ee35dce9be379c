//! The predefined operations, and the signature of their loops.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Operation {
    Sum,
    Min,
    Max,
    Prod,
    Band,
    Bor,
    Bxor,
    Land,
    Lor,
    Lxor,
    MinLoc,
    MaxLoc,
    /// Gives its first operand.
    Replace,
    /// Gives its second operand.
    NoOp,
}

impl Operation {
    /// Every operation, indexed by `operation as usize`.
    pub const ALL: [Operation; 14] = {
        use Operation::*;
        [Sum, Min, Max, Prod, Band, Bor, Bxor, Land, Lor, Lxor, MinLoc, MaxLoc, Replace, NoOp]
    };

    /// The name in C.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sum => "MPI_SUM",
            Self::Min => "MPI_MIN",
            Self::Max => "MPI_MAX",
            Self::Prod => "MPI_PROD",
            Self::Band => "MPI_BAND",
            Self::Bor => "MPI_BOR",
            Self::Bxor => "MPI_BXOR",
            Self::Land => "MPI_LAND",
            Self::Lor => "MPI_LOR",
            Self::Lxor => "MPI_LXOR",
            Self::MinLoc => "MPI_MINLOC",
            Self::MaxLoc => "MPI_MAXLOC",
            Self::Replace => "MPI_REPLACE",
            Self::NoOp => "MPI_NO_OP",
        }
    }

    /// Whether MPI counts it as commutative. With NaNs or signed zeros the bits still depend on the order.
    pub const fn is_commutative(self) -> bool {
        !matches!(self, Self::Replace | Self::NoOp)
    }
}

/// `out = a op b` over a length in bytes, with the contract of `Kernel::combine`.
pub(super) type Function = unsafe extern "C" fn(a: *const u8, b: *const u8, out: *mut u8, len: usize);
