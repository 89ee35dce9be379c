//! Decides whether the job gets a report, and writes it where `FERRY_REPORT` asks.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ferry_bootstrap::Bootstrap;
use ferry_report::Findings;
use ferry_settings::{Settings, table};
use rustix::fs::Access;

/// Rank 0 says here whether it wants a report, so that ranks whose settings differ still agree.
const WANTED_KEY: &str = "report";

pub(crate) struct Reporter {
    /// Only rank 0 has one.
    pub(super) destination: Option<Destination>,
    pub(super) is_wanted: bool,
    pub(super) began: Instant,
    pub(super) waited_nanos: AtomicU64,
}

pub(super) enum Destination {
    Terminal,
    File(PathBuf),
}

impl Reporter {
    /// Call it before the job's first fence. A file that cannot be written is refused now, not after the run.
    pub fn new(settings: &Settings, bootstrap: &dyn Bootstrap) -> Result<Self, String> {
        let (value, origin) = settings.get(&table::REPORT, None);
        let destination = match value.text() {
            _ if bootstrap.rank() != 0 => None,
            Some(path) => Some(Destination::File(writable(&own_path(Path::new(path), bootstrap)).map_err(|error| {
                format!(
                    "{origin} is {path:?}, which cannot be written: {error}; name a file in a folder of yours"
                )
            })?)),
            None => value.is_on().then_some(Destination::Terminal),
        };
        if bootstrap.rank() == 0 {
            bootstrap.put(WANTED_KEY, &[destination.is_some().into()]);
        }
        Ok(Self { destination, is_wanted: false, began: Instant::now(), waited_nanos: 0.into() })
    }

    /// Whether rank 0 wants a report. Call it after the job's first fence.
    pub fn learn_decision(&mut self, bootstrap: &dyn Bootstrap) -> bool {
        self.is_wanted = bootstrap.get(WANTED_KEY, 0) == [1];
        self.is_wanted
    }

    /// Says why there is no report, in a job that has used only sessions, whose ranks never meet at the end.
    pub fn excuse(&self) {
        if self.destination.is_some() {
            let text =
                "ferry: there is no report, because the program did not call MPI_Init and MPI_Finalize\n";
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }

    pub fn note_wait(&self, length: Duration) {
        self.waited_nanos.fetch_add(length.as_nanos() as u64, Relaxed);
    }
}

impl Destination {
    pub(super) fn write(&self, mut findings: Findings) {
        findings.report.command = std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
        let message = match self {
            Self::Terminal => findings.to_table(),
            Self::File(path) => {
                let is_json = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
                match std::fs::write(path, if is_json { findings.to_json() } else { findings.to_page() }) {
                    Ok(()) => format!("ferry: the report is in {}\n", path.display()),
                    Err(error) => {
                        format!("ferry: cannot write {}: {error}\n{}", path.display(), findings.to_table())
                    }
                }
            }
        };
        // The program's own last lines come first.
        ferry_bootstrap::sys::flush_streams();
        let _ = io::stderr().write_all(message.as_bytes());
    }
}

/// The file for this job's report. A spawned job inherits its parent's settings, and must not replace its report.
fn own_path(path: &Path, bootstrap: &dyn Bootstrap) -> PathBuf {
    match (bootstrap.identity().parent, path.extension()) {
        (Some(_), Some(ending)) => {
            path.with_extension(format!("{}.{}", bootstrap.job_name(), ending.display()))
        }
        _ => path.into(),
    }
}

/// Checks that the file can be written. Gives its absolute path, since the program may change its directory.
fn writable(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let existing = if path.exists() { &path } else { path.parent().unwrap_or(&path) };
    rustix::fs::access(existing, Access::WRITE_OK)?;
    Ok(path)
}
