//! Schedulers' allocations, with a script in place of each one's command that keeps to what its manual says.

mod common;

use common::{Outcome, Scratch, run};

/// One step: every task reads all of the input, and their output is merged by lines of at most 1,024 bytes.
const SRUN: &str = r#"#!/bin/bash
echo "$SLURM_EXTERNAL_LAUNCHER$SLURM_GPUS_PER_TASK" >>steps
for flag; do [[ $flag = --nodelist=* ]] && nodes=${flag#*=}; done
pipes=$(mktemp -d -p .); exec 3<&0
for node in ${nodes//,/ }; do
    mkfifo $pipes/$node
    NODE=$node SLURMD_NODENAME=$node SLURM_STEP_ID=0 "${@: -2}" <$pipes/$node |
        perl -ne 'syswrite STDOUT, $_ for unpack "(a1024)*"' &
    tasks+=($!)
done
tee -p $pipes/* <&3 >carried &
wait "${tasks[@]}"; kill $!"#;

/// No shell, no environment and no standard streams. Only the exit status comes back.
const PBS_TMRSH: &str = r#"#!/bin/sh
grep -qx "$1" "$PBS_NODEFILE" || exit 255
node=$1; shift; cd bin; exec env -i NODE=$node CUDA_VISIBLE_DEVICES=1 "$@" </dev/null >/dev/null"#;

const BLAUNCH: &str = r#"#!/bin/sh
node=$1; shift; NODE=$node CUDA_VISIBLE_DEVICES=1 exec sh -c "exec $*""#;

const QRSH: &str = r#"#!/bin/sh
[ "$1" = -inherit ] || exit 1
node=$2; shift 2; cd bin; exec env -i NODE=$node CUDA_VISIBLE_DEVICES=1 /bin/sh -c "exec $*""#;

const FLUX: &str = r#"#!/bin/sh
[ "$*" != "kvs get resource.R" ] || exec echo '{"version": 1, "execution": {"nodelist": ["localhost", "n[2-3].lab"],
    "R_lite": [{"rank": "2", "children": {"core": "4"}}, {"rank": "0", "children": {"core": "0"}},
               {"rank": "1", "children": {"core": "0-1", "gpu": "0"}}]}}'
[ "$1" = exec ] || exit 1
node=n$((${2#--rank=} + 1)).lab; shift 2; NODE=$node CUDA_VISIBLE_DEVICES=1 exec "$@""#;

const SLURM: &str = "export SLURM_JOB_ID=1 SLURM_JOB_NODELIST='n[09-11]' SLURM_TASKS_PER_NODE='2,1(x2)'";
const PBS: &str =
    r"printf 'localhost\nn2.lab\nn2.lab\nn3.lab\n' >nodes; export PBS_JOBID=1 PBS_NODEFILE=$PWD/nodes";
const ALLOCATIONS: [&str; 4] = [
    PBS,
    "export LSB_JOBID=1 LSB_MCPU_HOSTS='localhost 1 n2.lab 2 n3.lab 1 '",
    r"printf 'localhost 1 a.q@x UNDEFINED\nn2.lab 1 a.q@n2 0,1\nn2.lab 1 b.q@n2 <NULL>\nn3.lab 1 a.q@n3 UNDEFINED\n' >nodes
        export JOB_ID=1 PE_HOSTFILE=$PWD/nodes",
    "export FLUX_URI=local:///flux SLURM_JOB_ID=1 SLURM_JOB_NODELIST=outer",
];

fn within(allocation: &str, script: &str) -> Outcome {
    let commands = [
        ("srun", SRUN),
        ("pbs_tmrsh", PBS_TMRSH),
        ("blaunch", BLAUNCH),
        ("qrsh", QRSH),
        ("flux", FLUX),
        ("scontrol", "#!/bin/sh"),
    ];
    let scratch =
        commands.into_iter().fold(Scratch::new(), |scratch, (name, text)| scratch.with_command(name, text));
    scratch.start(&format!("{allocation}; {script}")).wait()
}

#[test]
fn each_scheduler_gives_the_slots_and_starts_the_agents() {
    for allocation in ALLOCATIONS {
        let script = "A=a CUDA_VISIBLE_DEVICES=0 mpiexec sh -c 'echo $FERRY_RANK $NODE $A $CUDA_VISIBLE_DEVICES; test -e bin'";
        within(allocation, script).prints(&["0 a 0", "1 n2.lab a 1", "2 n2.lab a 1", "3 n3.lab a 1"]);
        within(allocation, "mpiexec probe").one_job_of(4);
        within(allocation, "mpiexec probe abort").status(42).says(&["rank 3 on n3.lab"]);
        within(allocation, "echo word | mpiexec --host N3 sh -c 'echo $NODE $(cat)'")
            .prints(&["n3.lab word"]);
    }
}

#[test]
fn ssh_replaces_a_schedulers_command_on_request() {
    let allocation = "export LSB_JOBID=1 LSB_MCPU_HOSTS='me@a 1'";
    for command in ["FERRY_SSH=ssh mpiexec", "mpiexec -launcher ssh", "rm bin/blaunch; mpiexec"] {
        within(allocation, &format!("{command} printenv LOGIN")).prints(&["me@a"]);
    }
}

#[test]
fn the_mpi_operators_variables_give_the_hosts_and_the_way_to_them() {
    let script = r#"printf '#!/bin/sh\n[ $1 = -x ] && shift && exec ssh "$@"' >agent; chmod +x agent; echo me@a slots=2 >hosts
        OMPI_MCA_orte_default_hostfile=hosts OMPI_MCA_plm_rsh_agent=./agent OMPI_MCA_plm_rsh_args=-x mpiexec printenv LOGIN"#;
    run(script).prints(&["me@a", "me@a"]);
}

#[test]
fn an_allocation_that_cannot_be_read_is_named() {
    run("PBS_JOBID=1 PBS_NODEFILE=absent mpiexec true").status(0).says(&[
        "warning",
        "PBS_NODEFILE",
        "absent",
    ]);
    run("LSB_JOBID=1 LSB_MCPU_HOSTS='a 1 b' mpiexec true").status(1).says(&["LSB_MCPU_HOSTS"]);
    run("echo a >pe; JOB_ID=1 PE_HOSTFILE=pe mpiexec true").status(1).says(&["PE_HOSTFILE", "line 1"]);
    within(PBS, "sed -i 's/^grep.*/exit 255/' bin/pbs_tmrsh; mpiexec true")
        .status(1)
        .says(&["pbs_tmrsh", "-launcher ssh"]);
}

/// The stand-in runs the second command with a name that nobody holds.
#[test]
fn a_caller_that_pbs_does_not_vouch_for_gets_no_plan() {
    let script = r#"sed -i '2i [ $3 = --ferry-vouch ] && set -- $1 $2 $3 absent' bin/pbs_tmrsh
        mpiexec --host n2 touch "$PWD/started"; status=$?; ls started 2>/dev/null; exit $status"#;
    assert_eq!(within(PBS, script).status(1).says(&["n2.lab", "did not confirm"]).stdout, "");
}

#[test]
fn strangers_who_call_first_and_say_nothing_hold_up_no_agent() {
    let script = r#"sed -i '1s/sh/bash/; 2i [ $3 = --ferry-call-back ] && for _ in {1..80}; do exec {fd}<>/dev/tcp/127.0.0.1/$5; done' bin/pbs_tmrsh
        mpiexec --host n2 echo started"#;
    within(PBS, script).prints(&["started"]);
}

#[test]
fn slurm_gets_one_step_and_the_ranks_keep_the_jobs_variables() {
    let script = "SLURM_GPUS_PER_TASK=4 mpiexec sh -c 'echo $FERRY_RANK $NODE $SLURM_GPUS_PER_TASK $SLURM_EXTERNAL_LAUNCHER'
        echo steps $(cat steps)";
    within(SLURM, script).prints(&["0 n09 4", "1 n09 4", "2 n10 4", "3 n11 4", "steps 1"]);
    within(SLURM, "mpiexec probe").one_job_of(4);
    within(SLURM, "mpiexec probe abort").status(42).says(&["rank 3 on n11"]);
    let script = "head -c 1500000 /dev/urandom >data; mpiexec --stdin all -outfile-pattern got.%r cat <data
        for rank in 0 1 2 3; do cmp data got.$rank; done";
    within(SLURM, script).prints(&[]);
    within(SLURM, "SLURMD_NODENAME=n09 mpiexec -n 2 true; test ! -e steps").prints(&[]);
}

#[test]
fn srun_never_carries_the_key_in_the_clear() {
    let script = "key=$(mpiexec -n 1 probe key | sed -n 's/^key //p'); \
                  echo ${#key}; test -s carried && od -An -v -tx1 carried | tr -d ' \\n' | { grep -c $key || :; }";
    within(SLURM, script).prints(&["0", "64"]);
}
