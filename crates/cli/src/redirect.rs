//! The variables by which the loader gives Ferry to a program that asks for an MPI library.
//!
//! The auditor that does it is in the folder `redirect`.

use std::collections::{BTreeMap, HashMap};
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::Result;

use crate::{sys, tree};

const AUDITOR: &str = "libferry_redirect.so";
const AUDITORS: &str = "LD_AUDIT";
const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// The loader skips a longer one in silence.
const LONGEST_AUDITOR: usize = 254;

/// Before this version, any auditor sends each lazily bound call through the loader's profiler.
const FIRST_QUICK_GLIBC: [u32; 2] = [2, 35];

/// What to change in the job's environment. `None` removes a variable.
pub fn variables(
    current: &BTreeMap<OsString, OsString>,
    is_on: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<(OsString, Option<OsString>)>> {
    let lib = tree::folder("lib")?;
    let list = |name: &str| current.get(OsStr::new(name)).map(OsString::as_os_str);
    let mut auditors = other_auditors(list(AUDITORS));
    let auditor = lib.join(AUDITOR);
    if !is_on || !auditor.exists() {
        return Ok(vec![(AUDITORS.into(), joined(&auditors))]);
    }
    let bytes = auditor.as_os_str().as_encoded_bytes();
    if bytes.len() > LONGEST_AUDITOR || bytes.contains(&b':') {
        warnings.push(format!(
            "programs keep the MPI library that they were linked to, since the loader cannot use {}: it has a \
             colon or more than {LONGEST_AUDITOR} bytes. Move Ferry, or use --no-redirect",
            auditor.display()
        ));
        return Ok(Vec::new());
    }
    auditors.push(auditor);
    // For a process that goes without the auditor, or asks for a name with no version.
    let mut folders = split(list(SEARCH_PATH));
    if !folders.contains(&lib) && !has_other_libraries(&lib) {
        folders.push(lib);
    }
    Ok(vec![(AUDITORS.into(), joined(&auditors)), (SEARCH_PATH.into(), joined(&folders))])
}

/// Takes the auditor away from a rank to which it can only do harm.
pub fn spare(rank: &mut Command) {
    static VERDICTS: LazyLock<Mutex<HashMap<PathBuf, bool>>> = LazyLock::new(Mutex::default);
    let auditors = rank.get_envs().find(|(name, _)| *name == AUDITORS).and_then(|(_, value)| value);
    let others = other_auditors(auditors);
    if others == split(auditors) {
        return;
    }
    // With any auditor, valgrind reports an invalid `free` as the C library ends.
    let checked = Path::new(rank.get_program())
        .ends_with("valgrind")
        .then(|| rank.get_args().find(|argument| !argument.as_encoded_bytes().starts_with(b"-")));
    let name = checked.flatten().unwrap_or(rank.get_program());
    let program = rank.get_current_dir().unwrap_or(Path::new(".")).join(name);
    let is_harmful = checked.is_some() || sys::glibc_version() < FIRST_QUICK_GLIBC;
    let mut verdicts = VERDICTS.lock().unwrap_or_else(PoisonError::into_inner);
    let is_spared = *verdicts
        .entry(program)
        .or_insert_with_key(|program| is_32_bit(program) || is_harmful && finds_ferry_unaided(program, rank));
    if is_spared {
        rank.env(AUDITORS, joined(&others).unwrap_or_default());
    }
}

/// Whether these changes to the environment give a rank the auditor.
pub fn is_in(changes: &[(OsString, Option<OsString>)]) -> bool {
    let auditors = changes.iter().rfind(|(name, _)| name == AUDITORS).and_then(|(_, value)| value.as_deref());
    other_auditors(auditors) != split(auditors)
}

/// As in /usr/local or a conda environment. On the search path they would displace a program's own.
fn has_other_libraries(lib: &Path) -> bool {
    lib.read_dir().into_iter().flatten().flatten().any(|entry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        name.contains(".so") && !name.starts_with("libmpi") && !name.starts_with("libferry_")
    })
}

/// An outer job may have left its own.
fn other_auditors(list: Option<&OsStr>) -> Vec<PathBuf> {
    split(list).into_iter().filter(|auditor| !auditor.ends_with(AUDITOR)).collect()
}

fn split(list: Option<&OsStr>) -> Vec<PathBuf> {
    list.filter(|list| !list.is_empty()).into_iter().flat_map(env::split_paths).collect()
}

fn joined(paths: &[PathBuf]) -> Option<OsString> {
    env::join_paths(paths).ok().filter(|list| !list.is_empty())
}

/// Its loader would complain of the auditor.
fn is_32_bit(program: &Path) -> bool {
    let mut start = [0; 5];
    File::open(program).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"\x7fELF\x01"
}

fn finds_ferry_unaided(program: &Path, rank: &Command) -> bool {
    let mut ldd = Command::new("ldd");
    ldd.arg(program).envs(rank.get_envs().filter_map(|(name, value)| Some((name, value?))));
    match (ldd.env_remove(AUDITORS).stdin(Stdio::null()).output(), tree::folder("lib")) {
        (Ok(output), Ok(lib)) => lists_only_ferry(&String::from_utf8_lossy(&output.stdout), &lib),
        _ => false,
    }
}

/// Whether `ldd` lists MPI libraries, and all of them in `lib`.
fn lists_only_ferry(listing: &str, lib: &Path) -> bool {
    let mut found = listing.lines().filter(|line| line.trim_start().starts_with("libmpi")).peekable();
    found.peek().is_some() && found.all(|line| line.contains(&format!("=> {}/lib", lib.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_program_that_finds_ferry_alone_is_spared() {
        let libc = "\tlibc.so.6 => /lib64/libc.so.6 (0x7f00)\n";
        let ours = "\tlibmpich.so.12 => /a b/lib/libmpich.so.12 (0x7f10)\n";
        for (rest, expected) in [
            (ours.into(), true),
            (String::new(), false),
            ("\tlibmpi.so.12 => /conda/lib/libmpi.so.12 (0x7f10)\n".into(), false),
            (format!("{ours}\tlibmpi.so.40 => not found\n"), false),
        ] {
            assert_eq!(lists_only_ferry(&format!("{libc}{rest}"), Path::new("/a b/lib")), expected, "{rest}");
        }
    }
}
