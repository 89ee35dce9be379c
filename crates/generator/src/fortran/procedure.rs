//! A C function as Fortran sees it.

use crate::signature::{CParameter, Signature};
use crate::table::{Direction, Extent, Function, Parameter};

/// The kinds of handle, without `MPI_`.
pub const HANDLES: [&str; 11] =
    ["Comm", "Datatype", "Errhandler", "File", "Group", "Info", "Message", "Op", "Request", "Session", "Win"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    /// `mpif.h` and `use mpi`.
    Integers,
    /// `use mpi_f08`, with buffers passed by address.
    Types,
    /// `use mpi_f08`, with buffers passed by gfortran's array descriptors.
    Descriptors,
}

pub struct Procedure {
    pub signature: Signature,
    /// One for each C parameter.
    pub dummies: Vec<Dummy>,
    /// Whether it returns a value in place of `ierror`.
    pub is_function: bool,
    /// Whether it takes further arguments in C. Fortran then has no `ierror`.
    pub variadic: bool,
    /// Whether its counts are for each peer, and so do not describe the whole buffer.
    pub counts_each_peer: bool,
}

#[derive(Clone, Copy)]
pub struct Dummy {
    pub name: &'static str,
    pub role: Role,
    pub direction: Direction,
    pub is_array: bool,
    /// The kind and extent of the table's parameter that this is part of.
    pub kind: &'static str,
    pub extent: Extent,
    /// Significant only at the root.
    pub later: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Only C has it.
    Absent,
    Integer(Width),
    /// An `MPI_Aint` that MPI-1 gave Fortran as a default integer.
    ShortAddress,
    Logical,
    Index,
    /// The room in a string, which C counts with the terminator.
    Room,
    Weights,
    Ranges,
    Handle(&'static str),
    Status,
    Buffer {
        writable: bool,
    },
    Text,
    /// The commands of a spawn.
    Commands,
    /// One list of arguments, or an array with a list for each command.
    Arguments,
    Pointer,
    Attribute(Width),
    Callback,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Default,
    Address,
    Offset,
    Count,
}

impl Procedure {
    /// None if only C has the function.
    pub fn all_of(function: &Function) -> Vec<Procedure> {
        let takes_c_status = function.parameters.iter().any(|parameter| parameter.name() == "c_status");
        if function.name.starts_with("T_") || function.is("cast") || takes_c_status {
            return Vec::new();
        }
        function.signatures().into_iter().map(|signature| Procedure::new(function, signature)).collect()
    }

    /// Without `MPI_` and `_c`.
    pub fn stem(&self) -> &str {
        self.signature.name.strip_suffix("_c").unwrap_or(&self.signature.name)
    }

    pub fn is_large(&self) -> bool {
        self.signature.name.ends_with("_c")
    }

    pub fn is_in(&self, binding: Binding) -> bool {
        let is_superseded = ["Attr_", "Keyval_", "Address", "Type_hvector", "Type_hindexed", "Type_struct"]
            .into_iter()
            .chain([
                "Type_extent",
                "Type_lb",
                "Type_ub",
                "Errhandler_create",
                "Errhandler_set",
                "Errhandler_get",
            ])
            .any(|prefix| self.stem().starts_with(prefix));
        if binding == Binding::Integers { !self.is_large() } else { !is_superseded }
    }

    pub fn has_ierror(&self) -> bool {
        !self.is_function && !self.variadic
    }

    pub fn has(&self, name: &str) -> bool {
        self.dummies.iter().any(|dummy| dummy.name == name)
    }

    pub fn has_buffer(&self) -> bool {
        self.dummies.iter().any(|dummy| matches!(dummy.role, Role::Buffer { .. }))
    }

    pub fn is_persistent_collective(&self) -> bool {
        self.stem().ends_with("_init") && self.has("info") && self.has("comm") && !self.has("tag")
    }

    /// The buffer that may be `MPI_IN_PLACE`.
    pub fn in_place_buffer(&self) -> Option<&'static str> {
        let scatters = self.has("root") && self.stem().to_lowercase().contains("scatter");
        self.counts_each_peer.then_some(if scatters { "recvbuf" } else { "sendbuf" })
    }

    /// Whether MPI may use a buffer after the call has returned.
    pub fn keeps_buffers(&self) -> bool {
        self.has("request")
            || self.has("win")
            || self.stem().ends_with("_begin")
            || self.stem().contains("attach")
    }

    /// Whether a buffer only names a place, whose contents the call does not touch.
    pub fn only_locates(&self) -> bool {
        ["Get_address", "Free_mem", "Win_detach"].contains(&self.stem()) || self.stem().ends_with("_end")
    }

    /// The dummy arguments that Fortran has, without `ierror`.
    pub fn present(&self) -> impl Iterator<Item = &Dummy> {
        self.dummies.iter().filter(|dummy| dummy.role != Role::Absent)
    }

    /// The standard's name for the procedure behind the generic name, without `MPI_`.
    pub fn specific(&self, binding: Binding) -> String {
        let suffix = match binding {
            Binding::Integers => "",
            Binding::Descriptors if self.has_buffer() => "_f08ts",
            _ => "_f08",
        };
        format!("{}{suffix}", self.signature.name)
    }

    fn new(function: &Function, signature: Signature) -> Procedure {
        let mut dummies = Vec::new();
        for parameter in &function.parameters {
            dummies
                .extend(parameter.c_parameters(signature.large).map(|c| Dummy::new(function, parameter, &c)));
        }
        // The non-blocking and persistent forms add a request, and hints.
        for added in &signature.parameters[dummies.len()..] {
            dummies.push(Dummy {
                name: added.name,
                role: role_of_c_type(added),
                direction: if added.is_pointer() { Direction::Out } else { Direction::In },
                is_array: false,
                kind: added.name,
                extent: Extent::Scalar,
                later: false,
            });
        }
        Procedure {
            signature,
            dummies,
            is_function: function.returns.is_some(),
            variadic: function.is("variadic"),
            counts_each_peer: function.is("forms") && function.name != "Bcast",
        }
    }
}

impl Dummy {
    pub fn is_input(&self) -> bool {
        self.direction == Direction::In
    }

    /// The name that the standard gives it, which a program may use as a keyword.
    pub fn keyword(&self) -> &'static str {
        match self.name {
            "indx" => "index",
            "assertion" => "assert",
            "error" => "err",
            name => name,
        }
    }

    fn new(function: &Function, parameter: &Parameter, c: &CParameter) -> Dummy {
        let kind = parameter.kind.name;
        let role = match kind {
            "main_arguments" | "arguments" => Role::Absent,
            "aint" if function.is("undeclared") => Role::ShortAddress,
            "flag" => Role::Logical,
            "index" => Role::Index,
            "room_and_string" if c.base_type() == "int" => Role::Room,
            "weight" => Role::Weights,
            "range" => Role::Ranges,
            "word" => Role::Commands,
            "words" => Role::Arguments,
            "pointer" => Role::Pointer,
            "attribute" => Role::Attribute(Width::Address),
            "int_attribute" => Role::Attribute(Width::Default),
            _ if kind.ends_with("_function") => Role::Callback,
            _ => role_of_c_type(c),
        };
        let is_array = c.c_type.contains('[') || parameter.is_array() && parameter.names.len() == 1;
        let Parameter { direction, extent, later, .. } = *parameter;
        Dummy { name: c.name, role, direction, is_array, kind, extent, later }
    }
}

fn role_of_c_type(c: &CParameter) -> Role {
    match c.base_type().trim_start_matches("MPI_") {
        "void" => Role::Buffer { writable: !c.c_type.starts_with("const") },
        "char" => Role::Text,
        "int" => Role::Integer(Width::Default),
        "Aint" => Role::Integer(Width::Address),
        "Offset" => Role::Integer(Width::Offset),
        "Count" => Role::Integer(Width::Count),
        "Status" => Role::Status,
        other => {
            let handle = HANDLES.into_iter().find(|&handle| handle == other);
            Role::Handle(handle.unwrap_or_else(|| panic!("Fortran has no type for {}", c.declaration())))
        }
    }
}
