//! The commands that say what Ferry would do on this machine. They ask the transports themselves.

pub mod info;
pub mod size;

use std::io::{self, Write};

use anyhow::Result;
use ferry_settings::{Settings, Transport};
use ferry_transport::Survey;

/// Each transport, or why it cannot be used.
type Surveys = [(Transport, io::Result<Survey>); Transport::ALL.len()];

fn look_around() -> Result<(Settings, Surveys)> {
    let settings = Settings::load()?;
    for warning in settings.warnings() {
        let _ = writeln!(io::stderr(), "ferry: warning: {warning}");
    }
    let surveys = Transport::ALL.map(|transport| (transport, Survey::take(transport, &settings)));
    Ok((settings, surveys))
}
