//! Writes `mpi.h` for the standard ABI.

use std::fmt::Write;

use crate::constants::{self, Abi, Section};
use crate::table::{self, Function};

const TEMPLATE: &str = include_str!("../table/mpi.h.in");

pub fn header() -> String {
    let mut constants: Vec<_> =
        constants::sections(Abi::Standard).iter().map(|it| definitions_with(it, cast)).collect();
    constants.push(recovery_definitions(Abi::Standard));
    TEMPLATE
        .replace("@CONSTANTS@\n", &constants.join("\n"))
        .replace("@FUNCTIONS@\n", &prototypes("MPI"))
        .replace("@PROFILING@\n", &prototypes("PMPI"))
}

/// For C alone.
pub(crate) fn definitions(section: &Section) -> String {
    definitions_with(section, |c_type, value| format!("(({c_type}){value})"))
}

pub(crate) fn recovery_definitions(abi: Abi) -> String {
    let definitions = constants::recovery(abi).map(|(name, value)| format!("#define MPIX_{name} {value}\n"));
    format!("/* Fault tolerance (ULFM), which is not in the standard ABI */\n{}", definitions.concat())
}

/// One that strict C++ accepts too.
fn cast(c_type: &str, value: &str) -> String {
    match (c_type, value) {
        ("MPI_Offset", _) => format!("FERRY_CONVERT({c_type}, {value})"),
        (_, "0") => format!("FERRY_NULL({c_type})"),
        _ => format!("FERRY_CAST({c_type}, {value})"),
    }
}

fn definitions_with(section: &Section, cast: fn(&str, &str) -> String) -> String {
    if let Some(name) = section.c_type.strip_prefix("enum ") {
        let items: Vec<_> =
            section.constants.iter().map(|(name, value)| format!("    MPI_{name} = {value}")).collect();
        return format!("typedef enum {name} {{\n{}\n}} {name};\n", items.join(",\n"));
    }
    let mut text = section.comment.map_or(String::new(), |comment| format!("/* {comment} */\n"));
    for (name, value) in &section.constants {
        match section.c_type {
            "int" if value.starts_with('-') => writeln!(text, "#define MPI_{name} ({value})"),
            "int" => writeln!(text, "#define MPI_{name} {value}"),
            c_type => writeln!(text, "#define MPI_{name} {}", cast(c_type, value)),
        }
        .unwrap();
    }
    text
}

fn prototypes(prefix: &str) -> String {
    let chapters = table::chapters().into_iter().filter_map(|chapter| {
        let declared = chapter.functions.iter().filter(|function| !function.is("undeclared"));
        let text: String = declared.map(|function| declarations(function, prefix)).collect();
        (!text.is_empty()).then(|| format!("/* {} */\n{text}", chapter.title))
    });
    chapters.collect::<Vec<_>>().join("\n")
}

fn declarations(function: &Function, prefix: &str) -> String {
    let mut text = String::new();
    for signature in function.signatures() {
        let mut parameters: Vec<_> =
            signature.parameters.iter().map(|parameter| parameter.declaration()).collect();
        if function.is("variadic") {
            parameters.push("...".into());
        }
        let list = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
        let prefix = signature.prefix(prefix);
        writeln!(text, "{} {prefix}_{}({list});", signature.returns, signature.name).unwrap();
    }
    text
}
