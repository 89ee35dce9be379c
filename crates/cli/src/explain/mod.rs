//! The commands that say what Ferry would do on this machine. They ask the transports themselves.

mod collective;
pub mod info;
mod size;

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Result;
use ferry_settings::{Settings, Transport};
use ferry_transport::Survey;

/// Each transport, or why it cannot be used.
type Surveys = [(Transport, io::Result<Survey>); Transport::ALL.len()];

const USAGE: &str =
    "Usage: ferry explain SIZE\n       ferry explain COLLECTIVE SIZE [-n RANKS] [--hosts HOSTS]";

/// `ferry explain`.
pub fn main(arguments: &[OsString]) -> Result<u8> {
    match arguments.first().map(|first| first.to_string_lossy()) {
        Some(name) if name.starts_with(char::is_alphabetic) => {
            collective::main(collective::family(&name)?, lexopt::Parser::from_args(&arguments[1..]))
        }
        _ => size::main(arguments),
    }
}

fn load_settings() -> Result<Settings> {
    let settings = Settings::load()?;
    for warning in settings.warnings() {
        let _ = writeln!(io::stderr(), "ferry: warning: {warning}");
    }
    Ok(settings)
}

fn look_around() -> Result<(Settings, Surveys)> {
    let settings = load_settings()?;
    let surveys = Transport::ALL.map(|transport| (transport, Survey::take(transport, &settings)));
    Ok((settings, surveys))
}
