//! Machines that lack something, made from namespaces, and ranks under a debugger. These need root.

use ferry_suite::Job;

#[test]
fn no_network_at_all() {
    // Even loopback is down in a new network namespace.
    ring().around(["unshare", "--net"]).passes().is_quiet();
}

#[test]
fn a_host_name_that_does_not_resolve() {
    after(ring(), &["--net", "--uts"], "ip link set lo up && hostname nowhere.invalid").passes().is_quiet();
}

#[test]
fn a_dev_shm_of_one_mib() {
    let small = |job| after(job, &["--mount"], "mount -t tmpfs -o size=1m tmpfs /dev/shm");
    small(Job::new("protocol/ordering").ranks(8)).passes().is_quiet();
    small(Job::new("protocol/progress")).passes().is_quiet();
}

/// What Yama's stricter modes do: the ranks may not trace each other, as the kernel itself decides.
#[test]
fn ranks_that_may_not_trace_each_other() {
    for program in ["protocol/sizes", "protocol/progress"] {
        Job::new(program).through(["unshare", "--user", "--map-root-user"]).passes().is_quiet();
    }
}

#[test]
fn ranks_under_gdb() {
    let gdb = ["gdb", "-nx", "-q", "-batch", "-return-child-result", "-iex", "set debuginfod enabled off"];
    let session = ["-ex", "break pass_on", "-ex", "run", "-ex", "delete", "-ex", "continue", "--args"];
    let outcome = ring().through(gdb).through(session).passes();
    assert_eq!(outcome.stdout.matches("Breakpoint 1, ").count(), 3, "{outcome}");
}

#[test]
fn ranks_under_valgrind_show_no_error() {
    ring().through(["valgrind", "-q", "--error-exitcode=9"]).time_limit(180).passes();
}

fn ring() -> Job {
    Job::new("startup/ring").ranks(3).args([3])
}

/// Runs the job in new namespaces, once `preparation` has run in them.
fn after(job: Job, namespaces: &[&str], preparation: &str) -> Job {
    job.around(["unshare"]).around(namespaces).around([
        "sh",
        "-c",
        &format!("{preparation} && exec \"$@\""),
        "sh",
    ])
}
