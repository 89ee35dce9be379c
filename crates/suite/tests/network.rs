//! TCP on loopback: which sockets a job opens, strangers, descriptors, and batches.

use ferry_suite::Job;

#[test]
fn a_job_on_shared_memory_opens_no_socket() {
    case("none").set("transports", "shm,tcp").passes().is_quiet();
}

#[test]
fn a_job_on_one_host_connects_on_first_use_and_stays_on_loopback() {
    for ranks in [2, 6] {
        case("on_first_use_and_on_loopback").ranks(ranks).passes().is_quiet();
    }
}

#[test]
fn strangers_do_no_harm() {
    case("strangers").passes().is_quiet();
    case("a_stranger_while_no_descriptor_is_left").passes().is_quiet();
    case("a_crowd_while_no_descriptor_is_left").passes().is_quiet();
    case("a_crowd_while_one_descriptor_is_left").ranks(3).passes().is_quiet();
    case("a_stranger_while_no_descriptor_can_be_freed").passes().complains(&["warning", "ulimit -n"]);
}

/// On whichever transport carries the run. The `ofi` tier runs it too.
#[test]
fn a_stopped_peer_holds_up_no_other() {
    Job::new("network/stopped").ranks(3).set("rendezvous", "copy").passes().is_quiet();
}

#[test]
fn too_few_descriptors_end_the_job_with_the_fix() {
    case("no_descriptor_to_answer").fails().complains(&["rank 0", "ulimit -n"]);
    case("no_descriptor_to_call").fails().complains(&["rank 1", "ulimit -n"]);
    case("at_the_soft_limit").passes().is_quiet();
}

#[test]
fn all_pairs_talk_with_fewer_descriptors_than_peers() {
    let outcome = all_pairs(24, "-n 36").passes().complains(&["too few file descriptors", "ulimit -Hn"]);
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    all_pairs(24, "-n 36").args(["in_a_session"]).passes();
}

#[test]
fn the_soft_limit_is_raised_before_the_program_meets_it() {
    all_pairs(24, "-Sn 36").args(["messages"]).passes().is_quiet();
}

#[cfg(feature = "tiers")]
#[test]
fn all_pairs_of_128_ranks_talk_with_64_descriptors_each() {
    all_pairs(128, "-n 64").time_limit(300).passes();
}

#[test]
fn a_burst_is_not_stranded_when_its_sender_computes() {
    case("a_burst_before_computing").passes().is_quiet();
    case("a_burst_of_long_messages").passes().is_quiet();
}

#[test]
fn a_closed_connection_ends_the_job() {
    let job = case("a_connection_closed_under_a_living_rank").set("term_grace", 0);
    job.fails().complains(&["lost rank 1", "127.0.0.1", "closed"]);
}

#[test]
fn ranks_that_disagree_about_shared_memory_are_told_so() {
    let rank_1_differs = r#"[ $FERRY_RANK = 0 ] || export FERRY_TRANSPORTS=shm; exec "$@""#;
    case("none").through(["sh", "-c", rank_1_differs, "sh"]).fails().complains(&["FERRY_TRANSPORTS"]);
}

#[test]
fn every_size_arrives_in_order() {
    Job::new("protocol/sizes").set("transports", "tcp").passes().is_quiet();
    Job::new("protocol/ordering").set("transports", "tcp").ranks(4).passes().is_quiet();
}

/// Only the ranks are limited, not their launcher.
fn all_pairs(ranks: u32, limit: &str) -> Job {
    let wrapper = format!("ulimit {limit} && exec \"$@\"");
    Job::new("load/all_pairs").ranks(ranks).set("transports", "tcp").through(["sh", "-c", &wrapper, "sh"])
}

/// On a slow machine the search for deadlocks would open connections of its own.
fn case(name: &str) -> Job {
    Job::new("network/connections").set("on_deadlock", "ignore").set("transports", "tcp").args([name])
}
