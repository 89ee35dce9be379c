//! What a process and each of its communicators keep for collectives.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

use ferry_collective::{Choices, Placement};
use ferry_settings::{Settings, table};

use super::area::Areas;
use super::sequence::{Queue, Sequence};

/// A process's choice of algorithms, and its shared areas.
pub(crate) struct Policy {
    pub(super) choices: Choices,
    pub areas: Areas,
}

/// A communicator's state, which is small until it runs collectives often.
#[derive(Default)]
pub(crate) struct Collectives {
    /// How many non-blocking and persistent collectives it has had.
    pub(super) started: AtomicU32,
    pub(super) initialised: AtomicU32,
    pub placement: OnceLock<Arc<Placement>>,
    pub(super) blocking: Sequence,
    pub(super) non_blocking: OnceLock<Box<Queue>>,
}

impl Policy {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let (algorithms, origin) = settings.get(&table::ALGORITHMS, None);
        let choices = algorithms.text().unwrap_or_default().parse::<Choices>();
        let mut choices = choices.map_err(|error| format!("{origin}: {error}"))?;
        choices.reproducible = settings.value(&table::REPRODUCIBLE).is_on();
        Ok(Self { choices, areas: Areas::default() })
    }
}
