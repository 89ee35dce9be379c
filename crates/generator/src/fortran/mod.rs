//! Writes the Fortran bindings: `mpif.h`, the modules' source, and the generated part of the Fortran library.

mod checked;
mod constants;
mod interfaces;
mod procedure;
mod shims;
mod sizes;

pub use shims::{library_header, shims};

use crate::constants::Abi;
use crate::table;
use procedure::{Binding, Procedure};

const HEADER: &str = include_str!("../../table/mpif.h.in");
const GUARD: &str = include_str!("../../table/mpif_guard.h.in");
const CHECKED_SIZEOF: &str = "      INTERFACE MPI_SIZEOF
      SUBROUTINE FERRY_SIZEOF(X,SIZE,IERROR)
      TYPE(*), DIMENSION(..) :: X,SIZE,IERROR
      END SUBROUTINE
      END INTERFACE
";
const MODULES: &str = include_str!("../../table/modules.F90.in");

/// What `mpif.h` does about default kinds that a compiler flag has widened. A generic name clashes when two modules both
/// export it, so `mpifort`, which sees the flags, picks a form that has no more of them than it needs.
#[derive(Clone, Copy)]
pub enum Form {
    /// Nothing, for a program with no such flag.
    Plain,
    /// `MPI_INIT` refuses an 8-byte integer, for a program whose flags are unknown.
    Guarded,
    /// The checked interfaces.
    Checked,
}

/// `mpif.h`. Only the standard ABI's is installed; the others are for comparison with MPICH's and Open MPI's.
pub fn header(abi: Abi, form: Form) -> String {
    let interfaces = match form {
        Form::Plain => sizes::interface(),
        Form::Guarded => sizes::interface() + GUARD,
        Form::Checked => {
            let procedures = procedures().into_iter().filter(checked::is_in_header);
            procedures.fold(CHECKED_SIZEOF.to_owned(), |text, next| text + &checked::header_interface(&next))
        }
    };
    HEADER.replace("@CONSTANTS@\n", &constants::fixed_form(abi)).replace("@INTERFACES@\n", &interfaces)
}

/// `mpif-ext.h`, for the standard ABI.
pub fn extension_header() -> String {
    format!("! The constants of fault tolerance (ULFM), for either source form.\n\n{}", constants::recovery())
}

/// The source of the modules, for the standard ABI.
pub fn modules() -> String {
    let procedures = procedures();
    let interfaces = |binding| interfaces::interfaces(&procedures, binding);
    MODULES
        .replace("@HANDLE_TYPES@\n", &interfaces::handle_types())
        .replace("@HANDLE_COMPARISONS@\n", &interfaces::handle_comparisons())
        .replace("@NUMBERS@\n", &constants::numbers())
        .replace("@RECOVERY@\n", &constants::recovery())
        .replace("@INTEGER_HANDLES@\n", &constants::handles(Binding::Integers))
        .replace("@TYPED_HANDLES@\n", &constants::handles(Binding::Types))
        .replace("@INTEGER_INTERFACES@\n", &interfaces(Binding::Integers))
        .replace("@TYPED_INTERFACES@\n", &interfaces(Binding::Types))
        .replace("@CHECKED_NAMES@\n", &checked::renames(&procedures))
        .replace("@DESCRIPTOR_INTERFACES@\n", &interfaces(Binding::Descriptors))
}

fn procedures() -> Vec<Procedure> {
    table::chapters().iter().flat_map(|chapter| &chapter.functions).flat_map(Procedure::all_of).collect()
}
