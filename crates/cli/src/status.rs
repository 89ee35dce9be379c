//! `ferry status`: what each rank of the user's jobs is doing.

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ferry_bootstrap::frame;
use ferry_runtime::Survey;
use ferry_settings::Settings;

use crate::run::link::remote::Ssh;
use crate::show;

/// Makes the command write its host's survey for another to read.
pub const AGENT_FLAG: &str = "--ferry-survey";

/// Whatever the remote shell prints comes before this.
const START: &[u8] = b"ferry survey\n";
const HOST_PATIENCE: Duration = Duration::from_secs(10);
const HOSTS_AT_ONCE: usize = 64;

const HELP: &str = "\
Usage: ferry status

Shows what each rank is doing, for every job of yours that has a rank on this host.
It reaches a job's other hosts with FERRY_SSH.";

pub fn main(arguments: &[OsString]) -> Result<u8> {
    if arguments.iter().any(|argument| argument == "--help" || argument == "-h") {
        return show(HELP);
    }
    ensure!(arguments.is_empty(), "status takes no arguments");
    let (mut survey, settings) = (take()?, &Settings::load()?);
    for hosts in Vec::from_iter(survey.other_hosts()).chunks(HOSTS_AT_ONCE) {
        thread::scope(|scope| {
            let start = |host| thread::Builder::new().spawn_scoped(scope, move || ask(host, settings)).ok();
            let asks: Vec<_> = hosts.iter().map(String::as_str).filter_map(start).collect();
            // The ranks of a host that does not answer are listed as not seen.
            asks.into_iter().filter_map(|ask| ask.join().ok()?.ok()).for_each(|other| survey.add(other));
        });
    }
    let jobs = survey.describe();
    ensure!(!jobs.is_empty(), "no job of yours has a rank between MPI_Init and MPI_Finalize on this host");
    show(jobs.join("\n").trim_end())
}

pub fn serve() -> Result<u8> {
    std::io::stdout().write_all(&[START, &frame::encode(&take()?)].concat())?;
    Ok(0)
}

fn take() -> Result<Survey> {
    Survey::take().context("cannot list this host's sockets in /proc/net/unix")
}

fn ask(host: &str, settings: &Settings) -> Result<Survey> {
    let (answer, output) = UnixStream::pair()?;
    answer.set_read_timeout(Some(HOST_PATIENCE))?;
    let mut ssh = Ssh::new(None, settings).ferry_on(host)?;
    let mut child = ssh.arg(AGENT_FLAG).stdin(Stdio::null()).stdout(OwnedFd::from(output)).spawn()?;
    drop(ssh);
    let mut answer = std::io::BufReader::new(answer);
    let mut lines = std::io::BufRead::split(&mut answer, b'\n').map_while(Result::ok);
    let survey = lines.any(|line| line.ends_with(START.trim_ascii_end())).then(|| frame::read(&mut answer));
    let _ = child.kill().and_then(|()| child.wait());
    Ok(survey.context("no answer")??)
}
