use std::path::{Path, PathBuf};

use ferry_generator::bodies::Bodies;
use ferry_generator::constants::{self, Abi};
use ferry_generator::entries;

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=src/calls");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let abi = if cfg!(feature = "mpich") { Abi::Mpich } else { Abi::Standard };
    std::fs::write(out.join("constants.rs"), constants::rust(abi))?;
    std::fs::write(out.join("entries.rs"), entries::entries(&Bodies::find(Path::new("src/calls"))))
}
