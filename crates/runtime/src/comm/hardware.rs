//! Splits by the hardware that ranks are confined to.

use ferry_transport::{Level, Topology};

use super::communicator::Comm;
use crate::Result;

/// Which ranks go together in [`Comm::split_by`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SplitType<'a> {
    /// This rank is left out.
    Undefined,
    /// Those that can share memory.
    SharedMemory,
    /// Those of one job.
    Job,
    /// Each rank alone.
    Process,
    /// Those that are confined to one instance of the resource with this name.
    Resource(&'a str),
    /// Those that are confined to one unit of this level, or to one host. Any other rank is alone.
    Unit(Option<Level>),
    /// Those that are confined to one instance of the largest resource that divides the ranks.
    Unguided,
}

/// From the largest to the smallest, under the names that programs know from other libraries. `None` is the host.
const RESOURCES: [(&str, Option<Level>); 6] = [
    ("hwloc://Machine", None),
    ("hwloc://Package", Some(Level::Package)),
    ("hwloc://NUMANode", Some(Level::Numa)),
    ("hwloc://L3Cache", Some(Level::L3)),
    ("hwloc://L2Cache", Some(Level::L2)),
    ("hwloc://Core", Some(Level::Core)),
];

/// The resources that this host has, each with whether the calling thread is confined to one instance of it.
pub fn hardware_resources() -> Vec<(&'static str, bool)> {
    let allowed = Topology::allowed();
    let present = RESOURCES.into_iter().filter(|(_, level)| level.is_none_or(|level| allowed.has(level)));
    present.map(|(name, level)| (name, confining_unit(&allowed, level).is_some())).collect()
}

impl Comm {
    /// Like [`split`](Self::split), with a colour that stands for some hardware. An unguided split also gives the
    /// name of the resource that it chose.
    pub fn split_by(&self, kind: SplitType<'_>, key: i32) -> Result<(Option<Self>, Option<&'static str>)> {
        let runtime = self.runtime();
        let name_of = |peer| runtime.platform().register.name_of(peer);
        let (alone, host) = (name_of(runtime.rank()), name_of(runtime.host_of(runtime.rank())));
        let allowed = matches!(kind, SplitType::Resource(_) | SplitType::Unit(_) | SplitType::Unguided)
            .then(Topology::allowed);
        let instance = |level| Some(host ^ (confining_unit(allowed.as_ref()?, level)? as u64) << 32);

        // Ranks that pass MPI_UNDEFINED take part too, so every kind makes the same collective calls.
        let colours = RESOURCES.map(|(_, level)| instance(level).filter(|_| kind == SplitType::Unguided));
        let chosen = self.first_dividing(&colours)?.filter(|at| colours[*at].is_some());
        let colour = match kind {
            SplitType::Undefined => None,
            SplitType::SharedMemory if runtime.shared_memory().is_some() => Some(host),
            SplitType::SharedMemory | SplitType::Process => Some(alone),
            SplitType::Job => Some(name_of(0)),
            SplitType::Resource(wanted) => {
                let resource = RESOURCES.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
                resource.and_then(|(_, level)| instance(*level))
            }
            SplitType::Unit(level) => instance(level).or(Some(!alone)),
            SplitType::Unguided => chosen.and_then(|at| colours[at]),
        };
        Ok((self.split(colour, key)?, chosen.map(|at| RESOURCES[at].0)))
    }

    /// The place of the first of this rank's colours that some other rank does not share. Collective.
    fn first_dividing(&self, colours: &[Option<u64>]) -> Result<Option<usize>> {
        let own: Vec<_> = colours.iter().map(|colour| colour.unwrap_or(u64::MAX).to_le_bytes()).collect();
        let all = self.allgather_bytes(own.as_flattened())?;
        let divides = |at: &usize| all.as_chunks().0.chunks(own.len()).any(|theirs| theirs[*at] != own[*at]);
        Ok((0..own.len()).find(divides))
    }
}

fn confining_unit(allowed: &Topology, level: Option<Level>) -> Option<usize> {
    level.map_or(Some(0), |level| allowed.confining_unit(level))
}
