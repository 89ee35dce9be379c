//! A job that has started: watch it, signal it, wait for it.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

use crate::{Outcome, patience};

/// Dropping it ends whatever is left of the job, and removes its directory.
pub struct Running {
    child: Child,
    command: String,
    scratch: TempDir,
    deadline: Instant,
}

impl Running {
    pub(crate) fn start(mut command: Command, scratch: TempDir, limit: Duration) -> Self {
        let capture = |name| File::create(scratch.path().join(name)).expect("create a file for output");
        command.stdout(capture("stdout")).stderr(capture("stderr")).process_group(0);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { child, command: format!("{command:?}"), scratch, deadline: Instant::now() + limit }
    }

    /// The launcher's process.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The job's working directory, empty at its start.
    pub fn directory(&self) -> PathBuf {
        self.scratch.path().join("job")
    }

    /// The job's live processes, found by their working directory.
    pub fn processes(&self) -> Vec<u32> {
        let Ok(directory) = self.directory().canonicalize() else { return Vec::new() };
        let entries = fs::read_dir("/proc").expect("list /proc").flatten();
        let ours =
            entries.filter(|entry| fs::read_link(entry.path().join("cwd")).is_ok_and(|cwd| cwd == directory));
        ours.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    /// Signals one of the job's processes.
    pub fn signal(&self, pid: u32, signal: Signal) {
        kill_process(to_pid(pid), signal).expect("signal a process of the job");
    }

    /// Signals the launcher's process group, as a terminal does on Ctrl-C.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(to_pid(self.pid()), signal).expect("signal the job");
    }

    /// Waits for a line of standard output that starts with `start`, and gives the rest of it.
    #[track_caller]
    pub fn wait_for_line(&mut self, start: &str) -> String {
        loop {
            let ended = self.child.try_wait().expect("poll the job").is_some();
            let output = self.captured("stdout");
            let mut lines = output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            if let Some(rest) = lines.find_map(|line| line.strip_prefix(start)) {
                return rest.into();
            }
            assert!(
                !ended && Instant::now() < self.deadline,
                "no line starts with {start:?}\n{}",
                self.so_far()
            );
            pause();
        }
    }

    /// Waits for the launcher to end, and panics at the job's time limit.
    #[track_caller]
    pub fn wait(&mut self) -> Outcome {
        loop {
            if let Some(status) = self.child.try_wait().expect("poll the job") {
                let (stdout, stderr) = (self.captured("stdout"), self.captured("stderr"));
                return Outcome { command: self.command.clone(), status, stdout, stderr };
            }
            assert!(Instant::now() < self.deadline, "the job ran out of time\n{}", self.so_far());
            pause();
        }
    }

    fn captured(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch.path().join(name)).expect("read the job's output"))
            .into()
    }

    fn so_far(&self) -> String {
        crate::outcome::transcript(&self.command, &self.captured("stdout"), &self.captured("stderr"))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Any of them may end by itself first.
        let _ = self.child.kill();
        for pid in self.processes() {
            let _ = kill_process(to_pid(pid), Signal::KILL);
        }
        let _ = self.child.wait();
    }
}

/// Between two looks at a job: 5 ms, or more on a slow machine.
fn pause() {
    sleep(patience(1) / 200);
}

fn to_pid(pid: u32) -> Pid {
    Pid::from_raw(pid.cast_signed()).expect("a process id is not zero")
}
