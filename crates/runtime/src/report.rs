//! Reads this rank's counters, and gathers the job's report where `FERRY_REPORT` asks for one.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ferry_bootstrap::Bootstrap;
use ferry_datatype::Region;
use ferry_report::{Findings, Report, Unexpected, Waiting};
use ferry_settings::{Settings, Transport, table};
use rustix::fs::Access;

use crate::{Channel, Group, Mode, Runtime};

/// Odd, like all of the library's own, and too small to be derived for a communicator.
const CONTEXT: u64 = 7;

/// Rank 0 says here whether it wants a report, so that ranks whose settings differ still agree.
const WANTED_KEY: &str = "report";

/// What stands for the rails to the processes of other jobs.
const OTHER_JOBS: &str = "other jobs";

pub(crate) struct Reporter {
    /// Only rank 0 has one.
    destination: Option<Destination>,
    is_wanted: bool,
    began: Instant,
    waited_nanos: AtomicU64,
}

enum Destination {
    Terminal,
    File(PathBuf),
}

/// What the library's own wait in `finalize`, and the report's own messages, must not add to.
pub(crate) struct Closing {
    seconds: f64,
    unexpected: Unexpected,
    waiting: Waiting,
}

impl Reporter {
    /// Call it before the job's first fence. A file that cannot be written is refused now, not after the run.
    pub fn new(settings: &Settings, bootstrap: &dyn Bootstrap) -> Result<Self, String> {
        let (value, origin) = settings.get(&table::REPORT, None);
        let destination = match value.text() {
            _ if bootstrap.rank() != 0 => None,
            Some(path) => Some(Destination::File(writable(&own_path(Path::new(path), bootstrap)).map_err(|error| {
                format!(
                    "{origin} is {path:?}, which cannot be written: {error}; name a file in a folder of yours"
                )
            })?)),
            None => value.is_on().then_some(Destination::Terminal),
        };
        if bootstrap.rank() == 0 {
            bootstrap.put(WANTED_KEY, &[destination.is_some().into()]);
        }
        Ok(Self { destination, is_wanted: false, began: Instant::now(), waited_nanos: 0.into() })
    }

    /// Whether rank 0 wants a report. Call it after the job's first fence.
    pub fn learn_decision(&mut self, bootstrap: &dyn Bootstrap) -> bool {
        self.is_wanted = bootstrap.get(WANTED_KEY, 0) == [1];
        self.is_wanted
    }

    /// For a job that has used only sessions, whose ranks never meet at the end.
    pub fn excuse(&self) {
        if self.destination.is_some() {
            let text =
                "ferry: there is no report, because the program did not call MPI_Init and MPI_Finalize\n";
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }

    pub fn note_wait(&self, length: Duration) {
        self.waited_nanos.fetch_add(length.as_nanos() as u64, Relaxed);
    }
}

impl Runtime {
    /// Counts messages from now on, as a job with a report does from its start.
    pub fn start_counting(&self) {
        self.lock().engine.start_counting();
    }

    /// This rank's figures so far.
    pub fn counters(&self) -> Report {
        self.counters_since(&self.closing_figures())
    }

    /// The bytes of the budget that unexpected messages hold now.
    pub fn unexpected_bytes(&self) -> usize {
        self.lock().engine.unexpected_bytes()
    }

    pub(crate) fn closing_figures(&self) -> Closing {
        let state = self.lock();
        let unexpected = Unexpected {
            peak_bytes: state.engine.peak_unexpected_bytes() as u64,
            peak_rank: self.rank(),
            budget_bytes: state.engine.budget() as u64,
            budget_stalls: state.engine.counters().budget_stalls,
        };
        let Reporter { began, waited_nanos, .. } = &self.platform().reporter;
        let waiting =
            Waiting::of_rank(self.rank(), Duration::from_nanos(waited_nanos.load(Relaxed)).as_secs_f64());
        Closing { seconds: began.elapsed().as_secs_f64(), unexpected, waiting }
    }

    /// Every rank calls it after the last fence of the program, when all that it sent has left.
    pub(crate) fn report_traffic(&self, closing: &Closing) {
        if !self.platform().reporter.is_wanted {
            return;
        }
        let findings = self.gather(Findings {
            report: self.counters_since(closing),
            is_crowded: self.is_crowded(),
            is_strict: self.platform().diagnosis.strict,
        });
        if let Some(destination) = &self.platform().reporter.destination {
            destination.take(findings);
        }
        // Without it, a rank could close a link that still holds its part.
        self.bootstrap().fence();
    }

    fn counters_since(&self, closing: &Closing) -> Report {
        let mut report = Report {
            hosts: vec![rustix::system::uname().nodename().to_string_lossy().into()],
            seconds: closing.seconds,
            unexpected: closing.unexpected,
            waiting: closing.waiting,
            ..Report::new(self.size())
        };
        let mut state = self.lock();
        report.add_sizes(state.engine.counters());
        let (links, peers) = state.engine.peer_counters();
        for (peer, counters) in peers {
            // Their links may be gone by now.
            if self.is_foreign(peer) {
                report.add_peer((self.rank(), peer), counters, Transport::Tcp.name(), |_| OTHER_JOBS.into());
                continue;
            }
            let transport = links.transport(peer).map_or(ferry_report::SELF, Transport::name);
            let rows = report.traffic.len();
            report.add_peer((self.rank(), peer), counters, transport, |rail| links.rail_name(peer, rail));
            report.rdma |= report.traffic.len() > rows && links.is_rdma(peer);
        }
        report.tidy();
        report
    }

    /// Merges up a binomial tree, so that no rank needs more than a few connections. Rank 0 gets the whole.
    fn gather(&self, mut findings: Findings) -> Findings {
        let (rank, everyone) = (self.rank(), Group::first(self.size()));
        let channel = Channel::new(self, CONTEXT, rank, &everyone);
        let children = (0..rank.trailing_zeros()).map_while(|bit| rank.checked_add(1 << bit));
        for child in children.take_while(|child| *child < self.size()) {
            // A rank that has failed is left out.
            let Ok(bytes) = channel.receive_bytes(child, None) else { continue };
            findings.merge(Findings::decode(&bytes).expect("all ranks have one wire version"));
        }
        if rank > 0 {
            let mut bytes = findings.encode();
            // SAFETY: the send blocks, so the vector outlives it.
            let letter = unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) };
            let _ = channel.send(letter, rank & (rank - 1), 0, Mode::Standard);
        }
        findings
    }
}

impl Destination {
    fn take(&self, mut findings: Findings) {
        findings.report.command = std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
        let message = match self {
            Self::Terminal => findings.to_table(),
            Self::File(path) => {
                let is_json = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
                match std::fs::write(path, if is_json { findings.to_json() } else { findings.to_page() }) {
                    Ok(()) => format!("ferry: the report is in {}\n", path.display()),
                    Err(error) => {
                        format!("ferry: cannot write {}: {error}\n{}", path.display(), findings.to_table())
                    }
                }
            }
        };
        // The program's own last lines come first.
        ferry_bootstrap::sys::flush_streams();
        let _ = io::stderr().write_all(message.as_bytes());
    }
}

/// A spawned job inherits its parent's settings, and must not replace its report.
fn own_path(path: &Path, bootstrap: &dyn Bootstrap) -> PathBuf {
    match (bootstrap.identity().parent, path.extension()) {
        (Some(_), Some(ending)) => {
            path.with_extension(format!("{}.{}", bootstrap.job_name(), ending.display()))
        }
        _ => path.into(),
    }
}

/// The path in full, since the program may change its directory.
fn writable(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let existing = if path.exists() { &path } else { path.parent().unwrap_or(&path) };
    rustix::fs::access(existing, Access::WRITE_OK)?;
    Ok(path)
}
