//! Point-to-point as the standard gives it. Each program also runs with no buffering at all.

use ferry_suite::Job;

fn passes_buffered_or_not(job: Job) {
    job.passes();
    job.set("eager_limit", 0).set("segment_limit", 0).passes();
}

#[test]
fn send_modes() {
    passes_buffered_or_not(Job::new("p2p/modes"));
}

#[test]
fn waits_and_tests() {
    passes_buffered_or_not(Job::new("p2p/completion"));
}

#[test]
fn persistent_requests() {
    passes_buffered_or_not(Job::new("p2p/persistent"));
}

#[test]
fn partitioned_requests() {
    passes_buffered_or_not(Job::new("p2p/partitioned"));
}

#[test]
fn probes() {
    passes_buffered_or_not(Job::new("p2p/probe"));
}

#[test]
fn cancellation() {
    passes_buffered_or_not(Job::new("p2p/cancel"));
}

#[test]
fn rings_oneself_and_nobody() {
    Job::new("p2p/partners").ranks(1).passes();
    passes_buffered_or_not(Job::new("p2p/partners").ranks(3));
}

#[test]
fn derived_types() {
    passes_buffered_or_not(Job::new("p2p/layouts"));
}

#[test]
fn matching() {
    passes_buffered_or_not(Job::new("p2p/matching"));
}

#[test]
fn generalised_requests() {
    Job::new("p2p/generalised").ranks(1).passes();
}

#[test]
fn what_mpi_4_added() {
    passes_buffered_or_not(Job::new("p2p/recent"));
}

#[test]
fn work_in_the_background() {
    Job::new("p2p/background").passes();
}
