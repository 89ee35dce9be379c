//! The modules' interface blocks and handle types.

use super::checked;
use super::procedure::{Binding, Dummy, HANDLES, Procedure, Role, Width};
use crate::table::Direction;

/// How gfortran, Intel's compilers and the others are told to accept any type and rank.
const ANY_ARGUMENT: [&str; 3] =
    ["!GCC$ ATTRIBUTES NO_ARG_CHECK ::", "!DEC$ ATTRIBUTES NO_ARG_CHECK ::", "!DIR$ IGNORE_TKR"];

pub fn handle_types() -> String {
    HANDLES
        .map(|name| format!("  type, bind(C) :: MPI_{name}\n    integer :: MPI_VAL\n  end type\n"))
        .concat()
}

pub fn handle_comparisons() -> String {
    let operator = |(symbol, word)| {
        let functions = HANDLES.map(|name| {
            format!(
                "    elemental logical function ferry_{name}_{word}(a, b)\n      import\n      \
                 type(MPI_{name}), intent(in) :: a, b\n    end function\n"
            )
        });
        format!("  interface operator({symbol})\n{}  end interface\n", functions.concat())
    };
    [("==", "eq"), ("/=", "ne")].map(operator).concat()
}

pub fn interfaces(procedures: &[Procedure], binding: Binding) -> String {
    let members: Vec<_> = procedures.iter().filter(|procedure| procedure.is_in(binding)).collect();
    let mut text = String::new();
    for family in members.chunk_by(|a, b| generic_name(a) == generic_name(b)) {
        for prefix in ["MPI", "PMPI"] {
            let prefix = &format!("{}_", family[0].signature.prefix(prefix));
            text += &match binding {
                Binding::Integers => integer_interface(family[0], prefix),
                _ => typed_interface(family, prefix, binding),
            };
        }
    }
    text
}

/// A compiler cannot choose between procedures that differ only in a callback, so those keep their `_c`.
fn generic_name(procedure: &Procedure) -> &str {
    let has_callback = procedure.present().any(|dummy| dummy.role == Role::Callback);
    if has_callback { &procedure.signature.name } else { procedure.stem() }
}

/// Generic only where it must be, since a generic name refuses an array of another rank.
fn integer_interface(procedure: &Procedure, prefix: &str) -> String {
    let name = format!("{prefix}{}", procedure.stem());
    let plain = body(procedure, &name, Binding::Integers, false);
    if prefix == "MPI_" && checked::is_in_modules(procedure) {
        let checked = checked::module_interface(procedure);
        return format!(
            "#ifdef FERRY_CHECKED\n{checked}#else\n  interface\n{plain}  end interface\n#endif\n"
        );
    }
    if !procedure.has("baseptr") {
        return format!("  interface\n{plain}  end interface\n");
    }
    let with_c_pointer = body(procedure, &format!("{name}_cptr"), Binding::Integers, true);
    format!("  interface {name}\n{plain}{with_c_pointer}  end interface\n")
}

fn typed_interface(family: &[&Procedure], prefix: &str, binding: Binding) -> String {
    let specific = |procedure: &&Procedure| {
        body(procedure, &format!("{prefix}{}", procedure.specific(binding)), binding, true)
    };
    // Counts and addresses have one kind, so a large form that widens nothing else is the same procedure.
    let narrow = |procedure: &Procedure| {
        procedure.present().filter(|dummy| dummy.role == Role::Integer(Width::Default)).count()
    };
    let is_redundant = matches!(family, [usual, large] if narrow(usual) == narrow(large));
    let bodies: String = family.iter().take(if is_redundant { 1 } else { 2 }).map(specific).collect();
    format!("  interface {prefix}{}\n{bodies}  end interface\n", generic_name(family[0]))
}

fn body(procedure: &Procedure, name: &str, binding: Binding, c_pointers: bool) -> String {
    let mut names: Vec<_> = procedure.present().map(Dummy::keyword).collect();
    let mut lines = vec!["import".to_owned()];
    for dummy in procedure.present() {
        lines.extend(declaration(procedure, dummy, binding, c_pointers));
    }
    if procedure.has_ierror() {
        names.push("ierror");
        let attributes = if binding == Binding::Integers { "" } else { ", optional, intent(out)" };
        lines.push(format!("integer{attributes} :: ierror"));
    }
    if procedure.is_function {
        let result =
            if procedure.signature.returns == "double" { "real(c_double)" } else { integer(Width::Address) };
        lines.push(format!("{result} :: {name}"));
    }
    let unit = if procedure.is_function { "function" } else { "subroutine" };
    let list: Vec<_> = names.chunks(3).map(|names| names.join(", ")).collect();
    let (list, lines) = (list.join(", &\n        "), lines.join("\n      "));
    format!("    {unit} {name}({list})\n      {lines}\n    end {unit}\n")
}

fn declaration(procedure: &Procedure, dummy: &Dummy, binding: Binding, c_pointers: bool) -> Vec<String> {
    let name = dummy.keyword();
    let typed = binding != Binding::Integers;
    let shape = if dummy.is_array { "(*)" } else { "" };
    let (of_type, shape) = match dummy.role {
        Role::Buffer { .. } => return buffer(procedure, name, binding),
        Role::Pointer if !typed && name == "buffer_addr" => return buffer(procedure, name, binding),
        Role::Callback if typed => {
            let large = if procedure.is_large() && !dummy.kind.contains("extent") { "_c" } else { "" };
            return vec![format!("procedure(MPI_{}{large}) :: {name}", dummy.kind)];
        }
        Role::Callback => return vec![format!("external :: {name}")],
        Role::Pointer if c_pointers => ("type(c_ptr)".into(), shape),
        Role::Pointer => (integer(Width::Address).into(), shape),
        Role::Integer(width) | Role::Attribute(width) => (integer(width).into(), shape),
        Role::Logical => ("logical".into(), shape),
        Role::Ranges => ("integer".into(), "(3, *)"),
        Role::Handle(handle) if typed => (format!("type(MPI_{handle})"), shape),
        Role::Status if name == "f08_status" || typed && name != "f_status" => {
            ("type(MPI_Status)".into(), shape)
        }
        Role::Status if dummy.is_array => ("integer".into(), "(MPI_STATUS_SIZE, *)"),
        Role::Status => ("integer".into(), "(MPI_STATUS_SIZE)"),
        Role::Arguments => ("character(len=*)".into(), if dummy.is_array { "(count, *)" } else { "(*)" }),
        Role::Text | Role::Commands => ("character(len=*)".into(), shape),
        _ => ("integer".into(), shape),
    };
    // Other outputs may be sentinels, or be left as they were.
    let is_always_set =
        matches!(dummy.role, Role::Integer(_) | Role::Logical | Role::Index | Role::Handle(_));
    let intent = match dummy.direction {
        // A generalised request's callbacks may change it later.
        Direction::In if name == "extra_state" && procedure.has("request") => ", target",
        Direction::In => ", intent(in)",
        _ if dummy.kind == "kept_int" => kept(binding),
        Direction::Out if typed && is_always_set && !dummy.is_array => ", intent(out)",
        _ => "",
    };
    vec![format!("{of_type}{intent} :: {name}{shape}")]
}

fn buffer(procedure: &Procedure, name: &str, binding: Binding) -> Vec<String> {
    let attributes = match procedure.keeps_buffers() {
        true => kept(binding),
        false if procedure.only_locates() => ", target",
        false => "",
    };
    if binding == Binding::Descriptors {
        return vec![format!("type(*), dimension(..){attributes} :: {name}")];
    }
    let directives = ANY_ARGUMENT.map(|directive| format!("{directive} {name}"));
    [format!("integer, dimension(*){attributes} :: {name}")].into_iter().chain(directives).collect()
}

/// The attributes of an argument whose address MPI keeps. Without `target`, gfortran optimises as if it could not.
fn kept(binding: Binding) -> &'static str {
    if binding == Binding::Integers { ", target" } else { ", target, asynchronous" }
}

fn integer(width: Width) -> &'static str {
    match width {
        Width::Default => "integer",
        Width::Address => "integer(MPI_ADDRESS_KIND)",
        Width::Offset => "integer(MPI_OFFSET_KIND)",
        Width::Count => "integer(MPI_COUNT_KIND)",
    }
}
