//! A rank's counters, and the job's report.

mod counters;
mod reporter;

pub use counters::Counters;
pub(crate) use reporter::Reporter;
