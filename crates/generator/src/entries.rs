//! Writes the C entry points, as Rust for `ferry-capi` to include.
//!
//! A row yields one *checker*, which converts the arguments, calls the body and stores the results. For each ABI,
//! each C function of the row has a small *entry* that widens its arguments, calls the checker and raises its error.
//! The checker carries the hook. A transfer, or a function with a twin, has a second checker without it, and its
//! entries choose between the two.

use std::fmt::Write;

use crate::bodies::Bodies;
use crate::constants::Abi;
use crate::fronts;
use crate::kinds::{self, Shape};
use crate::signature::{CParameter, Form, Signature};
use crate::table::{self, Direction, Extent, Function, Parameter};

#[derive(Clone, Copy, PartialEq)]
enum Hook<'a> {
    Without,
    /// `twin` runs in place of the body under `--strict`.
    With {
        twin: Option<&'a str>,
    },
}

pub fn entries(bodies: &Bodies, strict: &Bodies) -> String {
    let mut text = String::new();
    // A module for each chapter, so that a change to one body recompiles little.
    for (number, chapter) in table::chapters().iter().enumerate() {
        writeln!(
            text,
            "// {}\nuse chapter_{number}::*;\nmod chapter_{number} {{\nuse super::*;",
            chapter.title
        )
        .unwrap();
        for function in &chapter.functions {
            let body = (!function.is("cast")).then(|| bodies.path(function));
            let has_two = function.is_transfer() || strict.own(function).is_some();
            if let (Some(body), None) = (body, function.returns) {
                text += &checker(function, body, Hook::With { twin: strict.own(function) });
                text.extend(has_two.then(|| checker(function, body, Hook::Without)));
            }
            for signature in function.signatures() {
                text.extend(Abi::ALL.map(|abi| entry(function, &signature, body, has_two, abi)));
            }
        }
        text += "}\n";
    }
    text + &tables()
}

/// For each ABI, the table that its front jumps through.
fn tables() -> String {
    let (names, count) = (fronts::function_names(), Abi::ALL.len());
    let mut text = format!("pub const FUNCTIONS: usize = {};\n", names.len());
    writeln!(text, "pub const FINGERPRINT: u64 = {:#x};", fronts::fingerprint()).unwrap();
    for abi in Abi::ALL.map(Abi::name) {
        let slots: String =
            names.iter().map(|name| format!("AtomicPtr::new(ferry_{abi}_MPI_{name} as _),\n")).collect();
        writeln!(text, "#[unsafe(no_mangle)]\nstatic ferry_{abi}_table: Functions = [\n{slots}];").unwrap();
    }
    let tables = Abi::ALL.map(|abi| format!("&ferry_{}_table", abi.name())).join(", ");
    text + &format!("pub static JUMP_TABLES: [&Functions; {count}] = [{tables}];\n")
}

/// Only a cast has no `body`.
fn entry(
    function: &Function,
    signature: &Signature,
    body: Option<&str>,
    has_two_checkers: bool,
    abi: Abi,
) -> String {
    let Signature { name, form, large, .. } = signature;
    let own = &signature.parameters[..function.parameters.iter().map(|p| p.names.len()).sum()];
    let values = own.iter().map(|p| format!("{} as _, ", p.name)).collect::<String>();
    let (scope, c_name) = (scope(function), signature.c_name());
    let mut hooked_action = None;
    let action = match (function.returns, body) {
        (returns, None) => match returns.and_then(object_of) {
            Some(object) => format!("abi.handle_of_integer({object}::NULL, {}) as _", own[0].name),
            None => {
                let object = object_of(function.parameters[0].kind.name).expect("a cast takes a handle");
                format!("abi.to_integer({object}::NULL, {} as _)", own[0].name)
            }
        },
        (Some(_), Some(body)) => format!("{body}({values})"),
        (None, Some(_)) => {
            let launch = match form {
                _ if !function.is("forms") => "",
                Form::Blocking => "Launch::blocking(abi)",
                Form::Immediate => "Launch::immediate(request, abi)",
                Form::Persistent => "Launch::persistent(info as _, request, abi)",
            };
            let shared = if function.is("hot") && *large { "_shared" } else { "" };
            let (stem, arguments) = (function.name.to_lowercase(), format!("abi, {large}, {values}{launch}"));
            let hooked = format!("hooked_{stem}(&\"{c_name}\", {arguments})");
            let plain = format!("check_{stem}{shared}({arguments})");
            let failure = format!("{}raise(error, \"{c_name}\", {scope}, abi)", null_handles(function));
            let raising = |call| format!("match ({call}) {{ Ok(()) => 0, Err(error) => {{ {failure} }} }}");
            if !has_two_checkers {
                raising(hooked)
            } else if function.is("hot") && !large {
                hooked_action = Some(raising(hooked));
                raising(plain)
            } else {
                raising(format!("if hook::is_on() {{ {hooked} }} else {{ {plain} }}"))
            }
        }
    };
    let list: Vec<_> =
        signature.parameters.iter().map(|p| format!("{}: {}", p.name, raw_type(p, abi))).collect();
    let (list, returns) = (list.join(", "), scalar_type(signature.returns, abi));
    let (abi, description) = (abi.name(), abi.name().to_uppercase());
    let define = |head: &str, symbol: &str, action: &str| {
        format!(
            "{head} unsafe extern \"C\" fn {symbol}({list}) -> {returns} {{\n    \
             let abi = &abi::{description};\n    {action}\n}}\n"
        )
    };
    let (public, symbol) = ("#[unsafe(no_mangle)]\npub", format!("ferry_{abi}_MPI_{name}"));
    let Some(hooked_action) = hooked_action else { return define(public, &symbol, &action) };
    // A hot entry leaves by a jump to one of the same form, so that the hook takes none of its registers.
    let names: String = signature.parameters.iter().map(|p| format!("{}, ", p.name)).collect();
    let twin = format!("ferry_hooked_{abi}_MPI_{name}");
    define("#[cold]\n#[inline(never)]\n#[unsafe(no_mangle)]\n", &twin, &hooked_action)
        + &define(public, &symbol, &format!("if hook::is_on() {{ return {twin}({names}); }}\n    {action}"))
}

/// Statements that set the output handles of a failed call to null. Programs test those in place of the code.
fn null_handles(function: &Function) -> String {
    let outputs = function.parameters.iter().filter(|parameter| parameter.is_output_handle());
    let statement = |parameter: &Parameter| match parameter.kind.shape {
        Shape::Object(object) => format!("output::null::<{object}>({}); ", parts(parameter)),
        _ => String::new(),
    };
    outputs.map(statement).collect()
}

/// An expression for the object whose error handler is called.
fn scope(function: &Function) -> String {
    let scope = match function.scope() {
        _ if function.name.starts_with("T_") => return "Scope::Tool".into(),
        _ if function.is("file_errors") => return "Scope::File(abi::FILE_NULL)".into(),
        None => {
            let message = function
                .parameters
                .iter()
                .find(|p| p.kind.name == "message" && p.direction == Direction::Take);
            return message.map_or("Scope::None".into(), |p| {
                format!("Scope::of_message(abi.import(Message::NULL, {}.read_or_zero()))", parts(p))
            });
        }
        Some(scope) => scope,
    };
    let Shape::Object(object) = scope.kind.shape else { unreachable!("a scope is an object") };
    match scope.direction {
        Direction::In => format!("Scope::{object}(abi.import({object}::NULL, {} as _))", scope.name()),
        _ => format!("Scope::{object}(abi.import({object}::NULL, {}.read_or_zero()))", parts(scope)),
    }
}

fn checker(function: &Function, body: &str, hook: Hook) -> String {
    let c_parameters = function.parameters.iter().flat_map(|parameter| parameter.c_parameters(false));
    let widened =
        |p: CParameter| format!("{}: {}, ", p.name, if p.is_pointer() { "*mut c_void" } else { "i64" });
    let mut list: String = c_parameters.map(widened).collect();
    let mut arguments: Vec<_> = function.arguments().map(argument).collect();
    let mut results: Vec<_> = function.results().map(|p| format!("{}_out", p.name())).collect();

    // The scope comes first, since ranks are checked against it, and lengths precede their arrays.
    let scope = function.scope().map(Parameter::name);
    let mut inputs: Vec<_> = function.parameters.iter().filter(|parameter| parameter.is_input()).collect();
    inputs.sort_by_key(|p| (Some(p.name()) != scope, p.direction == Direction::Take, p.is_array()));
    let (taken, inputs): (Vec<_>, Vec<_>) = inputs.into_iter().partition(|p| p.direction == Direction::Take);
    let is_hooked = hook != Hook::Without;
    let mut before = Vec::from_iter(is_hooked.then(|| "let _call = hook::enter(call);".into()));
    before.extend(holds(function));
    before.extend(inputs.iter().map(|parameter| conversion(function, parameter, scope, is_hooked)));
    before.extend(shared_items(function).filter(|_| is_hooked));
    before.extend(function.results().filter_map(output_check));
    before.extend(taken.iter().map(|parameter| conversion(function, parameter, scope, is_hooked)));
    let mut after: Vec<_> = function.parameters.iter().filter_map(store).collect();

    if function.is("knows_large") {
        arguments.push("large".into());
    }
    if function.is("knows_abi") {
        arguments.push("abi".into());
    }
    if function.is("forms") {
        list += "launch: Launch";
        arguments.push("launch.form()?".into());
        results.push("request".into());
        after.push("launch.finish(request)?;".into());
    }
    after.extend(new_request(function).filter(|_| is_hooked));
    let mut pattern = format!("({})", results.join(", "));
    if function.is("completes") {
        pattern = format!("({pattern}, outcome)");
        after.push("outcome?;".into());
    }
    let call = |path| format!("{path}({})", arguments.join(", "));
    before.push(match hook {
        Hook::With { twin: Some(twin) } => {
            format!("let {pattern} = if hook::is_strict() {{ {}? }} else {{ {}? }};", call(twin), call(body))
        }
        _ => format!("let {pattern} = {}?;", call(body)),
    });
    let inline = if function.is("hot") { "always" } else { "never" };
    let (name, statements) = (function.name.to_lowercase(), [before, after].concat().join("\n    "));
    if is_hooked {
        let cold = if function.is("hot") { "#[cold]\n" } else { "" };
        return format!(
            "{cold}#[inline(never)]\nunsafe fn hooked_{name}(call: &&'static str, abi: &'static Abi, large: bool, {list}) \
             -> Result<()> {{\n    {statements}\n    Ok(())\n}}\n"
        );
    }
    let head = |suffix| {
        format!("unsafe fn check_{name}{suffix}(abi: &'static Abi, large: bool, {list}) -> Result<()>")
    };
    let mut text = format!("#[inline({inline})]\n{} {{\n    {statements}\n    Ok(())\n}}\n", head(""));
    if function.is("hot") {
        // The large-count forms of all ABIs share one copy, which keeps the build short.
        let names: String =
            function.parameters.iter().flat_map(|p| &p.names).map(|name| format!("{name}, ")).collect();
        writeln!(text, "#[inline(never)]\n{} {{ check_{name}(abi, large, {names}) }}", head("_shared"))
            .unwrap();
    }
    text
}

/// A statement that keeps each object among the arguments alive until the call returns, whoever frees its handle
/// meanwhile. Arrays of handles are left out: every body is done with those objects before it waits.
///
/// Only another thread can free a handle during a transfer. In other calls a callback can too.
fn holds(function: &Function) -> Option<String> {
    let by_value = function.parameters.iter().flat_map(|parameter| parameter.c_parameters(false));
    let hold = |c: CParameter| {
        Some(format!("input::hold::<{}>({}, abi), ", kinds::object_of_c_type(&c.c_type)?, c.name))
    };
    let holds: String = by_value.filter_map(hold).collect();
    let is_needed = if function.is_transfer() { "process::has_many_callers()" } else { "true" };
    (!holds.is_empty()).then(|| format!("let _held = if {is_needed} {{ Some(({holds})) }} else {{ None }};"))
}

/// A statement that shows the hook the data of a transfer whose buffers share one datatype, as a reduction's do.
fn shared_items(function: &Function) -> Option<String> {
    let find = |name: &str| function.parameters.iter().find(|parameter| parameter.name() == name);
    let value =
        |p: &Parameter| if p.later { format!("{}_in()", p.name()) } else { format!("Ok({}_in)", p.name()) };
    let datatype = find("datatype").filter(|p| p.kind.name == "committed" && function.is_transfer())?;
    let count = match find("count") {
        Some(_) if find("partitions").is_some() => "Ok(count_in.saturating_mul(partitions_in))".into(),
        Some(count) => value(count),
        None if find("recvcount").is_some() => {
            "Ok(recvcount_in.saturating_mul(comm_in.size() as usize))".into()
        }
        None if find("recvcounts").is_some() => {
            "recvcounts_in(comm_in.size() as usize).map(|it| it.into_iter().fold(0, usize::saturating_add))"
                .into()
        }
        None => "Ok(1)".into(),
    };
    Some(format!("hook::items({count}, {});", value(datatype)))
}

fn object_of(kind: &str) -> Option<&'static str> {
    kinds::object_of_c_type(kinds::find(kind)?.c_types().next()?)
        .or((kind == "request").then_some("Generalised"))
}

/// A statement that makes `NAME_in`.
fn conversion(function: &Function, parameter: &Parameter, scope: Option<&str>, is_hooked: bool) -> String {
    let (name, parts) = (parameter.name(), parts(parameter));
    let input = match (parameter.kind.shape, parameter.kind.input) {
        (Shape::Object(object), "object") => format!("object::<{object}>"),
        (_, input) => input.into(),
    };
    let length = match parameter.extent {
        Extent::Array(length) => format!("{length}_in"),
        _ => "length".into(),
    };
    let mut value = match (parameter.kind.shape, parameter.direction, parameter.is_array()) {
        (Shape::Status, Direction::Out, true) => format!("input::statuses_to_fill({parts}, {length})"),
        (Shape::Status, Direction::Out, false) => format!("input::status_to_fill({parts})"),
        (Shape::Request, Direction::InOut, false) => format!("input::request_to_change({parts})"),
        (Shape::Value | Shape::Object(_), _, true) => {
            format!("input::array({parts}, {length}, input::{input})")
        }
        (.., true) => format!("input::{input}_array({parts}, {length})"),
        (Shape::Ranked, ..) => {
            format!("input::{input}({parts}, {}_in)", scope.expect("a rank needs a scope"))
        }
        (Shape::Object(object), Direction::Free, _) => format!("input::freeable::<{object}>({parts})"),
        (Shape::Object(object), Direction::Take, _) => format!("input::take::<{object}>({parts})"),
        (Shape::Object(_), ..) if parameter.optional => format!("input::object_or_null({parts})"),
        (_, Direction::InOut, _) if parameter.optional => format!("input::{input}({parts}.optional_value())"),
        (Shape::Value | Shape::Object(_), Direction::InOut, _) => format!("input::{input}({parts}.value()?)"),
        _ => format!("input::{input}({parts})"),
    };
    if is_hooked && parameter.kind.rust == "Data" {
        let is_written = parameter.kind.name.starts_with("receive");
        value = format!("{value}.and_then(|buffers| hook::buffers({is_written}, buffers))");
    }
    value.extend(shown_to_strict(function, parameter).filter(|_| is_hooked));
    if parameter.in_place {
        value = format!(
            "if {name} as isize == abi.constants.in_place {{ Ok(None) }} else {{ {value}.map(Some) }}"
        );
    }
    match parameter.extent {
        Extent::OpenArray => format!("let {name}_in = &|length| {value};"),
        _ if parameter.later => format!("let {name}_in = &|| {value};"),
        _ => format!("let {name}_in = {value}?;"),
    }
}

/// A method call that shows `--strict` a converted argument. A buffer with a peer is left to its function's twin.
fn shown_to_strict(function: &Function, parameter: &Parameter) -> Option<String> {
    let is_written = parameter.kind.name.starts_with("receive");
    let has_peer = function.is_transfer() || function.parameters.iter().any(|p| p.kind.name == "message");
    let call = match (parameter.kind.rust, parameter.kind.name) {
        ("Data", _) if function.is("forms") => format!("collective_buffers({is_written}, it)"),
        (_, "committed") if function.is("forms") => "reduction_type(it)".into(),
        ("Data", _) if !has_peer => format!("local_buffer({is_written}, it)"),
        _ => return None,
    };
    Some(format!(".inspect(|it| arguments::{call})"))
}

/// A statement that shows `--strict` where the call has stored its request.
fn new_request(function: &Function) -> Option<String> {
    let slot = match function.results().find(|parameter| parameter.kind.shape == Shape::Request) {
        Some(request) => format!("input::request_to_change({}).ok()", parts(request)),
        None => function.is("forms").then_some("launch.slot()")?.into(),
    };
    Some(format!("arguments::new_request(|| {slot});"))
}

fn argument(parameter: &Parameter) -> String {
    let argument_type = parameter.argument_type();
    let borrowed = argument_type.starts_with('&') && !argument_type.starts_with("&mut");
    format!("{}{}_in", if borrowed { "&" } else { "" }, parameter.name())
}

/// A statement that refuses a null output before the body has done anything.
fn output_check(parameter: &Parameter) -> Option<String> {
    let lenient = parameter.optional || parameter.kind.name == "string_and_room";
    let checks = parameter.c_parameters(false).map(|c| {
        let pointer = format!("Pointer::new(\"{0}\", {0}, false, abi)", c.name);
        match parameter.extent {
            Extent::Array(length) => format!("{pointer}.require_for({length}_in)?; "),
            // A caller who only asks for the length needs no string.
            _ if parameter.kind.name == "room_and_string" && c.base_type() == "char" => String::new(),
            _ => format!("{pointer}.require()?; "),
        }
    });
    (!lenient).then(|| checks.collect())
}

/// A statement that stores `NAME_out`, or frees a handle.
fn store(parameter: &Parameter) -> Option<String> {
    let (name, output, parts) = (parameter.name(), parameter.kind.output, parts(parameter));
    if parameter.direction == Direction::Free {
        return Some(format!("output::free({parts}, {name}_in);"));
    }
    let generic = if let Shape::Object(object) = parameter.kind.shape {
        format!("::<{object}>")
    } else {
        String::new()
    };
    let (suffix, room) = match parameter.extent {
        Extent::Scalar => ("", String::new()),
        Extent::Array(length) => ("_array", format!("{length} as usize")),
        Extent::OpenArray => ("_array", "usize::MAX".into()),
        Extent::Room(limit) if limit.starts_with("MAX_") => {
            ("", format!("abi.constants.{} as usize", limit.to_lowercase()))
        }
        Extent::Room(length) => ("", format!("{length}_in + 1")),
    };
    let statement = format!("output::{output}{suffix}{generic}({parts}, {name}_out, {room})?;");
    let statement =
        if parameter.optional { format!("if !{name}.is_null() {{ {statement} }}") } else { statement };
    parameter.is_result().then_some(statement)
}

/// A `Value` or a `Pointer` for each of the C parameters.
fn parts(parameter: &Parameter) -> String {
    let family = if parameter.kind.is_family {
        format!(".of(Family::{})", parameter.kind.name)
    } else {
        String::new()
    };
    let parts = parameter.c_parameters(false).zip(parameter.c_parameters(true)).map(|(usual, large)| {
        let wide = match scalar_type(usual.base_type(), Abi::Standard) {
            _ if is_narrow_in_some_abi(usual.base_type()) => "abi.wide_handles",
            "i64" if !usual.c_type.contains("_function") => "true",
            _ if usual.c_type != large.c_type => "large",
            _ => "false",
        };
        if usual.is_pointer() {
            format!("Pointer::new(\"{0}\", {0}, {wide}, abi){family}", usual.name)
        } else {
            format!("Value::new(\"{0}\", {0}, abi){family}", usual.name)
        }
    });
    parts.collect::<Vec<_>>().join(", ")
}

fn raw_type(parameter: &CParameter, abi: Abi) -> &'static str {
    if parameter.is_pointer() { "*mut c_void" } else { scalar_type(&parameter.c_type, abi) }
}

/// The Rust type that is passed like a C type.
fn scalar_type(c_type: &str, abi: Abi) -> &'static str {
    match c_type {
        "double" => "f64",
        "int" | "MPI_T_cb_safety" | "MPI_T_source_order" => "c_int",
        _ if is_narrow_in_some_abi(c_type) && !abi.has_wide_handles() => "c_int",
        _ => "i64",
    }
}

fn is_narrow_in_some_abi(c_type: &str) -> bool {
    c_type == "MPI_Request" || c_type != "MPI_File" && kinds::object_of_c_type(c_type).is_some()
}
