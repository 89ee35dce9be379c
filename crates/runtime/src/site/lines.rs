//! Source lines and functions, from the files' debug information.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use addr2line::Loader;
use ferry_transport::spawn_without_signals;
use object::{Object, ReadCache};

use super::Site;
use super::stack::is_among;
use crate::guard::guard;

/// For all files. A report must still come when a file system hangs, or a dying process holds the allocator's lock.
const PATIENCE: Duration = Duration::from_secs(20);
const MOST_ROWS: usize = 24;
const SYSTEM_DEBUG_FILES: &str = "/usr/lib/debug";

/// What the debug information says of some sites.
#[derive(Default)]
pub struct Lines(BTreeMap<Site, Vec<Frame>>);

/// A function at a site. Inlining puts several at one, the innermost first.
#[derive(Clone)]
struct Frame {
    function: Option<String>,
    path: String,
    /// `halo.c:31`
    line: Option<String>,
}

#[derive(Default)]
struct Search {
    found: BTreeMap<Site, Vec<Frame>>,
    is_over: bool,
}

impl Lines {
    /// Reads each file once. It does so on another thread, since the caller may be on a signal handler's small stack.
    pub fn find<'a>(sites: impl IntoIterator<Item = &'a Site>) -> Self {
        let (mut files, mut found) = (BTreeMap::<OsString, BTreeSet<Site>>::new(), BTreeMap::new());
        for site in sites {
            match site {
                Site::Code { file, .. } | Site::Linked { file, .. } => {
                    files.entry(file.clone()).or_default().insert(site.clone());
                }
                Site::Python { file, line } => {
                    found.insert(site.clone(), vec![Frame::new(None, file, Some(*line))]);
                }
            }
        }
        if !files.is_empty() {
            found.append(&mut search(files));
        }
        Self(found)
    }

    /// `halo.c:31`, if the site has debug information.
    pub fn get(&self, site: &Site) -> Option<&str> {
        self.0.get(site)?.first()?.line.as_deref()
    }

    /// `MPI_Send at halo.c:31`, or just the call.
    pub fn call_at(&self, call: &str, site: Option<&Site>) -> String {
        site.and_then(|site| self.get(site)).map_or_else(|| call.into(), |line| format!("{call} at {line}"))
    }

    /// The site's rows in a stack: `solve at halo.c:31`, or with less to go on `solve in libhalo.so` or `libhalo.so+0x1234`.
    pub fn frames(&self, site: &Site) -> Vec<String> {
        let (file, address) = match site {
            Site::Code { file, address } => (short(Path::new(file)), *address),
            _ => Default::default(),
        };
        let unknown = || format!("{file}{}{address:#x}", if file.is_empty() { "" } else { "+" });
        let row = |frame: &Frame| match (&frame.function, &frame.line) {
            (Some(function), Some(line)) => format!("{function} at {line}"),
            (Some(function), None) => format!("{function} in {file}"),
            (None, Some(line)) => line.clone(),
            (None, None) => unknown(),
        };
        self.0.get(site).map_or_else(|| vec![unknown()], |frames| frames.iter().map(row).collect())
    }

    /// The rows of a stack, as far out as `main`. Python's lines stand in for the interpreter's frames.
    pub fn stack(&self, sites: &[Site]) -> Vec<String> {
        let (python, mut native): (Vec<_>, Vec<_>) =
            sites.iter().partition(|it| matches!(it, Site::Python { .. }));
        let is_interpreter = |site: &&Site| matches!(site, Site::Code { file, .. } if is_among(file, &["python", "libpython"]));
        if let Some(first) = native.iter().position(is_interpreter).filter(|_| !python.is_empty()) {
            native.truncate(first.max(1));
        }
        let mut rows: Vec<_> = native.into_iter().flat_map(|site| self.frames(site)).collect();
        rows.truncate(rows.iter().position(|row| row.starts_with("main ")).map_or(usize::MAX, |at| at + 1));
        let python = python.into_iter().flat_map(|site| self.frames(site));
        [shorten(&rows), shorten(&python.collect::<Vec<_>>())].concat()
    }

    /// Whether no site has a line.
    pub fn is_empty(&self) -> bool {
        self.0.keys().all(|site| self.get(site).is_none())
    }
}

impl Frame {
    fn new(function: Option<String>, path: &str, line: Option<u32>) -> Self {
        let line = line.filter(|line| *line > 0).map(|line| format!("{}:{line}", short(Path::new(path))));
        Self { function, path: path.into(), line }
    }

    /// Whether its source is known, and is neither Rust's library nor one of Ferry's crates.
    fn is_programs(&self, crates: &str) -> bool {
        let is_rusts = ["/rustc/", "/rust/deps/", "library/"].iter().any(|it| self.path.starts_with(it))
            || self.path.contains("/rustlib/src/");
        let in_crate = self.path.rsplit_once(crates).and_then(|(_, rest)| rest.split('/').nth(1));
        self.line.is_some() && !is_rusts && in_crate != Some("src")
    }
}

fn search(files: BTreeMap<OsString, BTreeSet<Site>>) -> BTreeMap<Site, Vec<Frame>> {
    let _stdio = ferry_bootstrap::stdio::reserve();
    let shared = Arc::new((Mutex::new(Search::default()), Condvar::new()));
    let theirs = shared.clone();
    let reader = spawn_without_signals("ferry-lines", move || {
        for (file, sites) in files {
            let file = Path::new(&file);
            let Ok(loader) = Loader::new(debug_file(file).as_deref().unwrap_or(file)) else { continue };
            for site in sites {
                let frames = frames_of(&loader, &site);
                guard(&theirs.0).found.insert(site, frames);
            }
        }
        guard(&theirs.0).is_over = true;
        theirs.1.notify_all();
    });
    let Ok(reader) = reader else { return BTreeMap::new() };
    let waited = shared.1.wait_timeout_while(guard(&shared.0), PATIENCE, |search| !search.is_over);
    let Search { found, is_over } = std::mem::take(&mut *waited.unwrap_or_else(PoisonError::into_inner).0);
    if is_over {
        let _ = reader.join();
    }
    found
}

fn frames_of(loader: &Loader, site: &Site) -> Vec<Frame> {
    match site {
        Site::Code { address, .. } => frames_at(loader, *address),
        Site::Linked { addresses, crates, .. } => {
            let mut frames = addresses.iter().flat_map(|address| frames_at(loader, *address));
            frames.find(|frame| frame.is_programs(crates)).into_iter().collect()
        }
        Site::Python { .. } => Vec::new(),
    }
}

/// Gives at least one.
fn frames_at(loader: &Loader, address: u64) -> Vec<Frame> {
    let (mut frames, mut found) = (Vec::new(), loader.find_frames(address).ok());
    while let Some(frame) = found.as_mut().and_then(|found| found.next().ok()?) {
        let function = frame.function.and_then(|function| Some(function.demangle().ok()?.into()));
        let (path, line) = frame.location.map_or((None, None), |it| (it.file, it.line));
        frames.push(Frame::new(function, path.unwrap_or_default(), path.and(line)));
    }
    let mut outermost = frames.pop().unwrap_or_else(|| Frame::new(None, "", None));
    let symbol = || Some(addr2line::demangle_auto(loader.find_symbol(address)?.into(), None).into());
    outermost.function = outermost.function.or_else(symbol);
    frames.push(outermost);
    frames
}

/// The separate file that holds a stripped one's debug information, where gdb would look for it.
fn debug_file(path: &Path) -> Option<PathBuf> {
    let cache = ReadCache::new(File::open(path).ok()?);
    let object = object::File::parse(&cache).ok().filter(|object| !object.has_debug_symbols())?;
    let id = object.build_id().ok()?;
    let by_id = id.and_then(<[u8]>::split_first).map(|(first, rest)| {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        PathBuf::from(format!("{SYSTEM_DEBUG_FILES}/.build-id/{first:02x}/{rest}.debug"))
    });
    let (folder, link) = (path.parent()?, object.gnu_debuglink().ok()?.map(|it| OsStr::from_bytes(it.0)));
    let by_name = link.into_iter().flat_map(|name| [folder.join(name), folder.join(".debug").join(name)]);
    let is_same_build = |candidate: &PathBuf| {
        let Ok(cache) = File::open(candidate).map(ReadCache::new) else { return false };
        object::File::parse(&cache).is_ok_and(|it| it.build_id() == Ok(id))
    };
    by_id.into_iter().chain(by_name).find(is_same_build)
}

/// Gives a recursion one row, and leaves out the far end of a long stack.
fn shorten(rows: &[String]) -> Vec<String> {
    let row =
        |run: &[String]| if run.len() > 2 { vec![format!("{}, repeatedly", run[0])] } else { run.into() };
    let mut rows: Vec<_> = rows.chunk_by(String::eq).flat_map(row).collect();
    if rows.len() > MOST_ROWS {
        rows.splice(MOST_ROWS - 1.., ["...".into()]);
    }
    rows
}

fn short(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_lines_are_shown() {
        let line = |number| Frame::new(None, "/my src/a:b.c", number).line;
        assert_eq!([line(Some(31)), line(Some(0)), line(None)], [Some("a:b.c:31".into()), None, None]);
    }

    #[test]
    fn a_rust_programs_frames_are_told_from_ferrys() {
        let is_programs = |path, crates| Frame::new(None, path, Some(1)).is_programs(crates);
        assert!(is_programs("/f/crates/api/examples/heat.rs", "crates/"));
        assert!(!is_programs("/f/crates/api/src/send.rs", "crates/"));
        assert!(!is_programs("/rustc/1234/library/core/src/option.rs", "crates/"));
        assert!(is_programs("/me/crates/api/src/main.rs", "/registry/ferry-"));
        assert!(!is_programs("/registry/ferry-mpi-0.1.0/src/send.rs", "/registry/ferry-"));
    }
}
