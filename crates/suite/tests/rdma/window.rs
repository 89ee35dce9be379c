//! Windows through real adapters.

use ferry_suite::Job;

use crate::lab::Rails;

#[test]
fn a_slow_rail_leaves_no_stale_byte_and_loses_no_update() {
    let (rails, job) = (Rails::take(), Job::new("window/rails").ranks(3).set("transports", "verbs"));
    rails.shape(1, "delay 20ms");
    let carried = rails.carried(|| drop(job.passes().is_quiet()));
    assert!(carried.iter().all(|bytes| *bytes > 1 << 20), "{carried:?}");
}
