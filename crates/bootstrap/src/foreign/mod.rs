//! A rank under another launcher: Slurm's `srun`, MPICH's Hydra, Open MPI's.

mod ancestry;
mod client;
mod key;
mod pmi;
mod pmix;
mod pmix_abi;

use std::ffi::OsStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use self::client::{PmiClient, RankInfo, is_set, short_name};
pub(crate) use self::pmi::is_ferrys as is_pmi_ferrys;
use crate::client::{Bootstrap, Error, Identity, announce, never_put, number_in};
use crate::{proof, sys};

/// How long a launcher gets to pass on the abort message, and then to act on an abort.
const ABORT_DELAY: Duration = Duration::from_millis(100);

pub struct Foreign {
    identity: Identity,
    client: Box<dyn PmiClient>,
    finalized: AtomicBool,
}

/// Whether a variable is one by which another launcher invites a process into its job.
pub fn is_foreign_variable(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.starts_with(b"PMI_") || name.starts_with(b"PMIX_") || name.starts_with(b"OMPI_COMM_WORLD_")
}

pub fn is_invited() -> bool {
    pmi::is_invited() || pmix::is_invited()
}

/// Refuses to be a job of one where a launcher has started several processes and told them nothing.
pub fn check_really_alone() -> Result<(), Error> {
    // A rank of Ferry's launcher may drop the FERRY_ variables to start a job of one.
    if pmi::is_ferrys() {
        return Ok(());
    }
    let several = |variable| number_in(variable).filter(|&count| count > 1);
    if let Some(tasks) = several("SLURM_STEP_NUM_TASKS") {
        return Err(Error(format!(
            "srun started {tasks} tasks with no way for them to find each other. Use srun --mpi=pmi2"
        )));
    }
    // In this mode Hydra does not say how many it started.
    if is_set("PMI_PORT") && is_set("PMI_ID") {
        let fix = "Leave out -pmi-port, or use Ferry's mpiexec";
        return Err(Error(format!("the launcher offers PMI on a port, and Ferry needs PMI_FD. {fix}")));
    }
    // The launcher in `ferry-mpi` sets both of these, and no `PMI_FD`.
    let open_mpi = several("OMPI_COMM_WORLD_SIZE").filter(|_| !is_set("MPI_LOCALRANKID"));
    match several("PMI_SIZE").or(open_mpi) {
        Some(count) => Err(Error(format!(
            "the launcher started {count} ranks, but offers this one neither PMI nor PMIx. Use Ferry's mpiexec"
        ))),
        None => Ok(()),
    }
}

impl Foreign {
    /// `None` when an ancestor of this process is already the rank.
    pub fn join() -> Result<Option<Self>, Error> {
        if !ancestry::become_rank(pmi::server_pid()) {
            return Ok(None);
        }
        let (client, info) = if pmi::is_invited() { pmi::join() } else { pmix::join() }?;
        let key = key::share(&*client, &info)?;
        let RankInfo { rank, size, app_number, universe_size, launcher_pid } = info;
        let name = proof::job_name(&key);
        let identity = Identity {
            rank,
            size,
            app_number,
            universe_size,
            key,
            name,
            launcher_pid,
            parent: None,
            tolerates_failures: false,
        };
        Ok(Some(Self { identity, client, finalized: AtomicBool::new(false) }))
    }

    fn call<T>(&self, request: impl FnOnce(&dyn PmiClient) -> Result<T, Error>) -> T {
        if self.finalized.load(Ordering::Relaxed) {
            self.abort(1, "this launcher cannot start MPI again once it has ended. Use Ferry's mpiexec");
        }
        request(&*self.client).unwrap_or_else(|error| self.abort(1, &error.0))
    }
}

impl Bootstrap for Foreign {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn put(&self, key: &str, value: &[u8]) {
        self.call(|client| client.put(&short_name(key), value));
    }

    fn fence(&self) {
        self.call(|client| client.fence());
    }

    fn get(&self, key: &str, owner: u32) -> Vec<u8> {
        self.call(|client| client.get(&short_name(key), owner)?.ok_or_else(|| Error(never_put(key))))
    }

    fn finalize(&self) {
        if !self.finalized.swap(true, Ordering::Relaxed) {
            self.client.finalize().unwrap_or_else(|error| self.abort(1, &error.0));
        }
    }

    fn abort(&self, code: i32, message: &str) -> ! {
        sys::flush_streams();
        announce(self.rank(), message);
        if !self.finalized.load(Ordering::Relaxed) {
            std::thread::sleep(ABORT_DELAY);
            self.client.abort(sys::exit_status(code));
            std::thread::sleep(ABORT_DELAY);
        }
        sys::exit(code)
    }
}
