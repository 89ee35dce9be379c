//! The Slurm allocation that `mpiexec` runs in.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ferry_bootstrap::wire::MOST_RANKS;

use super::hosts::{Host, checked_name, count};

/// The variables that are hidden from `srun`. They describe the allocation's tasks, and it would apply them to the agent.
pub const TASK_VARIABLES: [&str; 10] = [
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_GPUS_PER_TASK",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_NTASKS_PER_SOCKET",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_DISTRIBUTION",
    "SLURM_LABELIO",
    "SLURM_UNBUFFEREDIO",
];

/// The allocation's nodes, with a slot for each task. Empty outside an allocation.
pub fn allocation() -> Result<Vec<Host>> {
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

/// The command for a step of one task that has all of the allocation's CPUs on the node, beside any other step.
pub fn srun(node: &str) -> Command {
    let mut command = Command::new("srun");
    command.args([
        "--nodes=1",
        "--ntasks=1",
        "--mpi=none",
        "--cpu-bind=none",
        "--export=ALL",
        "--job-name=ferry",
    ]);
    command.args(["--quiet", "--input=all", "--output=all", "--error=all"]);
    // As a variable, since a Slurm that is too old to know it overlaps anyway.
    command.arg(format!("--nodelist={node}")).env("SLURM_OVERLAP", "1");
    for variable in TASK_VARIABLES {
        command.env_remove(variable);
    }
    command
}

/// Expands a node list such as `a[08-10,12],b` or `rack[1-2]n[1-4]`.
fn expand_names(list: &str) -> Result<Vec<String>> {
    let mut inside = false;
    let patterns = list.split(|c| {
        inside = c == '[' || (inside && c != ']');
        c == ',' && !inside
    });
    let mut names = Vec::new();
    for pattern in patterns {
        expand_pattern("", pattern, &mut names)?;
    }
    Ok(names)
}

fn expand_pattern(start: &str, pattern: &str, names: &mut Vec<String>) -> Result<()> {
    let Some((stem, rest)) = pattern.split_once('[') else {
        ensure!(names.len() < MOST_RANKS, "too many nodes");
        names.push(checked_name(&format!("{start}{pattern}"))?);
        return Ok(());
    };
    let (ranges, rest) = rest.split_once(']').context("a bracket is not closed")?;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let numbers = first.parse::<usize>()?..=last.parse()?;
        ensure!(
            !numbers.is_empty() && numbers.end() - numbers.start() < MOST_RANKS,
            "{range} is no range of nodes"
        );
        for number in numbers {
            expand_pattern(&format!("{start}{stem}{number:0width$}", width = first.len()), rest, names)?;
        }
    }
    Ok(())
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
