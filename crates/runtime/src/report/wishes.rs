//! What the job is to report, and where. Rank 0's settings decide, so that ranks whose settings differ still agree.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use ferry_bootstrap::{Bootstrap, frame};
use ferry_settings::Settings;
use ferry_settings::table::{self, Setting};
use rustix::fs::Access;
use serde::{Deserialize, Serialize};

const KEY: &str = "report";
const DEFAULT_TRACE: &str = "ferry-trace.json";

/// Paths are absolute, since the program may change its directory.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Wishes {
    pub report: Option<Destination>,
    pub trace: Option<OsString>,
    pub trace_limit: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Destination {
    Terminal,
    Json(OsString),
    Page(OsString),
}

impl Wishes {
    /// Call it on rank 0, before the job's first fence. A file that cannot be written is refused now, not after the run.
    pub fn publish(settings: &Settings, bootstrap: &dyn Bootstrap) -> Result<(), String> {
        let file = |setting: &Setting, default: Option<&str>| {
            let (value, origin) = settings.get(setting, None);
            let check = |path: &str| {
                writable(&own_path(Path::new(path), bootstrap)).map_err(|error| {
                    format!("{origin} is {path:?}, which cannot be written: {error}; name a file in a folder of yours")
                })
            };
            value.text().or(default.filter(|_| value.is_on())).map(check).transpose()
        };
        let (report, trace) = (file(&table::REPORT, None)?, file(&table::TRACE, Some(DEFAULT_TRACE))?);
        if let Some(path) = trace.as_ref().filter(|_| trace == report) {
            return Err(format!("the report and the trace would both go to {path:?}; name two files"));
        }
        let report = match report {
            Some(path) if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) => {
                Some(Destination::Json(path.into()))
            }
            Some(path) => Some(Destination::Page(path.into())),
            None => settings.value(&table::REPORT).is_on().then_some(Destination::Terminal),
        };
        let trace_limit = settings.value(&table::TRACE_LIMIT).number().unwrap_or_default();
        bootstrap.put(KEY, &frame::encode(&Self { report, trace: trace.map(Into::into), trace_limit }));
        Ok(())
    }

    /// Call it after the job's first fence.
    pub fn fetch(bootstrap: &dyn Bootstrap) -> Self {
        frame::read(&mut &bootstrap.get(KEY, 0)[..]).expect("all ranks have one wire version")
    }

    pub fn any(&self) -> bool {
        self.report.is_some() || self.trace.is_some()
    }

    pub fn has_page(&self) -> bool {
        matches!(self.report, Some(Destination::Page(_)))
    }
}

/// The file for this job. A spawned job inherits its parent's settings, and must not replace its files.
fn own_path(path: &Path, bootstrap: &dyn Bootstrap) -> PathBuf {
    match (bootstrap.identity().parent, path.extension()) {
        (Some(_), Some(ending)) => {
            path.with_extension(format!("{}.{}", bootstrap.job_name(), ending.display()))
        }
        _ => path.into(),
    }
}

/// Checks that the file can be written, and gives its absolute path.
fn writable(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let existing = if path.exists() { &path } else { path.parent().unwrap_or(&path) };
    rustix::fs::access(existing, Access::WRITE_OK)?;
    Ok(path)
}
