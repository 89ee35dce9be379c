//! Runs shell commands that start jobs, with a time-out.
#![allow(dead_code, reason = "each test file uses a part")]

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);

/// Stands in for ssh: a login that chatters, and starts elsewhere with another environment.
const SSH: &str = r#"#!/bin/sh
while [ "${1#-o}" != "$1" ]; do shift; done
echo "Welcome to $1"; host=$1; shift; cd bin 2>/dev/null || cd ..
exec env -i PATH="$PATH" LOGIN="$host" sh -c "exec $*"
"#;

/// A folder to work in, whose `bin` is first on the path and has `mpiexec`, `probe` and `ssh`.
pub struct Scratch(TempDir);

pub struct Running {
    shell: Child,
    pub scratch: Scratch,
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(script: &str) -> Outcome {
    start(script).wait()
}

pub fn start(script: &str) -> Running {
    Scratch::new().start(script)
}

pub fn until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn send(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(TempDir::new().unwrap());
        fs::create_dir(scratch.path("bin")).unwrap();
        symlink(env!("CARGO_BIN_EXE_ferry"), scratch.path("bin/mpiexec")).unwrap();
        symlink(env!("CARGO_BIN_EXE_ferry"), scratch.path("bin/ferry")).unwrap();
        symlink(env!("CARGO_BIN_EXE_probe"), scratch.path("bin/probe")).unwrap();
        scratch.with_command("ssh", SSH)
    }

    /// A shell writes it: a file that this process has open for writing could be busy in a child of another test.
    pub fn with_command(self, name: &str, script: &str) -> Self {
        let path = self.path("bin").join(name);
        assert!(
            Command::new("sh")
                .args(["-c", r#"printf %s "$1" >"$0""#])
                .arg(&path)
                .arg(script)
                .status()
                .unwrap()
                .success()
        );
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn start(self, script: &str) -> Running {
        let shell =
            Command::new("bash")
                .args(["-o", "pipefail", "-c", script])
                .current_dir(self.0.path())
                .env_clear()
                .envs(std::env::vars_os().filter(|(name, _)| {
                    ["HOME", "PEERS_HOME", "XDG_CACHE_HOME"].iter().any(|kept| name == kept)
                }))
                .env("PATH", format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap()))
                .env("XDG_CONFIG_HOME", self.0.path())
                .env("LABS", Path::new(env!("CARGO_MANIFEST_DIR")).join("../../labs"))
                .stdin(Stdio::piped())
                .stdout(File::create(self.path("stdout")).unwrap())
                .stderr(File::create(self.path("stderr")).unwrap())
                .spawn()
                .unwrap();
        Running { shell, scratch: self }
    }
}

impl Running {
    /// The launcher's, when the script is `exec mpiexec ...`.
    pub fn pid(&self) -> u32 {
        self.shell.id()
    }

    pub fn type_line(&mut self, line: &str) {
        std::io::Write::write_all(self.shell.stdin.as_mut().unwrap(), format!("{line}\n").as_bytes())
            .unwrap();
    }

    pub fn wait_for(&self, text: &str, times: usize) {
        until(text, || self.read("stdout").matches(text).count() >= times);
    }

    /// The process ids in this many lines of `ready PID`, sorted by whatever precedes them.
    pub fn ready(&self, ranks: usize) -> Vec<u32> {
        until("the ranks", || {
            self.read("stdout").ends_with('\n') && self.read("stdout").matches("ready ").count() >= ranks
        });
        let stdout = self.read("stdout");
        let mut lines: Vec<_> = stdout.lines().filter_map(|line| line.split_once("ready ")).collect();
        lines.sort();
        lines.iter().map(|(_, pid)| pid.parse().unwrap()).collect()
    }

    /// Also waits until no process of the job is left.
    pub fn wait(mut self) -> Outcome {
        until("the job to end", || self.shell.try_wait().unwrap().is_some());
        until("the job's processes to go", || self.processes().is_empty());
        Outcome {
            status: self.shell.wait().unwrap().code(),
            stdout: self.read("stdout"),
            stderr: self.read("stderr"),
        }
    }

    /// Those that work in this test's own folder.
    pub fn processes(&self) -> Vec<u32> {
        let home = self.scratch.0.path().canonicalize().unwrap();
        let pids = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|pid| {
            fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|folder| folder.starts_with(&home))
        })
        .collect()
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch.path(name)).unwrap()).into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("stdout: {:.2000}\nstderr: {:.2000}", self.read("stdout"), self.read("stderr"));
            for pid in self.processes() {
                let _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
            }
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn status(self, expected: i32) -> Self {
        assert_eq!(self.status, Some(expected), "{self:#?}");
        self
    }

    /// Succeeds in silence, with these lines in any order.
    #[track_caller]
    pub fn prints(self, expected: &[&str]) {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        assert!(self.status == Some(0) && lines == expected && self.stderr.is_empty(), "{self:#?}");
    }

    /// Has exactly one line of standard error with all of these.
    #[track_caller]
    pub fn says(self, words: &[&str]) -> Self {
        let lines = self.stderr.lines().filter(|line| words.iter().all(|word| line.contains(word)));
        assert_eq!(lines.count(), 1, "{words:?} in {self:#?}");
        self
    }

    /// Succeeds, and was one job of this many probes.
    #[track_caller]
    pub fn one_job_of(self, size: usize) -> Self {
        let name = self.stdout.lines().next().and_then(|line| line.rsplit(' ').next()).unwrap_or("none");
        for rank in 0..size {
            let start = format!("rank {rank} of {size} ");
            assert!(
                self.stdout.lines().any(|line| line.starts_with(&start) && line.ends_with(name)),
                "{self:#?}"
            );
        }
        self.status(0)
    }
}
