//! The verbs transport: its rails, its counts, and each fault.

use ferry_suite::Job;

use crate::lab::{InLab, Rails, share_rails};

const MIB: u64 = 1 << 20;

fn job(program: &str, cases: &[&str]) -> Job {
    Job::new(program).set("transports", "verbs").args(cases)
}

fn traffic(case: &str) -> Job {
    job("rdma/traffic", &[case]).run_by_nobody()
}

#[test]
fn large_messages_cross_both_rails_by_each_rendezvous() {
    let rails = Rails::take();
    for kind in ["auto", "copy"] {
        let carried = rails.carried(|| drop(traffic("large").set("rendezvous", kind).passes().is_quiet()));
        assert!(carried.iter().all(|bytes| *bytes > MIB), "{kind}: {carried:?}");
    }
}

#[test]
fn the_small_messages_of_two_pairs_take_a_rail_each() {
    let rails = Rails::take();
    let carried = rails.carried(|| drop(traffic("small_in_pairs").ranks(4).passes().is_quiet()));
    assert!(carried.iter().all(|bytes| *bytes > MIB / 4), "{carried:?}");
}

/// The higher rank alone knows where its adapters are, so the lower one must learn that from it.
#[test]
fn small_messages_take_the_nearest_rail() {
    let rails = Rails::take();
    let script = r#"mkdir -p "$$/rxe1/device" && ln -s "$(realpath /sys/class/infiniband/rxe0)" "$$"
        ln -s "$(realpath /sys/class/infiniband/rxe1)"/* "$$/rxe1"
        echo 0 | tee "$$/rxe1/device/numa_node" >"$$/rxe1/device/local_cpulist"
        [ "$FERRY_RANK" = 0 ] || mount --bind "$$" /sys/class/infiniband
        exec "$@""#;
    let job =
        job("rdma/traffic", &["small_in_pairs"]).through(["unshare", "--mount", "sh", "-c", script, "sh"]);
    let carried = rails.carried(|| drop(job.passes().is_quiet()));
    assert!(carried[0] < 4096 && carried[1] > MIB / 4, "{carried:?}");
}

#[test]
fn done_does_not_overtake_a_slow_rail() {
    let rails = Rails::take();
    rails.shape(1, "delay 30ms");
    let carried = rails.carried(|| drop(traffic("large").passes()));
    assert!(carried[1] > MIB / 4, "{carried:?}");
}

#[test]
fn reduce_and_gatherv_on_four_ranks() {
    let _rails = share_rails();
    traffic("reduce_and_gather").ranks(4).passes().is_quiet();
}

#[test]
fn posts_and_registrations_are_few() {
    let _rails = share_rails();
    let counted = job("rdma/counted", &["eager_sends", "repeated_read", "repeated_write"]);
    counted.run_by_nobody().passes().is_quiet();
    job("rdma/counted", &["nothing_is_kept"]).set("registration_cache", 0).passes();
}

#[test]
fn windows_register_and_read_no_more_than_they_must() {
    let _rails = share_rails();
    job("rdma/counted", &["repeated_put", "reads_of_a_flush"]).passes().is_quiet();
}

#[test]
fn remapped_memory_gives_the_new_bytes() {
    let _rails = share_rails();
    job("rdma/remap", &[]).set("rendezvous", "read").passes().is_quiet();
    job("rdma/remap", &[]).set("rendezvous", "write").run_by_nobody().passes().is_quiet();
}

#[test]
fn fork_is_safe_in_mid_transfer() {
    let _rails = share_rails();
    job("load/fork", &[]).run_by_nobody().passes().is_quiet();
}

#[test]
fn a_kernel_that_is_unsafe_from_fork_means_copies() {
    let _rails = share_rails();
    let old = |case| job("rdma/counted", &[case]).env("OLD_KERNEL", 1);
    old("nothing_is_registered").passes().is_quiet();
    for name in ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"] {
        old("nothing_is_kept").env(name, 1).passes().is_quiet();
    }
    old("nothing_is_kept").set("rendezvous", "read").fails().complains(&["RDMAV_FORK_SAFE"]);
}

#[test]
fn a_failed_search_for_a_neighbour_is_repeated() {
    let _rails = share_rails();
    job("rdma/counted", &["repeated_read"]).env("FAILED_LOOKUPS", 2).passes().is_quiet();
}

#[test]
fn connections_open_after_failed_datagrams() {
    let _rails = share_rails();
    for case in ["failed_datagrams", "failed_datagram_pair"] {
        job("rdma/counted", &[case]).passes().is_quiet();
    }
}

#[test]
fn a_switch_with_a_low_mtu_can_be_allowed_for() {
    let rails = Rails::take();
    rails.narrow(1, 1500);
    traffic("one").set("rails", "rxe1").set("verbs_mtu", 1024).passes().is_quiet();
}

#[test]
fn a_stopped_receiver_is_waited_for() {
    let _rails = share_rails();
    traffic("stopped_receiver").passes().is_quiet();
}

#[test]
fn a_low_lock_limit_means_copies_and_one_warning() {
    let _rails = share_rails();
    // This limit leaves an odd number of send buffers.
    let outcome = traffic("large").ulimit("-l 1024").passes().complains(&["ulimit -l", "1MiB"]);
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
}

#[test]
fn no_room_for_buffers_stops_a_job_that_names_verbs() {
    let _rails = share_rails();
    traffic("one").ulimit("-l 64").fails().complains(&["FERRY_TRANSPORTS", "ulimit -l"]);
}

#[test]
fn running_out_of_queue_pairs_says_so() {
    let _rails = share_rails();
    job("rdma/counted", &["out_of_queue_pairs"]).run_by_nobody().fails().complains(&[
        "out of queue pairs",
        "rxe0",
        "rank 1",
    ]);
}

/// The limit has room for three of the largest send queues, and for eight receive buffers.
#[test]
fn send_queues_shrink_to_fit_the_lock_limit() {
    let _rails = share_rails();
    let job = job("protocol/ordering", &[]).ranks(5).on_stand_in("mlx5");
    job.ulimit("-l 256").passes().is_quiet();
}

#[test]
fn a_site_can_choose_the_path() {
    let rails = Rails::take();
    let path = traffic("one").set("verbs_partition_key", "0xffff").set("verbs_gid_index", 1);
    let path = path.set("verbs_service_level", 3).set("verbs_traffic_class", 104);
    let carried = rails.carried(|| drop(path.clone().set("rails", "rail1").passes()));
    assert!(carried[0] < 4096 && carried[1] > MIB / 4, "{carried:?}");
    path.clone().set("verbs_partition_key", "0x8001").fails().complains(&["0x8001", "PARTITION_KEY"]);
    path.set("verbs_gid_index", 9).fails().complains(&["no GID 9"]);
}

#[test]
fn a_rail_that_is_down_at_the_start_is_left_out() {
    let rails = Rails::take();
    rails.unplug(0);
    traffic("one").passes().is_quiet();
    traffic("one").set("rails", "rxe0").fails().complains(&["rxe0:1 is down"]);
}

#[test]
fn lost_handshakes_are_repeated_until_the_time_out() {
    let rails = Rails::take();
    rails.shape(0, "loss 100%");
    traffic("one").set("host_timeout", 1).fails().complains(&["rxe0", "lost rank 1", "no answer"]);
    let mut job = traffic("one").start();
    job.wait_for_line("case one");
    while rails.carried(|| std::thread::sleep(std::time::Duration::from_millis(100)))[0] == 0 {}
    rails.shape(0, "loss 0%");
    job.wait().passed();
}

#[test]
fn an_outage_within_the_time_out_is_survived() {
    let rails = Rails::take();
    let mut job = job("rdma/traffic", &["endless_large"]).set("host_timeout", 20).start();
    job.wait_for_line("flowing");
    [0, 1].into_iter().for_each(|rail| rails.shape(rail, "loss 100%"));
    std::thread::sleep(std::time::Duration::from_secs(14));
    [0, 1].into_iter().for_each(|rail| rails.shape(rail, "loss 0%"));
    std::fs::write(job.directory().join("stop"), "").unwrap();
    job.wait().passed();
}

#[test]
fn a_stall_is_no_outage_while_the_peer_answers() {
    let _rails = share_rails();
    job("rdma/counted", &["no_receive_buffer"]).passes().is_quiet();
}

#[test]
fn a_rail_that_dies_ends_the_job_with_its_name() {
    let rails = Rails::take();
    let endless = |case| traffic(case).set("host_timeout", 3);
    let mut jobs =
        [endless("endless_large"), endless("endless_small").set("rails", "rxe1")].map(|job| job.start());
    jobs.iter_mut().for_each(|job| drop(job.wait_for_line("flowing")));
    rails.shape(1, "loss 100%");
    for mut job in jobs {
        job.wait().failed().complains(&["lost rank", "rxe1"]);
    }
}
