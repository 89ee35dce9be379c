//! Starts the ranks of one host.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ferry_bootstrap::server::{self, PmiServer};
use ferry_bootstrap::sys::{die_with_parent, with_remedy};
use ferry_transport::{Cpu, Topology};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::{AccessFlags, Pid, access};

use super::binding::{self, CpuLocks};
use super::rank::Rank;
use super::streams::Streams;
use super::uplink::Uplink;
use crate::control::{Binding, FromAgent, Plan, Program, Readers};
use crate::sys;

/// The descriptors that the agent needs whatever the number of ranks.
const OWN_FILES: usize = 16;

/// Why the job cannot start, and the status that a shell would give for it.
pub struct Failure(pub u8, pub String);

pub fn start_all(
    plan: &Plan,
    server: &mut PmiServer,
    ranks: &mut Vec<Rank>,
    streams: &mut Streams,
    uplink: &mut Uplink,
) -> Result<CpuLocks, Failure> {
    let count = plan.job.ranks.len();
    let files = sys::raise_file_limit()?;
    // Output, error, a lock on the CPU if the rank is pinned, and input.
    let for_each_rank = 2
        + usize::from(matches!(plan.options.cpus.binding, Binding::Each(..)))
        + usize::from(plan.options.readers == Readers::All);
    let needed = for_each_rank * count + PmiServer::descriptors_for(count) + OWN_FILES;
    if needed as u64 > files.hard {
        return Err(Failure(
            1,
            format!(
                "too few file descriptors: {count} ranks need {needed}, and the limit is {}. Raise it with ulimit -n",
                files.hard
            ),
        ));
    }
    let paths: Vec<_> = plan.programs.iter().map(|program| locate(plan, program)).collect();
    if let Some(Err(Failure(status, message))) =
        plan.job.ranks.iter().map(|local| &paths[local.program]).find(|path| path.is_err())
    {
        return Err(Failure(*status, message.clone()));
    }
    let mut locks = CpuLocks::default();
    let shares =
        binding::assign(Topology::allowed().cpus(), count, &plan.options.cpus, |cpu| locks.try_lock(cpu))
            .map_err(|cause| Failure(1, format!("cannot bind: {cause}")))?;
    streams.own_input = plan.input_file.map(sys::inherited).transpose()?;
    plan.process_mapping.iter().for_each(|mapping| server.publish_mapping(mapping));
    if shares.is_some() && plan.options.cpus.is_firm() {
        check_may_bind()?;
    }

    for (index, &local) in plan.job.ranks.iter().enumerate() {
        let program = &plan.programs[local.program];
        let Ok(path) = &paths[local.program] else { continue };
        let cpus = shares.as_ref().map(|shares| shares[index].iter().map(Cpu::number).collect::<Vec<_>>());
        let mut command = command(plan, index, path);
        server.invite(&mut command, index);
        server.invite_by_pmi(&mut command, index)?;
        crate::redirect::spare(&mut command);
        streams.attach(&mut command, local.rank, &plan.options)?;
        die_with_parent(&mut command);
        sys::prepare_rank(&mut command, files, cpus.as_deref().map(mask));
        let child =
            command.spawn().map_err(|error| match plan.options.debugged_rank == Some(local.rank) {
                true => Failure(127, format!("cannot run gdb: {error}. Install it, or put it on the PATH")),
                false => cannot_run(program, &error),
            })?;
        ranks.push(Rank::new(local.rank, Pid::from_raw(child.id() as i32)));
        if plan.options.report_bindings {
            uplink.send(&FromAgent::Bound { rank: local.rank, cpus });
        }
        uplink.maintain();
    }
    Ok(locks)
}

/// Fails where a sandbox forbids binding, by binding the agent to the CPUs that it has.
fn check_may_bind() -> Result<(), Failure> {
    let own = Pid::from_raw(0);
    sched_getaffinity(own).and_then(|cpus| sched_setaffinity(own, &cpus)).map_err(|error| {
        Failure(1, format!("cannot bind: the system refuses it ({error}). Use --bind-to none"))
    })
}

fn command(plan: &Plan, index: usize, path: &Path) -> Command {
    let local = plan.job.ranks[index];
    let program = &plan.programs[local.program];
    let is_debugged = plan.options.debugged_rank == Some(local.rank);
    let mut command = Command::new(if is_debugged { Path::new("gdb") } else { path });
    if is_debugged {
        let welcome =
            format!("echo ferry: this is rank {}. Set any breakpoints, then type run.\\n", local.rank);
        command
            .args(["-q", "-return-child-result", "-ex", "set pagination off", "-ex", &welcome, "--args"])
            .arg(path);
    }
    command.args(&program.arguments[1..]).process_group(0);
    for (name, value) in &plan.environment {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    server::withhold_foreign_variables(&mut command);
    if let Some(directory) = &program.directory {
        command.current_dir(directory).env("PWD", directory);
    }
    command.envs(program.environment.iter().cloned());
    command
}

/// Looks where a shell would, and then in the working directory, as other MPI launchers do.
pub fn locate(plan: &Plan, program: &Program) -> Result<PathBuf, Failure> {
    let directory = program.directory.as_deref().unwrap_or(Path::new("."));
    if !directory.is_dir() || access(directory, AccessFlags::X_OK).is_err() {
        return Err(Failure(
            1,
            format!(
                "cannot work in {}: no such directory, or no access. Name another with -wdir",
                directory.display()
            ),
        ));
    }
    let name = &program.arguments[0];
    let search = search_path(plan, program).unwrap_or_else(|| "/usr/bin:/bin".into());
    let folders =
        program.search.iter().map(PathBuf::from).chain(std::env::split_paths(&search)).chain([".".into()]);
    let candidates: Vec<PathBuf> = match name.as_encoded_bytes().contains(&b'/') {
        true => vec![name.into()],
        false => folders
            .map(|folder| if folder.as_os_str().is_empty() { ".".into() } else { folder }.join(name))
            .collect(),
    };
    let runnable = |path: &Path| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    if let Some(path) = candidates.iter().find(|path| runnable(&directory.join(path))) {
        return Ok(path.clone());
    }
    Err(match candidates.iter().any(|path| directory.join(path).exists()) {
        true => Failure(126, format!("cannot run {}: permission denied, or not a program", name.display())),
        false => Failure(127, format!("cannot run {}: not found", name.display())),
    })
}

fn search_path(plan: &Plan, program: &Program) -> Option<OsString> {
    let path = OsStr::new("PATH");
    let own = program.environment.iter().rfind(|(name, _)| name == path).map(|(_, value)| value.clone());
    let job = || plan.environment.iter().rfind(|(name, _)| name == path)?.1.clone();
    own.or_else(job).or_else(|| std::env::var_os(path))
}

fn cannot_run(program: &Program, error: &io::Error) -> Failure {
    let name = program.arguments[0].display();
    match error.kind() {
        ErrorKind::NotFound => {
            Failure(127, format!("cannot run {name}: its interpreter or loader is not found"))
        }
        ErrorKind::WouldBlock => Failure(1, format!("cannot run {name}: {}", with_remedy(error))),
        _ => Failure(126, format!("cannot run {name}: {error}")),
    }
}

fn mask(cpus: &[usize]) -> CpuSet {
    let mut mask = CpuSet::new();
    for &cpu in cpus {
        let _ = mask.set(cpu);
    }
    mask
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self(1, format!("cannot start the ranks: {}", with_remedy(&error)))
    }
}
