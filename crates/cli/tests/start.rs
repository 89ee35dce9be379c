//! Starting ranks on one host.

mod common;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use common::{run, start};
use ferry_bootstrap::wire::{self, Reply, Request, Service};
use ferry_bootstrap::{WIRE_VERSION, frame};

#[test]
fn ranks_join_one_job_however_they_are_started() {
    run("probe").one_job_of(1);
    run("ferry run -n 5 probe").one_job_of(5);
    run("mpiexec -n 3 env FERRY_RANK=9 sh -c 'cd /; probe; true'").one_job_of(3);
    run("cd bin; PATH=/nowhere ./mpiexec -n 2 probe").one_job_of(2);
    run("PMI_FD=9 PMIX_RANK=0 PMIX_NAMESPACE=outer mpiexec -n 2 probe").one_job_of(2);
}

#[test]
fn many_ranks_fit_a_common_descriptor_limit() {
    run("ulimit -n 1024; mpiexec -n 128 probe").one_job_of(128);
    run("ulimit -Sn 50; mpiexec -n 20 sh -c 'ulimit -n' | uniq").prints(&["50"]);
    run("ulimit -n 50; mpiexec -n 20 probe").status(1).says(&[
        "ranks 0-19",
        "too few file descriptors",
        "ulimit -n",
    ]);
}

#[test]
fn a_child_of_a_rank_is_a_job_of_its_own() {
    run("mpiexec -n 3 probe parent").one_job_of(3);
    run("mpiexec -n 1 mpiexec -n 2 probe").one_job_of(2);
}

#[test]
fn a_script_may_run_two_programs_in_turn() {
    run("mpiexec -n 3 sh -c 'probe; probe' | awk '{print $NF}' | sort | uniq -c | awk '{print $1}'")
        .prints(&["3", "3"]);
}

#[test]
fn each_program_of_a_job_has_its_own_number_and_surroundings() {
    run("mpiexec -n 1 probe : -n 2 probe | cut -d' ' -f2,7").prints(&["0 0", "1 1", "2 1"]);
    let script = r#"show='echo $FERRY_RANK/$FERRY_SIZE $FERRY_LOCAL_RANK/$FERRY_LOCAL_SIZE $MPI_LOCALRANKID $A $B $(pwd)'
        mpiexec -genv A 'a a' -env B b -wdir /usr -n 1 sh -c "$show" : -n 1 -wdir / sh -c "$show""#;
    run(script).prints(&["0/2 0/2 0 a a b /usr", "1/2 1/2 1 a a /"]);
}

#[test]
fn a_program_that_cannot_run_is_said_once() {
    run("mpiexec -n 4 ./absent").status(127).says(&["./absent", "not found"]);
    run("touch plain; mpiexec -n 4 ./plain").status(126).says(&["./plain", "permission"]);
    run("mpiexec -n 4 -wdir /absent probe").status(1).says(&["/absent", "-wdir"]);
}

#[test]
fn settings_are_checked_once_and_set_outranks_the_environment() {
    run("mpiexec -n 3 --set eager_limit=lots probe").status(1).says(&["FERRY_EAGER_LIMIT", "lots"]);
    run("FERRY_EAGR_LIMIT=1 mpiexec -n 3 --mca a b --mca c d probe")
        .status(0)
        .says(&["FERRY_EAGER_LIMIT"])
        .says(&["--mca"]);
    run("FERRY_TCP_EAGER_LIMIT=1 mpiexec -n 1 --set eager-limit=2k env | grep EAGER")
        .prints(&["FERRY_EAGER_LIMIT=2k"]);
    run("seq -f 'key%g = 1' 2000 >many; FERRY_SETTINGS_FILE=many mpiexec -n 2 probe")
        .says(&["1995 more"])
        .one_job_of(2);
}

#[test]
fn bindings_are_what_the_kernel_applies() {
    let cpus = std::thread::available_parallelism().unwrap().get().min(2);
    let outcome =
        run(&format!("mpiexec -n {cpus} --report-bindings -l grep Cpus_allowed_list /proc/self/status"));
    let mut lists = Vec::new();
    for line in outcome.stdout.lines() {
        let (rank, list) = (&line[1..2], line.split_whitespace().last().unwrap());
        let is_report =
            |said: &str| said.contains(&format!("rank {rank} on")) && said.ends_with(&format!("CPUs {list}"));
        assert!(outcome.stderr.lines().any(is_report) && !lists.contains(&list), "{outcome:?}");
        lists.push(list);
    }
    assert_eq!(lists.len(), cpus);
    run("mpiexec -n 2 --bind-to none --report-bindings true").says(&["rank 1", "not bound"]);
}

/// Rank 0 lowers the agent's limit on descriptors, so that the silent connections fill its table.
#[test]
fn strangers_neither_join_nor_delay_the_job() {
    let mut job = start(
        r#"mpiexec -n 2 sh -c '[ $FERRY_RANK = 1 ] || {
            sleep 0.3; prlimit --pid $PPID --nofile=20; echo $FERRY_JOB_AGENT >name; read go; }; probe'"#,
    );
    let name = || std::fs::read_to_string(job.scratch.path("name")).unwrap_or_default();
    common::until("the agent's name", || name().ends_with('\n'));
    let call = || UnixStream::connect_addr(&wire::server_address(name().trim()).unwrap()).unwrap();
    let spawn = || Request::Serve(Service::Spawn(Vec::new()));
    let abort = Request::Abort { code: 9, message: String::new() };
    for requests in
        [[Request::Attach { key: [7; 32] }, spawn()], [spawn(), spawn()], [abort, Request::Finalize]]
    {
        let (mut socket, mut replies) = (call(), Vec::new());
        socket
            .write_all(
                &[&Request::Hello(WIRE_VERSION), &requests[0], &requests[1]].map(frame::encode).concat(),
            )
            .unwrap();
        socket.read_to_end(&mut replies).unwrap();
        assert_eq!(replies, frame::encode(&Reply::Hello(WIRE_VERSION)));
    }
    call().write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    call().write_all(&[0xff; 200]).unwrap();
    let _silent: Vec<_> = (0..100).map(|_| call()).collect();
    job.type_line("go");
    job.wait().one_job_of(2);
}

#[test]
fn the_key_is_in_no_environment_and_on_no_command_line() {
    let mut job = start("exec mpiexec --host me@a sh -c 'probe key >key; echo ready $$; read go'");
    job.ready(1);
    let key = std::fs::read_to_string(job.scratch.path("key")).unwrap();
    let seen_of = |pid| {
        ["cmdline", "environ"].map(|file| std::fs::read(format!("/proc/{pid}/{file}")).unwrap()).concat()
    };
    let seen = String::from_utf8(job.processes().into_iter().flat_map(seen_of).collect()).unwrap();
    assert!(seen.contains("--ferry-agent") && seen.contains(wire::AGENT_VARIABLE), "{seen}");
    assert!(!seen.contains(&key["key ".len()..][..32]), "{seen}");
    job.type_line("go");
    job.wait().status(0);
}

#[test]
fn a_wrapper_may_close_every_descriptor_and_leave_the_session() {
    let close = r#"for fd in /proc/$$/fd/*; do fd=${fd##*/}; ((fd > 2)) && eval "exec $fd>&-"; done"#;
    run(&format!("mpiexec -n 2 setsid --wait bash -c '{close}; probe'")).one_job_of(2);
}

#[test]
fn a_launcher_with_closed_streams_runs_its_job() {
    run("mpiexec --host localhost,me@a sh -c 'cat; probe >>log' <&- >&- 2>&- && cat log").one_job_of(2);
}

#[test]
fn tasks_that_cannot_find_each_other_do_not_run_alone() {
    run("SLURM_STEP_NUM_TASKS=2 probe").status(1).says(&["--mpi=pmi2"]);
    run("PMI_SIZE=2 PMI_RANK=0 PMI_FD=99 probe").status(1).says(&["PMI_FD=99"]);
    run("PMI_PORT=localhost:1 PMI_ID=0 probe").status(1).says(&["-pmi-port"]);
    run("mpiexec -n 1 env -u FERRY_JOB_RANK probe").status(1).says(&["FERRY_JOB_RANK"]);
}

#[test]
fn ranks_get_open_mpis_variables_too() {
    let script = "OMPI_COMM_WORLD_SIZE=9 mpiexec -n 2 sh -c \
        'echo $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $OMPI_COMM_WORLD_LOCAL_RANK/$OMPI_COMM_WORLD_LOCAL_SIZE'";
    run(script).prints(&["0/2 0/2", "1/2 1/2"]);
    run("mpiexec -n 1 env -u FERRY_JOB_AGENT probe : -n 1 true").one_job_of(1);
}

/// Without the mark in `PMI_FD`, the probe joins as another library would.
#[test]
fn a_rank_with_another_library_joins_by_pmi() {
    let by_pmi =
        |rest: &str| run(&format!("mpiexec --host localhost:2,me@a sh -c 'PMI_FD=${{PMI_FD#+}}; {rest}'"));
    by_pmi("probe").one_job_of(3);
    by_pmi("probe; probe >/dev/null").one_job_of(3);
    by_pmi("probe abort").status(42).says(&["rank 2 on me@a", "code 42"]);
    by_pmi("probe leave").status(1).says(&["rank 2", "MPI_Finalize"]);
    run("mpiexec -n 2 sh -c 'echo $PMI_RANK/$PMI_SIZE'").prints(&["0/2", "1/2"]);
}
