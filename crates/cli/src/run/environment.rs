//! The environment that the ranks get, and the settings in it.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};

use anyhow::Result;
use ferry_settings::{Origin, Settings, WARNED_VARIABLE, table};

use super::options::Options;
use super::routes::Route;
use super::slurm;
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

type Changes = Vec<(OsString, Option<OsString>)>;

pub struct Environment {
    /// What the command line and the launcher add to the launcher's own.
    changes: Changes,
    pub settings: Settings,
    pub warnings: Vec<String>,
}

impl Environment {
    /// Checks the settings here, so that a mistake is reported once rather than by every rank.
    pub fn new(options: &Options) -> Result<Self> {
        let assign = |(name, value): &(OsString, OsString)| (name.clone(), Some(value.clone()));
        let mut changes: Changes = options.environment.iter().map(assign).collect();
        // `--set eager_limit` outranks the environment's FERRY_TCP_EAGER_LIMIT too.
        for (name, _) in &options.settings {
            if let Some((setting, None)) = table::find(&name.to_string_lossy()) {
                changes.extend(
                    setting.transports().iter().map(|&one| (setting.variable(Some(one)).into(), None)),
                );
            }
        }
        changes.extend(options.settings.iter().map(assign));

        if options.debugged_rank.is_some() {
            changes.splice(..0, patience_for_debugging()?);
        }

        let mut variables: BTreeMap<_, _> = env::vars_os().collect();
        for (name, value) in changes.iter().cloned() {
            match value {
                Some(value) => variables.insert(name, value),
                None => variables.remove(&name),
            };
        }
        let settings = Settings::load_with(variables.clone())?;
        let mut warnings = settings.warnings().to_vec();
        for part in options.parts.iter().filter(|part| !part.program.environment.is_empty()) {
            let mut own = variables.clone();
            own.extend(part.program.environment.iter().cloned());
            warnings.extend_from_slice(Settings::load_with(own)?.warnings());
        }
        warnings.sort();
        warnings.dedup();
        if !warnings.is_empty() {
            changes.push((WARNED_VARIABLE.into(), Some(warnings.join("\n").into())));
        }
        // The ranks may work in another directory.
        if let Some(file) = variables.get(OsStr::new("FERRY_SETTINGS_FILE")).filter(|file| !file.is_empty()) {
            changes.push(("FERRY_SETTINGS_FILE".into(), Some(std::path::absolute(file)?.into())));
        }
        let redirects = settings.value(&table::REDIRECT).is_on();
        changes.extend(redirect::variables(&variables, redirects, &mut warnings)?);
        Ok(Self { changes, settings, warnings })
    }

    /// What to change in the environment of an agent that was started this way.
    pub fn for_route(&self, route: Route) -> Changes {
        let follows = |name: &OsString| match route {
            Route::Local => false,
            Route::Srun => {
                name == "SSH_CONNECTION" || slurm::TASK_VARIABLES.iter().any(|removed| name == removed)
            }
            Route::Ssh => {
                let assignment = format!("{}=", name.display());
                !BOUND_TO_HOST.iter().any(|start| assignment.starts_with(start))
                    && !ferry_bootstrap::is_foreign_variable(name)
            }
        };
        let mut changes: Changes = env::vars_os()
            .filter(|(name, _)| follows(name))
            .map(|(name, value)| (name, Some(value)))
            .collect();
        changes.extend(self.changes.iter().cloned());
        if route != Route::Local {
            // All ranks must agree, so values travel as variables, and an empty file stands in for the user's.
            changes.push(("FERRY_SETTINGS_FILE".into(), Some("/dev/null".into())));
            changes.extend(
                self.settings
                    .as_variables()
                    .into_iter()
                    .map(|(name, value)| (name.into(), Some(value.into()))),
            );
        }
        changes
    }
}

/// Neither a stopped rank nor a deadlock should end a debugging session, unless the user has said otherwise.
fn patience_for_debugging() -> Result<Changes> {
    let settings = Settings::load()?;
    let wanted = [(&table::ON_DEADLOCK, "report"), (&table::HOST_TIMEOUT, "0")].into_iter();
    let unset = wanted.filter(|(setting, _)| settings.get(setting, None).1 == Origin::Default);
    Ok(unset.map(|(setting, value)| (setting.variable(None).into(), Some(value.into()))).collect())
}
