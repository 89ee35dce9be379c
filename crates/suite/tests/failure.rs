//! How a job ends when something goes wrong: loudly, and leaving nothing behind.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ferry_suite::{Job, Outcome, Running, Signal, line_with, patience};

const RANKS: u32 = 4;

#[test]
fn abort_gives_its_code_and_loses_no_output() {
    let outcome = ending("abort").fails().has_status(42).complains(&["rank 1", "MPI_Abort"]);
    for rank in 0..RANKS {
        let lines = outcome.stdout.matches(&format!("rank {rank} line ")).count();
        assert_eq!(lines, 500, "rank {rank} lost output: {outcome}");
    }
    assert!(outcome.stdout.contains("last words"), "{outcome}");
}

#[test]
fn abort_ends_the_job_from_any_communicator_and_without_a_launcher() {
    ending("abort_self").fails().has_status(43);
    let alone = ending("abort").without_launcher().fails().has_status(42);
    assert!(alone.stdout.ends_with("last words"), "{alone}");
}

#[test]
fn an_abort_code_that_wraps_to_zero_still_fails() {
    ending("abort_256").fails();
    ending("abort_256").without_launcher().fails();
}

#[test]
fn a_crash_names_the_rank_and_the_signal() {
    ending("segfault").fails().complains(&["rank 1", "SIGSEGV"]);
}

#[test]
fn ranks_that_crash_alike_share_a_stack_and_keep_their_status() {
    let cases = [
        ("store", "store", 139),
        ("threads", "store", 139),
        ("restored", "store", 139),
        ("chain", "store", 139),
        ("overflow", "overflow", 139),
        ("call", "call", 139),
        ("abort", "abort", 134),
        ("smash", "smash", 134),
    ];
    for (how, line, status) in cases {
        crash(how).ranks(1).fails().has_status(status).complains(&["rank 0 crashed in:", &crash_line(line)]);
    }
    let outcome = crash("store").ranks(RANKS).fails().has_status(139);
    assert_eq!(outcome.stderr.matches(&crash_line("store")).count(), 1, "{outcome}");
}

#[test]
fn a_crash_with_no_launcher_has_its_line_too() {
    let job = crash("store").without_launcher().around(["sh", "-c", r#""$@"; exit $?"#, "sh"]);
    job.fails().has_status(139).complains(&["rank 0 crashed with signal 11", &crash_line("store")]);
}

#[test]
fn a_programs_own_handlers_are_undisturbed() {
    crash("own").passes().is_quiet();
    crash("default").set("crash_stack", "off").passes();
    crash("chain_raise").fails().has_status(139);
    let outcome = crash("chain_and_exit").fails().has_status(9);
    assert!(!outcome.stderr.contains("crashed"), "{outcome}");
}

#[test]
fn an_abort_and_a_fatal_error_name_their_line() {
    for (how, status) in [("mpi_abort", 3), ("error", 6), ("handler", 4)] {
        crash(how).fails().has_status(status).complains(&[&format!("(at {})", crash_line(how))]);
    }
}

#[test]
fn a_rank_that_exits_before_init_is_named() {
    ending("exit_before_init").fails().complains(&["rank 1", "MPI_Init"]);
}

#[test]
fn a_rank_that_exits_without_finalize_is_named() {
    ending("exit_without_finalize").fails().complains(&["rank 1", "MPI_Finalize"]);
    ending("exit_5").fails().has_status(5).complains(&["rank 1"]);
}

#[test]
fn a_status_after_finalize_is_the_jobs() {
    ending("fail_after_finalize").fails().has_status(6);
}

#[test]
fn a_missing_program_is_said_once() {
    let outcome = ending("abort").through(["no-such-program"]).fails();
    assert_eq!(
        outcome.stderr.lines().filter(|line| line.contains("no-such-program")).count(),
        1,
        "{outcome}"
    );
}

#[test]
fn ctrl_c_leaves_nothing() {
    stopped(endless(), |job, _| job.signal_group(Signal::INT));
}

#[test]
fn a_killed_rank_is_named_and_leaves_nothing() {
    for victim in [0, 3] {
        let outcome = stopped(endless(), |job, ranks| job.signal(ranks[victim], Signal::KILL));
        outcome.complains(&[&format!("rank {victim}"), "SIGKILL"]);
    }
}

#[test]
fn a_killed_launcher_leaves_nothing() {
    stopped(endless(), |job, _| job.signal(job.pid(), Signal::KILL));
}

#[test]
fn a_killed_launcher_leaves_no_rank_that_a_script_started() {
    let job = endless().through(["sh", "-c", r#""$@"; exit $?"#, "sh"]);
    stopped(job, |job, _| job.signal(job.pid(), Signal::KILL));
}

/// The pipe keeps the command running for as long as the forked child does.
#[test]
fn a_forked_child_does_not_keep_a_dead_singletons_spawned_job_alive() {
    let job = Job::new("failure/forked").without_launcher().set("on_deadlock", "ignore");
    job.around(["sh", "-c", r#""$@" | cat"#, "sh"]).passes();
}

#[test]
fn term_leaves_time_for_a_checkpoint() {
    let mut job = Job::new("failure/checkpoint").ranks(3).start();
    job.wait_for_line("ready");
    job.signal(job.pid(), Signal::TERM);
    let outcome = job.wait();
    assert!(outcome.stdout.contains("3 ranks saved their state"), "{outcome}");
}

fn ending(how: &str) -> Job {
    Job::new("failure/ending").ranks(RANKS).args([how])
}

fn crash(how: &str) -> Job {
    Job::new("failure/crash").args([how])
}

fn crash_line(how: &str) -> String {
    line_with("c/failure/crash.c", &format!("/* {how} */"))
}

fn endless() -> Job {
    Job::new("failure/endless").ranks(RANKS).env("TMPDIR", ".").env("XDG_RUNTIME_DIR", ".")
}

/// Stops a busy job, and checks that it fails and that no process or file outlasts two seconds.
fn stopped(job: Job, stop: impl Fn(&Running, &[u32])) -> Outcome {
    let mut job = job.start();
    let process_of = |rank| job.wait_for_line(&format!("rank {rank} is process ")).parse().unwrap();
    let ranks: Vec<u32> = (0..RANKS).map(process_of).collect();
    for pid in &ranks {
        assert!(job.processes().contains(pid));
        let mappings = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let named =
            |line: &&str| line.contains(" rw-s ") && line.contains('/') && !line.ends_with("(deleted)");
        assert_eq!(mappings.lines().find(named), None, "shared memory has a name that could outlive the job");
    }

    stop(&job, &ranks);
    let deadline = Instant::now() + patience(2);
    while !job.processes().is_empty() {
        assert!(Instant::now() < deadline, "processes are left: {:?} of ranks {ranks:?}", job.processes());
        sleep(Duration::from_millis(10));
    }
    assert_eq!(fs::read_dir(job.directory()).unwrap().count(), 0, "files are left");
    job.wait().failed()
}
