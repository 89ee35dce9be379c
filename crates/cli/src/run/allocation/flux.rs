//! The resources of the Flux instance that `mpiexec` runs in.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::ranges;
use crate::run::hosts::{Host, expand_names};

/// Each broker's rank and host, with a slot for each core.
pub fn brokers() -> Result<Vec<(usize, Host)>> {
    let mut flux = Command::new("flux");
    let output =
        flux.args(["kvs", "get", "resource.R"]).stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output = output.context("cannot run flux")?;
    ensure!(output.status.success(), "flux kvs get resource.R failed");
    parse(&serde_json::from_slice(&output.stdout)?)
        .context("its resource set has a form that Ferry does not know")
}

/// Reads version 1 of Flux's resource set, whose list of hosts is in the order of the ranks.
fn parse(set: &Value) -> Option<Vec<(usize, Host)>> {
    let numbers = |set: &Value| ranges::parse(set.as_str()?.trim_matches(['[', ']'])).ok();
    let mut cores = Vec::new();
    for group in set["execution"]["R_lite"].as_array()? {
        let count = numbers(&group["children"]["core"])?.len();
        cores.extend(numbers(&group["rank"])?.into_iter().map(|rank| (rank, count)));
    }
    cores.sort_unstable();
    let mut names = Vec::new();
    for list in set["execution"]["nodelist"].as_array()? {
        names.extend(expand_names(list.as_str()?).ok()?);
    }
    let is_sound = names.len() == cores.len() && !names.is_empty();
    is_sound.then(|| {
        cores
            .into_iter()
            .zip(names)
            .map(|((rank, count), name)| (rank, Host { name, slots: Some(count) }))
            .collect()
    })
}
