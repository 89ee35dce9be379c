//! The ABIs' constants.

use std::fmt::Write;

use crate::families::{self, FAMILIES};

pub(crate) const TABLE: &str = include_str!("../table/constants.txt");

/// A column of the table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Abi {
    Standard,
    Mpich,
    OpenMpi,
}

impl Abi {
    pub const ALL: [Abi; 3] = [Abi::Standard, Abi::Mpich, Abi::OpenMpi];

    pub fn name(self) -> &'static str {
        ["standard", "mpich", "open_mpi"][self as usize]
    }

    /// Whether a handle has 64 bits. A file's, and the tool interface's, always have.
    pub fn has_wide_handles(self) -> bool {
        self != Abi::Mpich
    }
}

/// A predefined handle beyond the standard's.
pub(crate) struct Extension {
    pub name: &'static str,
    canonical: i32,
    pub abi: Abi,
    /// Its Fortran integer in that ABI, and its object if handles there are addresses.
    pub integer: i32,
    pub symbol: Option<&'static str>,
}

const fn in_mpich(name: &'static str, canonical: i32, integer: i32) -> Extension {
    Extension { name, canonical, abi: Abi::Mpich, integer, symbol: None }
}

const fn in_open_mpi(name: &'static str, canonical: i32, symbol: &'static str, integer: i32) -> Extension {
    Extension { name, canonical, abi: Abi::OpenMpi, integer, symbol: Some(symbol) }
}

/// mpi4py's wheel touches these whenever it lists the predefined datatypes. The third is Intel's `MPIX_C_BF16`.
pub(crate) const EXTENSION_DATATYPES: &[Extension] = &[
    in_mpich("MPIX_C_FLOAT16", 0x1003, 0x4c000246),
    in_mpich("MPIX_BFLOAT16", 0x1004, 0x4c00024c),
    in_mpich("MPIX_BFLOAT16", 0x1005, 0x4c000247),
    in_open_mpi("MPIX_C_FLOAT16", 0x1003, "ompi_mpi_short_float", 74),
    in_open_mpi("MPIX_C_SHORT_FLOAT_COMPLEX", 0x1006, "ompi_mpi_c_short_float_complex", 75),
    in_open_mpi("MPIX_CXX_SHORT_FLOAT_COMPLEX", 0x1007, "ompi_mpi_cxx_sfltcplex", 76),
    in_open_mpi("MPI_2COMPLEX", 0x1008, "ompi_mpi_2cplex", 26),
    in_open_mpi("MPI_2DOUBLE_COMPLEX", 0x1009, "ompi_mpi_2dblcplex", 27),
];

/// The error handler of the C++ bindings.
const THROWING_HANDLER: Extension = in_mpich("ERRORS_THROW_EXCEPTIONS", 0x1100, 0x54000002);

/// The constants of fault tolerance without `MPIX_`, and their values in each ABI. The standard ABI has none of them and
/// MPICH has no `FT`, so those values are Ferry's choice.
const RECOVERY: [(&str, [&str; 3]); 4] = [
    ("ERR_PROC_FAILED", ["101", "101", "75"]),
    ("ERR_PROC_FAILED_PENDING", ["102", "102", "76"]),
    ("ERR_REVOKED", ["103", "103", "77"]),
    ("FT", ["599", "0x6440000f", "12"]),
];

pub(crate) fn recovery(abi: Abi) -> [(&'static str, &'static str); 4] {
    RECOVERY.map(|(name, values)| (name, values[abi as usize]))
}

/// Constants of one C type.
pub struct Section {
    pub comment: Option<&'static str>,
    pub c_type: &'static str,
    /// Each name without `MPI_`, and its value as written. A handle's is its Fortran integer.
    pub constants: Vec<(&'static str, &'static str)>,
    /// For each, the object whose address is its handle in C, in an ABI that has those.
    pub symbols: Vec<&'static str>,
}

pub fn sections(abi: Abi) -> Vec<Section> {
    let section = |paragraph: &'static str| {
        let (comment, rest) = paragraph.split_once('[')?;
        let (c_type, rows) = rest.split_once("]\n")?;
        let cells = rows.lines().map(|row| {
            let columns: Vec<_> = row.split_whitespace().collect();
            (columns[0], columns[1 + abi as usize])
        });
        Some(Section {
            comment: comment.trim().strip_prefix("# "),
            c_type,
            symbols: cells.clone().filter_map(|(_, cell)| Some(cell.split_once(':')?.0)).collect(),
            constants: cells
                .map(|(name, cell)| (name, cell.split_once(':').map_or(cell, |it| it.1)))
                .collect(),
        })
    };
    TABLE.split("\n\n").filter_map(section).collect()
}

/// The canonical constants as Rust items, and a module for each ABI with what converts to and from them.
pub fn rust() -> String {
    let (mut text, mut fields, mut datatypes, mut classes) = <(String, String, String, String)>::default();
    for section in sections(Abi::Standard) {
        let rust_type = section.rust_type();
        for (name, value) in &section.constants {
            let item = name.replacen('2', if name.starts_with('2') { "TWO_" } else { "2" }, 1);
            writeln!(text, "pub const {item}: {rust_type} = {value};").unwrap();
            if !section.is_handle() {
                writeln!(fields, "pub {}: {rust_type},", name.to_lowercase()).unwrap();
            }
            if section.c_type == "MPI_Datatype" && *name != "DATATYPE_NULL" {
                writeln!(datatypes, "({item}, \"MPI_{name}\"),").unwrap();
            }
            if families::has(&["SUCCESS", "ERR_", "T_ERR_"], name) {
                writeln!(classes, "Class {{ value: {item}, name: \"MPI_{name}\" }},").unwrap();
            }
        }
    }
    for Extension { name, canonical, .. } in EXTENSION_DATATYPES {
        writeln!(datatypes, "({canonical}, \"{name}\"),").unwrap();
    }
    for (name, canonical) in recovery(Abi::Standard) {
        writeln!(text, "pub const {name}: i32 = {canonical};").unwrap();
        if name.starts_with("ERR_") {
            writeln!(classes, "Class {{ value: {name}, name: \"MPIX_{name}\" }},").unwrap();
        }
    }
    writeln!(text, "pub const {}: Handle = {};", THROWING_HANDLER.name, THROWING_HANDLER.canonical).unwrap();
    let families: Vec<_> = FAMILIES.iter().map(|(name, _)| *name).collect();
    writeln!(text, "#[derive(Clone, Copy)]\npub enum Family {{ {} }}", families.join(", ")).unwrap();
    writeln!(text, "const FAMILIES: usize = {};", families.len()).unwrap();
    writeln!(
        text,
        "/// An ABI's values of the constants that are not handles.\npub struct Constants {{\n{fields}}}"
    )
    .unwrap();
    writeln!(text, "static DATATYPES: &[(Handle, &str)] = &[\n{datatypes}];").unwrap();
    writeln!(text, "pub static CLASSES: &[Class] = &[\n{classes}];").unwrap();
    text + &Abi::ALL.map(rust_module).concat()
}

fn rust_module(abi: Abi) -> String {
    // Handles are ints, so one with its top bit set is negative.
    let number =
        |value: &str| format!("{value}{}", if value.starts_with("0x") { "_u32 as i32 as _" } else { "" });
    let (mut values, mut predefined, mut integers) = (String::new(), String::new(), Vec::new());
    let mut add_handle = |kind: &str, canonical: &str, integer: String| {
        writeln!(predefined, "Predefined {{ kind: {kind}, canonical: {canonical}, integer: {integer} }},")
            .unwrap()
    };
    for (section, canonical) in sections(abi).iter().zip(sections(Abi::Standard)) {
        for (&(name, value), &(_, canonical_value)) in section.constants.iter().zip(&canonical.constants) {
            if section.is_handle() {
                add_handle(canonical.constants[0].1, canonical_value, number(value));
            } else {
                writeln!(values, "{}: {},", name.to_lowercase(), number(value)).unwrap();
                integers.extend((section.c_type == "int").then_some((name, canonical_value, value)));
            }
        }
    }
    let extensions = EXTENSION_DATATYPES.iter().map(|datatype| ("DATATYPE_NULL", datatype));
    for (kind, extension) in
        extensions.chain([("ERRHANDLER_NULL", &THROWING_HANDLER)]).filter(|it| it.1.abi == abi)
    {
        add_handle(kind, &extension.canonical.to_string(), extension.integer.to_string());
    }
    integers.extend(RECOVERY.map(|(name, values)| (name, values[0], values[abi as usize])));
    let family = |(_, members): &(&str, &[&str])| {
        let members = integers.iter().filter(|(name, ..)| families::has(members, name));
        format!(
            "&[{}],\n",
            members.map(|(_, canonical, own)| format!("({canonical}, {own}), ")).collect::<String>()
        )
    };
    format!(
        "mod {} {{\nuse super::*;\npub const WIDE_HANDLES: bool = {};\npub const IS_CONVERTED: bool = {};\n\
         pub const CONSTANTS: Constants = Constants {{\n{values}}};\n\
         pub const FAMILIES: [&[(i32, i32)]; super::FAMILIES] = [\n{}];\n\
         pub(super) const PREDEFINED: &[Predefined] = &[\n{predefined}];\n}}\n",
        abi.name(),
        abi.has_wide_handles(),
        abi != Abi::Standard,
        FAMILIES.iter().map(family).collect::<String>(),
    )
}

impl Section {
    /// Whether its constants are objects' handles. The first is then the null one.
    fn is_handle(&self) -> bool {
        self.rust_type() == "Handle" && !self.c_type.starts_with("MPI_T_")
    }

    fn rust_type(&self) -> &'static str {
        match self.c_type {
            "int" => "i32",
            "MPI_Offset" => "i64",
            c_type if c_type.starts_with("enum") => "i32",
            c_type if c_type.ends_with('*') => "isize",
            _ => "Handle",
        }
    }
}
