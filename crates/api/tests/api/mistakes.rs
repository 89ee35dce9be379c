//! What `--strict` finds in safe code.

use ferry::op::Sum;
use ferry::{Comm, Result};

use crate::{assert_runs, copy, is_a_copy};

const NAME: &str = "mistakes::conflicting_accesses_are_named_with_their_lines";
const PUT_LINE: u32 = line!() + 6;

/// Both ranks put to one element if `WRONG` is set. Every other access is legal.
fn access(world: &Comm) -> Result<()> {
    let (mut window, rank) = (world.window(&[0; 4])?, world.rank());
    let mut epoch = window.fence()?;
    epoch.put(0, if std::env::var_os("WRONG").is_some() { 0 } else { rank }, &1)?;
    let before = epoch.get(1, rank..rank + 1)?;
    epoch.put(1, rank, &before)?;
    epoch.update(0, 2, &1, Sum)?;
    epoch.close()?;

    window.fence_among(&[1 - rank], &[1 - rank])?.put(1 - rank, 0, &2)?;
    world.barrier()?;
    let mut epoch = window.lock(0)?;
    epoch.put(0, 0, &3)?;
    epoch.flush()?;
    epoch.get(0, 0..1)?;
    epoch.close()?;
    window.free()
}

#[test]
fn conflicting_accesses_are_named_with_their_lines() {
    if is_a_copy() {
        return ferry::run_on(2, |world| Ok(access(&world)?)).unwrap();
    }
    assert_runs(copy(&[], NAME).env("FERRY_STRICT", "on"));
    let output = copy(&[], NAME).envs([("FERRY_STRICT", "on"), ("WRONG", "1")]).output().unwrap();
    let (said, line) =
        (String::from_utf8_lossy(&output.stderr), format!(" at mistakes.rs:{PUT_LINE} writes"));
    assert!(!output.status.success() && said.matches(&line).count() == 2, "{said}");
}
