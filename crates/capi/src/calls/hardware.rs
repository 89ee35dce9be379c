//! Which parts of the host this process is confined to.

use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::prelude::*;

const MACHINE: &str = "hwloc://Machine";

/// Each resource, under the name that programs know from other libraries, and the file of a processor's directory in
/// sysfs that lists the processors which share it.
const RESOURCES: [(&str, &str); 4] = [
    ("hwloc://Package", "topology/core_siblings_list"),
    ("hwloc://L3Cache", "cache/index3/shared_cpu_list"),
    ("hwloc://L2Cache", "cache/index2/shared_cpu_list"),
    ("hwloc://Core", "topology/thread_siblings_list"),
];

pub fn get_hw_resource_info() -> Result<Hints> {
    let mut hints = Hints::default();
    hints.set(MACHINE, "true");
    for (name, file) in RESOURCES {
        if let Some(instances) = instances(file) {
            hints.set(name, instances.windows(2).all(|pair| pair[0] == pair[1]).to_string());
        }
    }
    Ok(hints)
}

/// The lowest processor of the one instance of `resource` that holds all of this thread's, if there is one.
pub(crate) fn confining_instance(resource: &str) -> Option<u32> {
    if resource.eq_ignore_ascii_case(MACHINE) {
        return Some(0);
    }
    let instances = instances(RESOURCES.iter().find(|(name, _)| name.eq_ignore_ascii_case(resource))?.1)?;
    let only = instances.first().filter(|first| instances.iter().all(|other| other == *first))?;
    only.split([',', '-', '\n']).next()?.parse().ok()
}

/// From the largest to the smallest.
pub(crate) fn resources() -> impl Iterator<Item = &'static str> {
    [MACHINE].into_iter().chain(RESOURCES.map(|(name, _)| name))
}

/// The instance that each of this thread's processors belongs to, unless the host has no such resource.
fn instances(file: &str) -> Option<Vec<String>> {
    let allowed = sched_getaffinity(None).ok()?;
    let read = |cpu| {
        std::fs::read_to_string(Path::new(&format!("/sys/devices/system/cpu/cpu{cpu}")).join(file)).ok()
    };
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(read).collect()
}
