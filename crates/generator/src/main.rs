//! Prints what the table yields.

use std::process::ExitCode;

use ferry_generator::constants::Abi;
use ferry_generator::fortran::Form;
use ferry_generator::{bodies, fortran, fronts, header};

const USAGE: &str = "usage: ferry-generator COMMAND
  header         mpi.h
  front ABI      the source of an ABI's C library
  bodies         the Rust signature of every body
  modules        the source of the Fortran modules
  mpif ABI       mpif.h, for standard, mpich or open_mpi
  mpif-plain     the mpif.h that mpifort uses
  mpif-checked   the one that it uses with wider default kinds
  mpif-ext       mpif-ext.h
  functions ABI  the Fortran library's view of the C library
  mpi ABI        the Fortran library's MPI_ entry points
  pmpi ABI       its PMPI_ entry points";

fn main() -> ExitCode {
    let abi = std::env::args().nth(2);
    let abi =
        Abi::ALL.into_iter().find(|known| Some(known.name()) == abi.as_deref()).unwrap_or(Abi::Standard);
    let text = match std::env::args().nth(1).as_deref() {
        Some("header") => header::header(),
        Some("front") => fronts::front(abi),
        Some("bodies") => bodies::signatures(),
        Some("modules") => fortran::modules(),
        Some("mpif") => fortran::header(abi, Form::Guarded),
        Some("mpif-plain") => fortran::header(abi, Form::Plain),
        Some("mpif-checked") => fortran::header(abi, Form::Checked),
        Some("mpif-ext") => fortran::extension_header(),
        Some("functions") => fortran::library_header(abi),
        Some("mpi") => fortran::shims(abi, "MPI"),
        Some("pmpi") => fortran::shims(abi, "PMPI"),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    print!("{text}");
    ExitCode::SUCCESS
}
