//! The checked interfaces, for a program whose default kinds a compiler flag has widened. They pass gfortran's array
//! descriptors, from which `fortran/library/promoted.c` learns each argument's size, and then make the usual call.

use super::procedure::{Binding, Dummy, Procedure, Role, Width};

/// Whether `mpif.h` checks the procedure. It has no other interfaces, so it also checks the calls that every program or
/// plug-in begins with.
pub fn is_in_header(procedure: &Procedure) -> bool {
    let is_first = ["Init", "Init_thread", "Comm_rank", "Comm_size"].contains(&procedure.stem());
    procedure.is_in(Binding::Integers) && (is_first || is_in_modules(procedure))
}

/// Whether the modules check it. Their usual interfaces already refuse an 8-byte integer.
pub fn is_in_modules(procedure: &Procedure) -> bool {
    !procedure.has("datarep") && typed_buffers(procedure).next().is_some()
}

/// In lines that are valid in both source forms, so the dummies are single letters.
pub fn header_interface(procedure: &Procedure) -> String {
    let letters: Vec<_> = ('A'..).take(procedure.present().count() + 1).map(String::from).collect();
    let (name, letters) = (procedure.stem().to_uppercase(), letters.join(","));
    format!(
        "      INTERFACE MPI_{name}\n      SUBROUTINE FERRY_{name}({letters})\n      \
         TYPE(*), DIMENSION(..), TARGET :: {letters}\n      END SUBROUTINE\n      END INTERFACE\n"
    )
}

/// For `use mpi`.
pub fn module_interface(procedure: &Procedure) -> String {
    let names: Vec<_> = procedure.present().map(Dummy::keyword).chain(["ierror"]).collect();
    let names: Vec<_> = names.chunks(3).map(|names| names.join(", ")).collect();
    let (name, names) = (procedure.stem(), names.join(", &\n        "));
    format!(
        "  interface MPI_{name}\n    subroutine ferry_{name}({names})\n      \
         type(*), dimension(..), target :: {names}\n    end subroutine\n  end interface\n"
    )
}

/// For `mpi_f08`, whose buffers have descriptors already, so that only the procedures' names change.
pub fn renames(procedures: &[Procedure]) -> String {
    let checked = procedures.iter().filter(|procedure| is_in_modules(procedure));
    let specifics = checked.map(|procedure| procedure.specific(Binding::Descriptors));
    specifics.map(|name| format!("#define MPI_{name} ferry_{name}\n")).collect()
}

/// The entry points behind those interfaces.
pub fn entries(procedure: &Procedure) -> String {
    let integers = is_in_header(procedure).then(|| entry(procedure, Binding::Integers));
    let descriptors = is_in_modules(procedure).then(|| entry(procedure, Binding::Descriptors));
    integers.into_iter().chain(descriptors).collect()
}

fn entry(procedure: &Procedure, binding: Binding) -> String {
    let all_described = binding == Binding::Integers;
    let label = |name: &str| format!("\"{name} of MPI_{}\"", procedure.stem());
    let value = |dummy: &Dummy| format!("{}{}", dummy.name, if all_described { "->base" } else { "" });
    let names: Vec<_> = procedure.present().map(|dummy| dummy.name).chain(["ierror"]).collect();
    let name = procedure.specific(binding).to_lowercase();

    let mut lines = Vec::new();
    if all_described {
        let exact = procedure.present().filter(|dummy| needs_four_bytes(dummy)).map(|dummy| dummy.name);
        lines.extend(exact.chain(["ierror"]).map(|name| format!("check_integers({}, {name});", label(name))));
    }
    for (buffer, count, datatype) in typed_buffers(procedure) {
        let condition = count.map(|count| format!("if (*(int *){}) ", value(count))).unwrap_or_default();
        let (label, buffer, datatype) = (label(buffer.name), buffer.name, value(datatype));
        lines.push(format!("{condition}check_buffer({label}, {buffer}, {datatype});"));
    }
    if all_described {
        let argument = |dummy: &Dummy| match dummy.role {
            Role::Buffer { writable: false } => format!("section_packed(&call, {}, READ)", dummy.name),
            Role::Buffer { .. } | Role::Status => {
                format!("section_packed(&call, {}, READ | WRITE)", dummy.name)
            }
            _ if dummy.is_array => format!("section_packed(&call, {}, READ)", dummy.name),
            _ => value(dummy),
        };
        let arguments: Vec<_> = procedure.present().map(argument).chain(["ierror->base".into()]).collect();
        let call = format!("mpi_{name}_({});", arguments.join(", "));
        lines.extend(["Call call = {0};".into(), call, "finish(&call);".into()]);
    } else {
        lines.push(format!("mpi_{name}_({});", names.join(", ")));
    }

    let c_type = if all_described { "Descriptor" } else { "void" };
    let parameters: Vec<_> = names.iter().map(|name| format!("{c_type} *{name}")).collect();
    format!(
        "\nvoid mpi_{name}_({});\nENTRY void checked_{name}({}) {{\n    {}\n}}\n\
         EXPORT_UNDERSCORED(ferry_{name}, checked_{name});\n",
        vec!["void *"; names.len()].join(", "),
        parameters.join(", "),
        lines.join("\n    "),
    )
}

/// A single input may have 8 bytes, since its low half comes first.
fn needs_four_bytes(dummy: &Dummy) -> bool {
    let is_default = matches!(dummy.role, Role::Integer(Width::Default) | Role::Handle(_) | Role::Status);
    is_default && (dummy.is_array || !dummy.is_input())
}

/// Each buffer that one datatype describes on every rank, with its count if it has just one, and that datatype.
fn typed_buffers(procedure: &Procedure) -> impl Iterator<Item = (&Dummy, Option<&Dummy>, &Dummy)> {
    // Of two buffers, only the one that may be in place matters away from the root.
    let only = procedure.in_place_buffer().filter(|_| procedure.has("root"));
    let dummies = &procedure.dummies;
    let is_checked = move |dummy: &Dummy| {
        matches!(dummy.role, Role::Buffer { .. }) && only.is_none_or(|name| name == dummy.name)
    };
    (0..dummies.len()).filter(move |&at| is_checked(&dummies[at])).filter_map(|at| {
        let end = (at..dummies.len()).find(|&end| dummies[end].role == Role::Handle("Datatype"))?;
        let (buffer, count, datatype) = (&dummies[at], &dummies[end - 1], &dummies[end]);
        let has_count = matches!(count.role, Role::Integer(_)) && !count.is_array;
        let describes = !datatype.is_array && [buffer.kind, "committed"].contains(&datatype.kind);
        describes.then_some((buffer, has_count.then_some(count), datatype))
    })
}
