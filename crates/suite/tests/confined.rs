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

#[test]
fn a_full_disk() {
    let mount = "mkdir small && mount -t tmpfs -o size=256k tmpfs small";
    after(Job::new("file/full").ranks(3), &["--mount"], mount).passes().is_quiet();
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
    // gdb writes these notices in parts, between which the rank's own line can land.
    let quiet = ["-iex", "set print thread-events off"];
    let outcome = ring().through(gdb).through(quiet).through(session).passes();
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

#[test]
fn a_hang_and_a_crash_have_their_python_lines() {
    let script = ferry_suite::root().join("tests/python/stuck.py").display().to_string();
    let library = ferry_suite::prefix().join("lib/libmpi_abi.so.1").display().to_string();
    for (how, status) in [("hang", 1), ("crash", 139)] {
        let job = Job::new("deadlock/watched").ulimit("-c 0").through(["python3", &script, &library, how]);
        job.fails()
            .has_status(status)
            .complains(&[&ferry_suite::line_with("python/stuck.py", &format!("# {how}"))]);
    }
}

#[test]
fn gdb_holds_one_rank_with_no_alarm() {
    let commands = "break hold_on\nrun\nprint rank\nshell sleep 3; touch go\ndelete\ncontinue\nquit\n";
    let job = Job::new("deadlock/watched").ranks(4).flags(["--gdb", "1"]).input(commands);
    let outcome = job.run().has_status(0);
    assert!(outcome.stdout.contains("$1 = 1") && outcome.stdout.contains("passed"), "{outcome}");
    assert!(!outcome.stderr.contains("deadlock"), "{outcome}");
    Job::new("deadlock/watched").flags(["--gdb", "2"]).fails().complains(&["--gdb names a rank"]);
}

#[test]
fn ctrl_c_breaks_into_gdb_and_spares_the_job() {
    let commands = "run\nprint rank\nshell touch go\ncontinue\nquit\n";
    let mut job = Job::new("deadlock/watched").ranks(4).flags(["--gdb", "3"]).input(commands).start();
    job.wait_for_line("pid ");
    job.signal_group(ferry_suite::Signal::INT);
    let outcome = job.wait().has_status(0);
    assert!(outcome.stdout.contains("SIGINT") && outcome.stdout.contains("$1 = 3"), "{outcome}");
}
