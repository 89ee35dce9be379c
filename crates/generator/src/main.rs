//! Prints what the table yields.

use std::path::Path;
use std::process::ExitCode;

use ferry_generator::{bodies, header};

const USAGE: &str = "usage: ferry-generator COMMAND
  header         mpi.h
  bodies         the Rust signature of every body
  unimplemented  docs/unimplemented.md";

fn main() -> ExitCode {
    let text = match std::env::args().nth(1).as_deref() {
        Some("header") => header::header(),
        Some("bodies") => bodies::signatures(),
        Some("unimplemented") => bodies::Bodies::find(Path::new(bodies::DIRECTORY)).unimplemented_page(),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    print!("{text}");
    ExitCode::SUCCESS
}
