//! The constants as Fortran has them.

use super::procedure::{Binding, HANDLES};
use crate::constants::{self, Abi, EXTENSION_DATATYPES};

/// The keys of the predefined attributes. MPICH's are one more in Fortran than in C.
const KEYS: [&str; 12] = [
    "TAG_UB",
    "IO",
    "HOST",
    "WTIME_IS_GLOBAL",
    "APPNUM",
    "LASTUSEDCODE",
    "UNIVERSE_SIZE",
    "WIN_BASE",
    "WIN_DISP_UNIT",
    "WIN_SIZE",
    "WIN_CREATE_FLAVOR",
    "WIN_MODEL",
];

/// The combiners that MPI-3 removed, with their values in each ABI. Programs still name them, but no call returns one.
const REMOVED_COMBINERS: [(&str, [i32; 3]); 3] = [
    ("COMBINER_HVECTOR_INTEGER", [4097, 5, 4]),
    ("COMBINER_HINDEXED_INTEGER", [4098, 8, 7]),
    ("COMBINER_STRUCT_INTEGER", [4099, 11, 10]),
];

struct Constant {
    /// Without `MPI_`.
    name: &'static str,
    handle: Option<&'static str>,
    /// The type of an integer.
    integer: &'static str,
    value: i32,
}

/// Every constant, in lines that are valid in both source forms.
pub fn fixed_form(abi: Abi) -> String {
    let declare = |Constant { name, integer, value, .. }| {
        format!("      {integer} MPI_{name}\n      PARAMETER (MPI_{name}={value})\n")
    };
    all(abi).map(declare).collect()
}

/// Those of fault tolerance, also under the `MPI_` names that Open MPI has. The lines are valid in both source forms.
pub fn recovery() -> String {
    let declare = |(name, value)| {
        ["MPIX", "MPI"].map(|prefix| {
            format!("      INTEGER {prefix}_{name}\n      PARAMETER ({prefix}_{name}={value})\n")
        })
    };
    constants::recovery(Abi::Standard).map(declare).as_flattened().concat()
}

/// The constants that are not handles.
pub fn numbers() -> String {
    all(Abi::Standard)
        .filter(|constant| constant.handle.is_none())
        .map(|number| number.as_integer())
        .collect()
}

pub fn handles(binding: Binding) -> String {
    let declare = |constant: Constant| {
        let Constant { name, handle, value, .. } = constant;
        handle.map(|handle| match binding {
            Binding::Integers => constant.as_integer(),
            _ => format!("  type(MPI_{handle}), parameter :: MPI_{name} = MPI_{handle}({value})\n"),
        })
    };
    all(Abi::Standard).filter_map(declare).collect()
}

/// Each handle as a variable of Open MPI's `mpi_f08`, under the names of its version 4.0 and of later ones.
pub fn open_mpi_variables() -> String {
    let listed: Vec<_> =
        all(Abi::OpenMpi).filter(|it| it.handle.is_some()).map(|it| (it.name, it.value)).collect();
    let extensions = EXTENSION_DATATYPES.iter().filter(|extension| extension.abi == Abi::OpenMpi);
    let extensions = extensions.filter_map(|it| Some((it.name.strip_prefix("MPI_")?, it.integer)));
    let synonym = listed.iter().find(|it| it.0 == "CXX_FLOAT_COMPLEX").map(|it| ("CXX_COMPLEX", it.1));
    let define = |(name, value): (&str, i32)| {
        let name = name.to_lowercase();
        let old = name.trim_end_matches("_t");
        format!("int __mpi_f08_types_MOD_mpi_{name} = {value}, ompi_f08_mpi_{old} = {value};\n")
    };
    listed.into_iter().chain(extensions).chain(synonym).map(define).collect()
}

fn all(abi: Abi) -> impl Iterator<Item = Constant> {
    let removed = REMOVED_COMBINERS.map(|(name, values)| Constant {
        name,
        handle: None,
        integer: "INTEGER",
        value: values[abi as usize],
    });
    let listed = constants::sections(abi).into_iter().flat_map(move |section| {
        let constant = move |(name, value)| Constant::new(abi, section.c_type, name, value);
        section.constants.into_iter().filter_map(constant)
    });
    listed.chain(removed)
}

impl Constant {
    /// `None` if only C has it, or if it is an address.
    fn new(abi: Abi, c_type: &str, name: &'static str, value: &str) -> Option<Constant> {
        let handle = HANDLES.into_iter().find(|&handle| c_type.strip_prefix("MPI_") == Some(handle));
        let integer = match c_type {
            _ if name.starts_with("T_") => return None,
            "MPI_Offset" => "INTEGER(KIND=MPI_OFFSET_KIND)",
            _ if c_type == "int" || handle.is_some() => "INTEGER",
            _ => return None,
        };
        let value = match value.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16).map(u32::cast_signed),
            None => value.parse(),
        };
        let value = value.unwrap_or_else(|_| panic!("{name} is not a number"));
        let (name, value) = match name.strip_prefix("F_") {
            Some(size @ "STATUS_SIZE") => (size, value),
            Some(field) => (field, value + 1),
            // A Fortran string has no terminator.
            None if name.starts_with("MAX_") => (name, value - 1),
            None if matches!(abi, Abi::Mpich) && KEYS.contains(&name) => (name, value + 1),
            None => (name, value),
        };
        Some(Constant { name, handle, integer, value })
    }

    fn as_integer(&self) -> String {
        format!("  {}, parameter :: MPI_{} = {}\n", self.integer, self.name, self.value)
    }
}
