//! Why a job failed, and its exit status.

use std::collections::{BTreeSet, HashMap};

use ferry_bootstrap::server::Phase;
use nix::sys::signal::Signal;

use crate::control::Exit;
use crate::ranges;

const MOST_CAUSES: usize = 8;
const MOST_HOSTS: usize = 4;

/// Collects a job's failures. The first gives the status. Ranks that fail alike share a line.
#[derive(Default)]
pub struct Outcome {
    status: Option<u8>,
    causes: Vec<Cause>,
    index: HashMap<String, usize>,
}

struct Cause {
    text: String,
    ranks: Vec<u32>,
    hosts: BTreeSet<String>,
}

impl Outcome {
    pub fn status(&self) -> u8 {
        self.status.unwrap_or(0)
    }

    /// Fails the job with no message.
    pub fn set_status(&mut self, status: u8) {
        self.status.get_or_insert(status);
    }

    /// Blames some ranks of one host, or with `None` the whole job.
    pub fn add(&mut self, status: u8, blamed: Option<(&[u32], &str)>, text: &str) {
        self.set_status(status);
        let index = *self.index.entry(text.into()).or_insert_with(|| {
            self.causes.push(Cause {
                text: text.trim_end().into(),
                ranks: Vec::new(),
                hosts: BTreeSet::new(),
            });
            self.causes.len() - 1
        });
        if let Some((ranks, host)) = blamed {
            self.causes[index].ranks.extend(ranks);
            self.causes[index].hosts.insert(host.into());
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.causes.iter().take(MOST_CAUSES).map(Cause::line).collect();
        if self.causes.len() > MOST_CAUSES {
            lines.push(format!("and {} more failures", self.causes.len() - MOST_CAUSES));
        }
        lines
    }
}

impl Cause {
    fn line(&self) -> String {
        if self.ranks.is_empty() {
            return self.text.clone();
        }
        let noun = if self.ranks.iter().all(|&rank| rank == self.ranks[0]) { "rank" } else { "ranks" };
        let ranks = ranges::describe(self.ranks.iter().map(|&rank| rank as usize));
        let mut hosts = self.hosts.iter().take(MOST_HOSTS).cloned().collect::<Vec<_>>().join(", ");
        if self.hosts.len() > MOST_HOSTS {
            hosts += &format!(" and {} more hosts", self.hosts.len() - MOST_HOSTS);
        }
        format!("{noun} {ranks} on {hosts}: {}", self.text)
    }
}

/// The job's status and the cause for a rank that ended this way, or `None` if all is well.
pub fn judge(exit: Exit, phase: Phase) -> Option<(u8, String)> {
    Some(match (exit, phase) {
        (Exit::Signal(number), _) => (128 + number as u8, format!("killed by {}", signal_name(number))),
        (Exit::Vanished, _) => {
            (1, "the MPI process ended without MPI_Finalize, while its wrapper ran on".into())
        }
        (Exit::Status(status), Phase::Running) => (
            status.max(1),
            format!("exited with status {status} without calling MPI_Finalize (or MPI_Session_finalize)"),
        ),
        (Exit::Status(0), _) => return None,
        (Exit::Status(status), Phase::BeforeInit) => {
            (status, format!("exited with status {status}, before MPI_Init"))
        }
        (Exit::Status(status), Phase::Finalized) => (status, format!("exited with status {status}")),
    })
}

pub fn signal_name(number: i32) -> String {
    match Signal::try_from(number) {
        Ok(signal) => format!("signal {number} ({signal})"),
        Err(_) => format!("signal {number}"),
    }
}
