//! Which call a thread is in, and from which line of the program. The stack says both, so calls record nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, OsStr, OsString, c_char, c_void};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};

const DEEPEST: usize = 96;
const LOOKUP_PATIENCE: Duration = Duration::from_secs(2);
/// `dladdr1`'s request for the `link_map`.
const RTLD_DL_LINKMAP: i32 = 2;

/// Return addresses, the innermost first.
#[derive(Clone)]
pub struct Stack(Vec<usize>);

/// An instruction in a program or a library.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Site {
    file: OsString,
    address: usize,
}

/// `halo.c:31` for each site that has debug information.
#[derive(Default)]
pub(super) struct Lines(BTreeMap<Site, String>);

/// The start of the loader's record of a loaded file, as in `link.h`.
#[repr(C)]
struct LinkMap {
    shift: usize,
    name: *const c_char,
}

impl Stack {
    pub fn capture() -> Self {
        let mut frames = [std::ptr::null_mut(); DEEPEST];
        // SAFETY: the pointer and length describe `frames`.
        let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), DEEPEST as i32) };
        Self(frames.iter().take(depth as usize).map(|frame| frame.addr()).collect())
    }

    /// The MPI function, and its caller beyond any wrappers. `None` where no exported function is on the stack.
    pub(super) fn call(&self) -> Option<(String, Option<Site>)> {
        // A return address may belong to the next line, or even to the next function.
        let mut frames = self.0.iter().filter_map(|address| look_up(address.checked_sub(1)?));
        let call = frames.find_map(|(symbol, _)| mpi_name(&symbol?))?;
        let caller = frames.find(|(symbol, _)| symbol.as_deref().and_then(mpi_name).is_none());
        Some((call, caller.map(|(_, site)| site)))
    }
}

impl Lines {
    /// Runs `addr2line` once for each file.
    pub fn find<'a>(sites: impl IntoIterator<Item = &'a Site>) -> Self {
        let sites: Vec<_> = sites.into_iter().collect::<BTreeSet<_>>().into_iter().collect();
        let mut lines = BTreeMap::new();
        for sites in sites.chunk_by(|one, other| one.file == other.file) {
            let answer = addr2line(sites).unwrap_or_default();
            let found = sites.iter().zip(answer.lines());
            lines.extend(found.filter_map(|(site, line)| Some(((*site).clone(), shorten(line)?))));
        }
        Self(lines)
    }

    /// `MPI_Send at halo.c:31`, or just the call.
    pub fn call_at(&self, call: &str, site: Option<&Site>) -> String {
        site.and_then(|site| self.0.get(site)).map_or_else(|| call.into(), |line| format!("{call} at {line}"))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The exported function that holds the address, if one does, and where the address lies in its file.
fn look_up(address: usize) -> Option<(Option<String>, Site)> {
    // SAFETY: all zeros is a valid `Dl_info`. A call that succeeds gives the loader's own record and strings, which
    // last while the code is loaded, and code that is on a stack is.
    let (symbol, shift, file) = unsafe {
        let (mut info, mut map) = (std::mem::zeroed::<libc::Dl_info>(), std::ptr::null_mut::<c_void>());
        if libc::dladdr1(std::ptr::without_provenance(address), &mut info, &mut map, RTLD_DL_LINKMAP) == 0 {
            return None;
        }
        let map = map.cast::<LinkMap>().as_ref()?;
        let text = |start: *const c_char| (!start.is_null()).then(|| CStr::from_ptr(start));
        (text(info.dli_sname), map.shift, text(map.name)?.to_bytes())
    };
    let file = match file {
        [] => std::env::current_exe(),
        name => std::path::absolute(OsStr::from_bytes(name)),
    };
    let site = Site { file: file.ok()?.into(), address: address.wrapping_sub(shift) };
    Some((symbol.map(|symbol| symbol.to_string_lossy().into()), site))
}

/// `MPI_Send` for that name in any spelling: `PMPI_Send`, `mpi_send_`, `MPI_SEND`, or the engine's `ferry_mpich_MPI_Send`.
fn mpi_name(symbol: &str) -> Option<String> {
    let in_engine = symbol.strip_prefix("ferry_").and_then(|rest| rest.find("MPI_").map(|at| &rest[at..]));
    let lower = in_engine.unwrap_or(symbol).to_ascii_lowercase();
    let name = lower.strip_prefix('p').unwrap_or(&lower).strip_prefix("mpi_")?.trim_end_matches('_');
    let (first, rest) = name.split_at_checked(1)?;
    Some(format!("MPI_{}{rest}", first.to_ascii_uppercase()))
}

/// Gives a line of text for each site. The sites must be in one file.
fn addr2line(sites: &[&Site]) -> io::Result<String> {
    let _stdio = ferry_bootstrap::stdio::reserve();
    let (mut answers, output) = UnixStream::pair()?;
    answers.set_read_timeout(Some(LOOKUP_PATIENCE))?;
    let mut child = Command::new("addr2line")
        .arg("-e")
        .arg(&sites[0].file)
        .args(sites.iter().map(|site| format!("{:#x}", site.address)))
        .env_remove("LD_PRELOAD")
        .env_remove("DEBUGINFOD_URLS")
        .stdin(Stdio::null())
        .stdout(OwnedFd::from(output))
        .stderr(Stdio::null())
        .spawn()?;
    let mut bytes = Vec::new();
    if answers.read_to_end(&mut bytes).is_err() {
        let _ = child.kill();
    }
    let _ = child.wait();
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// `halo.c:31` for `/src/halo.c:31 (discriminator 2)`, and nothing for `??:0`.
fn shorten(line: &str) -> Option<String> {
    let (path, number) = line.split(" (discriminator").next()?.rsplit_once(':')?;
    let number = number.parse::<u32>().ok().filter(|number| *number > 0)?;
    Some(format!("{}:{number}", Path::new(path).file_name()?.display()))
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
    fn only_real_lines_are_shown() {
        assert_eq!(shorten("/my src/a:b.c:31 (discriminator 2)").as_deref(), Some("a:b.c:31"));
        assert_eq!([shorten("??:0"), shorten("halo.c:?"), shorten("")], [None, None, None]);
    }
}
