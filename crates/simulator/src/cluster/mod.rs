//! Many ranks of the real progress core, each with its application and helper threads.
//!
//! The threads are coroutines, which run one at a time in a virtual time, so a seed fixes the whole run and an hour's
//! sleep costs nothing. A thread gives way only where it yields, sleeps or reads the clock.

mod coroutine;
mod link;
mod machine;
mod platform;
mod scheduler;

use std::sync::Arc;
use std::time::Duration;

use ferry_progress::{Progress, World};
use ferry_protocol::{Engine, Limits, PeerId, opening_credit};
use link::ClusterLink;
use machine::Machine;
pub use platform::Simulated;

use crate::Conditions;

/// One rank's progress core.
pub type Rank = Progress<Simulated>;

#[derive(Clone, Debug)]
pub struct Cluster {
    pub ranks: u32,
    pub ranks_a_host: u32,
    pub limits: Limits,
    pub budget: usize,
    /// The most that a packet takes between hosts.
    pub latency: Duration,
    /// Without timers only a wake-up ends a nap, so a lost one shows as [`Ending::Asleep`].
    pub has_timers: bool,
    pub time_limit: Duration,
}

/// How a job ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Every rank has been through `MPI_Finalize`'s steps.
    Finished,
    /// The waves proved a deadlock, with these ranks blocked outside `MPI_Finalize`.
    Deadlock(Vec<PeerId>),
    /// Every thread sleeps, and nothing will wake one.
    Asleep,
    TimedOut,
}

impl Default for Cluster {
    /// Two ranks on one host.
    fn default() -> Self {
        let Conditions { ranks, limits, budget, .. } = Conditions::default();
        let (latency, time_limit) = (Duration::from_micros(300), Duration::from_secs(120));
        Self { ranks, ranks_a_host: ranks, limits, budget, latency, has_timers: true, time_limit }
    }
}

impl Cluster {
    /// Runs the program on every rank, and then finalizes.
    pub fn run(&self, seed: u64, program: impl Fn(&Rank) + Send + Sync + 'static) -> Ending {
        let (machine, program) = (Machine::new(self.clone(), seed), Arc::new(program));
        for rank in 0..self.ranks {
            let (own, program) = (machine.clone(), program.clone());
            machine.lock().ranks[rank as usize].application_threads = 1;
            machine.spawn(move || run_rank(own, rank, &*program));
        }
        machine.run()
    }
}

fn run_rank(machine: Arc<Machine>, rank: PeerId, program: &dyn Fn(&Rank)) {
    let Cluster { ranks, budget, .. } = machine.cluster;
    let link = ClusterLink { rank, machine: machine.clone() };
    let mut engine = Engine::new(link, ranks, budget, opening_credit(budget, ranks as usize));
    engine.join_waves(rank, ranks);
    let progress = Progress::new(Simulated { rank, machine }, engine, rank, 1);
    progress.lock().world = World::Running;
    progress.start_helper().expect("a simulated thread starts");
    program(&progress);
    progress.flush_world(ranks, true);
    progress.close_world();
    progress.stop_helper();
}
