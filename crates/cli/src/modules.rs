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
        let number = self.version.strip_prefix("GNU Fortran").and_then(|rest| rest.split_once(") "));
        let major = number.and_then(|(_, number)| number.split('.').next()?.parse::<u32>().ok());
        major.is_some_and(|major| major >= 10)
    }

    /// The folder of this compiler's modules: in the install if that can be written, or else in the user's cache.
    pub fn modules(&self) -> Result<PathBuf> {
        let source = tree::folder("include")?.join(SOURCE);
        let text = fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?;
        let mut key = DefaultHasher::new();
        (self.command, &self.version, text).hash(&mut key);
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
                return self.build(&source, home, &name);
            }
        }
        bail!(
            "cannot store the Fortran modules in any of {homes:?}. Set XDG_CACHE_HOME to a folder that you can write"
        )
    }

    /// The folder appears whole or not at all.
    fn build(&self, source: &Path, home: &Path, name: &str) -> Result<PathBuf> {
        let folder = home.join(name);
        if folder.is_dir() {
            return Ok(folder);
        }
        let draft =
            tempfile::tempdir_in(home).with_context(|| format!("cannot write in {}", home.display()))?;
        // The command may be a relative path, and compilers put modules in the current folder.
        let mut command = self.command.to_vec();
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
