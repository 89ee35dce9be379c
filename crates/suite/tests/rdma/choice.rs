//! What carries a job between two hosts when nothing is set. The second host is a network namespace, which sees
//! the same RDMA devices and has an Ethernet cable of its own to the first.

use std::sync::Once;

use ferry_suite::Job;

use crate::lab::{Rails, run};

const PAYLOAD: u64 = 6 << 20;

/// `prepare` runs on the second host, in a mount namespace of its own.
pub fn two_hosts(job: Job, hosts: &str, prepare: &str) -> Job {
    static CABLE: Once = Once::new();
    CABLE.call_once(|| {
        // An earlier run in this guest may have made it.
        run("test ! -e /run/netns/second || exit 0
             ip netns add second
             ip link add cable up type veth peer name cable netns second
             ip address add 10.88.0.1/24 dev cable
             ip -n second address add 10.88.0.2/24 dev cable
             ip -n second link set cable up
             ip -n second link set lo up");
    });
    let ssh = format!("nsenter --net=/run/netns/second unshare --mount sh -ec '{prepare}; exec \"$@\"'");
    job.flags(["--host", hosts]).set("ssh", ssh)
}

fn across_two_hosts(prepare: &str) -> Job {
    two_hosts(Job::new("rdma/traffic").args(["large"]), "localhost,second", prepare)
}

#[test]
fn rdma_is_used_without_asking() {
    let rails = Rails::take();
    let carried = rails.carried(|| drop(across_two_hosts("true").passes().is_quiet()));
    assert!(carried.iter().all(|bytes| *bytes > PAYLOAD / 6), "{carried:?}");
}

#[test]
fn a_host_with_no_device_is_reached_by_tcp() {
    let rails = Rails::take();
    let job = across_two_hosts("mount -t tmpfs none /sys/class/infiniband");
    let carried = rails.carried(|| drop(job.passes().is_quiet()));
    assert!(carried.iter().all(|bytes| *bytes < PAYLOAD / 100), "{carried:?}");
}

#[test]
fn unusable_devices_are_reported_once_a_host() {
    let rails = Rails::take();
    rails.unplug(0);
    rails.unplug(1);
    let outcome =
        across_two_hosts("true").passes().complains(&["going on without verbs", "rxe1:1 is down", "cable"]);
    assert_eq!(outcome.stderr.lines().count(), 2, "{outcome}");
}
