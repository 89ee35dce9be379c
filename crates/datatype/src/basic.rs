//! The predefined datatypes.

/// How a predefined type's bytes are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Integers. The character types count too, because programs do reduce them.
    Signed,
    Unsigned,
    /// IEEE 754 binary formats.
    Real,
    /// The upper half of a `float`.
    Bfloat,
    Complex,
    /// C's `long double`: the x87 format on x86-64, and binary128 on AArch64.
    LongDouble,
    LongDoubleComplex,
    Logical,
    Byte,
    /// A value and its index, laid out as a C struct.
    Pair(Basic, Basic),
    /// Data that no reduction applies to.
    Opaque,
}

const CHAR_CLASS: Class = if std::ffi::c_char::MIN == 0 { Class::Unsigned } else { Class::Signed };

macro_rules! basics {
    ($($variant:ident $name:literal $size:literal $external:literal $class:expr;)*) => {
        /// A predefined datatype. `Lb` and `Ub` are the bound markers that MPI-3 removed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Basic { $($variant),* }

        impl Basic {
            /// Every predefined type, indexed by `basic as usize`.
            pub const ALL: [Basic; [$($name),*].len()] = [$(Basic::$variant),*];

            /// The name in C.
            pub const fn name(self) -> &'static str {
                match self { $(Basic::$variant => $name),* }
            }

            /// Bytes of one packed element. A pair's padding is not counted.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Basic::$variant => $size),* }
            }

            /// Bytes of one element in the `external32` representation.
            pub const fn external_size(self) -> usize {
                match self { $(Basic::$variant => $external),* }
            }

            #[inline]
            pub const fn class(self) -> Class {
                match self { $(Basic::$variant => $class),* }
            }
        }
    };
}

// Variant, name, size, size in external32, class.
basics! {
    Aint "MPI_AINT" 8 8 Class::Signed;
    Count "MPI_COUNT" 8 8 Class::Signed;
    Offset "MPI_OFFSET" 8 8 Class::Signed;
    Packed "MPI_PACKED" 1 1 Class::Opaque;
    Short "MPI_SHORT" 2 2 Class::Signed;
    Int "MPI_INT" 4 4 Class::Signed;
    Long "MPI_LONG" 8 4 Class::Signed;
    LongLong "MPI_LONG_LONG_INT" 8 8 Class::Signed;
    UnsignedShort "MPI_UNSIGNED_SHORT" 2 2 Class::Unsigned;
    Unsigned "MPI_UNSIGNED" 4 4 Class::Unsigned;
    UnsignedLong "MPI_UNSIGNED_LONG" 8 4 Class::Unsigned;
    UnsignedLongLong "MPI_UNSIGNED_LONG_LONG" 8 8 Class::Unsigned;
    Float "MPI_FLOAT" 4 4 Class::Real;
    CFloatComplex "MPI_C_FLOAT_COMPLEX" 8 8 Class::Complex;
    CxxFloatComplex "MPI_CXX_FLOAT_COMPLEX" 8 8 Class::Complex;
    Double "MPI_DOUBLE" 8 8 Class::Real;
    CDoubleComplex "MPI_C_DOUBLE_COMPLEX" 16 16 Class::Complex;
    CxxDoubleComplex "MPI_CXX_DOUBLE_COMPLEX" 16 16 Class::Complex;
    Logical "MPI_LOGICAL" 4 4 Class::Logical;
    Integer "MPI_INTEGER" 4 4 Class::Signed;
    Real "MPI_REAL" 4 4 Class::Real;
    Complex "MPI_COMPLEX" 8 8 Class::Complex;
    DoublePrecision "MPI_DOUBLE_PRECISION" 8 8 Class::Real;
    DoubleComplex "MPI_DOUBLE_COMPLEX" 16 16 Class::Complex;
    Character "MPI_CHARACTER" 1 1 Class::Unsigned;
    LongDouble "MPI_LONG_DOUBLE" 16 16 Class::LongDouble;
    CLongDoubleComplex "MPI_C_LONG_DOUBLE_COMPLEX" 32 32 Class::LongDoubleComplex;
    CxxLongDoubleComplex "MPI_CXX_LONG_DOUBLE_COMPLEX" 32 32 Class::LongDoubleComplex;
    FloatInt "MPI_FLOAT_INT" 8 8 Class::Pair(Basic::Float, Basic::Int);
    DoubleInt "MPI_DOUBLE_INT" 12 12 Class::Pair(Basic::Double, Basic::Int);
    LongInt "MPI_LONG_INT" 12 8 Class::Pair(Basic::Long, Basic::Int);
    TwoInt "MPI_2INT" 8 8 Class::Pair(Basic::Int, Basic::Int);
    ShortInt "MPI_SHORT_INT" 6 6 Class::Pair(Basic::Short, Basic::Int);
    LongDoubleInt "MPI_LONG_DOUBLE_INT" 20 20 Class::Pair(Basic::LongDouble, Basic::Int);
    TwoReal "MPI_2REAL" 8 8 Class::Pair(Basic::Real, Basic::Real);
    TwoDoublePrecision "MPI_2DOUBLE_PRECISION" 16 16 Class::Pair(Basic::DoublePrecision, Basic::DoublePrecision);
    TwoInteger "MPI_2INTEGER" 8 8 Class::Pair(Basic::Integer, Basic::Integer);
    CBool "MPI_C_BOOL" 1 1 Class::Logical;
    CxxBool "MPI_CXX_BOOL" 1 1 Class::Logical;
    Wchar "MPI_WCHAR" 4 2 Class::Opaque;
    Int8 "MPI_INT8_T" 1 1 Class::Signed;
    Uint8 "MPI_UINT8_T" 1 1 Class::Unsigned;
    Char "MPI_CHAR" 1 1 CHAR_CLASS;
    SignedChar "MPI_SIGNED_CHAR" 1 1 Class::Signed;
    UnsignedChar "MPI_UNSIGNED_CHAR" 1 1 Class::Unsigned;
    Byte "MPI_BYTE" 1 1 Class::Byte;
    Int16 "MPI_INT16_T" 2 2 Class::Signed;
    Uint16 "MPI_UINT16_T" 2 2 Class::Unsigned;
    Int32 "MPI_INT32_T" 4 4 Class::Signed;
    Uint32 "MPI_UINT32_T" 4 4 Class::Unsigned;
    Int64 "MPI_INT64_T" 8 8 Class::Signed;
    Uint64 "MPI_UINT64_T" 8 8 Class::Unsigned;
    Logical1 "MPI_LOGICAL1" 1 1 Class::Logical;
    Integer1 "MPI_INTEGER1" 1 1 Class::Signed;
    Logical2 "MPI_LOGICAL2" 2 2 Class::Logical;
    Integer2 "MPI_INTEGER2" 2 2 Class::Signed;
    Real2 "MPI_REAL2" 2 2 Class::Real;
    Logical4 "MPI_LOGICAL4" 4 4 Class::Logical;
    Integer4 "MPI_INTEGER4" 4 4 Class::Signed;
    Real4 "MPI_REAL4" 4 4 Class::Real;
    Complex4 "MPI_COMPLEX4" 4 4 Class::Complex;
    Logical8 "MPI_LOGICAL8" 8 8 Class::Logical;
    Integer8 "MPI_INTEGER8" 8 8 Class::Signed;
    Real8 "MPI_REAL8" 8 8 Class::Real;
    Complex8 "MPI_COMPLEX8" 8 8 Class::Complex;
    Logical16 "MPI_LOGICAL16" 16 16 Class::Logical;
    Integer16 "MPI_INTEGER16" 16 16 Class::Signed;
    Real16 "MPI_REAL16" 16 16 Class::Real;
    Complex16 "MPI_COMPLEX16" 16 16 Class::Complex;
    Complex32 "MPI_COMPLEX32" 32 32 Class::Complex;
    Lb "MPI_LB" 0 0 Class::Opaque;
    Ub "MPI_UB" 0 0 Class::Opaque;
    Float16 "MPIX_C_FLOAT16" 2 2 Class::Real;
    Bfloat16 "MPIX_BFLOAT16" 2 2 Class::Bfloat;
    CShortFloatComplex "MPIX_C_SHORT_FLOAT_COMPLEX" 4 4 Class::Complex;
    CxxShortFloatComplex "MPIX_CXX_SHORT_FLOAT_COMPLEX" 4 4 Class::Complex;
    TwoComplex "MPI_2COMPLEX" 16 16 Class::Pair(Basic::Complex, Basic::Complex);
    TwoDoubleComplex "MPI_2DOUBLE_COMPLEX" 32 32 Class::Pair(Basic::DoubleComplex, Basic::DoubleComplex);
}

impl Basic {
    /// The type with this name in C, which may be a synonym.
    pub fn from_name(name: &str) -> Option<Basic> {
        match name {
            "MPI_LONG_LONG" => Some(Basic::LongLong),
            "MPI_C_COMPLEX" => Some(Basic::CFloatComplex),
            _ => Basic::ALL.into_iter().find(|basic| basic.name() == name),
        }
    }

    /// The pair type of this value and index, if there is one. Complex numbers have no order, and so no `MPI_MINLOC`.
    pub fn pair(value: Basic, index: Basic) -> Option<Basic> {
        let pair = Basic::ALL.into_iter().find(|basic| basic.class() == Class::Pair(value, index));
        pair.filter(|_| value.class() != Class::Complex)
    }

    pub const fn alignment(self) -> usize {
        match self.class() {
            Class::Complex | Class::LongDoubleComplex => self.size() / 2,
            Class::Pair(value, index) if value.size() > index.size() => value.alignment(),
            Class::Pair(_, index) => index.alignment(),
            _ if self.size() == 0 => 1,
            _ => self.size(),
        }
    }
}
