//! One process's part in a job, from start-up to shut-down.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use ferry_bootstrap::{Bootstrap, proof};
use ferry_progress::{Progress, prepare_bias};
use ferry_protocol::{Engine, PeerId, opening_credit};
use ferry_settings::{Settings, Transport, table};
use ferry_transport::{Applicant, Host, Links, Register};

use crate::collective::Policy;
use crate::comm::Contexts;
use crate::diagnosis::{Diagnosis, threads};
use crate::dynamic::Ports;
use crate::recovery::{Recovery, start_detector};
use crate::report::Reporter;
use crate::{Error, ErrorClass, Process, Result};

/// The progress core on this process's real links, which it dereferences to. Cheap to clone.
#[derive(Clone)]
pub struct Runtime(Progress<Process>);

impl Deref for Runtime {
    type Target = Progress<Process>;

    #[inline(always)]
    fn deref(&self) -> &Progress<Process> {
        &self.0
    }
}

impl From<&Progress<Process>> for Runtime {
    fn from(progress: &Progress<Process>) -> Self {
        Self(progress.clone())
    }
}

impl Runtime {
    /// Joins the job that this process was started in. Every rank calls it, once.
    ///
    /// It fails only where there is no job to join. Anything later ends the whole job with its message, since
    /// the other ranks are by then waiting for this one.
    pub fn start() -> Result<Self> {
        Self::start_with(&BTreeMap::new())
    }

    /// Like [`start`](Self::start), with `FERRY_` variables that outrank the environment's.
    pub fn start_with(changes: &BTreeMap<String, String>) -> Result<Self> {
        let _stdio = ferry_bootstrap::stdio::reserve();
        let threads = threads::Before::start_up();
        prepare_bias();
        ferry_transport::register_for_barriers();
        let bootstrap =
            ferry_bootstrap::connect().map_err(|error| Error::new(ErrorClass::Other, error.to_string()))?;
        let settings =
            Settings::load_over(changes).unwrap_or_else(|error| bootstrap.abort(1, &error.to_string()));
        if bootstrap.rank() == 0 {
            settings.warnings().iter().for_each(|warning| eprintln!("ferry: {warning}"));
        }
        let collectives = Policy::new(&settings).unwrap_or_else(|error| bootstrap.abort(1, &error));
        let mut reporter =
            Reporter::new(&settings, &*bootstrap).unwrap_or_else(|error| bootstrap.abort(1, &error));
        let (host, mut engine) =
            open(&*bootstrap, &settings).unwrap_or_else(|error| bootstrap.abort(1, &error));
        engine.join_waves(bootstrap.rank(), bootstrap.size());
        reporter.learn_wishes(&*bootstrap);
        let cannot_watch =
            |error| bootstrap.abort(1, &format!("cannot watch the network: {error}; raise `ulimit -n`"));
        let (rank, ranks_a_processor) = (bootstrap.rank(), host.ranks_a_processor());
        let register = Register::new(&*bootstrap, host.peer(0));
        let tolerates_failures = bootstrap.identity().tolerates_failures;
        if rank == 0 && !tolerates_failures && settings.value(&table::FAULT_TOLERANCE).is_on() {
            eprintln!(
                "ferry: warning: a death will end this job, since its launcher detects none; use Ferry's mpiexec --with-ft ulfm"
            );
        }
        let process = Process {
            recovery: Recovery::new(register.name_of(rank), tolerates_failures),
            tolerates_failures,
            networks: engine.link().descriptors().unwrap_or_else(cannot_watch).into(),
            alarms: engine.link().alarms().unwrap_or_else(cannot_watch).into(),
            register: register.into(),
            ports: Ports::default(),
            idle_handlers: <_>::default(),
            directory: engine.link().directory().cloned(),
            collectives,
            diagnosis: Diagnosis::new(&settings, &*bootstrap, &mut engine, host.size()),
            reporter,
            strict: <_>::default(),
            host,
            uses_shm: uses_shm(&settings),
            contexts: Contexts::new(bootstrap.job_name(), bootstrap.rank()),
            settings,
            bootstrap,
        };
        let runtime = Self(Progress::new(process, engine, rank, ranks_a_processor));
        threads.discount_new_threads();
        runtime.start_helper_or_abort();
        if runtime.settings().value(&table::CRASH_STACK).is_on() {
            crate::site::crash::install(runtime.bootstrap());
        }
        runtime.start_reporting();
        if tolerates_failures && let Err(error) = start_detector(&runtime) {
            runtime.abort(1, &format!("cannot watch for failures: {error}"));
        }
        Ok(runtime)
    }

    /// Ends the whole job. The message should not name this rank.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        self.bootstrap().abort(code, message)
    }

    pub fn size(&self) -> u32 {
        self.bootstrap().size()
    }

    pub fn bootstrap(&self) -> &dyn Bootstrap {
        &*self.platform().bootstrap
    }

    pub fn settings(&self) -> &Settings {
        &self.platform().settings
    }

    /// Equal for peers that can share memory, and only for those.
    pub fn host_of(&self, peer: PeerId) -> u32 {
        let in_this_job =
            || self.platform().directory.as_ref().map_or(0, |directory| directory.host_of(peer));
        self.platform().register.host_of(peer).unwrap_or_else(in_this_job)
    }

    /// The host's segments and CMA, unless `FERRY_TRANSPORTS` leaves shared memory out.
    pub fn shared_memory(&self) -> Option<&Host> {
        self.platform().uses_shm.then(|| self.host())
    }

    /// Call it after changing shared memory that a peer on this host may await by [`until`](Progress::until).
    #[inline(always)]
    pub fn wake(&self, peer: PeerId) {
        self.host().local(peer).into_iter().for_each(|local| self.host().wake(local));
    }

    /// Every context in which an operation could still fail, in order and with repeats.
    pub fn contexts_in_use(&self) -> Vec<u64> {
        let mut contexts = self.contexts().all();
        let state = self.lock();
        contexts.extend(state.unreleased_entries().0);
        contexts.extend(state.engine.operations().map(|operation| operation.aim.context()));
        contexts.extend(state.engine.probed_contexts());
        drop(state);
        contexts.sort_unstable();
        contexts
    }

    #[inline(always)]
    pub(crate) fn host(&self) -> &Host {
        &self.platform().host
    }

    pub(crate) fn contexts(&self) -> &Contexts {
        &self.platform().contexts
    }
}

fn uses_shm(settings: &Settings) -> bool {
    settings.transports().is_none_or(|named| named.contains(&Transport::Shm))
}

fn open(bootstrap: &dyn Bootstrap, settings: &Settings) -> Result<(Arc<Host>, Engine<Links>), String> {
    bootstrap.local_launcher_pid().into_iter().for_each(ferry_transport::admit_descendants_of);
    // Only the job can work the name out, so no stranger can bind it first.
    let tag = proof::derive_number(&bootstrap.job_key(), b"host socket") as u32;
    let applicant = Applicant {
        name: &format!("ferry-host-{}-{tag:08x}", bootstrap.job_name()),
        password: *proof::derive(&bootstrap.job_key(), b"host memory").first_chunk().expect("32 bytes"),
        peer: bootstrap.rank(),
        job_size: bootstrap.size(),
        unexpected_budget: settings.unexpected_budget(),
        uses_shm: uses_shm(settings),
    };
    let host = Host::join(&applicant, || bootstrap.fence());
    let host = Arc::new(host.map_err(|error| format!("cannot set up this host's shared memory: {error}"))?);
    let links = Links::open(host.clone(), settings, bootstrap).map_err(|error| error.to_string())?;
    let least_budget =
        links.directory().map_or(host.least_unexpected_budget(), |all| all.least_unexpected_budget());
    let credit = opening_credit(least_budget, bootstrap.size() as usize);
    Ok((host, Engine::new(links, bootstrap.size(), settings.unexpected_budget(), credit)))
}
