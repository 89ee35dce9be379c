//! libfabric's providers for real adapters, on the stand-ins of `labs/stand-in`. The `ofi` tier runs these.

use ferry_suite::{Job, Outcome};

fn running(case: &str, provider: &str) -> Job {
    Job::new("rdma/traffic")
        .args([case])
        .set("transports", "ofi")
        .on_stand_in(provider)
        .env("STAND_IN_VERBOSE", 1)
}

fn on(provider: &str) -> Job {
    running("large", provider)
}

/// Each rank's provider and domain, sorted.
fn opened(outcome: &Outcome) -> Vec<&str> {
    let mut opened: Vec<_> = outcome.stdout.lines().filter_map(|line| line.strip_prefix("opened ")).collect();
    opened.sort_unstable();
    opened
}

#[test]
fn opx_gets_a_monitor_and_caches_nothing() {
    for job in [on("opx"), on("opx").env("FI_MR_CACHE_MONITOR", "memhooks")] {
        assert_eq!(opened(&job.passes().is_quiet()), ["opx hfi1_0"; 2]);
    }
}

#[test]
fn the_next_provider_is_tried_but_never_tcp() {
    let job = on("opx").env("STAND_IN_NO_USERFAULTFD", 1);
    assert_eq!(opened(&job.passes().is_quiet()), ["psm2 hfi1_0"; 2]);
    let outcome = job.env("STAND_IN_ALONE", 1).fails().complains(&["opx", "memory monitor", "userfaultfd"]);
    assert!(!outcome.stderr.contains("ulimit"), "{outcome}");
}

#[test]
fn cxi_caches_the_packet_buffers_and_no_others() {
    on("cxi").passes().is_quiet();
    on("cxi").env("FI_MR_CACHE_MAX_COUNT", 4096).set("rendezvous", "read").passes().is_quiet();
    on("cxi").env("FI_MR_CACHE_MONITOR", "kdreg2").passes().is_quiet();
}

#[test]
fn a_sites_own_choices_stand_and_the_stand_in_minds_them() {
    for (name, value, rule) in [
        ("FI_MR_CACHE_MONITOR", "disabled", "two calls of the driver"),
        ("FI_CXI_RX_MATCH_MODE", "hardware", "match entries"),
    ] {
        on("cxi").env(name, value).run().has_status(1).complains(&[rule]);
    }
}

#[test]
fn ranks_take_the_nearest_adapter_or_else_each_in_turn() {
    assert_eq!(
        opened(&running("small_in_pairs", "cxi").ranks(4).passes()),
        ["cxi cxi0", "cxi cxi0", "cxi cxi1", "cxi cxi1"]
    );
    let script = r#"mount -t tmpfs none /sys/bus && device=/sys/bus/pci/devices/0000:c1:00.0 && mkdir -p $device
        echo 0 >$device/numa_node && sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status >$device/local_cpulist
        exec "$@""#;
    let job = on("cxi").around(["sh", "-ec", script, "sh"]).flags(["--bind-to", "none"]);
    assert_eq!(opened(&job.passes()), ["cxi cxi1"; 2]);
}

#[test]
fn efa_is_asked_for_a_version_with_rdma() {
    assert_eq!(opened(&on("efa").passes().is_quiet()), ["efa efa_0-rdm"; 2]);
}

#[test]
fn psm3_comes_before_tcp_only_with_an_adapter() {
    assert_eq!(opened(&on("psm3").passes().is_quiet()), ["psm3 irdma0"; 2]);
    let job = on("psm3").around(["sh", "-ec", r#"rmdir /sys/class/infiniband/*; exec "$@""#, "sh"]);
    assert_eq!(opened(&job.passes().is_quiet()), ["tcp lo"; 2]);
}

#[test]
fn a_kernel_that_allows_no_cache_is_named_once() {
    let job = on("efa").on_stand_in("old-aarch64");
    let outcome = job.passes().complains(&["registered anew", "Linux 6.10", "FERRY_REGISTRATION_CACHE=0"]);
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    job.set("registration_cache", 0).passes().is_quiet();
}
