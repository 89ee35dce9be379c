//! The Rust interface as a program sees it. It is one binary, because each would take seconds to link.

#![forbid(unsafe_code)]

mod collectives;
mod elements;
mod endings;
mod files;
mod messages;
mod mistakes;
mod mixed;
mod recovery;
mod report;
mod requests;
mod windows;

use std::ffi::OsStr;
use std::fmt::Debug;
use std::process::Command;

use ferry::{Element, ErrorKind};

/// More than any transport sends before the receive is posted.
const LARGE: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(u8)]
enum Phase {
    Solid = 1,
    Liquid = 4,
}

/// It has padding, and invalid values.
#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(C)]
struct Cell {
    alive: bool,
    mass: f64,
    phase: Phase,
}

fn cell(number: usize) -> Cell {
    Cell { alive: number % 2 == 1, mass: number as f64, phase: [Phase::Solid, Phase::Liquid][number / 2 % 2] }
}

#[track_caller]
fn assert_fails(result: ferry::Result<impl Debug>, kind: ErrorKind, phrases: &[&str]) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && phrases.iter().all(|it| error.to_string().contains(it)), "{error:?}");
}

fn executor() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

/// A command that runs one test of this binary again, within a time limit and under a launcher if one is given.
fn copy(launcher: &[&OsStr], test: &str) -> Command {
    let mut command = Command::new("timeout");
    command.arg("120").args(launcher).arg(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--nocapture"]).env("TEST_IS_A_COPY", "1");
    command
}

fn is_a_copy() -> bool {
    std::env::var_os("TEST_IS_A_COPY").is_some()
}

#[track_caller]
fn assert_runs(copy: &mut Command) {
    let output = copy.output().unwrap();
    let [printed, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && printed.contains("running 1 test"), "{copy:?}: {printed}{errors}");
}
