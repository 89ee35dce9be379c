//! libfabric's `verbs;ofi_rxm`, which Ferry must pick and set up with no `FI_` variable.

use ferry_suite::Job;

use crate::lab::{InLab, Rails, share_rails};

fn job(program: &str, cases: &[&str]) -> Job {
    Job::new(program).set("transports", "ofi").args(cases)
}

#[test]
fn a_named_domain_carries_the_payload() {
    let rails = Rails::take();
    let carried =
        rails.carried(|| drop(job("rdma/traffic", &["large"]).set("rails", "rxe1").passes().is_quiet()));
    assert!(carried[0] < 4096 && carried[1] > 6 << 20, "{carried:?}");
}

#[test]
fn remapped_memory_gives_the_new_bytes() {
    let _rails = share_rails();
    // A site may have chosen this monitor, which misses raw system calls, for another library.
    job("rdma/remap", &[]).env("FI_MR_CACHE_MONITOR", "memhooks").passes().is_quiet();
    job("rdma/remap", &[]).set("rendezvous", "write").run_by_nobody().passes().is_quiet();
}

#[test]
fn a_low_lock_limit_stops_the_job_with_the_fix() {
    let _rails = share_rails();
    job("rdma/traffic", &["large"]).run_by_nobody().ulimit("-l 64").fails().complains(&["ulimit -l"]);
}

#[test]
fn a_stopped_receiver_is_waited_for() {
    let _rails = share_rails();
    job("rdma/traffic", &["stopped_receiver"]).passes().is_quiet();
}

#[test]
fn a_rail_that_dies_ends_the_job_with_its_name() {
    let rails = Rails::take();
    let start = |case| job("rdma/traffic", &[case]).set("rails", "rxe1").set("host_timeout", 5).start();
    let mut jobs = ["endless_large", "endless_small"].map(start);
    jobs.iter_mut().for_each(|job| drop(job.wait_for_line("flowing")));
    rails.shape(1, "loss 100%");
    for mut job in jobs {
        job.wait().failed().complains(&["lost rank", "rxe1"]);
    }
}
