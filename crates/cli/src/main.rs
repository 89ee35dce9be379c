//! The `ferry` command. Under the names `mpiexec`, `mpirun`, `mpicc`, `mpicxx` and `mpifort` it is those commands.

mod agent;
mod compiler;
mod control;
mod explain;
mod liveness;
mod manual;
mod modules;
mod ranges;
mod redirect;
mod run;
mod status;
mod sys;
mod tree;
mod tune;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use ferry_bootstrap::seal::Seal;
use ferry_runtime::site::crash;

use crate::run::link;

const VERSION: &str = concat!("Ferry ", env!("CARGO_PKG_VERSION"));

const COMMANDS: &[(&str, &str)] = &[
    ("run -n 4 PROGRAM", "start a job; the same as mpiexec and mpirun"),
    ("run --help", "list its flags"),
    ("status [JOB]", "show what each rank of a running job is doing"),
    ("info [--json]", "show the transports, devices and settings here"),
    ("explain SIZE", "show how a message of that size would travel"),
    ("explain CALL SIZE", "show which algorithm a collective would run"),
    ("tune", "measure, and write the settings that are fastest here"),
    ("--version", "show Ferry's version"),
];

fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let command = arguments.next().unwrap_or_default();
    let name = Path::new(&command).file_name().unwrap_or_default().to_string_lossy();
    ExitCode::from(dispatch(&name, &arguments.collect::<Vec<_>>()).unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "ferry: {}", sys::describe(&error));
        1
    }))
}

fn dispatch(name: &str, arguments: &[OsString]) -> Result<u8> {
    let first = arguments.first().map(|first| first.to_string_lossy());
    // Distributions install alternatives under names such as `mpiexec.ferry`.
    let name = name.split('.').next().unwrap_or_default();
    if let Some(language) = compiler::Language::of_command(name) {
        return compiler::main(language, arguments);
    }
    match (name, first.as_deref()) {
        (_, Some(control::AGENT_FLAG)) => agent::main(None, None),
        (_, Some(control::SEALED_AGENT_FLAG)) => {
            agent::main(Some(Seal::new(ferry_bootstrap::sys::random()?)), None)
        }
        (_, Some(link::tree::RELAY_FLAG)) => link::tree::relay(),
        (_, Some(link::step::TASK_FLAG)) => link::step::task(),
        (_, Some(link::call_back::AGENT_FLAG)) => link::call_back::agent(&arguments[1..]),
        (_, Some(link::call_back::VOUCH_FLAG)) => link::call_back::vouch(&arguments[1..]),
        (_, Some(ferry_bootstrap::wire::SINGLETON_FLAG)) => run::serve_singleton(),
        ("mpiexec" | "mpirun", _) => run::main(arguments),
        (_, Some("run")) => run::main(&arguments[1..]),
        (_, Some("status")) => status::main(&arguments[1..]),
        (_, Some(status::AGENT_FLAG)) => status::serve(&arguments[1..]),
        (_, Some(crash::FLAG)) => print_crash(&arguments[1..]),
        (_, Some("info")) => explain::info::main(&arguments[1..]),
        (_, Some("explain")) => explain::main(&arguments[1..]),
        (_, Some("tune")) => tune::main(&arguments[1..]),
        (_, Some(tune::measure::FLAG)) => tune::measure::main(&arguments[1..]),
        (_, Some(manual::FLAG)) => manual::main(&arguments[1..]),
        (_, Some("--version" | "-V")) => show(VERSION),
        (_, Some("--help" | "-h" | "help") | None) => show(help()),
        (_, Some(other)) => bail!("there is no command {other:?}. To start a job: ferry run -n 4 PROGRAM"),
    }
}

/// Prints the stack of a rank that has crashed with no launcher of Ferry's to tell.
fn print_crash(arguments: &[OsString]) -> Result<u8> {
    let [heading, record] = arguments else { bail!("{} is for Ferry's own use", crash::FLAG) };
    let rows = crash::describe(&[record.as_encoded_bytes()]).concat();
    let text = format!("ferry: {}\n", crash::paragraph(&heading.to_string_lossy(), &rows));
    std::io::stderr().write_all(text.as_bytes())?;
    Ok(0)
}

fn help() -> String {
    let commands: String =
        COMMANDS.iter().map(|(usage, help)| format!("  ferry {usage:19} {help}\n")).collect();
    format!("Ferry runs MPI programs.\n\n{commands}\nCompile programs with mpicc, mpicxx or mpifort.")
}

/// Prints the whole answer of a command.
fn show(text: impl AsRef<[u8]>) -> Result<u8> {
    std::io::stdout().write_all(&[text.as_ref(), b"\n"].concat())?;
    Ok(0)
}
