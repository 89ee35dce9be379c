//! Start-up and shut-down, and the ways in which a rank gets started.

use std::fs;
use std::process::Command;

use ferry_suite::{Job, prefix};

#[test]
fn jobs_of_any_size_start_with_no_flags_and_no_warning() {
    let cores = std::thread::available_parallelism().unwrap().get() as u32;
    for ranks in [1, 2, 3, cores + 5] {
        ring(ranks).passes().is_quiet();
    }
}

#[test]
fn a_program_with_no_launcher_is_a_job_of_one() {
    ring(1).without_launcher().passes().is_quiet();
    Job::new("p2p/partners").without_launcher().passes();
}

#[test]
fn ranks_start_through_env_or_a_script() {
    ring(3).through(["env", "GREETING=hello"]).passes();
    // The shell stays, so the rank is the launcher's grandchild.
    ring(3).through(["sh", "-c", r#"cd / && "$@"; exit $?"#, "sh"]).passes();
}

#[test]
fn ranks_may_start_far_apart() {
    ring(3).through(["sh", "-c", r#"sleep "0.$((4 - 2 * FERRY_RANK))"; exec "$@""#, "sh"]).passes();
}

#[test]
fn jobs_at_once_stay_apart() {
    for mut job in [2, 3, 2, 3].map(|ranks| ring(ranks).start()) {
        job.wait().passed();
    }
}

#[test]
fn every_thread_level_is_granted() {
    for level in ["plain", "0", "1", "2", "3"] {
        Job::new("startup/lifecycle").args([level]).passes().is_quiet();
    }
}

#[test]
fn finalize_delivers_what_is_still_on_its_way() {
    Job::new("startup/parting").passes();
    Job::new("startup/parting").set("rendezvous", "copy").passes();
}

#[test]
fn ten_megabytes_of_input_reach_rank_0() {
    let outcome = Job::new("startup/input").ranks(3).input([1, 2, 3, 0, 10].repeat(2_000_000)).passes();
    assert!(outcome.stdout.contains("10000000 bytes sum to 32000000"), "{outcome}");
}

#[test]
fn closed_standard_streams_stay_closed() {
    for (when, transports) in [("early", "shm,tcp"), ("late", "shm,tcp"), ("early", "tcp"), ("late", "tcp")] {
        Job::new("startup/closed_streams").ranks(3).args([when]).set("transports", transports).passes();
    }
}

#[test]
fn a_setting_that_the_job_has_no_use_for_is_named_once() {
    let outcome = ring(3).set("transports", "shm").set("tcp_eager_limit", 100).passes();
    assert_eq!(outcome.stderr.matches("FERRY_TCP_EAGER_LIMIT has no effect").count(), 1, "{outcome}");
    ring(3).set("transports", "tcp").set("tcp_eager_limit", 100).passes().is_quiet();
}

#[test]
fn a_bad_setting_stops_the_job_and_is_named() {
    ring(2).set("eager_limit", "plenty").fails().complains(&["FERRY_EAGER_LIMIT", "plenty"]);
    ring(1)
        .without_launcher()
        .set("rendezvous", "teleport")
        .fails()
        .complains(&["FERRY_RENDEZVOUS", "teleport"]);
}

#[test]
fn an_unknown_setting_warns_once_and_suggests_the_nearest() {
    let outcome = ring(4).set("eager_limt", 100).passes().complains(&["FERRY_EAGER_LIMIT"]);
    assert_eq!(outcome.stderr.matches("FERRY_EAGER_LIMT").count(), 1, "{outcome}");
}

#[test]
fn an_install_works_wherever_it_is_moved() {
    let scratch = tempfile::tempdir().unwrap();
    let moved = scratch.path().canonicalize().unwrap().join("a new home");
    assert!(Command::new("cp").arg("-a").arg(prefix().join(".")).arg(&moved).status().unwrap().success());
    let outcome = Job::new("startup/where").installed_at(&moved).passes();
    assert!(outcome.stdout.contains(&format!("library {}/lib/", moved.display())), "{outcome}");
}

#[test]
fn the_example_draws_the_same_picture_on_any_number_of_ranks() {
    let pictures = [1, 7].map(|ranks| {
        let mut job = Job::new("../../examples/heat").ranks(ranks).start();
        job.wait().has_status(0);
        fs::read(job.directory().join("heat.bmp")).unwrap()
    });
    assert!(pictures[0].starts_with(b"BM") && pictures[0] == pictures[1]);
}

#[test]
fn the_example_replaces_a_dead_rank_and_stays_exact() {
    for (victim, step, checkpoint) in [(0, 250, 200), (2, 50, 0), (3, 599, 500)] {
        let job = Job::new("../../examples/recover").ranks(4).flags(["--with-ft", "ulfm"]);
        let outcome = job.args([600, victim, step]).run().has_status(0);
        let lines: Vec<_> = outcome.stdout.lines().collect();
        let restored = format!("4 ranks go on from step {checkpoint}");
        assert!(lines.len() == 3 && lines[1] == restored && lines[2].ends_with(": correct"), "{outcome}");
    }
}

fn ring(ranks: u32) -> Job {
    Job::new("startup/ring").ranks(ranks).args([ranks])
}
