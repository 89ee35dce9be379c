//! Every size, truncation, order and progress, under each setting that changes how a message travels.

use std::process::Command;

use ferry_suite::{Job, program, transport};

const KIB: u64 = 1024;

#[test]
fn defaults() {
    carries_everything(&[], |job| job);
}

#[test]
fn zero_limits() {
    carries_everything(&[], |job| job.set("eager_limit", 0).set("segment_limit", 0));
}

#[test]
fn odd_limits() {
    carries_everything(&[], |job| job.set("eager_limit", 1001).set("segment_limit", 20_003));
}

#[test]
fn zero_budget() {
    carries_everything(&[], |job| job.set("unexpected_budget", 0));
}

#[test]
fn small_budget() {
    carries_everything(&[100_000], |job| job.set("unexpected_budget", 100_000));
}

#[test]
fn small_transfers() {
    carries_everything(&[64 * KIB], |job| job.set("max_transfer", "64KiB"));
}

#[test]
fn rendezvous_by_read() {
    single_copy("read");
}

#[test]
fn rendezvous_by_write() {
    single_copy("write");
}

#[test]
fn rendezvous_by_copy() {
    carries_everything(&[], |job| job.set("rendezvous", "copy"));
}

#[test]
fn write_threshold() {
    carries_everything(&[300_000], |job| job.set("write_threshold", 300_000));
}

#[test]
fn no_prefix() {
    carries_everything(&[], |job| job.set("rendezvous_prefix", 0));
}

#[test]
fn a_prefix_of_the_eager_limit() {
    let eager = limit(Job::new("protocol/limits"), "eager ");
    carries_everything(&[], |job| job.set("rendezvous_prefix", eager));
}

#[test]
fn a_prefix_longer_than_the_message() {
    let limits = |job: Job| job.set("eager_limit", 1000).set("segment_limit", 1000);
    carries_everything(&[700], |job| limits(job).set("rendezvous_prefix", 700).set("unexpected_budget", 0));
}

#[test]
fn cross_memory_calls_denied() {
    carries_everything(&[], |job| job.without_cross_memory("EPERM"));
    Job::new("protocol/progress").without_cross_memory("ENOSYS").passes().is_quiet();
}

#[test]
fn a_forbidden_rendezvous_is_an_error_that_names_it() {
    for kind in ["read", "write"] {
        let job = Job::new("protocol/sizes").set("transports", "shm").set("rendezvous", kind);
        job.without_cross_memory("EPERM").fails().complains(&["FERRY_RENDEZVOUS", kind]);
    }
}

#[test]
fn a_send_at_the_queried_limit_needs_no_receiver() {
    // A job each, so that the message is the first between its ranks.
    for case in ["eager_send", "segmented_send"] {
        Job::new("protocol/progress").args([case]).passes();
    }
}

#[test]
fn the_queried_limits_follow_the_settings() {
    let job = Job::new("protocol/limits");
    assert!(limit(job.clone(), "segment ") >= 128 * KIB);
    let job = job.set("eager_limit", 1000).set("segment_limit", "64k");
    assert_eq!(limit(job.clone(), "eager "), 1000);
    assert_eq!(limit(job.clone(), "segment "), 64 * KIB);
    assert_eq!(limit(job.set(&format!("{}_eager_limit", transport()), 500), "eager "), 500);
}

/// `marks` are the sizes that `configure` makes special and that a program cannot query.
fn carries_everything(marks: &[u64], configure: impl Fn(Job) -> Job) {
    configure(Job::new("protocol/sizes")).args(marks).passes();
    configure(Job::new("protocol/truncation")).args(marks).passes();
    configure(Job::new("protocol/ordering")).args(marks).ranks(4).passes();
    let sleepers = ["sleeping_sender", "sleeping_receiver", "sleeping_sender_with_a_backlog"];
    configure(Job::new("protocol/progress")).args(sleepers).passes();
}

fn single_copy(kind: &str) {
    let allowed = Command::new(program("tools/probe_cross_memory")).status().unwrap().success();
    if transport() == "shm" && !allowed {
        Job::new("protocol/sizes").set("rendezvous", kind).fails().complains(&["FERRY_RENDEZVOUS"]);
        return;
    }
    carries_everything(&[], |job| job.set("rendezvous", kind));
    let split = |job: Job| job.set("rendezvous", kind).set("max_transfer", 64 * KIB);
    split(Job::new("protocol/sizes")).args([64 * KIB]).passes();
    split(Job::new("p2p/layouts")).passes();
}

fn limit(job: Job, name: &str) -> u64 {
    job.passes().stdout.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse().unwrap()
}
