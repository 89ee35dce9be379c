//! `mpicc` and `mpicxx`: the system's compiler, with Ferry's header and library added.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail};
use ferry_settings::{Setting, Settings, table};

use crate::{VERSION, show, tree};

const LIBRARY: &str = "mpi_abi";
const STOP_BEFORE_LINKING: [&str; 6] = ["-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"];

pub struct Language {
    compiler: &'static Setting,
    /// MPICH's flag for another compiler.
    flag: &'static str,
}

/// An argument in two parts, since build systems read `-I"/a b"` but not `"-I/a b"`.
#[derive(Clone)]
struct Word(&'static str, OsString);

impl Language {
    pub fn of_command(name: &str) -> Option<Self> {
        match name {
            "mpicc" => Some(Self { compiler: &table::CC, flag: "-cc=" }),
            "mpicxx" | "mpic++" | "mpiCC" => Some(Self { compiler: &table::CXX, flag: "-cxx=" }),
            _ => None,
        }
    }
}

pub fn main(language: Language, arguments: &[OsString]) -> Result<u8> {
    let mut compiler = Settings::load()?.value(language.compiler).to_string();
    let mut query = None;
    let mut given = Vec::new();
    for argument in arguments {
        let text = argument.to_str().unwrap_or_default();
        if let Some(other) = text.strip_prefix(language.flag) {
            compiler = other.to_owned();
        } else if let Some(asked) = query_of(text) {
            query = Some(asked);
        } else {
            given.push(Word("", argument.clone()));
        }
    }
    let compiler = shlex::split(&compiler).filter(|words| !words.is_empty());
    let compiler =
        compiler.with_context(|| format!("{} is not a command", language.compiler.variable(None)))?;
    let compiler: Vec<_> = compiler.into_iter().map(|word| Word("", word.into())).collect();

    let (include, lib) = (OsString::from(tree::folder("include")?), OsString::from(tree::folder("lib")?));
    let compile = [Word("-I", include.clone())];
    let link = link_flags(&lib);
    let stops = given.iter().any(|word| STOP_BEFORE_LINKING.iter().any(|flag| word.1 == *flag));
    // With a library as its only input, a compiler asked for `-v` would try to link.
    let has_input = query.is_some() || given.iter().any(|word| word.1 != "-v");
    let links = !stops && has_input && query != Some("compile-info");
    let line = [&compiler[..], &compile, &given, if links { &link } else { &[] }].concat();

    match query {
        None => {
            let error = Command::new(&line[0].1).args(line[1..].iter().map(Word::joined)).exec();
            let setting = language.compiler.variable(None);
            bail!(
                "cannot run the compiler {:?}: {error}. Install it, or name another in {setting}",
                line[0].1
            )
        }
        Some("" | "compile-info") => show_words(&line),
        Some("command") => show_words(&compiler),
        Some("compile") => show_words(&compile),
        Some("link") => show_words(&link),
        Some("incdirs") => show_words(&[Word("", include)]),
        Some("libdirs") => show_words(&[Word("", lib)]),
        Some("libs") => show(LIBRARY),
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

fn link_flags(lib: &OsStr) -> Vec<Word> {
    let word = |flag| Word(flag, OsString::new());
    // `-Wl,` would split the path at a comma.
    let rpath = match lib.as_bytes().contains(&b',') {
        true => vec![word("-Xlinker"), word("-rpath"), word("-Xlinker"), Word("", lib.into())],
        false => vec![word("-Wl,-rpath"), Word("-Wl,", lib.into())],
    };
    [vec![Word("-L", lib.into())], rpath, vec![Word("-l", LIBRARY.into())]].concat()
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
