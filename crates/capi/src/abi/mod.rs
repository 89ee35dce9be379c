//! The ABIs that the engine serves. Each has the same names, with its own values and layouts.
//!
//! Bodies and objects know only the *canonical* values, which are the standard ABI's: `abi::LOCK_SHARED`. An entry
//! point converts its arguments from its own [`Abi`], and its results back.

mod handles;
mod values;

use std::sync::atomic::AtomicI32;

use handles::Handles;

/// A handle of any kind. Every valid canonical one also fits in an `int`.
pub type Handle = i64;

/// Never changes, so an entry point that names one has its conversions folded away or inlined.
pub struct Abi {
    pub name: &'static str,
    pub constants: Constants,
    /// Whether a handle in the program's memory has 64 bits. A file's always has.
    pub wide_handles: bool,
    pub status: StatusLayout,
    /// Whether anything differs from the canonical values.
    is_converted: bool,
    /// For each [`Family`], the canonical value of each member and this ABI's.
    families: [&'static [(i32, i32)]; FAMILIES],
    predefined: &'static [Predefined],
    handles: &'static Handles,
    /// The value of the `MPI_LASTUSEDCODE` attribute.
    pub last_used_code: &'static AtomicI32,
}

/// Where the private fields of a status are, counted in `int`s. The `F_` constants give the rest.
pub struct StatusLayout {
    /// The low half of the byte count. The high half follows it.
    pub bytes: usize,
    /// `None` where the flag is the lowest bit of the count's high half.
    pub cancelled: Option<usize>,
}

/// A predefined handle.
struct Predefined {
    /// The canonical null handle of its kind.
    kind: Handle,
    canonical: Handle,
    /// What Fortran and `MPI_Comm_c2f` know it as.
    integer: i32,
}

/// An error class.
pub struct Class {
    pub value: i32,
    pub name: &'static str,
}

macro_rules! abi {
    ($static:ident, $values:ident, $name:literal, $status:expr) => {
        pub static $static: Abi = Abi {
            name: $name,
            constants: $values::CONSTANTS,
            wide_handles: $values::WIDE_HANDLES,
            status: $status,
            is_converted: $values::IS_CONVERTED,
            families: $values::FAMILIES,
            predefined: $values::PREDEFINED,
            handles: {
                static HANDLES: Handles = Handles::new();
                &HANDLES
            },
            last_used_code: {
                static CODE: AtomicI32 = AtomicI32::new($values::CONSTANTS.err_lastcode);
                &CODE
            },
        };
    };
}

abi!(STANDARD, standard, "standard ABI", StatusLayout { bytes: 3, cancelled: Some(5) });
abi!(MPICH, mpich, "MPICH ABI", StatusLayout { bytes: 0, cancelled: None });
abi!(OPEN_MPI, open_mpi, "Open MPI ABI", StatusLayout { bytes: 4, cancelled: Some(3) });

/// In the order of the table's columns.
pub static ALL: [&Abi; 3] = [&STANDARD, &MPICH, &OPEN_MPI];

/// Each predefined datatype's handle and name.
pub fn datatypes() -> impl Iterator<Item = (Handle, &'static str)> {
    DATATYPES.iter().copied()
}

/// The room for an info value that every loaded ABI has.
pub fn info_value_room() -> usize {
    let rooms = ALL.iter().filter(|abi| abi.is_loaded()).map(|abi| abi.constants.max_info_val);
    rooms.fold(MAX_INFO_VAL, i32::min) as usize
}

impl PartialEq for Abi {
    fn eq(&self, other: &Abi) -> bool {
        std::ptr::eq(self, other)
    }
}

include!(concat!(env!("OUT_DIR"), "/constants.rs"));
