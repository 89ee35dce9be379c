//! A launcher for one host, so that tests and small runs need nothing installed.

mod ranks;
pub(crate) mod testing;

use std::io::{self, Write};
use std::process::Stdio;

use self::ranks::Ranks;
use crate::Result;

/// Runs copies of this program, and gives the job's exit status.
pub(crate) fn this_program(count: usize) -> Result<u8> {
    let mut ranks = Ranks::start(count, |rank, command| {
        let input = if rank == 0 { Stdio::inherit() } else { Stdio::null() };
        command.args(std::env::args_os().skip(1)).stdin(input);
    })?;
    let Err(failure) = ranks.watch(None) else { return Ok(0) };
    ranks.end();
    let _ = writeln!(io::stderr(), "ferry: {failure}");
    Ok(failure.status)
}
