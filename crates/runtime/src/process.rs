//! This process as the progress core's platform, and the services that it holds.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ferry_bootstrap::Bootstrap;
use ferry_collective::Outline;
use ferry_progress::{BlockedWaits, Doubt, Platform, Progress, Supervisor, ThreadGate, Watched};
use ferry_protocol::News;
use ferry_settings::{Settings, table};
use ferry_transport::{Directory, Host, Links, Register, Sleeper, spawn_without_signals};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::collective::Policy;
use crate::comm::Contexts;
use crate::diagnosis::{Diagnosis, Verdict};
use crate::dynamic::{Ports, check_for_ended_peers, may_hear_from_other_job};
use crate::recovery::{self, Recovery};
use crate::report::Reporter;
use crate::site::Stack;
use crate::window::IdleHandlers;

pub(crate) type State = ferry_progress::State<Process>;
pub(crate) type Awaited<'a> = ferry_progress::Awaited<'a, Outline>;
pub(crate) type Subject = ferry_progress::Subject<Outline>;

/// Each service owns its state, and is given the runtime when it needs to send or to wait.
pub struct Process {
    pub(crate) collectives: Policy,
    pub(crate) diagnosis: Diagnosis,
    pub(crate) reporter: Reporter,
    pub(crate) strict: crate::strict::State,
    /// What the networks make readable once they are armed.
    pub(crate) networks: Watchlist,
    pub(crate) alarms: Watchlist,
    /// The processes of other jobs.
    pub(crate) register: Arc<Register>,
    pub(crate) ports: Ports,
    pub(crate) directory: Option<Arc<Directory>>,
    pub(crate) host: Arc<Host>,
    /// Whether `FERRY_TRANSPORTS` allows shared memory.
    pub(crate) uses_shm: bool,
    pub(crate) contexts: Contexts,
    pub(crate) recovery: Recovery,
    pub(crate) tolerates_failures: bool,
    pub(crate) idle_handlers: IdleHandlers,
    pub(crate) settings: Settings,
    pub(crate) bootstrap: Box<dyn Bootstrap>,
}

/// Descriptors to sleep on. More are added when a rank first meets another job.
pub(crate) struct Watchlist(Mutex<Arc<[OwnedFd]>>);

impl Process {
    /// The names of the job's other hosts. Only a host's first rank gives any.
    fn other_hosts(&self) -> BTreeSet<String> {
        let Some(directory) = self.directory.as_ref().filter(|_| self.host.me() == 0) else {
            return BTreeSet::new();
        };
        let afar = (0..self.bootstrap.size()).filter(|peer| self.host.local(*peer).is_none());
        afar.map(|peer| directory.host_name(peer).to_string()).collect()
    }
}

impl Platform for Process {
    type Link = Links;
    type Doorbell = Host;
    type Gate = ThreadGate;
    type Thread = JoinHandle<()>;

    #[inline(always)]
    fn doorbell(&self) -> &Host {
        &self.host
    }

    #[inline]
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn yield_now(&self) {
        std::thread::yield_now();
    }

    fn sleep(&self, length: Duration) {
        std::thread::sleep(length);
    }

    /// A signal counts as a ring. Here the helper also answers `ferry status`, watches the budget and starts windows'
    /// handlers.
    fn watch(progress: &Progress<Self>, sleeper: Sleeper, watched: Watched, length: Duration) -> bool {
        let Process { host, diagnosis, alarms, networks, .. } = progress.platform();
        let others = match watched {
            Watched::Nothing => None,
            Watched::Alarms => Some(alarms.get()),
            Watched::Networks => Some(networks.get()),
        };
        let others = others.iter().flat_map(|others| others.iter().map(AsFd::as_fd));
        let status = diagnosis.status_descriptor().filter(|_| sleeper == Sleeper::Helper);
        let descriptors = [host.bell(sleeper)].into_iter().chain(status).chain(others);
        let mut polled: Vec<_> = descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout = Timespec::try_from(length).expect("a short nap");
        let woken = rustix::event::poll(&mut polled, Some(&timeout)) != Ok(0);
        if !polled[0].revents().is_empty() {
            host.silence(sleeper);
        }
        if status.is_some() && !polled[1].revents().is_empty() {
            let process = progress.platform();
            diagnosis.answer_status(progress, (&process.contexts, &process.collectives.areas), || {
                process.other_hosts()
            });
        }
        if sleeper == Sleeper::Helper {
            diagnosis.check_budget(progress);
            diagnosis.check_for_hang(progress);
        }
        if sleeper == Sleeper::Helper && host.take_handler_request() {
            progress.platform().idle_handlers.start_wanted();
        }
        woken
    }

    fn has_networks(&self) -> bool {
        !self.networks.get().is_empty()
    }

    fn has_nap_timer(&self) -> bool {
        self.settings.value(&table::NAP_TIMER).is_on() || self.has_networks()
    }

    fn spawn_helper(&self, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
        spawn_without_signals("ferry-helper", body)
    }

    fn join(&self, thread: JoinHandle<()>) {
        thread.join().expect("the helper does not panic");
    }

    fn fence(&self) {
        self.bootstrap.fence();
    }
}

impl Supervisor for Process {
    type Site = Stack;
    type Outline = Outline;

    fn capture_site(&self) -> Stack {
        Stack::capture()
    }

    fn hear(progress: &Progress<Self>, state: &mut State, news: News) {
        recovery::hear(&progress.into(), state, news);
    }

    fn long_wait_began(progress: &Progress<Self>, idle: Duration) {
        progress.platform().reporter.begin_wait(idle, || progress.lock().engine.is_transferring());
    }

    fn long_wait_ended(&self, idle: Duration) {
        self.reporter.end_wait(idle);
    }

    fn still_waiting(progress: &Progress<Self>, state: &mut State, subject: Subject, is_suspect: bool) {
        if is_suspect {
            check_for_ended_peers(&progress.into(), state, subject);
        }
    }

    fn detects_deadlocks(&self) -> bool {
        self.diagnosis.is_on()
    }

    fn doubt(&self, waits: &BlockedWaits<Self>) -> Option<Doubt> {
        self.diagnosis.threads.doubt(&waits.iter().map(|wait| wait.site.thread()).collect::<Vec<_>>())
    }

    fn awaits_other_job(progress: &Progress<Self>, state: &State) -> bool {
        may_hear_from_other_job(&progress.into(), state)
    }

    fn dump_state(progress: &Progress<Self>) -> Vec<u8> {
        let Process { diagnosis, contexts, collectives, .. } = progress.platform();
        diagnosis.dump_state(progress, (contexts, &collectives.areas))
    }

    fn deadlocked(progress: &Progress<Self>, dumps: &[u8]) -> bool {
        match progress.platform().diagnosis.judge(progress, dumps) {
            Verdict::Rescued | Verdict::Unproven => false,
            Verdict::LeftWaiting => true,
            Verdict::Abort(report) => progress.platform().bootstrap.abort(1, &report),
        }
    }
}

impl From<Vec<OwnedFd>> for Watchlist {
    fn from(descriptors: Vec<OwnedFd>) -> Self {
        Self(Mutex::new(descriptors.into()))
    }
}

impl Watchlist {
    pub fn replace(&self, descriptors: Vec<OwnedFd>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = descriptors.into();
    }

    fn get(&self) -> Arc<[OwnedFd]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
