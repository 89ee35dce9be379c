//! Windows through real adapters.

use ferry_suite::Job;

use crate::choice::two_hosts;
use crate::lab::{InLab, Rails, share_rails};

const MIB: u64 = 1 << 20;

#[test]
fn the_suite_passes_on_verbs() {
    suite("verbs");
}

#[test]
fn the_suite_passes_on_libfabric() {
    suite("ofi");
}

#[test]
fn a_slow_rail_leaves_no_stale_byte_and_loses_no_update() {
    with_a_slow_rail(Job::new("window/rails").ranks(3).set("transports", "verbs"));
}

#[test]
fn nor_does_it_with_one_origin_on_the_host_of_the_target() {
    with_a_slow_rail(two_hosts(Job::new("window/rails").ranks(3), "localhost:2,second", "true"));
}

/// Neither the window nor an origin's buffer can be registered.
#[test]
fn a_low_lock_limit_changes_no_result() {
    let _rails = share_rails();
    let job = Job::new("window/transfers").args(["local_completion"]).set("transports", "verbs");
    job.run_by_nobody().ulimit("-l 1024").passes().complains(&["ulimit -l"]);
}

fn suite(transport: &str) {
    let _rails = share_rails();
    for (program, ranks) in [("transfers", 2), ("atomics", 2), ("passive", 3), ("kinds", 2), ("errors", 2)] {
        Job::new(&format!("window/{program}")).ranks(ranks).set("transports", transport).passes().is_quiet();
    }
}

fn with_a_slow_rail(job: Job) {
    let rails = Rails::take();
    rails.shape(1, "delay 20ms");
    let carried = rails.carried(|| drop(job.passes().is_quiet()));
    assert!(carried.iter().all(|bytes| *bytes > MIB), "{carried:?}");
}
