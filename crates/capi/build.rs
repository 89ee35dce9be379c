use std::path::{Path, PathBuf};

use ferry_generator::bodies::Bodies;
use ferry_generator::{constants, entries};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=src/calls\ncargo::rerun-if-changed=src/strict");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    std::fs::write(out.join("constants.rs"), constants::rust())?;
    let [bodies, strict] = ["calls", "strict"].map(|module| Bodies::find(Path::new("src"), module));
    std::fs::write(out.join("entries.rs"), entries::entries(&bodies, &strict))
}
