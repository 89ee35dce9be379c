//! Jobs that need the staged install, which `make` builds.

use std::path::{Path, PathBuf};
use std::process::Command;

use ferry::op::Sum;
use ferry::{Comm, ErrorKind, Result};

use crate::{Cell, Phase, assert_fails, assert_runs, cell, copy, is_a_copy};

fn staged(command: &str) -> PathBuf {
    let stage = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/stage");
    std::env::var_os("SUITE_PREFIX").map_or(stage, PathBuf::from).join("bin").join(command)
}

#[test]
fn a_test_runs_under_a_launcher() {
    let mpiexec = staged("mpiexec");
    let launcher = [mpiexec.as_os_str(), "--strict".as_ref(), "-n".as_ref(), "3".as_ref()];
    assert_runs(&mut copy(&launcher, "collectives::predefined_operations_reduce"));
}

#[test]
fn a_rust_rank_and_a_c_rank_share_a_job() {
    if is_a_copy() {
        return ferry::run(|world| Ok(beside_c(&world)?)).unwrap();
    }
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mixed");
    let mut compile = Command::new(staged("mpicc"));
    compile.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/api/mixed.c")).arg("-o").arg(&program);
    assert!(compile.status().expect("run `make` first").success());
    let mpiexec = staged("mpiexec");
    let mut job = copy(
        &[mpiexec.as_os_str(), "-n".as_ref(), "1".as_ref()],
        "mixed::a_rust_rank_and_a_c_rank_share_a_job",
    );
    assert_runs(job.args([":", "-n", "1"]).arg(program));
}

fn beside_c(world: &Comm) -> Result<()> {
    let (to, from) = (world.to(1), world.from(1));
    to.send(&[1.5, 2.5])?;
    assert_eq!(from.receive_vec::<i32>()?.0, [3, 5]);
    to.send(&cell(3))?;
    assert_eq!(from.receive::<Cell>()?.0, Cell { alive: false, mass: 6.0, phase: Phase::Solid });

    // The C rank's bytes are all 2 from here on.
    let mut flags = vec![true; 2];
    assert_fails(from.receive_into(&mut flags), ErrorKind::InvalidValue, &["element 0", "bool"]);
    assert_fails(from.receive::<Phase>(), ErrorKind::InvalidValue, &["Phase"]);
    assert_fails(from.receive_vec::<char>(), ErrorKind::InvalidValue, &["char"]);
    for _ in 0..10 {
        assert_eq!(world.all_reduce(&1u8, Sum)?, 3);
        assert_fails(world.broadcast(1, &mut flags), ErrorKind::InvalidValue, &["bool"]);
        let never = |_: bool, _: bool| -> bool { panic!("the closure saw an invalid value") };
        assert_fails(world.reduce(0, &true, never), ErrorKind::InvalidValue, &["bool"]);
    }
    assert_eq!(flags, [true; 2]);
    Ok(())
}
