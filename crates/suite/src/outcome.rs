//! What a job left behind, and assertions on it.

use std::fmt;
use std::process::ExitStatus;

/// How many of a stream's last lines a failure shows.
const LINES_SHOWN: usize = 40;

/// A job that ended by itself. It displays as its status, command and output.
pub struct Outcome {
    pub(crate) command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Status 0, and one "passed" from `check.h`. More would mean that the ranks ran as separate jobs.
    #[track_caller]
    pub fn passed(self) -> Self {
        let passes = self.stdout.lines().filter(|&line| line == "passed").count();
        assert!(self.status.success() && passes == 1, "the job did not pass: {self}");
        self
    }

    /// A failing status that no assertion of `check.h` caused.
    #[track_caller]
    pub fn failed(self) -> Self {
        assert!(!self.status.success(), "the job should have failed: {self}");
        assert!(!self.stderr.contains("FAILED on rank"), "the job failed a check: {self}");
        self
    }

    #[track_caller]
    pub fn has_status(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "the status should be {code}: {self}");
        self
    }

    /// Standard error holds each of `phrases`.
    #[track_caller]
    pub fn complains(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "standard error should hold {phrase:?}: {self}");
        }
        self
    }

    /// Standard error is empty.
    #[track_caller]
    pub fn is_quiet(self) -> Self {
        assert!(self.stderr.is_empty(), "standard error should be empty: {self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}\n{}", self.status, transcript(&self.command, &self.stdout, &self.stderr))
    }
}

pub(crate) fn transcript(command: &str, stdout: &str, stderr: &str) -> String {
    format!("{command}\n--- standard output\n{}\n--- standard error\n{}", tail(stdout), tail(stderr))
}

fn tail(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n")
}
