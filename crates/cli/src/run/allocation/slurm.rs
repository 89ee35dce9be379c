//! The Slurm allocation that `mpiexec` runs in.

use std::env;
use std::process::Command;

use anyhow::{Context, Result};

use crate::run::hosts::{Host, count, expand_names};

/// The variables that are hidden from `srun`. They describe the allocation's tasks, and it would apply them to the
/// agents. A step that asks for no GPUs gets all that the job has on its nodes.
pub const TASK_VARIABLES: &[&str] = &[
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_TRES_BIND",
    "SLURM_GPUS",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GPUS_PER_SOCKET",
    "SLURM_GPU_BIND",
    "SLURM_CPUS_PER_GPU",
    "SLURM_MEM_PER_GPU",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_NTASKS_PER_SOCKET",
    "SLURM_NTASKS_PER_CORE",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_DISTRIBUTION",
    "SLURM_HOSTFILE",
    "SLURM_MEM_BIND",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    "SLURM_LABELIO",
    "SLURM_UNBUFFEREDIO",
];

/// What `srun` is told by variables, since a Slurm that is too old to know one would refuse the flag. The step runs
/// beside any other, and has all of the job's resources on its nodes.
pub const STEP_VARIABLES: [&str; 2] = ["SLURM_OVERLAP", "SLURM_EXTERNAL_LAUNCHER"];

/// The allocation's nodes, with a slot for each task. Empty outside an allocation.
pub fn nodes() -> Result<Vec<Host>> {
    let (Ok(_), Ok(list)) = (env::var("SLURM_JOB_ID"), env::var("SLURM_JOB_NODELIST")) else {
        return Ok(Vec::new());
    };
    let names = expand_names(&list).with_context(|| format!("cannot read SLURM_JOB_NODELIST={list}"))?;
    // Inside a step, the first describes only that step's nodes.
    for variable in ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"] {
        let Ok(text) = env::var(variable) else { continue };
        let counts = expand_counts(&text).with_context(|| format!("cannot read {variable}={text}"))?;
        if counts.len() == names.len() {
            return Ok(names
                .into_iter()
                .zip(counts)
                .map(|(name, slots)| Host { name, slots: Some(slots) })
                .collect());
        }
    }
    Ok(names.into_iter().map(|name| Host { name, slots: None }).collect())
}

/// The node whose batch script runs this process. Within a step it would have only that task's CPUs.
pub fn batch_node() -> Option<String> {
    env::var("SLURMD_NODENAME").ok().filter(|_| env::var_os("SLURM_STEP_ID").is_none())
}

/// The command for one step with a task on each of the nodes.
pub fn srun(nodes: &[&str]) -> Command {
    let mut command = Command::new("srun");
    command.args(["--nodes", "--ntasks"].map(|flag| format!("{flag}={}", nodes.len())));
    command.args([
        "--ntasks-per-node=1",
        "--mpi=none",
        "--cpu-bind=none",
        "--export=ALL",
        "--job-name=ferry",
    ]);
    // Whatever the site's defaults, a task that is killed ends the step, and one that has finished does not.
    command.args([
        "--kill-on-bad-exit=1",
        "--wait=0",
        "--quiet",
        "--input=all",
        "--output=all",
        "--error=all",
    ]);
    command.arg(format!("--nodelist={}", nodes.join(","))).envs(STEP_VARIABLES.map(|name| (name, "1")));
    for variable in TASK_VARIABLES {
        command.env_remove(variable);
    }
    command
}

/// Expands counts such as `2(x3),1`.
fn expand_counts(text: &str) -> Result<Vec<usize>> {
    let mut counts = Vec::new();
    for run in text.split(',') {
        let (tasks, nodes) = run.strip_suffix(')').and_then(|run| run.split_once("(x")).unwrap_or((run, "1"));
        counts.extend(std::iter::repeat_n(count(tasks)?, count(nodes)?));
    }
    Ok(counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_as_scontrol_would() {
        let names = expand_names("a[08-10,12],b,r[1-2]n[9-10]").unwrap();
        assert_eq!(names.join(" "), "a08 a09 a10 a12 b r1n9 r1n10 r2n9 r2n10");
        assert_eq!(expand_counts("2(x3),1").unwrap(), [2, 2, 2, 1]);
        for list in ["", "a[1", "a[3-1]", "a[x]", "a[0-99999999999]"] {
            assert!(expand_names(list).is_err(), "{list}");
        }
    }
}
