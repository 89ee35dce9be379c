//! Where each function's body is, and what it must look like.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use crate::kinds::Shape;
use crate::table::{self, Direction, Extent, Function, Parameter};

/// The Rust path of each body, by its name.
pub struct Bodies(BTreeMap<String, String>);

impl Bodies {
    /// Takes each `pub fn` that starts a line in a module of `source` as a body. Panics if no function has that name.
    pub fn find(source: &Path, module: &str) -> Bodies {
        let mut bodies = Bodies(BTreeMap::new());
        bodies.scan(&source.join(module), &format!("crate::{module}"));
        let functions: Vec<_> = table::chapters().into_iter().flat_map(|chapter| chapter.functions).collect();
        for (name, path) in &bodies.0 {
            let known = functions
                .iter()
                .any(|function| function.name.to_lowercase() == *name || function.body == *name);
            assert!(known, "{path} is the body of no MPI function: correct its name, or make it pub(crate)");
        }
        bodies
    }

    /// Panics if the function has no body.
    pub(crate) fn path(&self, function: &Function) -> &str {
        let Function { name, body, .. } = function;
        self.0.get(body).unwrap_or_else(|| panic!("MPI_{name} needs a body named {body}")).as_str()
    }

    /// The one with the function's own name, even if the function shares another's body.
    pub(crate) fn own(&self, function: &Function) -> Option<&str> {
        self.0.get(&function.name.to_lowercase()).map(String::as_str)
    }

    fn scan(&mut self, path: &Path, module: &str) {
        if path.is_dir() {
            for entry in path.read_dir().expect("the bodies' directory is readable") {
                let path = entry.expect("the bodies' directory is readable").path();
                match path.file_stem().and_then(|stem| stem.to_str()) {
                    Some("mod") => self.scan(&path, module),
                    Some(stem) => self.scan(&path, &format!("{module}::{stem}")),
                    None => {}
                }
            }
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let source = std::fs::read_to_string(path).expect("the bodies are readable");
            for line in source.lines().filter_map(|line| line.strip_prefix("pub fn ")) {
                let name = line.split(['(', '<']).next().unwrap_or(line);
                let earlier = self.0.insert(name.into(), format!("{module}::{name}"));
                assert!(earlier.is_none(), "{module}::{name} is the second body of that name");
            }
        }
    }
}

/// The signature of every body, by chapter.
pub fn signatures() -> String {
    let mut text = String::new();
    for chapter in table::chapters() {
        writeln!(text, "\n// {}", chapter.title).unwrap();
        let own = chapter.functions.iter().filter(|f| !f.is("cast") && f.body == f.name.to_lowercase());
        own.for_each(|function| writeln!(text, "{}", signature(function)).unwrap());
    }
    text
}

impl Parameter {
    /// The type of the body's argument.
    pub(crate) fn argument_type(&self) -> String {
        let item = self.kind.rust;
        let owned = match (self.kind.shape, self.direction, self.is_array()) {
            (Shape::Object(object), Direction::Take, _) => return format!("Held<{object}>"),
            (Shape::Object(_), ..) if self.optional => return format!("Option<{item}>"),
            (Shape::Status, Direction::Out, false) => return format!("Option<{item}>"),
            (Shape::Status, Direction::Out, true) => return "Option<Statuses>".into(),
            (Shape::Request, Direction::InOut, false) => return "RequestSlot".into(),
            (Shape::Request, _, true) => return "Requests".into(),
            (.., true) => format!("Vec<{item}>"),
            (.., false) => item.into(),
        };
        let owned =
            if self.in_place || self.kind.name == "weight" { format!("Option<{owned}>") } else { owned };
        match owned.strip_prefix("Vec<").and_then(|rest| rest.strip_suffix('>')) {
            _ if self.extent == Extent::OpenArray => format!("WithLength<{owned}>"),
            _ if self.later => format!("Later<{owned}>"),
            Some(item) => format!("&[{item}]"),
            None if owned == "String" => "&str".into(),
            None if owned == "OsString" => "&OsStr".into(),
            None if owned == "Hints" => "&Hints".into(),
            None => owned,
        }
    }

    fn result_type(&self) -> String {
        let item = match self.kind.shape {
            Shape::Object(object) => format!("impl Output<{object}>"),
            _ => self.kind.returned.into(),
        };
        let returned = if self.is_array() { format!("Vec<{item}>") } else { item };
        format!("/* {} */ {returned}", self.names.join(" "))
    }
}

fn signature(function: &Function) -> String {
    let mut arguments: Vec<_> =
        function.arguments().map(|p| format!("{}: {}", p.name(), p.argument_type())).collect();
    let mut results: Vec<_> = function.results().map(Parameter::result_type).collect();
    if function.is("knows_large") {
        arguments.push("large: bool".into());
    }
    if function.is("knows_abi") {
        arguments.push("caller: &'static Abi".into());
    }
    if function.is("forms") {
        arguments.push("form: Form".into());
        results.push("Option<Request>".into());
    }
    let returns = match (function.returns, results.as_slice()) {
        (Some("double"), _) => "f64".into(),
        (Some(_), _) => "i64".into(),
        (None, all) if function.is("completes") => format!("Result<(({}), Result<()>)>", all.join(", ")),
        (None, [only]) => format!("Result<{only}>"),
        (None, several) => format!("Result<({})>", several.join(", ")),
    };
    format!("pub fn {}({}) -> {returns}", function.body, arguments.join(", "))
}
