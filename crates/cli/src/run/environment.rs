//! The environment that the ranks get, and the settings in it.

use std::collections::{BTreeMap, HashSet};
use std::env;
use std::ffi::{OsStr, OsString};

use anyhow::Result;
use ferry_settings::{Origin, Settings, WARNED_VARIABLE, table};

use super::allocation::slurm;
use super::options::Options;
use super::routes::Route;
use crate::redirect;

/// Starts of the names of variables that describe one machine or one login, and so stay behind.
const BOUND_TO_HOST: [&str; 11] = [
    "HOSTNAME=",
    "HOST=",
    "SSH_",
    "DISPLAY=",
    "XAUTHORITY=",
    "XDG_RUNTIME_DIR=",
    "XDG_SESSION_",
    "DBUS_",
    "KRB5CCNAME=",
    "TMPDIR=",
    "SLURM",
];

/// The same for those that a scheduler sets anew for each host on which it starts a task.
const SET_BY_SCHEDULER: [&str; 15] = [
    "CUDA_VISIBLE_DEVICES=",
    "ROCR_VISIBLE_DEVICES=",
    "HIP_VISIBLE_DEVICES=",
    "GPU_DEVICE_ORDINAL=",
    "ZE_AFFINITY_MASK=",
    "TMP=",
    "PBS_NODENUM=",
    "PBS_VNODENUM=",
    "PBS_TASKNUM=",
    "PBS_MOMPORT=",
    "LSB_BIND_",
    "LSF_PM_TASKID=",
    "SGE_BINDING=",
    "SGE_HGR_",
    "FLUX_URI=",
];

type Changes = Vec<(OsString, Option<OsString>)>;

pub struct Environment {
    /// What the command line and the launcher add to the launcher's own.
    changes: Changes,
    /// What gives another host the values of this one's settings files.
    forwarded: Changes,
    /// The first program's, which the launcher follows too.
    pub settings: Settings,
    pub warnings: Vec<String>,
    /// Only Ferry's own variables follow unasked.
    is_withheld: bool,
}

impl Environment {
    /// Checks the settings here, so that a mistake is reported once rather than by every rank.
    pub fn new(options: &Options) -> Result<Self> {
        let assign = |(name, value): &(OsString, OsString)| (name.clone(), Some(value.clone()));
        let mut changes: Changes = options.outranked_by_set().map(|name| (name, None)).collect();
        changes.extend(options.unset.iter().map(|name| (name.clone(), None)));
        // Python would hold finished lines back from a pipe, and lose them if the rank is killed.
        if env::var_os("PYTHONUNBUFFERED").is_none() && options.ranks.terminal.is_none() {
            changes.insert(0, ("PYTHONUNBUFFERED".into(), Some("1".into())));
        }
        changes.extend(options.environment.iter().chain(&options.settings).map(assign));
        if options.ranks.debugged_rank.is_some() {
            changes.extend(defaults_for_debugging(&Settings::load_with(changed(&changes))?));
        }

        let variables = changed(&changes);
        let mut settings = Settings::load_with(variables.clone())?;
        let forwarded =
            settings.forwarded().into_iter().map(|(name, value)| (name.into(), value.map(Into::into)));
        let mut warnings = settings.warnings().to_vec();
        for (index, part) in
            options.parts.iter().enumerate().filter(|(_, part)| !part.program.environment.is_empty())
        {
            let mut own = variables.clone();
            own.extend(part.program.environment.iter().cloned());
            let own = Settings::load_with(own)?;
            warnings.extend_from_slice(own.warnings());
            if index == 0 {
                settings = own;
            }
        }
        let mut seen = HashSet::new();
        warnings.retain(|warning| seen.insert(warning.clone()));
        if !warnings.is_empty() {
            changes.push((WARNED_VARIABLE.into(), Some(warnings.join("\n").into())));
        }
        // The ranks may work in another directory.
        if let Some(file) = variables.get(OsStr::new("FERRY_SETTINGS_FILE")).filter(|file| !file.is_empty()) {
            changes.push(("FERRY_SETTINGS_FILE".into(), Some(std::path::absolute(file)?.into())));
        }
        let redirects = settings.value(&table::REDIRECT).is_on();
        changes.extend(redirect::variables(&variables, redirects, &mut warnings)?);
        Ok(Self {
            changes,
            forwarded: forwarded.collect(),
            settings,
            warnings,
            is_withheld: options.withholds_environment,
        })
    }

    /// What to change in the environment of an agent that was started this way.
    pub fn for_route(&self, route: Route) -> Changes {
        let follows = |name: &OsString| match route {
            Route::Local => false,
            Route::Srun => {
                name == "SSH_CONNECTION"
                    || slurm::TASK_VARIABLES
                        .iter()
                        .chain(&slurm::STEP_VARIABLES)
                        .any(|changed| name == changed)
            }
            _ if self.is_withheld => name.as_encoded_bytes().starts_with(b"FERRY_"),
            _ => {
                let assignment = format!("{}=", name.display());
                let set_there = SET_BY_SCHEDULER.iter().filter(|_| route != Route::Ssh);
                !BOUND_TO_HOST.iter().chain(set_there).any(|start| assignment.starts_with(start))
                    && !ferry_bootstrap::is_foreign_variable(name)
            }
        };
        // They would change the steps that a rank starts.
        let of_step = slurm::STEP_VARIABLES.iter().filter(|_| route == Route::Srun);
        let mut changes: Changes = of_step.map(|name| (name.into(), None)).collect();
        changes.extend(
            env::vars_os().filter(|(name, _)| follows(name)).map(|(name, value)| (name, Some(value))),
        );
        changes.extend(self.changes.iter().cloned());
        if route != Route::Local {
            changes.extend(self.forwarded.iter().cloned());
        }
        changes
    }
}

/// The launcher's environment after these changes.
fn changed(changes: &Changes) -> BTreeMap<OsString, OsString> {
    let mut variables: BTreeMap<_, _> = env::vars_os().collect();
    for (name, value) in changes.iter().cloned() {
        match value {
            Some(value) => variables.insert(name, value),
            None => variables.remove(&name),
        };
    }
    variables
}

/// The settings that keep a deadlock or an outage from ending a debugging session, where the user has given none.
fn defaults_for_debugging(settings: &Settings) -> Changes {
    let on_deadlock = (!settings.is_strict()).then_some((&table::ON_DEADLOCK, "report"));
    let wanted = on_deadlock.into_iter().chain([(&table::HOST_TIMEOUT, "0")]);
    let unset = wanted.filter(|(setting, _)| settings.get(setting, None).1 == Origin::Default);
    unset.map(|(setting, value)| (setting.variable(None).into(), Some(value.into()))).collect()
}
