//! Other people's launchers, and confined ranks. These need root: see `.ci/tiers/launchers`.

mod common;

use common::run;

const HYDRA: &str = r#"HYDRA_IFACE=lo "$($LABS/peers mpich)/bin/mpiexec""#;
const OPEN_MPI: &str = r#""$($LABS/peers openmpi)/bin/mpiexec" --allow-run-as-root --oversubscribe"#;

/// Runs it with only loopback, in a network namespace of its own.
fn offline(command: &str) -> common::Outcome {
    run(&format!(
        "unshare --net bash -c 'ip link set lo up; eval \"$0\" </dev/null' {}",
        shlex::try_quote(command).unwrap()
    ))
}

fn in_slurm(command: &str) -> common::Outcome {
    run(&format!("$LABS/slurm bash -c {} </dev/null", shlex::try_quote(command).unwrap()))
}

#[test]
fn hydra_and_open_mpi_start_and_abort_a_job() {
    for launcher in [HYDRA, &format!("PMI_JOBID=1 {HYDRA}"), OPEN_MPI] {
        let outcome = offline(&format!("{launcher} -n 2 probe parent : -n 2 probe")).one_job_of(4);
        assert!(outcome.stdout.contains("rank 3 of 4 in program 1"), "{outcome:?}");
        let outcome = offline(&format!("{launcher} -n 2 probe abort")).says(&["rank 1", "the mesh is torn"]);
        assert_ne!(outcome.status, Some(0));
        offline(&format!("{launcher} -n 2 probe miss")).says(&["rank 1", "absent"]);
    }
    offline(&format!("{HYDRA} -n 2 probe abort")).status(42);
    offline(&format!("{OPEN_MPI} -n 2 probe abort")).status(42);
}

#[test]
fn one_mpi_program_passes_under_every_launcher() {
    let build = "set -e; stage=$LABS/../target/stage/bin; tests=$LABS/../tests/c
        $stage/mpicc -I $tests $tests/startup/ring.c -o ring";
    offline(&format!("{build}; {HYDRA} -n 4 ./ring 4; {OPEN_MPI} -n 4 ./ring 4")).status(0);
    in_slurm(&format!(
        "{build}; srun --mpi=pmi2 -n 4 ./ring 4; srun --mpi=pmix -n 4 ./ring 4; salloc -n 4 $stage/mpiexec ./ring 4"
    ))
    .status(0);
}

#[test]
fn rank_0_gathers_the_report_under_another_launcher() {
    let build = "set -e; tests=$LABS/../tests/c; $LABS/../target/stage/bin/mpicc -g -I $tests $tests/report/calls.c -o calls";
    offline(&format!("{build}; FERRY_REPORT=on FERRY_TRACE=on {HYDRA} -n 5 ./calls slow_rank; grep -q 'rank 4 on' ferry-trace.json"))
        .status(0)
        .says(&["report on 5 ranks"])
        .says(&["waited for rank 2, most of all in MPI_Barrier at calls.c:"]);
}

#[test]
fn sessions_work_under_other_launchers_and_spawning_only_under_ours() {
    let build = "set -e; stage=$LABS/../target/stage/bin; tests=$LABS/../tests/c
        for it in session/lives dynamic/spawn dynamic/mixed; do $stage/mpicc -I $tests $tests/$it.c -o ${it#*/}; done";
    offline(&format!(
        "{build}; {HYDRA} -n 2 ./lives around_the_world; {OPEN_MPI} -n 2 ./lives repeated
        REASON='cannot spawn' {HYDRA} -n 2 ./spawn refused"
    ))
    .status(0);
    in_slurm(&format!("{build}; salloc -n 4 $stage/mpiexec -n 2 ./mixed")).status(0);
}

#[test]
fn a_deadlock_is_reported_under_other_launchers() {
    let build =
        "$LABS/../target/stage/bin/mpicc -I $LABS/../tests/c $LABS/../tests/c/deadlock/kinds.c -o kinds";
    for launcher in [HYDRA, OPEN_MPI] {
        let outcome = offline(&format!("{build} && {launcher} -n 4 ./kinds receive_beside_allreduce"));
        outcome.says(&["found a deadlock"]).says(&["from rank 0, tag 99"]).status(1);
    }
}

#[test]
fn the_nearer_of_two_launchers_wins() {
    offline(&format!("{HYDRA} -n 1 mpiexec -n 3 probe")).one_job_of(3);
    offline(&format!("mpiexec -n 1 env {HYDRA} -n 3 probe")).one_job_of(3);
}

#[test]
fn slurm_starts_a_job_in_every_way() {
    let script = "set -eo pipefail
        srun --mpi=pmi2 -n 4 probe parent >pmi2
        srun --mpi=pmi2 -n 4 env -u PMI_JOBID probe >pmi1
        srun --mpi=pmix -n 4 probe parent >pmix
        salloc -Q -n 4 mpiexec probe parent >salloc
        salloc -Q -n 2 -c 2 srun -n 1 mpiexec -n 4 probe >nested
        for way in pmi2 pmi1 pmix salloc nested; do echo $way $(cut -d' ' -f4,10 $way | uniq -c | awk '{print $1, $2}'); done
        head -c 1000000 /dev/urandom >data; salloc -Q -n 2 mpiexec cat <data | cmp - data";
    assert_eq!(in_slurm(script).status(0).stdout, "pmi2 4 4\npmi1 4 4\npmix 4 4\nsalloc 4 4\nnested 4 4\n");
}

#[test]
fn a_program_that_keeps_mpich_is_one_job_and_one_that_keeps_open_mpi_is_told() {
    let kept = |peer| {
        format!(
            "prefix=$($LABS/peers {peer}); tests=$LABS/../tests/c; export UCX_TLS=self,sm FI_PROVIDER=shm
            cc -I $tests -I $prefix/include $tests/startup/ring.c -o ring -L $prefix/lib -lmpi -Wl,-rpath,$prefix/lib
            mpiexec --no-redirect"
        )
    };
    offline(&format!("{} -n 3 sh -c './ring 3 && ./ring 3'", kept("mpich"))).status(0);
    offline(&format!("{} -n 2 ./ring 1", kept("openmpi"))).says(&["warning", "Open MPI's own library"]);
}

#[test]
fn three_slurm_nodes_run_a_job_in_one_step_with_all_its_gpus() {
    let script = r#"set -eo pipefail; show='echo $(hostname) step $SLURM_STEP_ID GPUs $CUDA_VISIBLE_DEVICES'
        for gpus in --gpus=6 --gpus-per-task=1 '--gpus-per-node=2 --cpus-per-gpu=2'; do
            salloc -Q -N 3 --ntasks-per-node=2 $gpus mpiexec sh -c "$show; probe >/dev/null"
        done | sort | uniq -c | xargs -L1
        salloc -Q -N 3 --gpus=6 mpiexec -n 1 printenv CUDA_VISIBLE_DEVICES
        head -c 1000000 /dev/urandom >data; salloc -Q -N 3 mpiexec --stdin 2 cat <data | cmp - data
        salloc -Q -N 3 mpiexec sh -c 'task=$(ps -o ppid= $(ps -o ppid= $PPID)); [ $FERRY_RANK != 1 ] || kill -9 $task; sleep 600' 2>log ||
            grep -c 'ferry: .*lost the host' log"#;
    run(&format!(
        "$LABS/slurm --nodes 3 bash -c {} </dev/null 2> >(grep -v 'cpu binding' >&2)",
        shlex::try_quote(script).unwrap()
    ))
    .prints(&[
        "0,1",
        "1",
        "6 node1 step 0 GPUs 0,1",
        "6 node2 step 0 GPUs 0,1",
        "6 node3 step 0 GPUs 0,1",
    ]);
}

#[test]
fn slurm_jobs_fail_loudly() {
    let script = "srun --mpi=none -n 2 probe 2>&1 | grep -c -- --mpi=pmi2
        for way in pmi2 pmix; do srun --mpi=$way -n 2 probe abort 2>log || grep -c 'mesh is torn' log; done
        salloc -Q -n 2 mpiexec probe abort 2>log; echo $?";
    in_slurm(script).prints(&["1", "1", "2", "42"]);
}

#[test]
fn an_ordinary_user_needs_no_network_and_no_host_name() {
    let script = r#"cp -L bin/ferry bin/probe .; chmod 755 .; ulimit -n 1024
        unshare --net --uts sh -c 'hostname nowhere.invalid
            exec setpriv --reuid=65534 --regid=65534 --clear-groups ./ferry run -n 128 ./probe'"#;
    run(script).one_job_of(128);
}

#[test]
fn ranks_may_have_user_and_pid_namespaces_of_their_own() {
    let contained = "mpiexec -n 3 unshare --user --map-root-user --pid --fork --mount-proc probe";
    run(&format!("{contained} parent")).one_job_of(3);
    run(&format!("{contained} abort")).status(42);
    run("mpiexec -n 1 unshare --net probe").status(1).says(&["network namespace"]);
}

#[test]
fn another_user_joins_only_if_the_launcher_started_it() {
    let script = r#"cp -L bin/probe .; chmod 755 .; nobody='setpriv --reuid=65534 --regid=65534 --clear-groups'
        mpiexec -n 1 sh -c "env | grep ^FERRY_ >part; mv part logged; until [ -e tried ]; do sleep 0.05; done; $nobody ./probe" &
        until [ -e logged ]; do sleep 0.05; done
        env $(cat logged) $nobody ./probe key; touch tried; wait $!"#;
    let outcome = run(script).says(&["cannot join", "another user"]).one_job_of(1);
    assert!(!outcome.stdout.contains("key"), "{outcome:?}");
}

/// The user has no other process, so each limit stops the launcher at another step.
#[test]
fn a_low_limit_on_processes_is_named() {
    for limit in [1, 2, 3, 4, 5, 6, 7, 8, 10] {
        let script = format!(
            "cp -L bin/ferry .; chmod 755 .
            setpriv --reuid=64999 --regid=64999 --clear-groups prlimit --nproc={limit} ./ferry run -n 8 sleep 5"
        );
        let outcome = run(&script).status(1);
        assert!(outcome.stderr.contains("ulimit -u"), "{limit}: {outcome:?}");
    }
}

#[test]
fn output_flows_with_no_terminals_to_be_had() {
    let command = "unshare --mount sh -c 'mount -t tmpfs none /dev/pts && mpiexec -n 2 probe'";
    run(&format!("script -qec \"{command}\" /dev/null </dev/null | tr -d '\\r'")).one_job_of(2);
}
