//! The names of the transports.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Transport {
    Shm,
    Tcp,
    Verbs,
    Ofi,
}

impl Transport {
    pub const ALL: [Self; 4] = [Self::Shm, Self::Tcp, Self::Verbs, Self::Ofi];
    pub const NAMES: [&str; 4] = ["shm", "tcp", "verbs", "ofi"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
