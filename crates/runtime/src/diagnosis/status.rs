//! Both ends of `ferry status`.
//!
//! Each rank listens on an abstract socket, and its helper thread answers whoever of the same user connects.
//! The caller says nothing, so it cannot hold the rank up.

use std::collections::{BTreeSet, HashMap};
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
use super::survey::{RankStatus, Survey};

const ANSWER_PATIENCE: Duration = Duration::from_secs(2);
/// Between the two looks that show whether a rank is calling MPI.
pub(super) const WATCHED_FOR: Duration = Duration::from_millis(200);
const AT_ONCE: usize = 256;
const RETRY: Duration = Duration::from_millis(10);

/// A job's id, and a rank.
type Name<'a> = (&'a str, PeerId);

/// The socket on which a rank answers. A rank that cannot listen runs on unseen.
pub(super) struct StatusServer(Option<UnixListener>);

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub program: String,
    pub size: u32,
    /// Changes when the application looks for work.
    looks: u32,
    /// The job's other hosts. Only a host's first rank lists them.
    pub hosts: BTreeSet<String>,
    pub dump: StateDump,
}

impl Survey {
    /// Looks at this host's ranks of the jobs whose ids are wanted.
    pub fn take(is_wanted: impl Fn(&str) -> bool) -> io::Result<Self> {
        let (sockets, prefix) = (std::fs::read("/proc/net/unix")?, format!(" @{}", prefix()));
        let sockets = String::from_utf8_lossy(&sockets);
        let names = sockets.lines().filter_map(|line| line.split_once(&prefix)?.1.rsplit_once('-'));
        let ranks: BTreeSet<(&str, PeerId)> = names
            .filter(|(job, _)| is_wanted(job))
            .filter_map(|(job, rank)| Some((job, rank.parse().ok()?)))
            .collect();
        let (mut statuses, host) =
            (Vec::new(), rustix::system::uname().nodename().to_string_lossy().into_owned());
        for batch in Vec::from_iter(ranks).chunks(AT_ONCE) {
            let before = look(batch);
            std::thread::sleep(WATCHED_FOR);
            let answered: Vec<_> = before.iter().filter(|it| it.2.is_some()).map(|it| it.0).collect();
            let mut after: HashMap<_, _> = look(&answered).into_iter().map(|it| (it.0, it.2)).collect();
            for ((job, rank), pid, before) in before {
                let pulse = |it: &Answer| (it.looks, it.dump.packets);
                let after = after.remove(&(job, rank)).flatten();
                let is_calling =
                    before.as_ref().zip(after.as_ref()).is_some_and(|(one, two)| pulse(one) != pulse(two));
                let (job, host, answer) = (job.into(), host.clone(), after.or(before));
                statuses.push(RankStatus { job, rank, host, pid, answer, is_calling, stack: None });
            }
        }
        Ok(Self(statuses))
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

/// Asks each rank once, and gives its process and answer. Leaves out the ranks that have ended, and those of other users.
fn look<'a>(ranks: &[Name<'a>]) -> Vec<(Name<'a>, Option<u32>, Option<Answer>)> {
    let call = |&(job, rank): &Name<'a>| {
        let socket = address(job, rank).and_then(|address| UnixStream::connect_addr(&address));
        Some(((job, rank), socket.ok().filter(is_same_user)?))
    };
    let (calls, deadline): (Vec<_>, _) =
        (ranks.iter().filter_map(call).collect(), Instant::now() + ANSWER_PATIENCE);
    let hear = |mut socket: UnixStream| {
        socket.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now()).max(RETRY)))?;
        frame::read(&mut socket)
    };
    calls
        .into_iter()
        .map(|(rank, socket)| (rank, ferry_bootstrap::sys::peer_pid(socket.as_fd()), hear(socket).ok()))
        .collect()
}
