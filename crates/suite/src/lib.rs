//! Internal to Ferry: compiles the programs in `tests/c` with an installed `mpicc` and runs them as real jobs.
//!
//! ```no_run
//! ferry_suite::Job::new("startup/ring").ranks(4).args([4]).set("eager_limit", 0).passes();
//! ```
//!
//! Everything here panics on failure, with the job's command and output. `docs/testing.md` is the manual.

mod compile;
mod job;
mod outcome;
mod running;

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use compile::program;
pub use job::Job;
pub use outcome::Outcome;
pub use running::Running;
pub use rustix::process::Signal;

/// The root of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is two levels down")
}

/// The install under test: `SUITE_PREFIX`, or the tree that `make` stages.
pub fn prefix() -> PathBuf {
    let prefix = env::var_os("SUITE_PREFIX").map_or_else(|| root().join("target/stage"), PathBuf::from);
    assert!(prefix.join("bin/mpicc").exists(), "{} has no bin/mpicc: run `make` first", prefix.display());
    prefix
}

/// The transport that carries this run of the suite. Jobs inherit `FERRY_TRANSPORTS`.
pub fn transport() -> String {
    env::var("FERRY_TRANSPORTS").unwrap_or_else(|_| "shm".into())
}

/// The words of a variable such as `SUITE_CFLAGS`.
fn words_of(variable: &str) -> Vec<String> {
    env::var(variable).unwrap_or_default().split_whitespace().map(String::from).collect()
}

/// A time limit, stretched by `SUITE_SLOWDOWN` for emulated machines.
pub fn patience(seconds: u64) -> Duration {
    let factor =
        env::var("SUITE_SLOWDOWN").map_or(1, |text| text.parse().expect("SUITE_SLOWDOWN is a count"));
    Duration::from_secs(seconds * factor)
}

/// `FILE:LINE` of the first line that holds `text`, in a file under `tests`.
pub fn line_with(path: &str, text: &str) -> String {
    let source = std::fs::read_to_string(root().join("tests").join(path)).expect("read a test's source");
    let index = source.lines().position(|line| line.contains(text)).expect("the source holds the text");
    format!("{}:{}", path.rsplit('/').next().unwrap_or(path), index + 1)
}
