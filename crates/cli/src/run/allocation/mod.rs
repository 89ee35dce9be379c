//! The hosts that a scheduler has given this job, and how it lets an agent be started on them.

mod flux;
pub mod slurm;

use std::env;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::hosts::{self, Host, checked_name};
use super::routes::Route;

/// The variables that name a host file, as Kubernetes' MPI operator sets them for each library's launcher.
const HOST_FILE_VARIABLES: [&str; 4] = [
    "OMPI_MCA_orte_default_hostfile",
    "PRTE_MCA_prte_default_hostfile",
    "HYDRA_HOST_FILE",
    "I_MPI_HYDRA_HOST_FILE",
];
/// Those in which it gives the command that reaches the hosts, and that command's flags.
const SSH_VARIABLES: [&[&str]; 2] = [
    &["OMPI_MCA_plm_rsh_agent", "HYDRA_LAUNCHER_EXEC", "I_MPI_HYDRA_BOOTSTRAP_EXEC"],
    &["OMPI_MCA_plm_rsh_args", "HYDRA_LAUNCH_EXTRA_ARGS", "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS"],
];

#[derive(Default)]
pub struct Allocation {
    /// Empty outside an allocation. A host may come more than once.
    pub hosts: Vec<(Host, Route)>,
    /// What to use for ssh if `FERRY_SSH` says nothing.
    pub ssh: Option<String>,
}

impl Allocation {
    /// A container, or a job's second host, may have a scheduler's variables without its file or command. That gets a warning.
    pub fn find() -> Result<Self> {
        Self::read().or_else(|error| {
            ensure!(
                error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == ErrorKind::NotFound),
                error
            );
            let _ = writeln!(
                io::stderr(),
                "ferry: warning: {error:#}. The job has only this host, or those that --host names"
            );
            Ok(Self::default())
        })
    }

    /// Where one scheduler runs inside another, as Flux does in Slurm, the inner one counts.
    fn read() -> Result<Self> {
        let has = |name| variable(name).is_some();
        let by = |route, hosts: Vec<Host>| {
            Ok(Self { hosts: hosts.into_iter().map(|host| (host, route)).collect(), ssh: None })
        };
        // A task of a Flux job has only its own cores, and not the instance's.
        if has("FLUX_URI") && !has("FLUX_JOB_ID") {
            let brokers = flux::brokers().context("cannot read the Flux allocation that FLUX_URI names")?;
            return Ok(Self {
                hosts: brokers.into_iter().map(|(rank, host)| (host, Route::Flux(rank))).collect(),
                ssh: None,
            });
        }
        let nodes = slurm::nodes()?;
        if !nodes.is_empty() {
            return by(Route::Srun, nodes);
        }
        if let Some(file) = variable("PBS_NODEFILE").filter(|_| has("PBS_JOBID")) {
            return by(if_installed(Route::Pbs), hosts::read_file(Path::new(&file)).context("PBS_NODEFILE")?);
        }
        if let Some(list) = variable("LSB_MCPU_HOSTS").filter(|_| has("LSB_JOBID")) {
            return by(if_installed(Route::Blaunch), lsf(&list.to_string_lossy()).context("LSB_MCPU_HOSTS")?);
        }
        if let Some(file) = variable("PE_HOSTFILE").filter(|_| has("JOB_ID")) {
            let hosts =
                grid_engine(Path::new(&file)).with_context(|| format!("PE_HOSTFILE: {}", file.display()));
            return by(if_installed(Route::Qrsh), hosts?);
        }
        let Some((name, file)) = HOST_FILE_VARIABLES.iter().find_map(|name| Some((name, variable(name)?)))
        else {
            return Ok(Self::default());
        };
        let [command, flags] =
            SSH_VARIABLES.map(|names| names.iter().find_map(|name| variable(name)?.into_string().ok()));
        let ssh = (command.is_some() || flags.is_some()).then(|| {
            format!(
                "{} {}",
                command.as_deref().and_then(|list| list.split(':').next()).unwrap_or("ssh"),
                flags.unwrap_or_default()
            )
        });
        Ok(Self { ssh, ..by(Route::Ssh, hosts::read_file(Path::new(&file)).context(name)?)? })
    }
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// Torque has no `pbs_tmrsh`, and a container may lack any scheduler's commands.
fn if_installed(route: Route) -> Route {
    let path = env::var_os("PATH").unwrap_or_default();
    if env::split_paths(&path).any(|folder| folder.join(route.command()).is_file()) {
        route
    } else {
        Route::Ssh
    }
}

/// Reads names and counts in turn: `a 4 b 2`.
fn lsf(list: &str) -> Result<Vec<Host>> {
    let words: Vec<_> = list.split_whitespace().collect();
    let (pairs, rest) = words.as_chunks();
    ensure!(rest.is_empty(), "{list:?} is not host names and counts in turn");
    hosts::with_room(pairs.iter().map(|[name, slots]| host(name, slots)).collect::<Result<_>>()?)
}

/// Each line has a host, its slots, a queue and a binding.
fn grid_engine(path: &Path) -> Result<Vec<Host>> {
    let lines = hosts::lines(&String::from_utf8_lossy(&hosts::read_bytes(path)?));
    let listed = lines.iter().map(|(number, line)| {
        let mut words = line.split(' ');
        host(words.next().unwrap_or_default(), words.next().unwrap_or_default())
            .with_context(|| format!("line {number}"))
    });
    hosts::with_room(listed.collect::<Result<_>>()?)
}

fn host(name: &str, slots: &str) -> Result<Host> {
    Ok(Host { name: checked_name(name)?, slots: Some(hosts::slots(slots)?) })
}
