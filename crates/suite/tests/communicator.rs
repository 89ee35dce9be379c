//! Groups, communicators and topologies.

use ferry_suite::Job;

#[test]
fn groups() {
    Job::new("communicator/groups").ranks(5).passes();
}

#[test]
fn constructors() {
    let job = Job::new("communicator/constructors").ranks(5);
    job.passes();
    job.clone().args(["splits_by_type"]).ranks(2).passes();
    job.set("eager_limit", 0).set("segment_limit", 0).passes();
}

#[test]
fn constructors_wait_for_every_rank_and_fail_with_null() {
    Job::new("communicator/waiting").ranks(3).passes();
}

#[test]
fn many_at_once() {
    Job::new("communicator/many").ranks(3).passes();
}

#[test]
fn topologies() {
    Job::new("communicator/topologies").ranks(7).passes();
}
