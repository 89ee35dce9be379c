//! Reads the table of functions.

use crate::kinds::{self, Kind, Shape};

const CHAPTERS: &[&str] = &[
    include_str!("../table/environment.txt"),
    include_str!("../table/point_to_point.txt"),
    include_str!("../table/requests.txt"),
    include_str!("../table/partitioned.txt"),
    include_str!("../table/datatypes.txt"),
    include_str!("../table/collectives.txt"),
    include_str!("../table/communicators.txt"),
    include_str!("../table/attributes.txt"),
    include_str!("../table/topologies.txt"),
    include_str!("../table/errors.txt"),
    include_str!("../table/info.txt"),
    include_str!("../table/processes.txt"),
    include_str!("../table/windows.txt"),
    include_str!("../table/files.txt"),
    include_str!("../table/tools.txt"),
    include_str!("../table/bindings.txt"),
    include_str!("../table/removed.txt"),
    include_str!("../table/recovery.txt"),
];

const FLAGS: &[&str] = &[
    "cast",
    "completes",
    "extension",
    "file_errors",
    "forms",
    "hot",
    "knows_abi",
    "knows_large",
    "undeclared",
    "variadic",
];

pub struct Chapter {
    pub title: &'static str,
    pub functions: Vec<Function>,
}

/// One row. It stands for up to six C functions: three forms, each with a large-count twin.
pub struct Function {
    /// Without `MPI_`.
    pub name: &'static str,
    pub parameters: Vec<Parameter>,
    /// The name of the Rust function that does the work.
    pub body: String,
    /// What it returns in place of an error code.
    pub returns: Option<&'static str>,
    flags: Vec<&'static str>,
}

/// One argument of a body, made from one or more C parameters.
pub struct Parameter {
    pub names: Vec<&'static str>,
    pub kind: &'static Kind,
    pub direction: Direction,
    pub extent: Extent,
    /// Not significant on every rank, so checked only if the body asks for it.
    pub later: bool,
    /// May be `MPI_IN_PLACE`.
    pub in_place: bool,
    /// A pointer or a handle that may be null.
    pub optional: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
    InOut,
    /// A handle that is freed if the call succeeds.
    Free,
    /// A handle that is freed once the arguments are accepted.
    Take,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Scalar,
    /// An array whose length is the named parameter.
    Array(&'static str),
    /// An array whose length only the body knows.
    OpenArray,
    /// An output string whose room is the named parameter or constant.
    Room(&'static str),
}

pub fn chapters() -> Vec<Chapter> {
    CHAPTERS.iter().map(|text| Chapter::parse(text)).collect()
}

impl Chapter {
    fn parse(text: &'static str) -> Chapter {
        let (title, _) = text.split_once('\n').expect("a chapter opens with its title");
        let functions = rows(text).map(Function::parse).collect();
        Chapter { title: title.trim_start_matches("# "), functions }
    }
}

/// Splits at each line that is not indented, and drops comments.
fn rows(text: &'static str) -> impl Iterator<Item = &'static str> {
    let ends = text.match_indices('\n').map(|(at, _)| at).filter(|&at| !text[at + 1..].starts_with(' '));
    let mut start = 0;
    ends.map(move |end| text[std::mem::replace(&mut start, end)..end].trim())
        .filter(|row| !row.is_empty() && !row.starts_with('#'))
}

impl Function {
    pub fn is(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    /// The first object argument that has an error handler.
    pub fn scope(&self) -> Option<&Parameter> {
        let inputs = || self.parameters.iter().filter(|p| p.direction != Direction::Out && !p.later);
        let object = inputs().find(|p| ["comm", "win", "file", "session"].contains(&p.kind.name));
        object.or_else(|| inputs().find(|p| p.kind.name == "errhandler" && p.direction == Direction::In))
    }

    /// Whether it moves data, and so is called too often to pay for what only rare calls need.
    pub fn is_transfer(&self) -> bool {
        let names_peer = |p: &Parameter| ["dest", "source", "target"].contains(&p.kind.name);
        self.is("hot") || self.is("forms") || self.parameters.iter().any(names_peer)
    }

    /// The parameters that the body takes. It has no need of a length that came with an array.
    pub fn arguments(&self) -> impl Iterator<Item = &Parameter> {
        let sizes_an_input = |name| {
            self.parameters.iter().any(|p| p.extent == Extent::Array(name) && p.direction != Direction::Out)
        };
        self.parameters.iter().filter(move |p| p.is_input() && !sizes_an_input(p.name()))
    }

    /// The parameters that the body returns.
    pub fn results(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|p| p.is_result())
    }

    fn parse(row: &'static str) -> Function {
        let parts = row.split_once('(').and_then(|(name, rest)| Some((name, rest.split_once(')')?)));
        let (name, (list, flags)) = parts.unwrap_or_else(|| panic!("no parameter list in: {row}"));
        let parameters = list.split_terminator(',').map(|text| Parameter::parse(text, row)).collect();
        let mut function =
            Function { name, parameters, body: name.to_lowercase(), returns: None, flags: vec![] };
        for flag in flags.split_whitespace() {
            match flag.split_once('=') {
                Some(("body", body)) => function.body = body.into(),
                Some(("returns", kind)) => function.returns = Some(kind),
                None if FLAGS.contains(&flag) => function.flags.push(flag),
                _ => panic!("unknown flag {flag} in: {row}"),
            }
        }
        function
    }
}

impl Parameter {
    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    pub fn is_input(&self) -> bool {
        match self.kind.shape {
            Shape::Ignored => false,
            Shape::Status => true,
            _ => self.direction != Direction::Out,
        }
    }

    pub fn is_result(&self) -> bool {
        match self.direction {
            Direction::Out => self.kind.shape != Shape::Status,
            Direction::InOut => self.kind.shape == Shape::Value,
            _ => false,
        }
    }

    /// Whether the call stores one object's handle here.
    pub fn is_output_handle(&self) -> bool {
        self.direction == Direction::Out && matches!(self.kind.shape, Shape::Object(_)) && !self.is_array()
    }

    pub fn is_array(&self) -> bool {
        matches!(self.extent, Extent::Array(_) | Extent::OpenArray)
    }

    fn parse(text: &'static str, row: &str) -> Parameter {
        let (words, kind) =
            text.split_once(':').map_or((text, None), |(words, kind)| (words, Some(kind.trim())));
        let mut names: Vec<_> = words.split_whitespace().collect();
        let mut modifier =
            |word| names.iter().position(|name| *name == word).map(|at| names.remove(at)).is_some();
        let (later, in_place, optional) = (modifier("later"), modifier("in_place"), modifier("optional"));
        let directions = [
            ("out", Direction::Out),
            ("inout", Direction::InOut),
            ("free", Direction::Free),
            ("take", Direction::Take),
        ];
        let direction =
            directions.iter().find(|(word, _)| modifier(word)).map_or(Direction::In, |found| found.1);

        let kind = kind.unwrap_or(names[0]).trim_end_matches(']');
        let (kind, length) = kind.split_once('[').unwrap_or((kind, ""));
        let kind = kinds::find(kind).unwrap_or_else(|| panic!("unknown kind {kind} in: {row}"));
        assert!(names.len() == kind.c_types().count(), "wrong number of names for {} in: {row}", kind.name);
        let extent = match length {
            "" => Extent::Scalar,
            _ if length.starts_with('?') => Extent::OpenArray,
            _ if kind.name.starts_with("string") => Extent::Room(length),
            _ => Extent::Array(length),
        };
        Parameter { names, kind, direction, extent, later, in_place, optional }
    }
}
