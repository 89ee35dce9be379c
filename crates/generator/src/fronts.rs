//! Writes a front: the C source of a library that has one ABI's symbols, and jumps to the engine for all of them.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::constants::{self, Abi, EXTENSION_DATATYPES};
use crate::signature::Signature;
use crate::table;

/// Each stub takes 32 bytes, and leaves its slot's address in a scratch register for the engine's trampoline.
const TEMPLATE: &str = include_str!("../table/front.c.in");

/// Every C function, in the order of the stubs and of the engine's tables.
fn signatures() -> impl Iterator<Item = Signature> {
    let functions = table::chapters().into_iter().flat_map(|chapter| chapter.functions);
    functions.flat_map(|function| function.signatures())
}

/// Their names, without `MPI_` or `MPIX_`.
pub(crate) fn function_names() -> Vec<String> {
    signatures().map(|signature| signature.name).collect()
}

/// Differs between versions whose fronts and engines would misunderstand each other.
pub(crate) fn fingerprint() -> u64 {
    let mut hasher = DefaultHasher::new();
    let extensions: Vec<_> = EXTENSION_DATATYPES.iter().map(|extension| extension.symbol).collect();
    (function_names(), constants::TABLE, extensions, TEMPLATE).hash(&mut hasher);
    hasher.finish()
}

pub fn front(abi: Abi) -> String {
    let mut definitions = format!("#define FERRY_ABI {}\n", abi as usize);
    for section in constants::sections(abi) {
        for (name, value) in &section.constants {
            writeln!(definitions, "#define FERRY_{name} ({value})").unwrap();
        }
    }
    let (mut objects, mut handles) = (BTreeSet::new(), String::new());
    let listed = constants::sections(abi).into_iter().map(|section| (section.c_type, section.symbols));
    let extensions = EXTENSION_DATATYPES.iter().filter(|it| it.abi == abi).filter_map(|it| it.symbol);
    for (c_type, symbols) in listed.chain([("MPI_Datatype", extensions.collect())]) {
        for symbol in symbols {
            objects.insert(format!("_Alignas(64) char {symbol}[{}];\n", object_size(c_type)));
            writeln!(handles, "    {symbol},").unwrap();
        }
    }
    let stub = |(at, signature): (usize, Signature)| {
        let name = signature.c_name();
        let hide = if is_offered(abi, &signature.name) { String::new() } else { format!("; .hidden {name}") };
        format!("    \"stub {name}, {}{hide}\\n\"\n", 8 * at)
    };
    TEMPLATE
        .replace("@CONSTANTS@\n", &definitions)
        .replace("@STUBS@\n", &signatures().enumerate().map(stub).collect::<String>())
        .replace("@OBJECTS@\n", &objects.into_iter().collect::<String>())
        .replace("@HANDLES@\n", &handles)
        .replace("@ABI@", abi.name())
        .replace("@FINGERPRINT@", &format!("{:#x}u", fingerprint()))
}

/// Whether an ABI has the function's `MPI_` name. A program built for Open MPI that finds one of these by a weak
/// reference, as mpi4py does, expects more of MPI 4 and 5 than that header's constants can say.
pub(crate) fn is_offered(abi: Abi, name: &str) -> bool {
    abi != Abi::OpenMpi || !(name.ends_with("_c") || name.starts_with("Abi_"))
}

/// The size of Open MPI's predefined objects of a kind. A program has a copy of each, which the loader compares.
fn object_size(c_type: &str) -> usize {
    match c_type {
        "MPI_Op" => 2048,
        "MPI_File" => 1536,
        "MPI_Errhandler" => 1024,
        "MPI_Comm" | "MPI_Datatype" | "MPI_Win" | "MPI_Session" => 512,
        _ => 256,
    }
}
