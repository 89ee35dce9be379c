//! Objects' lifetimes, and memory that peers fill. The `checkers` tier runs such programs under valgrind.

use ferry_suite::Job;

#[test]
fn objects_come_and_go_with_no_growth() {
    Job::new("memory/cycles").ranks(1).args([100_000]).time_limit(180).passes();
    Job::new("memory/cycles").args(["2000", "communicator", "request", "window"]).time_limit(180).passes();
}

#[test]
fn handles_freed_under_a_blocked_thread() {
    // The C library then scribbles on what is freed.
    let scribble = "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0";
    Job::new("memory/freed_in_use").env("GLIBC_TUNABLES", scribble).passes();
}

#[test]
fn peers_fill_fresh_memory() {
    Job::new("memory/filled").passes();
}

#[test]
fn shared_segments_are_given_back() {
    Job::new("memory/segments").args(["windows"]).set("transports", "shm").passes();
}

#[test]
fn a_ranks_shared_memory_stays_within_four_second_level_caches_and_2_mib() {
    for ranks in [2, 40] {
        let job = Job::new("memory/segments").ranks(ranks).args(["bound"]).set("transports", "shm");
        job.env("L2_BYTES", ferry_transport::own_l2_bytes().to_string()).passes();
    }
}
