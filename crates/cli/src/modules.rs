//! Fortran modules. A compiled module suits only the compiler that made it, so each compiler gets its own on first use.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use crate::tree;

const SOURCE: &str = "ferry_modules.F90";

pub struct Compiler<'a> {
    command: &'a [String],
    /// Its answer to `--version`.
    version: String,
}

impl<'a> Compiler<'a> {
    pub fn identify(command: &'a [String]) -> std::io::Result<Self> {
        let answer = start(command).arg("--version").env("LC_ALL", "C").output()?;
        Ok(Self { command, version: String::from_utf8_lossy(&answer.stdout).into_owned() })
    }

    /// From version 10, gfortran refuses a file that passes two types of buffer to one procedure of `mpif.h`.
    pub fn refuses_mixed_buffers(&self) -> bool {
        self.gfortran_version() >= Some(10)
    }

    /// The folders of the `mpif.h` and the modules that suit a compilation with these arguments, to be searched before
    /// `include`. Without arguments the flags are unknown, which is what the `mpif.h` in `include` is for.
    pub fn folders(&self, arguments: &[&str]) -> Result<(Option<PathBuf>, PathBuf)> {
        let flags = || self.command.iter().map(String::as_str).chain(arguments.iter().copied());
        let widens = flags().any(widens_kinds);
        // The checked interfaces need gfortran's array descriptors, and in a header they need Fortran 2018.
        let checked = widens && self.gfortran_version() >= Some(8);
        let standard = flags().filter_map(|flag| flag.strip_prefix("-std=")).next_back();
        let is_older = matches!(standard, Some("f95" | "f2003" | "f2008"));
        let header = match (widens, checked && !is_older) {
            (true, true) => Some("ferry/checked"),
            (false, _) if !arguments.is_empty() && !flags().any(|flag| flag.starts_with('@')) => {
                Some("ferry/plain")
            }
            _ => None,
        };
        let include = tree::folder("include")?;
        Ok((header.map(|folder| include.join(folder)), self.modules(checked)?))
    }

    fn gfortran_version(&self) -> Option<u32> {
        let (_, number) = self.version.strip_prefix("GNU Fortran")?.split_once(") ")?;
        number.split('.').next()?.parse().ok()
    }

    /// The folder of this compiler's modules: in the install if that can be written, or else in the user's cache.
    fn modules(&self, checked: bool) -> Result<PathBuf> {
        // MPI's types have their usual sizes whatever the program's are.
        let mut command: Vec<_> = self.command.iter().filter(|word| !widens_kinds(word)).cloned().collect();
        command.extend(checked.then(|| "-DFERRY_CHECKED".into()));
        let source = tree::folder("include")?.join(SOURCE);
        let text = fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?;
        let mut key = DefaultHasher::new();
        (&command, &self.version, text).hash(&mut key);
        let name = format!("{:016x}", key.finish());

        let roots = [Some(tree::folder("lib")?), user_cache()];
        let homes: Vec<_> = roots.into_iter().flatten().map(|root| root.join("ferry/modules")).collect();
        if let Some(built) = homes.iter().map(|home| home.join(&name)).find(|folder| folder.is_dir()) {
            return Ok(built);
        }
        for home in &homes {
            if let Ok(lock) = fs::create_dir_all(home).and_then(|()| File::create(home.join("lock"))) {
                // The lock only saves the jobs of `make -j` from doing the same work, so it may fail.
                let _ = lock.lock();
                return build(command, &source, home, &name);
            }
        }
        bail!(
            "cannot store the Fortran modules in any of {homes:?}. Set XDG_CACHE_HOME to a folder that you can write"
        )
    }
}

/// The folder appears whole or not at all.
fn build(mut command: Vec<String>, source: &Path, home: &Path, name: &str) -> Result<PathBuf> {
    let folder = home.join(name);
    if folder.is_dir() {
        return Ok(folder);
    }
    let draft = tempfile::tempdir_in(home).with_context(|| format!("cannot write in {}", home.display()))?;
    // The command may be a relative path, and compilers put modules in the current folder.
    if command[0].contains('/') {
        command[0] = std::path::absolute(&command[0])?.to_string_lossy().into_owned();
    }
    let outcome = start(&command).arg("-c").arg(source).current_dir(&draft).output()?;
    if !outcome.status.success() {
        let complaint = String::from_utf8_lossy(&outcome.stderr);
        let complaint: Vec<_> = complaint.lines().take(20).collect();
        bail!(
            "{} cannot compile Ferry's modules. Name a Fortran 2018 compiler in FERRY_FC. It said:\n{}",
            command[0],
            complaint.join("\n")
        );
    }
    match fs::rename(&draft, &folder) {
        Err(error) if !folder.is_dir() => Err(error).context(format!("cannot make {}", folder.display())),
        _ => Ok(folder),
    }
}

/// Whether the flag makes default integers or reals wider, in the spelling of gfortran or of Intel's or NVIDIA's compiler.
fn widens_kinds(flag: &str) -> bool {
    let families = ["-fdefault-integer-", "-fdefault-real-", "-fdefault-double-", "-finteger-4-", "-freal-"];
    families.iter().any(|family| flag.starts_with(family)) || ["-i8", "-r8", "-r16"].contains(&flag)
}

fn start(words: &[String]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null());
    command
}

fn user_cache() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")))
}
