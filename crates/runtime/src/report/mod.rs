//! A rank's counters and calls, and the job's report and trace.
//!
//! Each thread keeps a [`log`] of its calls. The [`reporter`] makes a record of the logs and the engine's [`counters`],
//! and hands it to the launcher, whose [`Collector`] merges the ranks' records and writes the files.

mod clock;
mod collector;
mod counters;
pub(crate) mod log;
mod profiler;
mod reporter;
mod row;
mod tracer;
mod wishes;

pub use collector::Collector;
pub use counters::Counters;
pub(crate) use reporter::Reporter;
