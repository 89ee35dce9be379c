//! Compiles the programs in the named folders of `tests/c`, so that a slow machine finds them ready.

use std::{env, fs, io};

fn main() -> io::Result<()> {
    for folder in env::args().skip(1) {
        for entry in fs::read_dir(ferry_suite::root().join("tests/c").join(&folder))? {
            if let Some(name) = entry?.file_name().to_string_lossy().strip_suffix(".c") {
                ferry_suite::program(&format!("{folder}/{name}"));
            }
        }
    }
    Ok(())
}
