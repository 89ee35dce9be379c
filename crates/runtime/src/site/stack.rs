//! A thread's stack, and the MPI call that it shows.

use std::ffi::OsStr;
use std::path::Path;

use ferry_bootstrap::threads::{self, ThreadId};

use super::loaded::Caller;
use super::{DEEPEST, Site, python};

/// The most frames that a profiler or a binding may have between two of its functions for one call.
const WRAPPER_DEPTH: usize = 4;
/// How the names of Ferry's libraries start.
const LIBRARIES: [&str; 7] =
    ["libferry_", "libmpi.so", "libmpi_abi.", "libmpi_cxx.", "libmpi_mpifh.", "libmpich", "libmpifort."];
const SYSTEM_LIBRARIES: [&str; 5] = ["libc.so", "libc-", "libm.so", "libpthread", "ld-linux"];

/// One thread's calls at one moment, the innermost first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stack {
    return_addresses: Vec<usize>,
    python: Vec<Site>,
    thread: ThreadId,
}

impl Stack {
    /// The calling thread's.
    pub fn capture() -> Self {
        let mut frames = [std::ptr::null_mut(); DEEPEST];
        // SAFETY: the pointer and length describe `frames`.
        let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), DEEPEST as i32) };
        Self {
            return_addresses: frames.iter().take(depth as usize).map(|frame| frame.addr()).collect(),
            python: python::sites().take(DEEPEST).collect(),
            thread: threads::current(),
        }
    }

    pub fn thread(&self) -> ThreadId {
        self.thread
    }

    /// The frames from the [site](Self::site) outwards. In a program that has Ferry linked in, Ferry's are among them.
    pub fn sites(&self) -> Vec<Site> {
        match self.python.is_empty() {
            true => self.callers().skip_while(is_wrapper).map(Caller::site).collect(),
            false => self.python.clone(),
        }
    }

    /// The MPI function, and its [site](Self::site). `None` where no exported function is on the stack, as in Rust.
    pub fn call(&self) -> Option<(String, Option<Site>)> {
        let mut callers = self.callers();
        let call = callers.find_map(|caller| mpi_name(&caller.symbol?))?;
        let site = self.python.first().cloned().or_else(|| beyond_wrappers(&call, callers));
        Some((call, site))
    }

    /// Where the program called Ferry, beyond any bindings and profilers. Under Python, that is the Python line.
    pub fn site(&self) -> Option<Site> {
        match self.call() {
            Some((_, site)) => site,
            None => self.python.first().cloned().or_else(|| self.linked_site()),
        }
    }

    fn callers(&self) -> impl Iterator<Item = Caller> {
        self.return_addresses.iter().filter_map(|address| Caller::of(*address))
    }

    fn linked_site(&self) -> Option<Site> {
        // A sanitizer's `backtrace` adds a frame of its own.
        let file =
            Caller::of((Self::capture as fn() -> Self) as usize + 1).filter(|it| !is_wrapper(it))?.file;
        let addresses = self.callers().filter(|it| it.file == file).map(|it| it.address).collect();
        let crates = Path::new(file!()).ancestors().nth(4)?.to_str()?;
        // Cargo's registry keeps other crates beside Ferry's.
        let prefix = if file!()[crates.len()..].starts_with("/ferry-") { "ferry-" } else { "" };
        Some(Site::Linked { file, addresses, crates: format!("{crates}/{prefix}") })
    }
}

/// Whether a call returns to a binding or a profiler, so that only [`Stack::site`] can find the program's.
pub fn is_in_wrapper(return_address: usize) -> bool {
    Caller::of(return_address).is_some_and(|caller| is_wrapper(&caller))
}

/// Whether a site is outside Ferry's libraries and the C library.
pub fn is_in_program(site: &Site) -> bool {
    !matches!(site, Site::Code { file, .. } if is_among(file, &LIBRARIES) || is_among(file, &SYSTEM_LIBRARIES))
}

pub(super) fn is_among(file: &OsStr, starts: &[&str]) -> bool {
    let name = Path::new(file).file_name().unwrap_or_default().as_encoded_bytes();
    starts.iter().any(|start| name.starts_with(start.as_bytes()))
}

fn beyond_wrappers(call: &str, callers: impl Iterator<Item = Caller>) -> Option<Site> {
    let (mut first, mut gap) = (None, 0);
    for caller in callers {
        let is_same_call = caller.symbol.as_deref().and_then(mpi_name).is_some_and(|name| name == call);
        if is_same_call || (first.is_none() && is_wrapper(&caller)) {
            (first, gap) = (None, 0);
        } else if gap == WRAPPER_DEPTH {
            break;
        } else {
            (first, gap) = (first.or(Some(caller)), gap + 1);
        }
    }
    first.map(Caller::site)
}

fn is_wrapper(caller: &Caller) -> bool {
    is_among(&caller.file, &LIBRARIES) || caller.symbol.as_deref().and_then(mpi_name).is_some()
}

/// `MPI_Send` for that name in any spelling: `PMPI_Send`, `mpi_send_`, `MPI_SEND`, or the engine's `ferry_mpich_MPI_Send`.
fn mpi_name(symbol: &str) -> Option<String> {
    let in_engine = symbol.strip_prefix("ferry_").and_then(|rest| rest.find("MPI_").map(|at| &rest[at..]));
    let lower = in_engine.unwrap_or(symbol).to_ascii_lowercase();
    let name = lower.strip_prefix('p').unwrap_or(&lower).strip_prefix("mpi_")?.trim_end_matches('_');
    let (first, rest) = name.split_at_checked(1)?;
    Some(format!("MPI_{}{rest}", first.to_ascii_uppercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_call_gives_its_name_in_c() {
        for symbol in ["PMPI_Win_lock", "MPI_Win_lock", "mpi_win_lock__", "PMPI_WIN_LOCK"] {
            assert_eq!(mpi_name(symbol).as_deref(), Some("MPI_Win_lock"));
        }
        assert_eq!([mpi_name("main"), mpi_name("mpi_")], [None, None]);
    }

    #[test]
    fn the_site_is_beyond_bindings_and_profilers_but_within_callbacks() {
        let site = |frames: &[(&str, &str)]| {
            let callers = frames.iter().zip(0..).map(|((file, symbol), address)| Caller {
                symbol: Some(symbol.to_string()).filter(|it| !it.is_empty()),
                file: file.into(),
                address,
            });
            match beyond_wrappers("MPI_Send", callers) {
                Some(Site::Code { address, .. }) => address,
                other => panic!("{other:?}"),
            }
        };
        assert_eq!(site(&[("/l/libmpifort.so.12", ""), ("/l/libmpifort.so.12", "mpi_send_"), ("a", "")]), 2);
        assert_eq!(
            site(&[("libmpiP.so", "mpiPif_Send"), ("libmpiP.so", "MPI_Send"), ("a", ""), ("a", "")]),
            2
        );
        assert_eq!(site(&[("a", ""), ("libferry_engine.so.1", "ferry_standard_MPI_Finalize"), ("a", "")]), 0);
    }
}
