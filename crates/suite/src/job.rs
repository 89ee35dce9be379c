//! Describes one run of a test program.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::compile::compile;
use crate::{Outcome, Running, patience, prefix, program, root, words_of};

const NOBODY: u32 = 65534;

/// The command `AROUND... mpiexec -n RANKS FLAGS... THROUGH... PROGRAM ARGS...`, run in an empty directory.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Job {
    name: String,
    /// `None` starts the program with no launcher.
    ranks: Option<u32>,
    around: Vec<String>,
    flags: Vec<String>,
    through: Vec<String>,
    args: Vec<String>,
    environment: Vec<(String, String)>,
    input: Vec<u8>,
    seconds: u64,
    install: Option<PathBuf>,
    ordinary_user: bool,
}

impl Job {
    /// `tests/c/NAME.c` on two ranks, with a minute to finish.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ranks: Some(2), seconds: 60, ..Self::default() }.set("on_deadlock", "abort")
    }

    pub fn ranks(self, ranks: u32) -> Self {
        Self { ranks: Some(ranks), ..self }
    }

    pub fn without_launcher(self) -> Self {
        Self { ranks: None, ..self }
    }

    /// The program's arguments: for `RUN_CASES`, the cases to run.
    pub fn args(mut self, args: impl IntoIterator<Item: ToString>) -> Self {
        self.args.extend(words(args));
        self
    }

    /// The launcher's flags.
    pub fn flags(mut self, flags: impl IntoIterator<Item: ToString>) -> Self {
        self.flags.extend(words(flags));
        self
    }

    /// A command that starts the launcher, such as `unshare --net`.
    pub fn around(mut self, command: impl IntoIterator<Item: ToString>) -> Self {
        self.around.extend(words(command));
        self
    }

    /// A command that starts each rank, such as `valgrind`.
    pub fn through(mut self, command: impl IntoIterator<Item: ToString>) -> Self {
        self.through.extend(words(command));
        self
    }

    /// A Ferry setting, such as `("eager_limit", 0)`.
    pub fn set(self, name: &str, value: impl ToString) -> Self {
        self.env(&format!("FERRY_{}", name.to_uppercase()), value)
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.environment.push((name.into(), value.to_string()));
        self
    }

    pub fn input(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { input: bytes.into(), ..self }
    }

    pub fn time_limit(self, seconds: u64) -> Self {
        Self { seconds, ..self }
    }

    /// Compiles and runs with another install than the suite's.
    pub fn installed_at(self, prefix: &Path) -> Self {
        Self { install: Some(prefix.into()), ..self }
    }

    /// Makes `process_vm_readv` and `process_vm_writev` fail with `error`: `"EPERM"` or `"ENOSYS"`.
    /// `"WRITES"` refuses only the second.
    pub fn without_cross_memory(self, error: &str) -> Self {
        self.around([program("tools/deny_cross_memory").display()]).around([error])
    }

    /// Runs on one of the adapters or kernels of `labs/stand-in`.
    pub fn on_stand_in(self, name: &str) -> Self {
        self.around([root().join("labs/stand-in").display()]).around([name])
    }

    /// Lowers a soft and hard limit as the shell does: `"-n 1024"`.
    pub fn ulimit(self, limit: &str) -> Self {
        self.around(["sh", "-c", &format!("ulimit {limit} && exec \"$@\""), "sh"])
    }

    /// Runs as `nobody` when the suite runs as root.
    pub fn as_ordinary_user(self) -> Self {
        Self { ordinary_user: rustix::process::geteuid().is_root(), ..self }
    }

    /// Runs a `check.h` program, which must print "passed" and end with status 0.
    #[track_caller]
    pub fn passes(&self) -> Outcome {
        self.run().passed()
    }

    /// Runs a job that must end by itself, with a failing status.
    #[track_caller]
    pub fn fails(&self) -> Outcome {
        self.run().failed()
    }

    /// Runs the job to its end, whatever its status.
    #[track_caller]
    pub fn run(&self) -> Outcome {
        self.start().wait()
    }

    pub fn start(&self) -> Running {
        let scratch =
            tempfile::Builder::new().prefix("ferry-suite-").tempdir().expect("create a scratch folder");
        let directory = scratch.path().join("job");
        fs::create_dir(&directory).expect("create the job's directory");
        let input = scratch.path().join("stdin");
        fs::write(&input, &self.input).expect("write the job's input");

        let words = self.command_line(scratch.path());
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(&directory)
            .stdin(File::open(input).expect("open the job's input"));
        // The settings file of whoever runs the suite stays out of it.
        command.env("XDG_CONFIG_HOME", &directory).envs(self.environment.iter().cloned());
        if self.ordinary_user {
            for folder in [scratch.path(), &directory] {
                fs::set_permissions(folder, Permissions::from_mode(0o777)).expect("open the job's directory");
            }
            command.uid(NOBODY).gid(NOBODY).env("HOME", &directory);
        }
        Running::start(command, scratch, patience(self.seconds))
    }

    fn command_line(&self, scratch: &Path) -> Vec<String> {
        let install = self.private_install(scratch);
        let executable = install.as_ref().map_or_else(
            || program(&self.name),
            |install| {
                let executable = scratch.join("program");
                compile(&self.name, install, &executable);
                executable
            },
        );
        let mut words = self.around.clone();
        if let Some(ranks) = self.ranks {
            let mpiexec = install.unwrap_or_else(prefix).join("bin/mpiexec");
            words.extend([mpiexec.display().to_string(), "-n".into(), ranks.to_string()]);
            words.extend_from_slice(&self.flags);
        }
        words.extend_from_slice(&self.through);
        words.extend(words_of("SUITE_THROUGH"));
        words.push(executable.display().to_string());
        words.extend_from_slice(&self.args);
        words
    }

    /// Another user may be unable to read the checkout, so gets a copy of the install.
    fn private_install(&self, scratch: &Path) -> Option<PathBuf> {
        if !self.ordinary_user {
            return self.install.clone();
        }
        let (original, copy) = (self.install.clone().unwrap_or_else(prefix), scratch.join("install"));
        let status = Command::new("cp").arg("-a").arg(original.join(".")).arg(&copy).status();
        assert!(status.expect("start cp").success(), "cannot copy {}", original.display());
        Some(copy)
    }
}

fn words(items: impl IntoIterator<Item: ToString>) -> impl Iterator<Item = String> {
    items.into_iter().map(|item| item.to_string())
}
