//! The ABIs' constants.

use std::fmt::Write;

const TABLE: &str = include_str!("../table/constants.txt");

/// A column of the table.
#[derive(Clone, Copy)]
pub enum Abi {
    Standard,
    Mpich,
}

/// Constants of one C type.
pub struct Section {
    pub comment: Option<&'static str>,
    pub c_type: &'static str,
    /// Each name without `MPI_`, and its value as written.
    pub constants: Vec<(&'static str, &'static str)>,
}

pub fn sections(abi: Abi) -> Vec<Section> {
    let section = |paragraph: &'static str| {
        let (comment, rest) = paragraph.split_once('[')?;
        let (c_type, rows) = rest.split_once("]\n")?;
        let constant = |row: &'static str| {
            let columns: Vec<_> = row.split_whitespace().collect();
            (columns[0], columns[1 + abi as usize])
        };
        Some(Section {
            comment: comment.trim().strip_prefix("# "),
            c_type,
            constants: rows.lines().map(constant).collect(),
        })
    };
    TABLE.split("\n\n").filter_map(section).collect()
}

/// The constants as Rust items, with lists of the datatypes and of the error classes.
pub fn rust(abi: Abi) -> String {
    let mut text = String::new();
    let (mut datatypes, mut classes) = (String::new(), String::new());
    for (section, standard) in sections(abi).iter().zip(sections(Abi::Standard)) {
        let rust_type = match section.c_type {
            "int" => "i32",
            "MPI_Offset" => "i64",
            c_type if c_type.starts_with("enum") => "i32",
            c_type if c_type.ends_with('*') => "isize",
            _ => "Handle",
        };
        for (&(name, value), (_, standard)) in section.constants.iter().zip(standard.constants) {
            let item = name.replacen('2', if name.starts_with('2') { "TWO_" } else { "2" }, 1);
            // Handles are ints, so one with its top bit set is negative.
            let cast = if value.starts_with("0x") { "_u32 as i32 as _" } else { "" };
            writeln!(text, "pub const {item}: {rust_type} = {value}{cast};").unwrap();
            if section.c_type == "MPI_Datatype" && name != "DATATYPE_NULL" {
                writeln!(datatypes, "({item}, \"MPI_{name}\"),").unwrap();
            }
            if name == "SUCCESS" || name.contains("ERR_") && name != "ERR_LASTCODE" {
                writeln!(classes, "Class {{ value: {item}, standard: {standard}, name: \"MPI_{name}\" }},")
                    .unwrap();
            }
        }
    }
    writeln!(text, "static DATATYPES: &[(Handle, &str)] = &[\n{datatypes}];").unwrap();
    writeln!(text, "pub static CLASSES: &[Class] = &[\n{classes}];").unwrap();
    text
}
