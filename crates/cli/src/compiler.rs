//! `mpicc`, `mpicxx` and `mpifort`: the system's compiler, with Ferry's headers and libraries added.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Error, Result, anyhow, bail};
use ferry_settings::{Setting, Settings, table};

use crate::{VERSION, modules, show, tree};

const STOP_BEFORE_LINKING: [&str; 6] = ["-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"];

pub struct Language {
    compiler: &'static Setting,
    /// MPICH's flags for another compiler.
    flags: &'static [&'static str],
    libraries: &'static [&'static str],
    has_modules: bool,
}

/// An argument in two parts, since build systems read `-I"/a b"` but not `"-I/a b"`.
#[derive(Clone)]
struct Word(&'static str, OsString);

impl Language {
    pub fn of_command(name: &str) -> Option<Self> {
        let c = Self { compiler: &table::CC, flags: &["-cc="], libraries: &["mpi_abi"], has_modules: false };
        match name {
            "mpicc" => Some(c),
            "mpicxx" | "mpic++" | "mpiCC" => Some(Self { compiler: &table::CXX, flags: &["-cxx="], ..c }),
            "mpifort" | "mpif90" | "mpif77" => Some(Self {
                compiler: &table::FC,
                flags: &["-fc=", "-f90=", "-f77="],
                libraries: &["ferry_fortran", "mpi_abi"],
                has_modules: true,
            }),
            _ => None,
        }
    }

    fn cannot_run(&self, compiler: &str, error: std::io::Error) -> Error {
        let setting = self.compiler.variable(None);
        anyhow!("cannot run the compiler {compiler:?}: {error}. Install it, or name another in {setting}")
    }
}

pub fn main(language: Language, arguments: &[OsString]) -> Result<u8> {
    let mut compiler = Settings::load()?.value(language.compiler).to_string();
    let mut query = None;
    let mut given = Vec::new();
    for argument in arguments {
        let text = argument.to_str().unwrap_or_default();
        if let Some(other) = language.flags.iter().find_map(|flag| text.strip_prefix(flag)) {
            compiler = other.to_owned();
        } else if let Some(asked) = query_of(text) {
            query = Some(asked);
        } else {
            given.push(Word("", argument.clone()));
        }
    }
    let compiler = shlex::split(&compiler).filter(|words| !words.is_empty());
    let command =
        compiler.with_context(|| format!("{} is not a command", language.compiler.variable(None)))?;
    let compiler: Vec<_> = command.iter().map(|word| Word("", word.into())).collect();

    let (include, lib) = (OsString::from(tree::folder("include")?), OsString::from(tree::folder("lib")?));
    let mut compile = vec![Word("-I", include)];
    if language.has_modules && !matches!(query, Some("command" | "link" | "libdirs" | "libs" | "version")) {
        let fortran =
            modules::Compiler::identify(&command).map_err(|error| language.cannot_run(&command[0], error))?;
        compile.push(Word("-I", fortran.modules()?.into()));
        compile.extend(fortran.refuses_mixed_buffers().then(|| Word("-fallow-argument-mismatch", "".into())));
    }
    let link = link_flags(&lib, language.libraries);
    let stops = given.iter().any(|word| STOP_BEFORE_LINKING.iter().any(|flag| word.1 == *flag));
    // With a library as its only input, a compiler asked for `-v` would try to link.
    let has_input = query.is_some() || given.iter().any(|word| word.1 != "-v");
    let links = !stops && has_input && query != Some("compile-info");
    let line = [&compiler[..], &compile, &given, if links { &link } else { &[] }].concat();

    match query {
        None => {
            let error = Command::new(&line[0].1).args(line[1..].iter().map(Word::joined)).exec();
            Err(language.cannot_run(&command[0], error))
        }
        Some("" | "compile-info") => show_words(&line),
        Some("command") => show_words(&compiler),
        Some("compile") => show_words(&compile),
        Some("link") => show_words(&link),
        Some("incdirs") => {
            let folders = compile.into_iter().filter(|word| word.0 == "-I");
            show_words(&folders.map(|word| Word("", word.1)).collect::<Vec<_>>())
        }
        Some("libdirs") => show_words(&[Word("", lib)]),
        Some("libs") => show(language.libraries.join(" ")),
        Some("version") => show(VERSION),
        Some(other) => {
            bail!("--showme:{other} is not one of command, compile, link, incdirs, libdirs, libs and version")
        }
    }
}

/// What a flag in MPICH's or Open MPI's spelling asks to see. Empty means the whole command.
fn query_of(flag: &str) -> Option<&str> {
    match flag.strip_prefix("--").or(flag.strip_prefix('-'))? {
        "show" | "showme" | "link-info" | "link_info" => Some(""),
        "compile-info" | "compile_info" => Some("compile-info"),
        other => other.strip_prefix("showme:"),
    }
}

fn link_flags(lib: &OsStr, libraries: &[&str]) -> Vec<Word> {
    let word = |flag| Word(flag, OsString::new());
    // `-Wl,` would split the path at a comma.
    let rpath = match lib.as_bytes().contains(&b',') {
        true => vec![word("-Xlinker"), word("-rpath"), word("-Xlinker"), Word("", lib.into())],
        false => vec![word("-Wl,-rpath"), Word("-Wl,", lib.into())],
    };
    let libraries = libraries.iter().map(|name| Word("-l", name.into())).collect();
    [vec![Word("-L", lib.into())], rpath, libraries].concat()
}

fn show_words(words: &[Word]) -> Result<u8> {
    show(words.iter().map(Word::quoted).collect::<Vec<_>>().join(&b' '))
}

impl Word {
    fn joined(&self) -> OsString {
        [OsStr::new(self.0), &self.1].into_iter().collect()
    }

    /// For a shell, in double quotes: the only kind that CMake understands.
    fn quoted(&self) -> Vec<u8> {
        let Self(flag, value) = self;
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+=,:@%".contains(byte);
        if value.as_bytes().iter().all(is_plain) && !(flag.is_empty() && value.is_empty()) {
            return self.joined().into_encoded_bytes();
        }
        let escaped = value
            .as_bytes()
            .iter()
            .flat_map(|&byte| b"\"\\$`".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
        flag.bytes().chain([b'"']).chain(escaped).chain([b'"']).collect()
    }
}
