//! Writes the C entry points, as Rust for `ferry-capi` to include.
//!
//! A row yields one *checker*, which converts the arguments, calls the body and stores the results. Each C function of
//! the row is a small *entry* that widens its arguments, calls the checker and raises its error.

use std::fmt::Write;

use crate::bodies::Bodies;
use crate::kinds::Shape;
use crate::signature::{CParameter, Form, Signature};
use crate::table::{self, Direction, Extent, Function, Parameter};

pub fn entries(bodies: &Bodies) -> String {
    let mut text = String::new();
    let mut names = String::new();
    // A module for each chapter, so that a change to one body recompiles little.
    for (number, chapter) in table::chapters().iter().enumerate() {
        writeln!(text, "// {}\nmod chapter_{number} {{\nuse super::*;", chapter.title).unwrap();
        for function in &chapter.functions {
            let body = (!function.is("cast")).then(|| bodies.path(function));
            if let (Some(body), None) = (body, function.returns) {
                text += &checker(function, body);
            }
            for signature in function.signatures() {
                text += &entry(function, &signature, body);
                write!(names, "\"MPI_{}\" ", signature.name).unwrap();
            }
        }
        text += "}\n";
    }
    text + &format!("weak_twins!({names});\n")
}

/// Only a cast has no `body`.
fn entry(function: &Function, signature: &Signature, body: Option<&str>) -> String {
    let Signature { name, form, large, .. } = signature;
    let own = &signature.parameters[..function.parameters.iter().map(|p| p.names.len()).sum()];
    let values = own.iter().map(|p| format!("{} as _, ", p.name)).collect::<String>();
    let scope = scope(function);
    let action = match (function.returns, body) {
        (_, None) => format!("{} as c_int as _", own[0].name),
        (Some(_), Some(body)) => format!("{body}({values})"),
        (None, Some(_)) => {
            let launch = match form {
                _ if !function.is("forms") => "",
                Form::Blocking => "Launch::BLOCKING",
                Form::Immediate => "Launch::immediate(request)",
                Form::Persistent => "Launch::persistent(info as _, request)",
            };
            let call = format!("check_{}({large}, {values}{launch})", function.name.to_lowercase());
            let failure = format!("{}raise(error, \"MPI_{name}\", {scope})", null_handles(function));
            format!("match {call} {{ Ok(()) => 0, Err(error) => {{ {failure} }} }}")
        }
    };
    let list: Vec<_> = signature.parameters.iter().map(|p| format!("{}: {}", p.name, raw_type(p))).collect();
    let (list, returns) = (list.join(", "), scalar_type(signature.returns));
    format!(
        "#[unsafe(no_mangle)]\nunsafe extern \"C\" fn PMPI_{name}({list}) -> {returns} {{\n    {action}\n}}\n"
    )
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
            return message
                .map_or("Scope::None".into(), |p| format!("Scope::of_message({}.read_or_zero())", parts(p)));
        }
        Some(scope) => scope,
    };
    let Shape::Object(object) = scope.kind.shape else { unreachable!("a scope is an object") };
    match scope.direction {
        Direction::In => format!("Scope::{object}({} as _)", scope.name()),
        _ => format!("Scope::{object}({}.read_or_zero())", parts(scope)),
    }
}

fn checker(function: &Function, body: &str) -> String {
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
    let mut before: Vec<_> = inputs.iter().map(|parameter| conversion(parameter, scope)).collect();
    before.extend(function.results().filter_map(output_check));
    before.extend(taken.iter().map(|parameter| conversion(parameter, scope)));
    let mut after: Vec<_> = function.parameters.iter().filter_map(store).collect();

    if function.is("knows_large") {
        arguments.push("large".into());
    }
    if function.is("forms") {
        list += "launch: Launch";
        arguments.push("launch.form()?".into());
        results.push("request".into());
        after.push("launch.finish(request)?;".into());
    }
    let mut pattern = format!("({})", results.join(", "));
    if function.is("completes") {
        pattern = format!("({pattern}, outcome)");
        after.push("outcome?;".into());
    }
    before.push(format!("let {pattern} = {body}({})?;", arguments.join(", ")));
    let inline = if function.is("hot") { "always" } else { "never" };
    let (name, statements) = (function.name.to_lowercase(), [before, after].concat().join("\n    "));
    format!(
        "#[inline({inline})]\nunsafe fn check_{name}(large: bool, {list}) -> Result<()> {{\n    {statements}\n    Ok(())\n}}\n"
    )
}

/// A statement that makes `NAME_in`.
fn conversion(parameter: &Parameter, scope: Option<&str>) -> String {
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
        (Shape::Request, Direction::InOut, true) => format!("input::requests_to_change({parts}, {length})"),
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
        (Shape::Status, Direction::InOut, _) => format!("input::status_to_change({parts})"),
        (_, Direction::InOut, _) if parameter.optional => format!("input::{input}({parts}.optional_value())"),
        (Shape::Value | Shape::Object(_), Direction::InOut, _) => format!("input::{input}({parts}.value()?)"),
        _ => format!("input::{input}({parts})"),
    };
    if parameter.in_place {
        value = format!("if {name} as isize == abi::IN_PLACE {{ Ok(None) }} else {{ {value}.map(Some) }}");
    }
    match parameter.extent {
        Extent::OpenArray => format!("let {name}_in = &|length| {value};"),
        _ if parameter.later => format!("let {name}_in = &|| {value};"),
        _ => format!("let {name}_in = {value}?;"),
    }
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
        let pointer = format!("Pointer::new(\"{0}\", {0}, false)", c.name);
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
        Extent::Room(limit) if limit.starts_with("MAX_") => ("", format!("abi::{limit} as usize")),
        Extent::Room(length) => ("", format!("{length}_in + 1")),
    };
    let statement = format!("output::{output}{suffix}{generic}({parts}, {name}_out, {room})?;");
    let statement =
        if parameter.optional { format!("if !{name}.is_null() {{ {statement} }}") } else { statement };
    parameter.is_result().then_some(statement)
}

/// A `Value` or a `Pointer` for each of the C parameters.
fn parts(parameter: &Parameter) -> String {
    let parts = parameter.c_parameters(false).zip(parameter.c_parameters(true)).map(|(usual, large)| {
        let wide = match scalar_type(usual.base_type()) {
            "RawHandle" => "abi::WIDE_HANDLES",
            "i64" if !usual.c_type.contains("_function") => "true",
            _ if usual.c_type != large.c_type => "large",
            _ => "false",
        };
        if usual.is_pointer() {
            format!("Pointer::new(\"{0}\", {0}, {wide})", usual.name)
        } else {
            format!("Value::new(\"{0}\", {0})", usual.name)
        }
    });
    parts.collect::<Vec<_>>().join(", ")
}

fn raw_type(parameter: &CParameter) -> &'static str {
    if parameter.is_pointer() { "*mut c_void" } else { scalar_type(&parameter.c_type) }
}

/// The Rust type that is passed like a C type.
fn scalar_type(c_type: &str) -> &'static str {
    match c_type {
        "double" => "f64",
        "int" | "MPI_T_cb_safety" | "MPI_T_source_order" => "c_int",
        "MPI_Comm" | "MPI_Datatype" | "MPI_Errhandler" | "MPI_Group" | "MPI_Info" | "MPI_Message"
        | "MPI_Op" | "MPI_Request" | "MPI_Session" | "MPI_Win" => "RawHandle",
        _ => "i64",
    }
}
