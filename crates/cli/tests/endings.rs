//! Signals and failures. Every test also checks that no process is left.

mod common;

use common::{run, send, start, until};
use ferry_bootstrap::sys::parent_of;
use nix::sys::signal::Signal::*;

/// Ranks behind a wrapper, each with a descendant in a session of its own that ignores requests to end.
const STUBBORN: &str = r#"-l sh -c '(trap "" TERM INT; setsid sleep 600 &); probe wait; exit $?'"#;

#[test]
fn an_abort_gives_its_status_and_equal_messages_are_merged() {
    run("mpiexec -n 3 probe abort").status(42).says(&["rank 2 on", "the mesh is torn"]);
    run("mpiexec --host me@a:2,me@b:2 probe abort-all").status(7).says(&["the mesh is torn"]);
    run("probe abort-all").status(7).says(&["the mesh is torn"]);
    run("mpiexec -n 2 probe miss").status(1).says(&["rank 1", "absent"]);
}

#[test]
fn a_rank_that_leaves_early_is_named() {
    run("mpiexec -n 3 probe leave").status(1).says(&["rank 2", "MPI_Finalize"]);
    run("mpiexec -n 2 sh -c 'probe leave; sleep 600'").status(1).says(&["rank 1", "MPI_Finalize"]);
    run("mpiexec -n 2 probe : -n 1 true").status(1).says(&["rank 2", "before MPI_Init"]);
    run("mpiexec -n 1 true : -n 1 sh -c 'sleep 0.3; probe'").status(1).says(&["rank 0", "before MPI_Init"]);
    run("mpiexec -n 1 sh -c 'probe; probe' : -n 1 probe").status(1).says(&["rank 1", "after MPI_Finalize"]);
    run("mpiexec -n 1 sleep 600 : -n 1 sh -c 'exit 3'").status(3).says(&["rank 1", "status 3"]);
    run("mpiexec -n 2 probe : -n 1 sh -c 'sleep 0.3; exit 3'").status(3).says(&["rank 2", "before MPI_Init"]);
}

#[test]
fn a_forked_child_does_not_hide_its_parents_crash() {
    for rest in ["true", "sleep 600"] {
        run(&format!("ulimit -c 0; mpiexec -n 2 sh -c 'probe fork-and-die; {rest}'"))
            .status(1)
            .says(&["rank 1", "MPI_Finalize"]);
    }
}

#[test]
fn a_failure_after_finalize_lets_the_others_finish() {
    let outcome =
        run("mpiexec -n 1 sh -c 'probe; exit 6' : -n 1 sh -c 'probe; sleep 1.5; echo finished'").status(6);
    assert!(outcome.stdout.ends_with("finished\n"), "{outcome:?}");
}

#[test]
fn a_killed_rank_is_named_with_its_host_and_signal() {
    let job = start("mpiexec -l --host me@a:2,me@b:2 probe wait");
    send(job.ready(4)[2], SIGKILL);
    job.wait().status(137).says(&["rank 2 on me@b", "SIGKILL"]);
    run("mpiexec -n 1 bash -c 'kill -40 $$'").status(168).says(&["signal 40"]);
}

#[test]
fn nothing_outlives_the_launcher() {
    for (signal, hosts) in [
        (SIGKILL, "localhost:2"),
        (SIGKILL, "me@a,me@b"),
        (SIGINT, "localhost,me@a"),
        (SIGHUP, "localhost:2"),
    ] {
        let job = start(&format!("exec mpiexec --host {hosts} {STUBBORN}"));
        job.ready(2);
        send(job.pid(), signal);
        assert_eq!(job.wait().status, (signal != SIGKILL).then_some(128 + signal as i32));
    }
    run("mpiexec -n 2 sh -c 'setsid sleep 600 &'").prints(&[]);
}

#[test]
fn nothing_outlives_a_killed_agent() {
    let job = start(&format!("mpiexec -n 2 {STUBBORN}"));
    send(parent_of(job.ready(2)[0]).and_then(parent_of).unwrap(), SIGKILL);
    job.wait().status(1).says(&["ranks 0-1", "agent"]);
}

#[test]
fn requests_reach_the_program_past_its_wrapper_with_time_to_save() {
    let job = start("exec mpiexec --host localhost,me@a sh -c 'probe checkpoint; exit $?'");
    job.ready(2);
    for signal in [SIGUSR1, SIGUSR2] {
        send(job.pid(), signal);
        job.wait_for(&format!("got {signal}"), 2);
    }
    send(job.pid(), SIGTERM);
    assert_eq!(job.wait().status(0).stdout.matches("saved").count(), 2);
}

#[test]
fn time_limits_end_ranks_that_ignore_them() {
    let deaf = r#"sh -c 'trap "" TERM; echo ready $$; sleep 600'"#;
    let job = start(&format!("exec mpiexec --set term_grace=1 -n 2 {deaf}"));
    job.ready(2);
    send(job.pid(), SIGTERM);
    job.wait().status(143).says(&["FERRY_TERM_GRACE"]);
    run(&format!("mpiexec --timeout 1 -n 2 {deaf}")).status(124).says(&["timed out"]);
}

#[test]
fn ctrl_z_stops_the_ranks_and_no_host_gives_up() {
    let job = start("exec mpiexec --set host_timeout=2 --host me@a probe wait");
    let rank = job.ready(1)[0];
    let is_stopped = |pid| std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ");
    send(job.pid(), SIGTSTP);
    until("the job to stop", || is_stopped(rank) && is_stopped(job.pid()));
    std::thread::sleep(std::time::Duration::from_secs(4));
    send(job.pid(), SIGCONT);
    until("the rank to continue", || !is_stopped(rank));
    send(job.pid(), SIGTERM);
    job.wait().status(143).says(&["rank 0", "SIGTERM"]);
}
