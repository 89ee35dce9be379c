//! Compiles the arithmetic on floating-point formats that Rust lacks.

fn main() {
    println!("cargo::rerun-if-changed=src/reduce/wide.c");
    // A fused multiply-add would make a complex product's bits depend on the machine.
    cc::Build::new().file("src/reduce/wide.c").flag("-ffp-contract=off").compile("ferry_wide");
}
