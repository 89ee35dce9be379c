//! How the ranks of a job find each other. This crate is internal to Ferry.
//!
//! [`connect`] joins whichever launcher started this process. [`proof`] lets two ends of any
//! connection show that they belong to one job. [`server`] is the launcher's side, and [`wire`] is what the two say.

pub mod buffers;
mod client;
mod exchange;
mod ferry;
mod foreign;
pub mod frame;
pub mod poll;
pub mod proof;
pub mod seal;
pub mod server;
mod singleton;
pub mod stdio;
pub mod sys;
pub mod threads;
pub mod wire;

use std::sync::atomic::{AtomicBool, Ordering};

use client::number_in;
pub use client::{Bootstrap, Error, Identity, RecordKeeper};
pub use foreign::is_foreign_variable;
pub use singleton::ferry_command;
pub use sys::exit_status;

/// The version that every handshake checks. Raise it with any change to what ranks or launchers say to each other:
/// packets, frames or shared memory.
pub const WIRE_VERSION: u16 = 7;

/// The job's secret.
pub type JobKey = [u8; 32];

/// Joins the job that this process was started in. With no launcher, or in the child of a
/// process that is already a rank, the job is this process alone.
pub fn connect() -> Result<Box<dyn Bootstrap>, Error> {
    static JOINED: AtomicBool = AtomicBool::new(false);
    if !is_launched() {
        foreign::check_really_alone()?;
        return alone();
    }
    if JOINED.swap(true, Ordering::Relaxed) {
        return Err(Error("this process has already joined its job".into()));
    }
    // Ferry's launcher withholds other launchers' invitations, so one that is here is the nearer.
    let rank: Option<Box<dyn Bootstrap>> = match foreign::is_invited() {
        true => foreign::Foreign::join()?.map(|rank| Box::new(rank) as _),
        false => ferry::Ferry::join()?.map(|rank| Box::new(rank) as _),
    };
    rank.map_or_else(alone, Ok)
}

/// Whether a launcher has invited this process, or one of its ancestors, into a job.
pub fn is_launched() -> bool {
    foreign::is_invited() || std::env::var_os(wire::AGENT_VARIABLE).is_some()
}

/// The size of the job that [`connect`] would join, as far as the launcher's variables tell.
pub fn expected_size() -> u32 {
    let variables: &[&str] = match foreign::is_invited() {
        true if foreign::is_pmi_ferrys() => &["OMPI_COMM_WORLD_SIZE"],
        true => &["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"],
        false => &["FERRY_SIZE"],
    };
    variables.iter().copied().find_map(number_in).filter(|_| is_launched()).unwrap_or(1)
}

/// A job of one, whatever the environment says.
pub fn alone() -> Result<Box<dyn Bootstrap>, Error> {
    Ok(Box::new(singleton::Singleton::new()?))
}
