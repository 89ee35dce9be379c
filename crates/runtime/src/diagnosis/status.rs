//! Both ends of `ferry status`.
//!
//! Each rank listens on an abstract socket, and its helper thread answers whoever of the same user connects.
//! The caller says nothing, so it cannot hold the rank up.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use ferry_bootstrap::{Bootstrap, WIRE_VERSION, frame};
use ferry_protocol::PeerId;
use ferry_transport::is_same_user;
use serde::{Deserialize, Serialize};

use super::dump::StateDump;
use super::table::Table;
use crate::site::Lines;

const ANSWER_PATIENCE: Duration = Duration::from_secs(2);
/// Between the two looks that show whether a rank is calling MPI.
const WATCHED_FOR: Duration = Duration::from_millis(200);
const AT_ONCE: usize = 256;
const RETRY: Duration = Duration::from_millis(10);

/// What was seen of the user's ranks.
#[derive(Default, Serialize, Deserialize)]
pub struct Survey(Vec<RankStatus>);

/// The socket on which a rank answers. A rank that cannot listen runs on unseen.
pub(super) struct StatusServer(Option<UnixListener>);

#[derive(Serialize, Deserialize)]
struct RankStatus {
    job: String,
    rank: PeerId,
    /// `None` if it gave no answer.
    answer: Option<Answer>,
    is_calling: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    program: String,
    size: u32,
    /// Changes when the application looks for work.
    looks: u32,
    /// The job's other hosts. Only a host's first rank lists them.
    hosts: BTreeSet<String>,
    dump: StateDump,
}

impl Survey {
    /// Looks at this host's ranks.
    pub fn take() -> io::Result<Self> {
        let (sockets, prefix) = (std::fs::read("/proc/net/unix")?, format!(" @{}", prefix()));
        let sockets = String::from_utf8_lossy(&sockets);
        let names = sockets.lines().filter_map(|line| line.split_once(&prefix)?.1.rsplit_once('-'));
        let ranks: BTreeSet<(&str, PeerId)> =
            names.filter_map(|(job, rank)| Some((job, rank.parse().ok()?))).collect();
        let mut statuses = Vec::new();
        for batch in Vec::from_iter(ranks).chunks(AT_ONCE) {
            let before = look(batch);
            std::thread::sleep(WATCHED_FOR);
            let answered: Vec<_> = before.iter().filter(|it| it.1.is_some()).map(|it| it.0).collect();
            let mut after: HashMap<_, _> = look(&answered).into_iter().collect();
            for ((job, rank), before) in before {
                let pulse = |it: &Option<Answer>| it.as_ref().map(|it| (it.looks, it.dump.packets));
                let answer = after.remove(&(job, rank)).flatten();
                statuses.push(RankStatus {
                    job: job.into(),
                    rank,
                    is_calling: pulse(&before) != pulse(&answer),
                    answer,
                });
            }
        }
        Ok(Self(statuses))
    }

    /// The other hosts on which these jobs have ranks.
    pub fn other_hosts(&self) -> BTreeSet<String> {
        self.0.iter().flat_map(|it| &it.answer).flat_map(|answer| answer.hosts.clone()).collect()
    }

    /// Takes in what another host saw of these jobs.
    pub fn add(&mut self, other: Survey) {
        let seen: BTreeSet<_> = self.0.iter().map(|it| (it.job.clone(), it.rank)).collect();
        let jobs: BTreeSet<_> = seen.iter().map(|(job, _)| job).collect();
        let is_wanted =
            |it: &RankStatus| jobs.contains(&it.job) && !seen.contains(&(it.job.clone(), it.rank));
        self.0.extend(other.0.into_iter().filter(is_wanted));
    }

    /// A paragraph for each job.
    pub fn describe(&self) -> Vec<String> {
        let mut jobs = BTreeMap::<_, Vec<_>>::new();
        self.0.iter().for_each(|status| jobs.entry(&status.job).or_default().push(status));
        jobs.values_mut().for_each(|statuses| statuses.sort_by_key(|it| it.rank));
        jobs.values().map(|statuses| describe_job(statuses)).collect()
    }
}

impl StatusServer {
    pub fn open(bootstrap: &dyn Bootstrap) -> Self {
        let listener =
            address(bootstrap.job_name(), bootstrap.rank()).and_then(|it| UnixListener::bind_addr(&it));
        Self(listener.and_then(|listener| listener.set_nonblocking(true).map(|()| listener)).ok())
    }

    /// A descriptor that is readable when someone asks.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_ref().map(AsFd::as_fd)
    }

    /// Answers one caller, if it is of the same user.
    pub fn serve(&self, answer: impl FnOnce() -> Answer) {
        let _stdio = ferry_bootstrap::stdio::reserve();
        match self.0.as_ref().map(UnixListener::accept) {
            Some(Ok((mut caller, _))) if is_same_user(&caller) => {
                let answer = frame::encode(&answer());
                let _ = caller.set_nonblocking(true).and_then(|()| caller.write_all(&answer));
            }
            // With no descriptor to spare, the caller stays in the queue and the socket stays readable.
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => std::thread::sleep(RETRY),
            _ => {}
        }
    }
}

impl Answer {
    pub fn new(dump: StateDump, size: u32, looks: u32, hosts: BTreeSet<String>) -> Self {
        let program = std::env::current_exe().unwrap_or_default();
        let program = program.file_name().unwrap_or_default().to_string_lossy().into();
        Self { program, size, looks, hosts, dump: StateDump { unreceived: Vec::new(), ..dump } }
    }
}

/// The start of each socket's name. It differs between wire versions, whose answers would be misread.
fn prefix() -> String {
    format!("ferry-status{WIRE_VERSION}-")
}

fn address(job: &str, rank: PeerId) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{}{job}-{rank}", prefix()))
}

/// Asks each rank once. Leaves out the ranks that have ended, and those of other users.
fn look<'a>(ranks: &[(&'a str, PeerId)]) -> Vec<((&'a str, PeerId), Option<Answer>)> {
    let call = |&(job, rank): &(&'a str, PeerId)| {
        let socket = address(job, rank).and_then(|address| UnixStream::connect_addr(&address));
        Some(((job, rank), socket.ok().filter(is_same_user)?))
    };
    let (calls, deadline): (Vec<_>, _) =
        (ranks.iter().filter_map(call).collect(), Instant::now() + ANSWER_PATIENCE);
    let hear = |mut socket: UnixStream| {
        socket.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now()).max(RETRY)))?;
        frame::read(&mut socket)
    };
    calls.into_iter().map(|(rank, socket)| (rank, hear(socket).ok())).collect()
}

fn describe_job(statuses: &[&RankStatus]) -> String {
    let answers: Vec<_> = statuses.iter().flat_map(|it| &it.answer).collect();
    let dumps: Vec<_> = answers.iter().map(|answer| &answer.dump).collect();
    let size = answers.first().map_or(0, |answer| answer.size);
    let lines = Lines::find(dumps.iter().flat_map(|it| &it.waits).filter_map(|wait| wait.site.as_ref()));
    let mut table = Table::of_waits(&dumps, size, &lines, true);
    let running = |is_calling: bool| {
        let runs = |it: &RankStatus| it.answer.as_ref().is_some_and(|answer| answer.dump.waits.is_empty());
        statuses.iter().filter(move |it| runs(it) && it.is_calling == is_calling).map(|it| it.rank)
    };
    table.add(running(true), "running, and communicating or polling".into());
    table.add(running(false), "outside MPI".into());
    let silent = statuses.iter().filter(|it| it.answer.is_none()).map(|it| it.rank);
    table.add(silent, "no answer: stopped, perhaps in a debugger".into());
    let unseen = (0..size).filter(|rank| statuses.binary_search_by_key(rank, |it| it.rank).is_err());
    table.add(unseen, "not seen: ended, or on a host that FERRY_SSH does not reach".into());
    let title = answers.first().map_or("A job".into(), |it| format!("{}, a job of {size}", it.program));
    format!("{title}:\n{}", table.text())
}
