//! Writes a C test that calls every function with each kind of bad argument, one at a time, with extreme numbers, and with
//! good arguments at the wrong time.
//!
//! `tests/c/errors/every_function.h` supplies the good values and the checks. An argument that only a body's own logic
//! makes significant is left to its chapter's tests.

use std::fmt::Write;

use crate::kinds::Shape;
use crate::signature::{CParameter, Signature};
use crate::table::{self, Direction, Extent, Function, Parameter};

/// An expression, and the class without `MPI_ERR_` that it must cause.
type Mistake = (String, &'static str);

pub fn program() -> String {
    let mut text = String::from("#include \"errors/every_function.h\"\n");
    let mut list = String::new();
    for function in table::chapters().iter().flat_map(|chapter| &chapter.functions) {
        if function.returns.is_some() || function.is("undeclared") {
            continue;
        }
        for signature in function.signatures() {
            let checks = checks(function, &signature);
            writeln!(text, "static void check_{}(void) {{\n{checks}}}", signature.name).unwrap();
            let good: Vec<_> = signature.parameters.iter().map(|c| good_value(function, c)).collect();
            let (name, good) = (&signature.name, good.join(", "));
            let c_name = signature.c_name();
            writeln!(text, "static void strain_{name}(void) {{\n{}}}", extremes(function, &signature))
                .unwrap();
            writeln!(text, "static int call_{name}(void) {{ return {c_name}({good}); }}").unwrap();
            let has_scope = function.scope().is_some_and(|scope| {
                ["comm", "win", "file"].contains(&scope.kind.name) && !scope.optional && !function.is("cast")
            });
            writeln!(
                list,
                "    {{\"{c_name}\", check_{name}, strain_{name}, call_{name}, {}}},",
                u8::from(has_scope)
            )
            .unwrap();
        }
    }
    text + &format!("static const struct function functions[] = {{\n{list}}};\nCHECK_FUNCTIONS(functions)\n")
}

fn checks(function: &Function, signature: &Signature) -> String {
    let tool = function.name.starts_with("T_");
    let good: Vec<_> = signature.parameters.iter().map(|c| good_value(function, c)).collect();
    let mut text = String::new();
    for (place, c) in signature.parameters.iter().enumerate() {
        let mistakes = match owner(function, c) {
            Some(parameter) if is_significant(function, parameter) => mistakes(parameter, c),
            Some(_) => vec![],
            None if c.name == "request" => vec![("NULL".into(), "ARG")],
            None => vec![(wild(&c.c_type), "INFO")],
        };
        for (bad, class) in mistakes {
            let mut arguments = good.clone();
            arguments[place] = bad;
            // A message calls an item of an array of requests "request".
            let name = if class == "REQUEST" && c.base_type() == "MPI_Request" { "request" } else { c.name };
            let call = format!("{}({})", signature.c_name(), arguments.join(", "));
            match tool {
                true => writeln!(text, "    CHECK_EQ({call}, MPI_T_ERR_INVALID);"),
                false => writeln!(
                    text,
                    "    refused({call}, MPI_ERR_{class}, \"{}\", \"{}\");",
                    signature.c_name(),
                    name
                ),
            }
            .unwrap();
        }
    }
    text
}

/// Calls that give each number its least and greatest values. A length of the program's memory must be true, so it is
/// left alone.
fn extremes(function: &Function, signature: &Signature) -> String {
    let good: Vec<_> = signature.parameters.iter().map(|c| good_value(function, c)).collect();
    let has_memory =
        function.parameters.iter().any(|p| p.kind.input == "buffer" || p.extent != Extent::Scalar);
    let is_free = |(_, c): &(usize, &CParameter)| {
        owner(function, c).is_some_and(|p| match p.kind.input {
            _ if c.is_pointer() || p.kind.name.starts_with("T_") => false,
            "int" | "long" => true,
            "target" => c.c_type == "MPI_Aint",
            "count" | "natural" | "size" | "disp_unit" => !has_memory,
            _ => false,
        })
    };
    let strain = |(place, c): (usize, &CParameter)| {
        let mut arguments = good.clone();
        arguments[place] = "number".into();
        let width = if c.c_type == "int" { 32 } else { 64 };
        format!("    STRAIN({width}, {}({}));\n", signature.c_name(), arguments.join(", "))
    };
    let is_spared = ["Abort", "Init_thread"].contains(&function.name);
    signature.parameters.iter().enumerate().filter(|_| !is_spared).filter(is_free).map(strain).collect()
}

/// `None` for a parameter that a collective's form adds.
fn owner<'a>(function: &'a Function, c: &CParameter) -> Option<&'a Parameter> {
    function.parameters.iter().find(|parameter| parameter.names.contains(&c.name))
}

fn good_value(function: &Function, c: &CParameter) -> String {
    let parameter = owner(function, c);
    let is_output = parameter.is_none_or(|parameter| parameter.direction == Direction::Out);
    match (handle_name(c.base_type()), c.is_pointer()) {
        (Some(name), false) => format!("good_{name}"),
        (Some(name), true) if !is_output => format!("&good_{name}"),
        (Some(name), true) if parameter.is_some_and(Parameter::is_output_handle) => {
            format!("OUTPUT(MPI_{name})")
        }
        (None, true) if c.c_type == "const char *" => "\"text\"".into(),
        (_, true) => "ZEROS".into(),
        // With one item, an array and a buffer may not be null.
        (None, false)
            if parameter.is_some_and(|p| p.kind.shape != Shape::Ranked) && !c.c_type.contains("_T_") =>
        {
            "1".into()
        }
        (None, false) => "0".into(),
    }
}

/// The one rank is the root of every collective, and has no topology.
fn is_significant(function: &Function, parameter: &Parameter) -> bool {
    let is_collective = function.is("forms") && !function.name.starts_with("Neighbor");
    !parameter.optional && (is_collective || !parameter.later && parameter.extent != Extent::OpenArray)
}

fn mistakes(parameter: &Parameter, c: &CParameter) -> Vec<Mistake> {
    let kind = parameter.kind;
    let one = |value: &str, class| vec![(value.to_string(), class)];
    if c.is_pointer() {
        let may_be_null = ["buffer", "callback", "arguments"].contains(&kind.input)
            || kind.shape == Shape::Ignored
            || kind.name == "string_and_room"
            || kind.name == "room_and_string" && c.base_type() == "char"
            || kind.input == "address" && parameter.direction == Direction::In
            || kind.shape == Shape::Status && parameter.direction == Direction::Out;
        let is_counts =
            (c.name.ends_with("counts") || kind.input == "count") && parameter.direction != Direction::Out;
        return match handle_mistakes(parameter, c) {
            _ if may_be_null => vec![],
            // The blocks are empty, so their buffer and their types may be null.
            _ if kind.input.ends_with("block") && c.base_type() == "void" => vec![],
            _ if kind.input == "typed_block" && c.base_type() == "MPI_Datatype" => one("NULL", "ARG"),
            _ if is_counts => {
                [one(&format!("&({}){{-1}}", c.base_type()), "COUNT"), one("NULL", "ARG")].concat()
            }
            _ if kind.input == "data" => one("NULL", "BUFFER"),
            _ if parameter.direction == Direction::Out => one("NULL", "ARG"),
            handles => {
                let pointers =
                    handles.into_iter().map(|(bad, class)| (format!("&({}){{{bad}}}", c.base_type()), class));
                pointers.chain(one("NULL", "ARG")).collect()
            }
        };
    }
    if handle_name(&c.c_type).is_some() {
        return handle_mistakes(parameter, c);
    }
    match (kind.input, parameter.names.iter().position(|name| *name == c.name)) {
        ("count" | "data", _) | ("target", Some(2)) => one("-1", "COUNT"),
        ("natural" | "arguments", _) => one("-1", "ARG"),
        ("dimension", _) => one("-1", "DIMS"),
        ("size", _) => one("-1", "SIZE"),
        ("disp_unit", _) => one("0", "DISP"),
        ("tag" | "any_tag", _) => one("-77", "TAG"),
        ("root" | "own_root", _) => [one("1", "ROOT"), one("MPI_ROOT", "ROOT")].concat(),
        ("rank" | "dest" | "source", _) | ("target", Some(0)) => {
            [one("1", "RANK"), one("-77", "RANK")].concat()
        }
        _ => vec![],
    }
}

fn handle_mistakes(parameter: &Parameter, c: &CParameter) -> Vec<Mistake> {
    let Some(name) = handle_name(c.base_type()) else { return vec![] };
    let class = HANDLES.iter().find(|handle| handle.0 == name).map_or("", |handle| handle.1);
    let mut values = vec![wild(c.base_type())];
    // A target's good count is zero, which needs no type.
    if !["hints", "request", "target"].contains(&parameter.kind.input) {
        values.push(format!("MPI_{}_NULL", name.to_uppercase()));
    }
    if ["committed", "data", "target", "block"].contains(&parameter.kind.input) {
        values.push("uncommitted".into());
    }
    values.into_iter().map(|value| (value, class)).collect()
}

fn wild(c_type: &str) -> String {
    format!("({c_type})0x3bad0bad")
}

fn handle_name(c_type: &str) -> Option<&str> {
    c_type.strip_prefix("MPI_").filter(|name| HANDLES.iter().any(|handle| handle.0 == *name))
}

/// Each handle type, and the class for a bad one.
const HANDLES: &[(&str, &str)] = &[
    ("Comm", "COMM"),
    ("Datatype", "TYPE"),
    ("Errhandler", "ERRHANDLER"),
    ("File", "FILE"),
    ("Group", "GROUP"),
    ("Info", "INFO"),
    ("Message", "REQUEST"),
    ("Op", "OP"),
    ("Request", "REQUEST"),
    ("Session", "SESSION"),
    ("Win", "WIN"),
];
