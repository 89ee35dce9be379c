//! Starts the ranks of one host.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ferry_bootstrap::wire;
use nix::sched::CpuSet;
use nix::unistd::{AccessFlags, Pid, access};

use super::binding::{self, Claims};
use super::door::{self, STRANGERS};
use super::rank::Rank;
use super::streams::Streams;
use super::uplink::Uplink;
use crate::control::{Plan, Program, Report};
use crate::sys;
use crate::topology::{self, Cpu};

/// Output, error, the connection, and a claim on a core.
const FILES_PER_RANK: usize = 4;
const OWN_FILES: usize = 16;

/// Why the job cannot start, and the status that a shell would give for it.
pub struct Failure(pub u8, pub String);

pub fn start_all(
    plan: &Plan,
    ranks: &mut Vec<Rank>,
    streams: &mut Streams,
    uplink: &mut Uplink,
) -> Result<Claims, Failure> {
    let count = plan.ranks.len();
    let files = sys::raise_file_limit()?;
    let needed = FILES_PER_RANK * count + STRANGERS + OWN_FILES;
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
        plan.ranks.iter().map(|seat| &paths[seat.program]).find(|path| path.is_err())
    {
        return Err(Failure(*status, message.clone()));
    }
    let mut claims = Claims::default();
    let shares = binding::assign(&topology::allowed(), count, plan.binding, |cpu| claims.take(cpu));

    for (local_rank, &seat) in plan.ranks.iter().enumerate() {
        let program = &plan.programs[seat.program];
        let Ok(path) = &paths[seat.program] else { continue };
        let cpus =
            shares.as_ref().map(|shares| shares[local_rank].iter().map(Cpu::number).collect::<Vec<_>>());
        let mut command = command(plan, local_rank, path);
        crate::redirect::spare(&mut command);
        streams.attach(&mut command, seat.rank, plan.input_rank == Some(seat.rank))?;
        sys::die_with_parent(&mut command);
        sys::prepare_rank(&mut command, files, cpus.as_deref().map(mask));
        let child = command.spawn().map_err(|error| match plan.debugged_rank == Some(seat.rank) {
            true => Failure(127, format!("cannot run gdb: {error}. Install it, or put it on the PATH")),
            false => cannot_run(program, &error),
        })?;
        ranks.push(Rank::new(seat, Pid::from_raw(child.id() as i32)));
        if plan.report_bindings {
            uplink.send(&Report::Bound { rank: seat.rank, cpus });
        }
        uplink.tend();
    }
    Ok(claims)
}

fn command(plan: &Plan, local_rank: usize, path: &Path) -> Command {
    let seat = plan.ranks[local_rank];
    let program = &plan.programs[seat.program];
    let is_debugged = plan.debugged_rank == Some(seat.rank);
    let mut command = Command::new(if is_debugged { Path::new("gdb") } else { path });
    if is_debugged {
        let welcome =
            format!("echo ferry: this is rank {}. Set any breakpoints, then type run.\\n", seat.rank);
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
    // A rank that saw an outer launcher's variables would try to join that job.
    for (name, _) in std::env::vars_os().filter(|(name, _)| ferry_bootstrap::is_foreign_variable(name)) {
        command.env_remove(name);
    }
    if let Some(directory) = &program.directory {
        command.current_dir(directory).env("PWD", directory);
    }
    command.envs(program.environment.iter().cloned());
    command.env(wire::KEY_VARIABLE, hex::encode(plan.key)).env(wire::AGENT_VARIABLE, door::name(plan));
    for (name, value) in [
        (wire::RANK_VARIABLE, seat.rank as usize),
        ("FERRY_RANK", seat.rank as usize),
        ("FERRY_SIZE", plan.size as usize),
        ("FERRY_LOCAL_RANK", local_rank),
        ("FERRY_LOCAL_SIZE", plan.ranks.len()),
        ("MPI_LOCALRANKID", local_rank),
        ("MPI_LOCALNRANKS", plan.ranks.len()),
    ] {
        command.env(name, value.to_string());
    }
    command
}

/// Looks where a shell would, and then in the working directory, as other MPI launchers do.
fn locate(plan: &Plan, program: &Program) -> Result<PathBuf, Failure> {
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
        ErrorKind::WouldBlock => Failure(1, format!("cannot run {name}: too many processes. See ulimit -u")),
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
        Self(1, format!("cannot start the ranks: {error}"))
    }
}
