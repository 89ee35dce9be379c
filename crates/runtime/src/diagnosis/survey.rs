//! What was seen of the user's ranks, and how `ferry status` and a time-out show it.

use std::collections::{BTreeMap, BTreeSet};

use ferry_protocol::PeerId;
use serde::{Deserialize, Serialize};

use super::dump::Wait;
use super::status::Answer;
use super::table::{MOST_CALLS, Table, describe, group, ranks};
use crate::site::{Lines, Sampler, Site, is_in_program};

const MOST_HOSTS: usize = 8;

#[derive(Default, Serialize, Deserialize)]
pub struct Survey(pub(super) Vec<RankStatus>);

#[derive(Serialize, Deserialize)]
pub(super) struct RankStatus {
    pub job: String,
    pub rank: PeerId,
    pub host: String,
    /// `None` in another PID namespace.
    pub pid: Option<u32>,
    /// `None` if it gave no answer.
    pub answer: Option<Answer>,
    pub is_calling: bool,
    /// Of a rank that is in no call, if it was asked for and could be had.
    pub stack: Option<Vec<Site>>,
}

/// How much a description says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Calls,
    Processes,
    Stacks,
}

/// A job in `ferry status --json`.
#[derive(Serialize)]
pub struct JobView {
    pub id: String,
    program: Option<String>,
    size: Option<u32>,
    pub ranks: Vec<RankView>,
}

#[derive(Serialize)]
pub struct RankView {
    pub rank: PeerId,
    pub host: String,
    pub pid: Option<u32>,
    state: &'static str,
    calls: Vec<CallView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stacks: Option<Vec<Vec<String>>>,
}

#[derive(Serialize)]
struct CallView {
    name: String,
    site: Option<String>,
    seconds: Option<u64>,
    waits_for: Vec<String>,
}

impl Survey {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Keeps the jobs that have this id, this program, or a process with this id.
    pub fn choose(&mut self, choice: &str) {
        let is_meant = |it: &&RankStatus| {
            it.job == choice
                || it.pid.is_some_and(|pid| choice.parse() == Ok(pid))
                || it.answer.as_ref().is_some_and(|answer| choice.rsplit('/').next() == Some(&answer.program))
        };
        let jobs: BTreeSet<_> = self.0.iter().filter(is_meant).map(|it| it.job.clone()).collect();
        self.0.retain(|it| jobs.contains(&it.job));
    }

    /// Stops each rank that is in no call for a moment, to take its stack. The survey must be of this host alone.
    pub fn sample_stacks(&mut self) {
        let mut sampler = Sampler::default();
        for status in self.0.iter_mut().filter(|it| it.waits().is_empty()) {
            status.stack = status.pid.and_then(|pid| sampler.stack_of(pid));
        }
    }

    pub fn job_ids(&self) -> Vec<String> {
        self.jobs().into_keys().map(String::from).collect()
    }

    /// The other hosts on which these jobs have ranks.
    pub fn other_hosts(&self) -> BTreeSet<String> {
        self.0.iter().flat_map(|it| &it.answer).flat_map(|answer| answer.hosts.clone()).collect()
    }

    /// Takes in what another host saw.
    pub fn add(&mut self, other: Survey) {
        let seen: BTreeSet<_> = self.0.iter().map(|it| (&it.job, it.rank)).collect();
        let new: Vec<_> = other.0.into_iter().filter(|it| !seen.contains(&(&it.job, it.rank))).collect();
        self.0.extend(new);
    }

    /// A paragraph for each job.
    pub fn describe(&self, detail: Detail) -> Vec<String> {
        let lines = self.lines(detail);
        self.jobs().values().map(|statuses| describe_job(statuses, &lines, detail)).collect()
    }

    pub fn view(&self, detail: Detail) -> Vec<JobView> {
        let lines = self.lines(detail);
        let job = |(id, statuses): (&str, Vec<&RankStatus>)| {
            let answer = statuses.iter().find_map(|it| it.answer.as_ref());
            let (program, size) = answer.map(|answer| (answer.program.clone(), answer.size)).unzip();
            JobView {
                id: id.into(),
                program,
                size,
                ranks: statuses.iter().map(|it| it.view(&lines, detail)).collect(),
            }
        };
        self.jobs().into_iter().map(job).collect()
    }

    /// Each job's ranks, in order.
    fn jobs(&self) -> BTreeMap<&str, Vec<&RankStatus>> {
        let mut jobs = BTreeMap::<_, Vec<_>>::new();
        self.0.iter().for_each(|status| jobs.entry(&*status.job).or_default().push(status));
        jobs.values_mut().for_each(|statuses| statuses.sort_by_key(|it| it.rank));
        jobs
    }

    fn lines(&self, detail: Detail) -> Lines {
        let calls = self.0.iter().flat_map(RankStatus::waits).flat_map(|wait| &wait.site);
        let stacks =
            self.0.iter().filter(|_| detail == Detail::Stacks).flat_map(RankStatus::stacks).flatten();
        Lines::find(calls.chain(self.0.iter().filter_map(RankStatus::place)).chain(stacks))
    }
}

impl RankStatus {
    fn waits(&self) -> &[Wait] {
        self.answer.as_ref().map_or(&[], |answer| &answer.dump.waits)
    }

    fn stacks(&self) -> impl Iterator<Item = &[Site]> {
        self.waits().iter().map(|wait| &wait.stack[..]).chain(self.stack.as_deref())
    }

    /// Where a rank that is in no call is in its program.
    fn place(&self) -> Option<&Site> {
        self.stack.as_ref()?.iter().find(|site| is_in_program(site))
    }

    fn state(&self) -> &'static str {
        match self.waits() {
            _ if self.answer.is_none() => "no_answer",
            [] if self.is_calling => "communicating",
            [] => "outside_mpi",
            waits if waits.iter().all(|wait| wait.polls) => "polling",
            _ => "waiting",
        }
    }

    fn view(&self, lines: &Lines, detail: Detail) -> RankView {
        let call = |wait: &Wait| CallView {
            name: wait.call.clone(),
            site: wait.site.as_ref().and_then(|site| lines.get(site)).map(String::from),
            seconds: (!wait.polls).then_some(wait.seconds),
            waits_for: wait.needs.iter().map(describe).collect(),
        };
        RankView {
            rank: self.rank,
            host: self.host.clone(),
            pid: self.pid,
            state: self.state(),
            calls: self.waits().iter().map(call).collect(),
            stacks: (detail == Detail::Stacks).then(|| self.stacks().map(|it| lines.stack(it)).collect()),
        }
    }
}

fn describe_job(statuses: &[&RankStatus], lines: &Lines, detail: Detail) -> String {
    let answers: Vec<_> = statuses.iter().flat_map(|it| &it.answer).collect();
    let dumps: Vec<_> = answers.iter().map(|answer| &answer.dump).collect();
    let size = answers.first().map_or(0, |answer| answer.size);
    let mut table = Table::of_waits(&dumps, size, lines, true);
    for (state, text) in [
        ("communicating", "running, and communicating"),
        ("outside_mpi", "outside MPI"),
        ("no_answer", "no answer: stopped, perhaps in a debugger"),
    ] {
        let place = |it: &&&RankStatus| it.place().and_then(|site| lines.frames(site).into_iter().next());
        let places = group(statuses.iter().filter(|it| it.state() == state), place);
        for (place, alike) in places.iter().take(MOST_CALLS) {
            let text = place.as_ref().map_or(text.into(), |place| format!("{text}, in {place}"));
            table.add(alike.iter().map(|it| it.rank), text);
        }
        let rest = places.iter().skip(MOST_CALLS).flat_map(|(_, alike)| alike);
        table.add(rest.map(|it| it.rank), format!("{text}, elsewhere"));
    }
    let unseen = (0..size).filter(|rank| statuses.binary_search_by_key(rank, |it| it.rank).is_err());
    let why = if detail == Detail::Calls { "" } else { ", or on a host that FERRY_SSH does not reach" };
    table.add(unseen, format!("not seen: ended{why}"));
    let title = answers.first().map_or("A job".into(), |it| format!("{}, a job of {size}", it.program));
    let mut text = format!("{title}:\n{}", table.text());
    if detail != Detail::Calls {
        text += &processes(statuses);
    }
    if detail == Detail::Stacks {
        text += &stacks(statuses, lines);
    }
    text
}

fn processes(statuses: &[&RankStatus]) -> String {
    let hosts = group(statuses, |it| &it.host);
    let mut text = format!("\n  Its id is {}. Its processes, in order of rank:\n", statuses[0].job);
    for (host, own) in hosts.iter().take(MOST_HOSTS) {
        let pids: Vec<_> = own.iter().map(|it| it.pid.map_or("?".into(), |pid| pid.to_string())).collect();
        text += &format!("    {} on {host}: {}\n", ranks(own.iter().map(|it| it.rank)), pids.join(" "));
    }
    if hosts.len() > MOST_HOSTS {
        text += &format!("    and those of {} more hosts, which --json lists\n", hosts.len() - MOST_HOSTS);
    }
    text
}

fn stacks(statuses: &[&RankStatus], lines: &Lines) -> String {
    let all = statuses.iter().flat_map(|it| it.stacks().map(|stack| (it.rank, lines.stack(stack))));
    let mut text = String::new();
    for (rows, alike) in group(all, |(_, rows)| rows.clone()) {
        text += &format!("\n  {}:\n", ranks(alike.iter().map(|(rank, _)| *rank)));
        text.extend(rows.iter().map(|row| format!("    {row}\n")));
    }
    let missing: Vec<_> =
        statuses.iter().filter(|it| it.stacks().next().is_none()).map(|it| it.rank).collect();
    if !missing.is_empty() {
        let why = "a debugger is attached, or the system forbids ptrace (kernel.yama.ptrace_scope)";
        text += &format!("\n  {}: no stack, since {why}\n", ranks(missing));
    }
    text
}
