//! Spawning, ports and names, and the ends of connected jobs.

use ferry_suite::{Job, Running, Signal};
use tempfile::TempDir;

const SPAWNS: [&str; 5] = ["plain", "several_programs", "failures", "generations", "never_disconnected"];

/// Two jobs that are started apart, and share only a directory of names.
struct Apart(TempDir);

impl Apart {
    fn new() -> Self {
        Self(tempfile::tempdir().expect("create a directory"))
    }

    fn job(&self, cases: &[&str]) -> Job {
        let job = Job::new("dynamic/ports").args(cases);
        job.set("name_directory", self.0.path().display()).set("term_grace", 0)
    }

    fn server(&self, cases: &[&str]) -> Running {
        let mut server = self.job(cases).start();
        server.wait_for_line("open");
        server
    }
}

fn ending(how: &str) -> Job {
    Job::new("dynamic/endings").args([how])
}

#[test]
fn spawning() {
    let job = Job::new("dynamic/spawn").args(SPAWNS);
    let outcome = job.passes().is_quiet();
    assert!(outcome.stdout.contains("child 2 of 3"), "{outcome}");
    job.clone().set("transports", "tcp").passes().is_quiet();
    job.without_launcher().passes().is_quiet();
}

#[test]
fn spawning_needs_tcp() {
    Job::new("dynamic/spawn").args(["refused"]).set("transports", "shm").env("REASON", "add tcp").passes();
}

#[test]
fn many_spawns_leak_no_descriptor() {
    Job::new("dynamic/spawn").ranks(1).args(["cycles"]).passes().is_quiet();
}

#[test]
fn many_spawns_leak_no_memory() {
    // The C library counts what its threads' caches hold as in use.
    let job = Job::new("dynamic/spawn").env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    job.args(["ended_jobs_are_forgotten"]).passes().is_quiet();
}

#[test]
fn three_jobs_work_as_one() {
    let job = Job::new("dynamic/mixed");
    job.passes().is_quiet();
    job.set("transports", "tcp").set("eager_limit", 0).set("segment_limit", 0).passes().is_quiet();
}

#[test]
fn ports_within_a_job() {
    Job::new("dynamic/ports").ranks(3).args(["halves", "errors", "strangers"]).passes().is_quiet();
    Apart::new().job(&["halves", "errors"]).passes().is_quiet();
}

#[test]
fn connecting_gives_up_when_nobody_accepts() {
    Job::new("dynamic/ports").args(["nobody_accepts"]).set("connect_timeout", 1).passes().is_quiet();
}

#[test]
fn a_server_takes_one_client_after_another() {
    let apart = Apart::new();
    let mut server = apart.server(&["server", "server", "server", "server"]);
    apart.job(&["client", "client"]).ranks(3).passes().is_quiet();
    apart.job(&["client_dying_later"]).without_launcher().fails();
    apart.job(&["slow_client"]).passes().is_quiet();
    server.wait().passed().is_quiet();
}

#[test]
fn a_dead_client_ends_its_server() {
    let apart = Apart::new();
    let mut server = apart.server(&["server"]);
    apart.job(&["dying_client"]).fails();
    server.wait().failed().complains(&["of a connected job"]);
}

#[test]
fn children_fail_the_job_as_any_rank_does() {
    for start in [|job| job, Job::without_launcher] {
        start(ending("abort")).fails().has_status(5).complains(&[
            "rank 1 on",
            "in spawned job 1",
            "MPI_Abort",
        ]);
        start(ending("crash")).fails().has_status(128 + 9);
        start(ending("late_status")).fails().has_status(7);
    }
}

#[test]
fn no_child_outlives_a_signal() {
    for (job, signal) in [(ending("waits"), Signal::TERM), (ending("waits").without_launcher(), Signal::KILL)]
    {
        let mut running = job.start();
        running.wait_for_line("waiting");
        running.signal(running.pid(), signal);
        running.wait().failed();
    }
}

const WAITS: [&str; 12] = [
    "receive",
    "any_source",
    "probe",
    "send",
    "barrier",
    "duplicate",
    "ibarrier",
    "waitany",
    "partitioned",
    "disconnect",
    "busy_allreduce",
    "busy_ibarrier",
];

fn ended(who: &str, wait: &str) -> Job {
    Job::new("dynamic/ended").args([who, wait]).set("term_grace", 0)
}

/// Runs the jobs side by side, since each sleeps for a second before it looks.
fn each_fails_naming(whom: &str, jobs: impl IntoIterator<Item = Job>) {
    for mut running in Vec::from_iter(jobs.into_iter().map(|job| job.start())) {
        let outcome = running.wait().failed().complains(&[whom, ", which has "]);
        assert!(!outcome.stderr.contains("firewall"), "{outcome}");
    }
}

#[test]
fn waiting_for_a_job_that_has_finalized_is_an_error() {
    let whom = "of a connected job";
    each_fails_naming(whom, WAITS.map(|wait| ended("children", wait).ranks(1)));
    each_fails_naming(whom, WAITS.map(|wait| ended("parents", wait).set("transports", "tcp")));
    each_fails_naming(
        whom,
        [ended("lingering children", "barrier"), ended("parents", "receive").without_launcher()],
    );
}

#[test]
fn waiting_for_a_rank_that_has_finalized_its_last_session_is_an_error() {
    for transport in ["shm", "tcp"] {
        let job = |who, wait| ended(who, wait).set("transports", transport);
        each_fails_naming("for rank 0", WAITS.map(|wait| job("session", wait)));
        let others =
            [("session", "fence"), ("session", "new_communicator"), ("lingering session", "receive")];
        each_fails_naming("for rank 0", others.map(|(who, wait)| job(who, wait)));
    }
}

#[test]
fn long_waits_beside_an_ended_peer_are_no_error() {
    let jobs = [ended("children", "none").ranks(1), ended("session", "none").ranks(3)];
    for mut running in jobs.map(|job| job.start()) {
        running.wait().passed().is_quiet();
    }
}

#[test]
fn deadlocks_are_found_again_after_disconnecting() {
    ending("deadlock").fails().complains(&["found a deadlock"]);
}
