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
        rails.carried(|| drop(job("rdma/traffic", &["one"]).set("rails", "rxe1").passes().is_quiet()));
    assert!(carried[0] < 4096 && carried[1] > 300 << 10, "{carried:?}");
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
fn a_lock_limit_that_is_used_up_means_copies_and_one_warning() {
    let _rails = share_rails();
    let outcome =
        job("rdma/traffic", &["lock_limit_used_up"]).run_by_nobody().passes().complains(&["ulimit -l"]);
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
}

#[test]
fn a_program_that_loads_libfabric_itself_gets_copies_and_one_warning() {
    let _rails = share_rails();
    let job = job("rdma/remap", &["unmap_and_map"]).through(["env", "LD_PRELOAD=libfabric.so.1"]);
    let outcome = job.passes().complains(&["FI_MR_CACHE_MONITOR=disabled"]);
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
}

#[test]
fn signals_stay_the_programs_own() {
    let _rails = share_rails();
    job("load/signals", &[]).run_by_nobody().passes().is_quiet();
}

#[test]
fn fork_is_safe_in_mid_transfer() {
    let _rails = share_rails();
    job("load/fork", &[]).run_by_nobody().passes().is_quiet();
}

#[test]
fn a_rail_that_is_down_at_the_start_is_left_out() {
    let rails = Rails::take();
    rails.unplug(0);
    let carried = rails.carried(|| drop(job("rdma/traffic", &["one"]).run_by_nobody().passes().is_quiet()));
    assert!(carried[1] > 300 << 10, "{carried:?}");
}

#[test]
fn a_stopped_receiver_is_waited_for() {
    let _rails = share_rails();
    job("rdma/traffic", &["stopped_receiver"]).run_by_nobody().passes().is_quiet();
}

#[test]
fn a_rail_that_dies_ends_the_job_with_its_name() {
    let rails = Rails::take();
    let endless = |case| job("rdma/traffic", &[case]).set("rails", "rxe1").set("host_timeout", 5);
    let mut jobs = ["endless_large", "endless_small"].map(|case| endless(case).run_by_nobody().start());
    jobs.iter_mut().for_each(|job| drop(job.wait_for_line("flowing")));
    rails.shape(1, "loss 100%");
    for mut job in jobs {
        job.wait().failed().complains(&["lost rank", "rxe1"]);
    }
}
