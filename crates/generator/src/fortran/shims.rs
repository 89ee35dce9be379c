//! The Fortran library's entry points. Each converts its arguments with the functions of `fortran/library`, and makes
//! one call of the C library.

use super::checked;
use super::procedure::{Binding, Dummy, Procedure, Role, Width};
use crate::constants::{self, Abi};
use crate::table::{Direction, Extent};
use crate::{fronts, header};

/// The ABI's constants, and the C functions that Fortran has.
pub fn library_header(abi: Abi) -> String {
    let mut text = header::recovery_definitions(abi);
    for section in constants::sections(abi) {
        if section.symbols.is_empty() {
            text += &header::definitions(&section);
        }
        for ((name, _), symbol) in section.constants.iter().zip(&section.symbols) {
            text += &format!("extern char {symbol}[];\n#define MPI_{name} ((Handle){symbol})\n");
        }
    }
    for procedure in super::procedures() {
        let signature = &procedure.signature;
        let parameters = signature.parameters.iter().zip(&procedure.dummies);
        let mut types: Vec<_> = parameters
            .map(|(c, dummy)| if dummy.role == Role::Callback { "Procedure" } else { &c.c_type })
            .collect();
        types.extend(procedure.variadic.then_some("..."));
        let (name, list) = (signature.c_name(), list(&types));
        text += &format!("{} {name}({list}), P{name}({list});\n", signature.returns);
    }
    text
}

/// The entry points whose names begin with `prefix`. They call the C functions with that same prefix, so that a
/// profiler in either language, or in both, sees a call once.
pub fn shims(abi: Abi, prefix: &str) -> String {
    let mut text = String::from("#include \"convert.h\"\n");
    for procedure in super::procedures().iter().filter(|it| fronts::is_offered(abi, &it.signature.name)) {
        // MPICH's mpi_f08 passes every buffer by descriptor, and Open MPI's none.
        let by_address = abi != Abi::Mpich || !(procedure.is_large() && procedure.has_buffer());
        let bindings = [
            (Binding::Integers, true),
            (Binding::Types, by_address),
            (Binding::Descriptors, procedure.has_buffer() && abi != Abi::OpenMpi),
        ];
        let (prefix, mut previous) = (&procedure.signature.prefix(prefix), None);
        for (binding, _) in
            bindings.into_iter().filter(|&(binding, needed)| needed && procedure.is_in(binding))
        {
            let code = Shim::new(procedure, binding, abi).code(prefix);
            // The bindings mostly differ only in their types' names, and then share a function.
            let function = match previous.take() {
                Some((function, same)) if same == code => function,
                _ => {
                    let function = format!("shim_{}", procedure.specific(binding));
                    let returns = if procedure.is_function { procedure.signature.returns } else { "void" };
                    text += &format!("\nENTRY {returns} {function}{code}");
                    function
                }
            };
            text.extend(
                exports(procedure, binding, abi, prefix).iter().map(|call| format!("{call}, {function});\n")),
            );
            previous = Some((function, code));
        }
    }
    if matches!(abi, Abi::Standard) && prefix == "MPI" {
        text.extend(super::procedures().iter().map(checked::entries));
        text += &super::sizes::entries();
    }
    if abi == Abi::OpenMpi && prefix == "MPI" {
        text += &super::constants::open_mpi_variables();
    }
    text
}

/// The beginning of each macro call that gives the procedure a name.
fn exports(procedure: &Procedure, binding: Binding, abi: Abi, prefix: &str) -> Vec<String> {
    // Open MPI 4 had the persistent collectives as an extension.
    if abi == Abi::OpenMpi && procedure.is_persistent_collective() {
        let names = |prefix: &str| names(procedure, binding, abi, prefix);
        return [names(prefix), names(&format!("{prefix}X"))].concat();
    }
    names(procedure, binding, abi, prefix)
}

fn names(procedure: &Procedure, binding: Binding, abi: Abi, prefix: &str) -> Vec<String> {
    let (prefix, specific) = (prefix.to_lowercase(), procedure.specific(binding).to_lowercase());
    if binding == Binding::Integers {
        let suffixes: &[_] = if procedure.has("baseptr") { &["", "_cptr"] } else { &[""] };
        let names = suffixes.iter().map(|suffix| format!("{prefix}_{specific}{suffix}"));
        return names.map(|name| format!("EXPORT_SPELLINGS({name}, {}", name.to_uppercase())).collect();
    }
    if matches!(abi, Abi::Standard) {
        return vec![format!("EXPORT_UNDERSCORED({prefix}_{specific}")];
    }
    let (mut prefixes, mut names) = (vec![prefix.as_str()], vec![specific.clone()]);
    prefixes.extend((prefix == "pmpi" && abi == Abi::Mpich).then_some("pmpir"));
    // MPICH 4.0 spells the large forms this way.
    names.extend(procedure.is_large().then(|| specific.replace("_c_f08", "_f08") + "_large"));
    prefixes
        .iter()
        .flat_map(|prefix| names.iter().map(move |name| format!("EXPORT({prefix}_{name}_")))
        .collect()
}

fn list(items: &[impl AsRef<str>]) -> String {
    let items: Vec<_> = items.iter().map(AsRef::as_ref).collect();
    if items.is_empty() { "void".into() } else { items.join(", ") }
}

struct Shim<'a> {
    procedure: &'a Procedure,
    binding: Binding,
    /// Whether a handle in C differs from Fortran's integer.
    converts_handles: bool,
    before: Vec<String>,
    arguments: Vec<String>,
    after: Vec<String>,
    /// Whether an array section can be refused.
    may_refuse: bool,
}

impl<'a> Shim<'a> {
    fn new(procedure: &'a Procedure, binding: Binding, abi: Abi) -> Self {
        let converts_handles = abi == Abi::OpenMpi;
        let mut shim = Shim {
            procedure,
            binding,
            converts_handles,
            before: vec![],
            arguments: vec![],
            after: vec![],
            may_refuse: false,
        };
        while let [dummy, rest @ ..] = &procedure.dummies[shim.arguments.len()..] {
            if shim.retypes(dummy) {
                shim.retype(dummy, &rest[0], &rest[1]);
            } else {
                let argument = shim.convert(dummy);
                shim.arguments.push(argument);
            }
        }
        shim
    }

    /// The function, from its parameter list on.
    fn code(self, prefix: &str) -> String {
        let Shim { procedure, before, arguments, after, .. } = &self;
        let mut call = format!("{prefix}_{}({})", procedure.signature.name, arguments.join(", "));
        if self.may_refuse {
            call = format!("call.refused ? {} : {call}", self.refusal());
        }
        let has_temporaries = before.iter().chain(arguments).any(|code| code.contains("&call"));
        let mut lines = Vec::from_iter(has_temporaries.then(|| "Call call = {0};".to_owned()));
        lines.extend_from_slice(before);
        lines.push(match (procedure.is_function, procedure.has_ierror()) {
            (true, _) => format!("return {call};"),
            (_, true) => format!("int code = {call};"),
            _ => format!("{call};"),
        });
        lines.extend_from_slice(after);
        lines.extend(has_temporaries.then(|| "finish(&call);".into()));
        lines.extend(procedure.has_ierror().then(|| "if (ierror) *ierror = code;".into()));
        format!("({}) {{\n    {}\n}}\n", list(&self.parameters()), lines.join("\n    "))
    }

    fn parameters(&self) -> Vec<String> {
        let declare = |dummy: &Dummy| {
            let c_type = match dummy.role {
                Role::Buffer { .. } if self.binding == Binding::Descriptors => "Descriptor *",
                Role::Buffer { .. } | Role::Pointer | Role::Ranges => "void *",
                Role::Integer(Width::Address) | Role::Attribute(Width::Address) => "MPI_Aint *",
                Role::Integer(Width::Offset | Width::Count) => "MPI_Count *",
                Role::Text | Role::Commands | Role::Arguments => "char *",
                Role::Callback => "Procedure ",
                _ => "int *",
            };
            format!("{c_type}{}", dummy.name)
        };
        let is_text = |dummy: &&Dummy| matches!(dummy.role, Role::Text | Role::Commands | Role::Arguments);
        let lengths =
            self.procedure.present().filter(is_text).map(|text| format!("Length {}_length", text.name));
        let ierror = self.procedure.has_ierror().then(|| "int *ierror".to_owned());
        self.procedure.present().map(declare).chain(ierror).chain(lengths).collect()
    }

    /// The C argument.
    fn convert(&mut self, dummy: &Dummy) -> String {
        let name = dummy.name;
        match dummy.role {
            Role::Absent => "0".into(),
            Role::Integer(_) if name == "array_of_errcodes" => format!("c_errcodes({name})"),
            Role::Integer(_) if name.ends_with("keyval") && dummy.is_input() => format!("c_key(*{name})"),
            Role::Integer(_) | Role::Logical if dummy.is_input() && !dummy.is_array => format!("*{name}"),
            Role::Integer(_) | Role::Logical | Role::Ranges => name.into(),
            Role::ShortAddress if dummy.is_array => format!("c_addresses(&call, {name}, *count)"),
            Role::ShortAddress if dummy.is_input() => format!("*{name}"),
            Role::ShortAddress => self.through("MPI_Aint", name, "0", &format!("(int){name}_c")),
            Role::Index if dummy.is_array => {
                self.before.push("*outcount = MPI_UNDEFINED;".into());
                self.after.push(format!("count_from_one({name}, *outcount);"));
                name.into()
            }
            Role::Index => self.through("int", name, "MPI_UNDEFINED", &format!("fortran_index({name}_c)")),
            Role::Room => {
                self.through("int", name, &format!("c_room(*{name})"), &format!("fortran_room({name}_c)"))
            }
            Role::Weights => format!("c_weights({name})"),
            Role::Status if dummy.is_array => format!("c_statuses({name})"),
            Role::Status => format!("c_status({name})"),
            Role::Handle(handle) => self.handle(dummy, handle),
            Role::Buffer { writable } => self.buffer(name, writable),
            Role::Text | Role::Commands | Role::Arguments => self.text(dummy),
            // Before mpi_f08 this argument is unused, and may be too small for an address.
            Role::Pointer if name == "buffer_addr" && self.binding == Binding::Integers => {
                "&(void *){0}".into()
            }
            Role::Pointer => name.into(),
            Role::Attribute(_) => self.attribute(dummy),
            Role::Callback => self.callback(dummy),
        }
    }

    /// Passes a variable of the shim's own, and stores `result` afterwards.
    fn through(&mut self, c_type: &str, name: &str, initial: &str, result: &str) -> String {
        self.before.push(format!("{c_type} {name}_c = {initial};"));
        self.after.push(format!("*{name} = {result};"));
        format!("&{name}_c")
    }

    fn handle(&mut self, dummy: &Dummy, handle: &str) -> String {
        let (name, c_type) = (dummy.name, format!("MPI_{handle}"));
        let (given, result) = (format!("TO_C({handle}, *{name})"), format!("TO_FORTRAN({handle}, {name}_c)"));
        match dummy.direction {
            _ if dummy.is_array => self.handles(dummy, handle),
            Direction::In => given,
            Direction::Out => self.through(&c_type, name, &given, &result),
            _ => {
                // Programs commit predefined datatypes, whose handles are in read-only memory.
                self.before.push(format!("{c_type} {name}_given = {given}, {name}_c = {name}_given;"));
                self.after.push(format!("if ({name}_c != {name}_given) *{name} = {result};"));
                format!("&{name}_c")
            }
        }
    }

    fn handles(&self, dummy: &Dummy, handle: &str) -> String {
        let length = match (dummy.extent, dummy.kind) {
            (Extent::Array(length), _) => format!("*{length}"),
            (_, "send_w") => "sendbuf_c == MPI_IN_PLACE ? 0 : peers(TO_C(Comm, *comm))".into(),
            (_, "receive_w") => "peers(TO_C(Comm, *comm))".into(),
            (_, "send_neighbor_w") => "neighbours(TO_C(Comm, *comm)).out".into(),
            (_, "receive_neighbor_w") => "neighbours(TO_C(Comm, *comm)).in".into(),
            (_, "hints") => "is_root(TO_C(Comm, *comm), *root) ? *count : 0".into(),
            _ => panic!("the length of {} is unknown", dummy.name),
        };
        let access = match dummy.direction {
            Direction::In => "READ",
            Direction::Out => "WRITE",
            _ => "READ | WRITE",
        };
        format!("C_HANDLES({handle}, &call, {}, {length}, {access})", dummy.name)
    }

    fn buffer(&mut self, name: &str, writable: bool) -> String {
        let address = if self.binding != Binding::Descriptors {
            name.into()
        } else if self.procedure.only_locates() {
            format!("{name}->base")
        } else if self.procedure.keeps_buffers() {
            self.may_refuse = true;
            format!("section_in_place(&call, {name})")
        } else {
            format!("section_packed(&call, {name}, {})", if writable { "READ | WRITE" } else { "READ" })
        };
        let convert = if self.procedure.in_place_buffer() == Some(name) { "c_in_place" } else { "c_buffer" };
        self.before.push(format!("void *{name}_c = {convert}({address});"));
        format!("{name}_c")
    }

    /// Whether an array section outlives the call, and a datatype can describe it.
    fn retypes(&self, dummy: &Dummy) -> bool {
        let outlives = self.binding == Binding::Descriptors && self.procedure.keeps_buffers();
        outlives && ["send", "receive"].contains(&dummy.kind) && !self.procedure.counts_each_peer
    }

    fn retype(&mut self, buffer: &Dummy, count: &Dummy, datatype: &Dummy) {
        let name = buffer.name;
        self.may_refuse = true;
        self.before.push(format!(
            "Data {name}_c = section_typed(&call, {name}, *{}, *{});",
            count.name, datatype.name
        ));
        self.arguments.extend(["address", "count", "datatype"].map(|field| format!("{name}_c.{field}")));
    }

    /// Raises the error on the object that the call itself would.
    fn refusal(&self) -> String {
        let has_handler = |dummy: &&Dummy| matches!(dummy.role, Role::Handle("Comm" | "Win" | "File"));
        match self.procedure.present().filter(has_handler).find(|dummy| dummy.is_input()) {
            Some(Dummy { name, role: Role::Handle(kind), .. }) => format!("REFUSE_SECTION({kind}, *{name})"),
            _ => "REFUSE_SECTION(Comm, MPI_COMM_SELF)".into(),
        }
    }

    fn text(&self, dummy: &Dummy) -> String {
        let name = dummy.name;
        let string = format!("&call, {name}, {name}_length");
        let convert = match (dummy.role, dummy.extent) {
            (Role::Commands, _) => format!("c_commands({string}, *count)"),
            (Role::Arguments, _) if dummy.is_array => format!("c_argument_lists({string}, *count)"),
            (Role::Arguments, _) => format!("c_arguments({string})"),
            _ if !dummy.is_input() => format!("string_result({string}, {})", self.room(dummy)),
            _ if ["key", "value", "command"].contains(&name) => format!("c_stripped({string})"),
            _ => format!("c_string({string})"),
        };
        if dummy.later { format!("is_root(TO_C(Comm, *comm), *root) ? {convert} : NULL") } else { convert }
    }

    fn room(&self, string: &Dummy) -> String {
        let room = self.procedure.present().find(|dummy| dummy.role == Role::Room).map(|dummy| dummy.name);
        match (string.extent, room) {
            (Extent::Room(constant), _) if constant.starts_with("MAX_") => format!("MPI_{constant}"),
            (Extent::Room(name), _) | (_, Some(name)) => format!("*{name}"),
            _ => panic!("the room in {} is unknown", string.name),
        }
    }

    fn attribute(&mut self, dummy: &Dummy) -> String {
        let name = dummy.name;
        if name == "extra_state" {
            let callbacks = self.procedure.present().filter(|dummy| dummy.role == Role::Callback);
            let callbacks: Vec<_> = callbacks.map(|dummy| dummy.name).collect();
            let closure = format!("&(Closure){{*{name}, {{{}}}}}", callbacks.join(", "));
            return match (self.procedure.has("request"), self.procedure.has("datarep")) {
                (true, _) => format!("request_closure({closure}, {name})"),
                (_, true) => format!("lasting_closure({closure})"),
                _ => format!("key_closure({closure})"),
            };
        }
        if dummy.is_input() {
            return format!("c_attribute(*{name})");
        }
        let key = self.procedure.dummies[1].name;
        self.before.push(format!("void *{name}_c = NULL;"));
        self.after.push(format!("if (!code && *flag) *{name} = fortran_attribute(c_key(*{key}), {name}_c);"));
        format!("&{name}_c")
    }

    fn callback(&mut self, dummy: &Dummy) -> String {
        let name = dummy.name;
        let relay = match dummy.kind {
            // C passes these their arguments by reference, as Fortran does.
            kind if kind == "User_function" || kind.contains("errhandler") => {
                let made = if kind == "User_function" { "op" } else { "errhandler" };
                let relay = format!("if (!code) convert_for_{kind}({made}_c);");
                self.after.extend(self.converts_handles.then_some(relay));
                return name.into();
            }
            "Datarep_conversion_function" => {
                let large = if self.procedure.is_large() { "_c" } else { "" };
                return format!("converts({name}) ? (Procedure)relay_{name}{large} : NULL");
            }
            "Copy_function" => "copy_integer",
            "Delete_function" => "Comm_delete_attr_function",
            kind if kind.ends_with("_attr_function") => kind,
            _ => name,
        };
        format!("(Procedure)relay_{relay}")
    }
}
