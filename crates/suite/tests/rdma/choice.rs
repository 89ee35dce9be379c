//! What carries a job between two hosts when nothing is set. The second host is a network namespace, which sees
//! the same RDMA devices and has an Ethernet cable of its own to the first.

use std::sync::Once;

use ferry_suite::{Job, Outcome};

use crate::lab::{Rails, run, share_rails};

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

#[track_caller]
fn warns_once(job: &Job, phrases: &[&str]) -> Outcome {
    let outcome = job.passes().complains(phrases);
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    outcome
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
    let carried = rails.carried(|| drop(warns_once(&job, &["use TCP", "rank 1 has no RDMA adapter"])));
    assert!(carried.iter().all(|bytes| *bytes < PAYLOAD / 100), "{carried:?}");
}

#[test]
fn unusable_devices_are_reported_once_unless_tcp_is_asked_for() {
    let rails = Rails::take();
    rails.unplug(0);
    rails.unplug(1);
    warns_once(&across_two_hosts("true"), &["uses TCP", "rxe1:1 is down", "cable"]);
    across_two_hosts("true").set("transports", "shm,tcp").passes().is_quiet();
}

#[test]
fn a_failure_on_the_second_rank_of_a_host_is_reported() {
    let _rails = share_rails();
    let script = r#"[ "$FERRY_RANK" != 2 ] || export FERRY_VERBS_GID_INDEX=9; exec "$@""#;
    let job =
        Job::new("rdma/traffic").args(["reduce_and_gather"]).ranks(3).through(["sh", "-c", script, "sh"]);
    warns_once(&two_hosts(job, "localhost,second:2", "true"), &["rank 2", "uses TCP", "no GID 9"]);
}

#[test]
fn roce_in_different_subnets_is_reported_with_the_way_to_route_it() {
    let _rails = share_rails();
    let script = r#"export FERRY_VERBS_RAILS=rxe$FERRY_RANK; exec "$@""#;
    let job = two_hosts(Job::new("rdma/traffic").args(["one"]), "localhost,second", "true");
    let phrases = ["use TCP", "10.77.0.0/24", "10.77.1.1", "FERRY_TRANSPORTS=shm,verbs"];
    warns_once(&job.through(["sh", "-c", script, "sh"]), &phrases);
}

#[test]
fn an_adapter_with_no_shared_receive_queue_goes_by_libfabric() {
    let rails = Rails::take();
    let job = across_two_hosts("true").on_stand_in("irdma").env("STAND_IN_NETWORK", "/proc/1/ns/net");
    let carried = rails.carried(|| drop(job.passes().is_quiet()));
    assert!(carried[0] > PAYLOAD, "{carried:?}");
    job.set("transports", "shm,verbs").fails().complains(&["rxe", "only the ofi transport"]);
}
