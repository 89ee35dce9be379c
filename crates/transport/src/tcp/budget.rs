//! How many sockets a rank may hold, so that its program can still open files.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit};

use super::socket;

/// With fewer sockets, dials and callers could keep each other out.
const FEWEST: usize = 4;
/// What the program is left, however low the limit.
const LEAST_LEFT: usize = 8;
/// How long a count of the open descriptors is trusted.
const LIFETIME: Duration = Duration::from_secs(1);

pub struct Budget {
    /// Its part of the descriptors that the rest of the process leaves under the hard limit.
    sockets: usize,
    /// The same under the soft limit, which is raised when the sockets get there.
    under_soft_limit: usize,
    counted: Option<Duration>,
    is_unlimited: bool,
}

impl Budget {
    pub fn of_process() -> Self {
        Self { is_unlimited: false, ..Self::unlimited() }
    }

    /// For a link whose connections never close.
    pub fn unlimited() -> Self {
        Self { sockets: usize::MAX, under_soft_limit: usize::MAX, counted: None, is_unlimited: true }
    }

    pub fn sockets(&self) -> usize {
        self.sockets
    }

    /// How many sockets may be dialling at once. As many may be answering, and as many closing.
    pub fn share(&self) -> usize {
        (self.sockets / 8).max(1)
    }

    /// Call it before opening a socket. `held` is how many the link has.
    pub fn update(&mut self, held: usize, clock: Duration) {
        if !self.is_unlimited && self.counted.is_none_or(|then| clock - then > LIFETIME) {
            let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
            let [soft, hard] = [current, maximum].map(|limit| limit.map_or(usize::MAX, |it| it as usize));
            let others = open_descriptors(soft).saturating_sub(held);
            self.under_soft_limit = part_of(soft.saturating_sub(others));
            (self.sockets, self.counted) = (part_of(hard.saturating_sub(others)), Some(clock));
        }
        if held >= self.under_soft_limit {
            socket::raise_descriptor_limit();
            self.under_soft_limit = usize::MAX;
        }
    }

    /// Records that no descriptor was left beyond `held` sockets. Tells whether the link can do with so few.
    pub fn shrink_to(&mut self, held: usize, clock: Duration) -> bool {
        let is_enough = !self.is_unlimited && held >= FEWEST;
        if is_enough {
            (self.sockets, self.counted) = (part_of(held), Some(clock));
        }
        is_enough
    }
}

/// The sockets that fit in `room` descriptors, and leave the program a quarter.
fn part_of(room: usize) -> usize {
    let for_sockets = room.saturating_sub(room.div_ceil(4).max(LEAST_LEFT));
    // Callers that have named no peer take a share on top, and one more while the oldest is dropped.
    (for_sockets - for_sockets.div_ceil(9)).saturating_sub(1).max(FEWEST)
}

fn open_descriptors(soft_limit: usize) -> usize {
    let _stdio = ferry_bootstrap::stdio::reserve();
    match std::fs::read_dir("/proc/self/fd") {
        // One is the listing's own.
        Ok(listing) => listing.count().saturating_sub(1),
        Err(error) if socket::is_out_of_descriptors(&error) => soft_limit,
        Err(_) => 0,
    }
}
