//! `mpicc`, `mpicxx` and `mpifort`: the system's compiler, with Ferry's headers and libraries added.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Error, Result, anyhow, bail};
use ferry_settings::{Setting, Settings, table};

use crate::{VERSION, modules, show, tree};

/// The flags that do not go to the compiler, besides a language's own for choosing it.
const FLAGS: &[(&str, &str)] = &[
    ("-show, --showme, -link-info", "show the whole command, and do not run it"),
    ("-compile-info", "the same, without the flags for linking"),
    ("--showme:command", "show the compiler"),
    ("--showme:compile", "show the flags that compiling needs"),
    ("--showme:link", "show the flags that linking needs"),
    ("--showme:incdirs", "show the folders of the headers and modules"),
    ("--showme:libdirs", "show the folder of the libraries"),
    ("--showme:libs", "show the libraries' names"),
    ("--showme:version", "show Ferry's version"),
    ("--showme:help", "list these flags"),
];

const STOP_BEFORE_LINKING: [&str; 6] = ["-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"];

/// The flags whose value is the next argument, which is thus no input file.
const TAKE_A_VALUE: &str = "-o -I -J -L -D -U -B -MF -MT -MQ -include -imacros -isystem -iquote -idirafter -isysroot \
    --sysroot --param -target -Xassembler -Xpreprocessor -Xclang -dumpbase -dumpdir";

const HEADER_EXTENSIONS: [&str; 9] = ["h", "hh", "H", "hp", "hxx", "hpp", "HPP", "h++", "tcc"];

/// Keeps a sentinel's common block among a file's dynamic symbols even if the file never uses it. The Fortran library
/// would otherwise take a stripped file to be hiding its blocks.
const KEEP_SENTINELS: &str = "-Wl,-u,mpipriv1_";

pub struct Language {
    pub compiler: &'static Setting,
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

    /// Each of the wrapper's own flags, and what it does.
    pub fn flags(&self) -> Vec<(String, &'static str)> {
        let choices: Vec<_> = self.flags.iter().map(|flag| format!("{flag}COMMAND")).collect();
        let shared = FLAGS.iter().map(|&(flag, help)| (flag.to_owned(), help));
        [(choices.join(", "), "use this compiler")].into_iter().chain(shared).collect()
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
    let texts: Vec<_> = given.iter().map(|word| word.1.to_string_lossy()).collect();
    let texts: Vec<_> = texts.iter().map(AsRef::as_ref).collect();
    let mut compile = vec![Word("-I", include)];
    if language.has_modules
        && !matches!(query, Some("command" | "link" | "libdirs" | "libs" | "version" | "help"))
    {
        let fortran =
            modules::Compiler::identify(&command).map_err(|error| language.cannot_run(&command[0], error))?;
        let (header, modules) = fortran.folders(&texts)?;
        compile.splice(..0, header.map(|folder| Word("-I", folder.into())));
        compile.push(Word("-I", modules.into()));
        compile.extend(fortran.refuses_mixed_buffers().then(|| Word("-fallow-argument-mismatch", "".into())));
    }
    let link = link_flags(&lib, &language);
    let stops = texts.iter().any(|text| STOP_BEFORE_LINKING.contains(text));
    let has_input = query.is_some() || has_linker_input(&texts);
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
        Some("help") => {
            let lines: Vec<_> =
                language.flags().iter().map(|(flag, help)| format!("  {flag:30} {help}")).collect();
            show(format!("Every flag but these goes to the compiler.\n\n{}", lines.join("\n")))
        }
        Some(other) => {
            bail!(
                "--showme:{other} is not one of command, compile, link, incdirs, libdirs, libs, version and help"
            )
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

/// Whether the compiler would link by itself. If it only precompiles a header or answers `-v`, a library would make it.
fn has_linker_input(arguments: &[&str]) -> bool {
    let mut language = "none";
    let mut arguments = arguments.iter().copied();
    while let Some(argument) = arguments.next() {
        if let Some(joined) = argument.strip_prefix("-x") {
            language = if joined.is_empty() { arguments.next().unwrap_or_default() } else { joined };
        } else if TAKE_A_VALUE.split(' ').any(|flag| flag == argument) {
            arguments.next();
        } else if argument == "-" || !argument.starts_with('-') {
            let extension = argument.rsplit_once('.').unwrap_or_default().1;
            if !(language.ends_with("-header")
                || language == "none" && HEADER_EXTENSIONS.contains(&extension))
            {
                return true;
            }
        } else if ["-l", "-Wl,", "-Xlinker", "-shared"].iter().any(|flag| argument.starts_with(flag)) {
            return true;
        }
    }
    false
}

fn link_flags(lib: &OsStr, language: &Language) -> Vec<Word> {
    let word = |flag| Word(flag, OsString::new());
    // `-Wl,` would split the path at a comma.
    let rpath = match lib.as_bytes().contains(&b',') {
        true => vec![word("-Xlinker"), word("-rpath"), word("-Xlinker"), Word("", lib.into())],
        false => vec![word("-Wl,-rpath"), Word("-Wl,", lib.into())],
    };
    let sentinels = Vec::from_iter(language.has_modules.then(|| word(KEEP_SENTINELS)));
    let libraries = language.libraries.iter().map(|name| Word("-l", name.into())).collect();
    [vec![Word("-L", lib.into())], rpath, sentinels, libraries].concat()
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
