//! The stack of a rank that crashes.
//!
//! The [`handler`] writes a [`record`] of files and addresses, hands it on, and lets the signal end the process as it
//! would have. Another process turns the record into lines: the launcher, or else a `ferry` that the handler starts.

mod handler;
mod record;

pub(crate) use handler::install;

use super::Lines;

/// Makes the `ferry` command print a heading and a record, which follow it.
pub const FLAG: &str = "--ferry-crash";

/// The rows of each record's stack.
pub fn describe(records: &[&[u8]]) -> Vec<Vec<String>> {
    let stacks: Vec<_> = records.iter().map(|record| record::read(record)).collect();
    let lines = Lines::find(stacks.iter().flatten().filter(|(_, is_here)| *is_here).map(|(site, _)| site));
    let sites = |stack: Vec<_>| stack.into_iter().map(|(site, _)| site).collect::<Vec<_>>();
    stacks.into_iter().map(|stack| lines.stack(&sites(stack))).collect()
}

/// A heading such as `rank 2 crashed`, with the rows under it.
pub fn paragraph(heading: &str, rows: &[String]) -> String {
    rows.iter().fold(format!("{heading} in:"), |text, row| format!("{text}\n  {row}"))
}
