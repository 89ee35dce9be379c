//! `ferry status`: what each rank of the user's jobs is doing.

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ferry_bootstrap::frame;
use ferry_runtime::{Detail, JobView, Survey};
use ferry_settings::Settings;
use lexopt::prelude::*;

use crate::run::link::remote::Ssh;
use crate::{ranges, show};

/// Makes the command write its host's survey for another to read. The jobs' ids follow it.
pub const AGENT_FLAG: &str = "--ferry-survey";

/// Whatever the remote shell prints comes before this.
const START: &[u8] = b"ferry survey\n";
const HOST_PATIENCE: Duration = Duration::from_secs(10);
const HOSTS_AT_ONCE: usize = 64;

const HELP: &str = "\
Usage: ferry status [JOB] [--stacks] [--json] [--attach RANKS]

Shows what each rank is doing, for every job of yours that has a rank on this host.
It reaches a job's other hosts with FERRY_SSH.

  JOB             only the job with this id, this program, or a process with this id here
  --stacks        show each rank's stack too, which stops a running rank for a moment
  --json          write JSON
  --attach RANKS  print the commands that attach gdb to these ranks, such as 0,2-3";

const STACKS_FLAG: &str = "--stacks";

#[derive(Default)]
struct Options {
    job: Option<String>,
    stacks: bool,
    json: bool,
    attach: Option<Vec<usize>>,
}

pub fn main(arguments: &[OsString]) -> Result<u8> {
    let Some(options) = parse(arguments).context("see ferry status --help")? else { return show(HELP) };
    let (mut survey, settings) = (take(|_| true)?, &Settings::load()?);
    if let Some(job) = options.job.as_ref().filter(|_| !survey.is_empty()) {
        survey.choose(job);
        ensure!(
            !survey.is_empty(),
            "no job here has {job:?} as its id, program or process. ferry status lists them"
        );
    }
    if options.stacks {
        survey.sample_stacks();
    }
    // The words pass through a shell on the other host.
    let mut words = survey.job_ids();
    words.retain(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'));
    words.extend(options.stacks.then(|| STACKS_FLAG.into()));
    let words = &words;
    for hosts in Vec::from_iter(survey.other_hosts()).chunks(HOSTS_AT_ONCE) {
        thread::scope(|scope| {
            let start =
                |host| thread::Builder::new().spawn_scoped(scope, move || ask(host, words, settings)).ok();
            let asks: Vec<_> = hosts.iter().map(String::as_str).filter_map(start).collect();
            // The ranks of a host that does not answer are listed as not seen.
            asks.into_iter().filter_map(|ask| ask.join().ok()?.ok()).for_each(|other| survey.add(other));
        });
    }
    let detail = if options.stacks { Detail::Stacks } else { Detail::Processes };
    if options.json {
        return show(serde_json::to_vec_pretty(&survey.view(detail))?);
    }
    ensure!(!survey.is_empty(), "no job of yours has a rank between MPI_Init and MPI_Finalize on this host");
    match options.attach {
        Some(ranks) => show(attach(&survey.view(detail), &ranks)?.join("\n")),
        None => show(survey.describe(detail).join("\n").trim_end()),
    }
}

pub fn serve(words: &[OsString]) -> Result<u8> {
    let has = |word: &str| words.iter().any(|given| given == word);
    let mut survey = take(has)?;
    if has(STACKS_FLAG) {
        survey.sample_stacks();
    }
    std::io::stdout().write_all(&[START, &frame::encode(&survey)].concat())?;
    Ok(0)
}

/// `None` asks for help.
fn parse(arguments: &[OsString]) -> Result<Option<Options>> {
    let (mut parser, mut options) = (lexopt::Parser::from_args(arguments), Options::default());
    while let Some(argument) = parser.next()? {
        match argument {
            Short('h') | Long("help") => return Ok(None),
            Long("stacks") => options.stacks = true,
            Long("json") => options.json = true,
            Long("attach") => options.attach = Some(ranges::parse(&parser.value()?.string()?)?),
            Value(job) if options.job.is_none() => options.job = Some(job.string()?),
            _ => return Err(argument.unexpected().into()),
        }
    }
    ensure!(
        options.attach.is_none() || !(options.json || options.stacks),
        "--attach goes with no other flag"
    );
    Ok(Some(options))
}

/// A shell command for each rank.
fn attach(jobs: &[JobView], ranks: &[usize]) -> Result<Vec<String>> {
    let [job] = jobs else {
        let ids: Vec<_> = jobs.iter().map(|job| &*job.id).collect();
        bail!("several jobs run here. Name one of them: {}", ids.join(", "))
    };
    let here = nix::unistd::gethostname()?;
    let command = |rank: &usize| {
        let found = job.ranks.iter().find(|it| it.rank as usize == *rank);
        let found = found.and_then(|it| Some((&it.host, it.pid?)));
        let (host, pid) = found.with_context(|| format!("found no process of rank {rank}"))?;
        let login =
            if here == **host { String::new() } else { format!("ssh -t {} ", shlex::try_quote(host)?) };
        Ok(format!("{login}gdb -p {pid}  # rank {rank}"))
    };
    ranks.iter().map(command).collect()
}

fn take(is_wanted: impl Fn(&str) -> bool) -> Result<Survey> {
    Survey::take(is_wanted).context("cannot list this host's sockets in /proc/net/unix")
}

fn ask(host: &str, words: &[String], settings: &Settings) -> Result<Survey> {
    let (answer, output) = UnixStream::pair()?;
    answer.set_read_timeout(Some(HOST_PATIENCE))?;
    let mut ssh = Ssh::new(None, settings).ferry_on(host)?;
    let mut child =
        ssh.arg(AGENT_FLAG).args(words).stdin(Stdio::null()).stdout(OwnedFd::from(output)).spawn()?;
    drop(ssh);
    let mut answer = std::io::BufReader::new(answer);
    let mut lines = std::io::BufRead::split(&mut answer, b'\n').map_while(Result::ok);
    let survey = lines.any(|line| line.ends_with(START.trim_ascii_end())).then(|| frame::read(&mut answer));
    let _ = child.kill().and_then(|()| child.wait());
    Ok(survey.context("no answer")??)
}
