//! Writes the Fortran bindings: `mpif.h`, the modules' source, and the generated part of the Fortran library.

mod constants;
mod interfaces;
mod procedure;
mod shims;

pub use shims::{library_header, shims};

use crate::constants::Abi;
use crate::table;
use procedure::{Binding, Procedure};

const HEADER: &str = include_str!("../../table/mpif.h.in");
const MODULES: &str = include_str!("../../table/modules.F90.in");

/// `mpif.h`. Only the standard ABI's is installed; the other is for comparison with MPICH's.
pub fn header(abi: Abi) -> String {
    HEADER.replace("@CONSTANTS@\n", &constants::fixed_form(abi))
}

/// The source of `mpi` and `mpi_f08`, for the standard ABI.
pub fn modules() -> String {
    let procedures = procedures();
    let interfaces = |binding| interfaces::interfaces(&procedures, binding);
    MODULES
        .replace("@HANDLE_TYPES@\n", &interfaces::handle_types())
        .replace("@HANDLE_COMPARISONS@\n", &interfaces::handle_comparisons())
        .replace("@NUMBERS@\n", &constants::numbers())
        .replace("@INTEGER_HANDLES@\n", &constants::handles(Binding::Integers))
        .replace("@TYPED_HANDLES@\n", &constants::handles(Binding::Types))
        .replace("@INTEGER_INTERFACES@\n", &interfaces(Binding::Integers))
        .replace("@TYPED_INTERFACES@\n", &interfaces(Binding::Types))
        .replace("@DESCRIPTOR_INTERFACES@\n", &interfaces(Binding::Descriptors))
}

fn procedures() -> Vec<Procedure> {
    table::chapters().iter().flat_map(|chapter| &chapter.functions).flat_map(Procedure::all_of).collect()
}
