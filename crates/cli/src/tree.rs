//! The install tree that this command is part of. Found from the command itself, so the tree can move.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub fn command() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find where Ferry is installed")
}

/// A folder beside `bin`.
pub fn folder(name: &str) -> Result<PathBuf> {
    Ok(command()?.ancestors().nth(2).unwrap_or(Path::new("/")).join(name))
}
