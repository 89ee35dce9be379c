//! One suite of one-sided programs, on each path that an origin can have to a target.

use ferry_suite::Job;

const PROGRAMS: [&str; 5] = ["transfers", "atomics", "passive", "kinds", "errors"];

/// Or on the transport that `FERRY_TRANSPORTS` names.
#[test]
fn on_shared_memory() {
    suite(|job| job.set("nap_timer", "off"));
}

#[test]
fn with_cross_memory_calls_denied() {
    suite(|job| job.without_cross_memory("EPERM"));
}

#[test]
fn with_cross_memory_calls_denied_midway() {
    Job::new("window/denied").ranks(3).as_ordinary_user().passes().is_quiet();
}

#[test]
fn a_flooded_target_keeps_to_its_budget() {
    Job::new("window/flood")
        .ranks(8)
        .set("transports", "tcp")
        .set("unexpected_budget", "16MiB")
        .passes()
        .is_quiet();
}

#[test]
fn on_tcp() {
    suite(|job| job.set("transports", "tcp"));
}

#[test]
fn by_messages_that_all_wait_for_their_receives() {
    for program in ["window/transfers", "window/errors"] {
        let job = Job::new(program).without_cross_memory("EPERM");
        job.set("eager_limit", 0).set("segment_limit", 0).passes().is_quiet();
    }
}

/// Only ranks with processors of their own make copies for each other.
#[test]
fn on_two_ranks() {
    for program in ["window/transfers", "window/atomics", "window/errors"] {
        Job::new(program).passes().is_quiet();
    }
}

#[test]
fn on_one_rank() {
    for program in ["window/transfers", "window/atomics", "window/kinds"] {
        Job::new(program).ranks(1).passes().is_quiet();
    }
}

fn suite(configure: impl Fn(Job) -> Job) {
    for program in PROGRAMS {
        configure(Job::new(&format!("window/{program}")).ranks(3)).passes().is_quiet();
    }
}
