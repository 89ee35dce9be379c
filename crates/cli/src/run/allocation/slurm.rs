//! The Slurm allocation that `mpiexec` runs in.

use std::collections::HashSet;
use std::env;
use std::process::Command;

use anyhow::{Context, Result};

use crate::ranges;
use crate::run::hosts::{Host, count, expand_names};

/// The variables that are hidden from `srun`. They describe the allocation's tasks, and it would apply them to the
/// agents.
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
pub fn srun(nodes: &[&str], outlives_nodes: bool) -> Command {
    let mut command = Command::new("srun");
    command.args(["--nodes", "--ntasks"].map(|flag| format!("{flag}={}", nodes.len())));
    command.args([
        "--ntasks-per-node=1",
        "--mpi=none",
        "--cpu-bind=none",
        "--export=ALL",
        "--job-name=ferry",
    ]);
    // Whatever the site's defaults, a task that has finished never ends the step. One that is killed does, unless the job can outlive it.
    command.args(if outlives_nodes {
        &["--kill-on-bad-exit=0", "--no-kill"][..]
    } else {
        &["--kill-on-bad-exit=1"]
    });
    command.args(["--wait=0", "--quiet", "--input=all", "--output=all", "--error=all"]);
    command.arg(format!("--nodelist={}", nodes.join(","))).envs(STEP_VARIABLES.map(|name| (name, "1")));
    command.args(gpus_on_each(nodes).map(|count| format!("--gpus-per-node={count}")));
    for variable in TASK_VARIABLES {
        command.env_remove(variable);
    }
    command
}

/// How many GPUs the step must ask for on each node. Before 23.11, a step that asks for none takes over the job's
/// request, and one that counts by job or by task gives the agents too few, or cannot be met on some of the nodes.
fn gpus_on_each(nodes: &[&str]) -> Option<usize> {
    ["SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU"].iter().find_map(env::var_os)?;
    let mut scontrol = Command::new("scontrol");
    let output =
        scontrol.args(["--details", "show", "job"]).arg(env::var_os("SLURM_JOB_ID")?).output().ok()?;
    fewest_gpus(&String::from_utf8_lossy(&output.stdout), nodes)
}

/// Reads lines such as `Nodes=n[1-3] CPU_IDs=0-7 GRES=gpu:a100:2(IDX:0,2),nic:1(IDX:0)`.
fn fewest_gpus(details: &str, nodes: &[&str]) -> Option<usize> {
    let nodes: HashSet<_> = nodes.iter().copied().collect();
    let count_in = |line: &str| {
        let field = |name| line.split_whitespace().find_map(|word| word.strip_prefix(name));
        expand_names(field("Nodes=")?).ok()?.iter().find(|name| nodes.contains(name.as_str()))?;
        let gpus = field("GRES=")?.split(')').filter(|kind| kind.trim_start_matches(',').starts_with("gpu"));
        Some(gpus.filter_map(|kind| ranges::parse(kind.split_once("(IDX:")?.1).ok()).flatten().count())
    };
    details.lines().filter_map(count_in).min().filter(|&count| count > 0)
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
    fn a_step_asks_for_the_gpus_that_all_of_its_nodes_have() {
        let details = "NumNodes=4 JOB_GRES=gpu:7
            Nodes=n[1-2] CPU_IDs=0-7 Mem=1 GRES=nic:1(IDX:0),gpu:a:2(IDX:0,2),gpu:b:1(IDX:3)
            Nodes=n3 CPU_IDs=0-7 Mem=1 GRES=gpu(IDX:1)
            Nodes=n4 CPU_IDs=0-7 Mem=1 GRES=";
        let counts = [&["n2"][..], &["n1", "n3"], &["n1", "n4"]].map(|nodes| fewest_gpus(details, nodes));
        assert_eq!(counts, [Some(3), Some(1), None]);
    }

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
