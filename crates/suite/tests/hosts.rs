//! Jobs across the hosts of `labs/hosts`, started over its sshd, among its decoys. These need root.

use ferry_suite::{Job, Outcome, root};

const CUT_RAIL_1: &str = "ip -n switch link set node2-rail1 nomaster";

#[test]
fn shared_memory_and_tcp_carry_one_job() {
    for program in ["protocol/ordering", "p2p/partners", "collective/requests"] {
        in_lab(Job::new(program), &[], 2).passes().is_quiet();
    }
}

/// Each target has an origin on its own host, and two on the other.
#[test]
fn windows_span_hosts() {
    for program in ["transfers", "atomics", "passive", "kinds", "errors"] {
        in_lab(Job::new(&format!("window/{program}")), &[], 2).passes().is_quiet();
    }
}

/// The second host's clock is an hour ahead.
#[test]
fn the_trace_aligns_the_hosts_clocks() {
    let skew = r#"[ $(hostname) = node1 ] || set -- unshare --time --fork --monotonic 3600 "$@"; exec "$@""#;
    let job = in_lab(Job::new("report/calls"), &[], 1).args(["messages"]).flags(["--trace", "trace.json"]);
    let mut running = job.through(["sh", "-c", skew, "sh"]).start();
    running.wait().passed();
    let trace: serde_json::Value =
        serde_json::from_slice(&std::fs::read(running.directory().join("trace.json")).unwrap()).unwrap();
    let ends =
        |phase| trace["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == phase);
    let error = trace["otherData"]["clock_error_us"].as_f64().unwrap();
    assert!(ends("s").count() == 6 && error > 0.0);
    for start in ends("s") {
        let end = ends("f").find(|end| end["id"] == start["id"]).unwrap();
        let flight = end["ts"].as_f64().unwrap() - start["ts"].as_f64().unwrap();
        assert!((-error..60e6).contains(&flight), "{start} {end}");
    }
}

#[test]
fn a_job_outlives_a_host_that_dies() {
    losing_node2("kill -9 $(ip netns pids node2)").passes().complains(&["ranks 2-3 on node2"]);
}

/// The host is frozen and cut off, so its ranks are alive and in mid-message when it returns.
#[test]
fn a_host_that_was_declared_dead_cannot_disturb_the_job() {
    let cables = |how| format!("for rail in rail0 rail1; do ip -n switch link set node2-$rail {how}; done");
    let script = format!(
        "kill -STOP $(ip netns pids node2); {}; until [ -e outlived ]; do sleep 0.1; done; {}; kill -CONT $(ip netns pids node2)",
        cables("nomaster"),
        cables("master $rail")
    );
    losing_node2(&script).set("host_timeout", 2).passes().complains(&["ranks 2-3 on node2"]);
}

#[test]
fn ranks_of_two_hosts_may_die_at_random_instants() {
    for seed in 0..6 {
        in_lab(Job::new("recovery/chaos"), &[], 2).flags(["--with-ft", "ulfm"]).args([seed]).passes();
    }
}

#[test]
fn files_span_hosts() {
    for program in ["file/views", "file/pointers"] {
        in_lab(Job::new(program), &[], 2).passes().is_quiet();
    }
}

#[test]
fn deadlocks_are_found_and_rescued_across_hosts() {
    let mut rescued =
        in_lab(Job::new("deadlock/exchange"), &[], 2).args([1 << 20, 3]).set("on_deadlock", "buffer").start();
    let stuck = in_lab(Job::new("deadlock/kinds"), &[], 2).args(["receive_beside_allreduce"]).fails();
    stuck.complains(&["deadlock", "ranks 0-1,3  MPI_Allreduce at kinds.c:", "from rank 0, tag 99"]);
    rescued.wait().passed().complains(&["warning", "MPI_Sendrecv"]);
}

/// Only the second host has ranks 2 and 3.
#[test]
fn status_reaches_every_host() {
    let ferry = ferry_suite::prefix().join("bin/ferry").display().to_string();
    let watch =
        r#""$@" & until "$0" status | grep "rank 2 .*polling"; do sleep 0.2; done; touch go; wait $!"#;
    in_lab(Job::new("deadlock/watched"), &[], 2).around(["sh", "-c", watch, &ferry]).passes();
}

#[test]
fn collectives_agree_on_hosts_with_unequal_ranks() {
    let job = Job::new("collective/agreement").ranks(8).around([lab().as_str(), "--hosts", "3"]);
    let job = job.flags(["--host", "node1:4,node2:1,node3:3"]);
    job.passes().is_quiet();
    job.flags(["--map-by", "node"]).args(["small"]).passes().is_quiet();
}

#[test]
fn reproducible_sums_have_the_same_bits_on_one_host_and_on_two() {
    let alone = Job::new("collective/reproducible").ranks(7);
    let spread = alone.clone().around([lab()]).flags(["--host", "node1:3,node2:4"]);
    let wanted = alone.passes().stdout;
    assert_ne!(spread.passes().stdout, wanted, "two levels should bracket the sums differently");
    assert_eq!(spread.set("reproducible", "on").passes().stdout, wanted);
}

#[test]
fn every_size_and_layout_crosses_two_rails_also_to_a_sleeping_rank() {
    for program in ["protocol/sizes", "protocol/truncation", "p2p/layouts", "protocol/progress"] {
        in_lab(Job::new(program), &[], 1).passes().is_quiet();
    }
}

#[test]
fn rails_close_together_when_descriptors_run_short() {
    let job = in_lab(Job::new("load/all_pairs"), &["--rates", "400mbit,1gbit"], 12).set("transports", "tcp");
    let job = job.through(["sh", "-c", r#"ulimit -n 44 && exec "$@""#, "sh"]).args(["beside_a_long_message"]);
    job.passes().complains(&["too few file descriptors"]);
}

#[test]
fn host_mates_use_tcp_too_when_shared_memory_is_left_out() {
    in_lab(Job::new("protocol/ordering"), &[], 2).set("transports", "tcp").passes().is_quiet();
}

#[test]
fn ranks_dealt_in_turn_connect_only_to_the_peers_that_they_use() {
    // On a slow machine the search for deadlocks would open connections of its own.
    let job = Job::new("network/footprint").set("on_deadlock", "ignore").ranks(12).around([
        lab().as_str(),
        "--hosts",
        "3",
    ]);
    job.flags(["--host", "node1:4,node2:4,node3:4", "--map-by", "node"]).passes().is_quiet();
}

#[test]
fn equal_rails_share_a_large_message_on_ipv4_and_on_ipv6() {
    for family in [&[][..], &["--ipv6"]] {
        let [first, second] = kib_by_rail(&[family, &["--rates", "200mbit,200mbit"]].concat(), |job| job);
        assert!(first > 2700 && second > 2700, "{first} and {second} KiB");
    }
}

#[test]
fn a_slower_rail_gets_less() {
    let [slow, fast] = kib_by_rail(&["--rates", "20mbit,100mbit"], |job| job);
    assert!(slow > 500 && fast > 2 * slow, "{slow} and {fast} KiB");
}

#[test]
fn only_named_rails_are_used() {
    let [other, named] = kib_by_rail(&[], |job| job.set("rails", "rail1"));
    assert!(other < 200 && named >= 8192, "{other} and {named} KiB");
    ring().set("rails", "rial1").fails().complains(&["FERRY_RAILS", "rial1", "rail0, rail1"]);
}

#[test]
fn hosts_that_no_route_joins_end_the_job_with_what_was_tried() {
    let job = ring().set("host_timeout", 3);
    job.clone().set("rails", "virbr0").fails().complains(&[
        "lost rank",
        "host node",
        "192.168.122.",
        "no route",
    ]);
    job.set("rails", "docker0").fails().complains(&["lost rank", "host node", "no address"]);
}

#[test]
fn shared_memory_alone_is_refused_across_hosts() {
    ring().set("transports", "shm").fails().complains(&["add tcp to FERRY_TRANSPORTS"]);
}

#[test]
fn hosts_of_one_name_are_still_two_hosts() {
    let renamed = ["unshare", "--uts", "sh", "-c", r#"hostname same && exec "$@""#, "sh"];
    in_lab(Job::new("protocol/ordering"), &[], 2).through(renamed).passes().is_quiet();
}

#[test]
fn ranks_in_containers_work_and_still_share_memory() {
    let container = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"];
    // Ranks that took each other for strangers to their host would find no address to call.
    in_lab(Job::new("protocol/ordering"), &[], 2).through(container).passes().is_quiet();
    in_lab(Job::new("protocol/sizes"), &[], 1).through(container).passes().is_quiet();
}

#[test]
fn a_cut_rail_ends_the_job_whether_idle_or_busy() {
    for state in ["waiting", "sending"] {
        let job = in_lab(Job::new("network/cut"), &[], 1).args([state, CUT_RAIL_1]).set("host_timeout", 3);
        // Waiting for ever on an idle connection is a deadlock too, which is not what this is about.
        job.set("on_deadlock", "ignore").fails().complains(&["lost rank", "host node", "rail1", "timed out"]);
    }
}

/// TCP retransmits after about 13 and 25 s, so its silence outlasts the time-out. The jobs run side by side.
#[test]
fn an_outage_within_the_time_out_is_survived_with_one_warning_a_host() {
    let outage = |state, [cut, mend]: [&str; 2]| {
        let job = in_lab(Job::new("network/outage"), &[], 1).args([state, "16", cut, mend]);
        job.set("host_timeout", 20).set("rails", "rail1").set("on_deadlock", "ignore").time_limit(90)
    };
    // Packets vanish, while the neighbour's address is known or not. Or else this host has no route.
    let unseen = [CUT_RAIL_1, "ip -n switch link set node2-rail1 master rail1"];
    let no_route = ["ip link set rail1 down", "ip link set rail1 up"];
    let whole_host = [0, 1].map(|at| format!("{0} && {1}", unseen[at], unseen[at].replace("rail1", "rail0")));
    let jobs = [
        (outage("sending", unseen), true),
        (outage("sending", no_route), true),
        (outage("unconnected", unseen), true),
        (outage("unconnected", no_route), true),
        (by_libfabric(outage("sending", unseen)), true),
        (by_libfabric(outage("unconnected", no_route)), true),
        // The first keep-alive probe may be too late for a warning.
        (outage("idle", unseen), false),
        // The launcher's link crosses this one too.
        (outage("sending", [&whole_host[0], &whole_host[1]]), true),
    ];
    for (mut running, must_warn) in jobs.map(|(job, must_warn)| (job.start(), must_warn)) {
        let outcome = running.wait().passed();
        let warnings = outcome.stderr.lines().filter(|line| line.contains("outage of up to 20 s")).count();
        assert!((usize::from(must_warn)..=2).contains(&warnings), "{outcome}");
    }
}

#[test]
fn a_cut_rail_ends_a_job_on_libfabric() {
    let job = in_lab(Job::new("network/cut"), &[], 1).args(["sending", CUT_RAIL_1]).set("host_timeout", 2);
    by_libfabric(job).set("rails", "rail1").fails().complains(&["lost rank", "rail1", "no answer"]);
}

#[test]
fn a_dead_host_ends_the_job() {
    let unplug = format!("{CUT_RAIL_1} && ip -n switch link set node2-rail0 nomaster");
    let job = in_lab(Job::new("network/cut"), &[], 1).args(["sending", &unplug]).set("host_timeout", 3);
    job.fails().complains(&["node2"]);
}

/// TCP retransmits 6.2 s and 12.6 s into an outage, so after this one the link is silent for longer than the limit.
#[test]
fn the_launchers_links_survive_a_short_outage_and_stopped_processes() {
    let outage = "ip -n switch link set node2-rail0 nomaster; sleep 7.5; ip -n switch link set node2-rail0 master rail0";
    // The lab has a PID namespace of its own, so these are only the job's processes.
    let signal = |name| format!("kill -{name} $(grep -lxE 'ssh|mpiexec' /proc/[0-9]*/comm | cut -d/ -f3)");
    let stop = format!("{}; sleep 14; {}", signal("STOP"), signal("CONT"));
    for mut job in
        [(outage, 9), (&stop, 3)].map(|(event, limit)| idle_during(event, "touch go; wait $!", limit).start())
    {
        job.wait().passed();
    }
}

#[test]
fn each_side_of_a_lasting_outage_ends_its_part_of_the_job() {
    let outage = "ip -n switch link set node2-rail0 nomaster";
    let ending = r#"wait $!; status=$?; while [ -e /proc/$(cat pid.1) ]; do sleep 0.1; done; exit $status"#;
    idle_during(outage, ending, 3).fails().complains(&["rank 1 on node2", "FERRY_HOST_TIMEOUT"]);
}

/// A job whose ranks wait outside MPI for the file `go`, while the first host runs `event` and then `ending`.
fn idle_during(event: &str, ending: &str, limit: u32) -> Job {
    let script = format!(r#""$@" & until [ -s pid.1 ]; do sleep 0.1; done; sleep 1; {event}; {ending}"#);
    let wait = r#"echo $$ >pid.$FERRY_RANK; until [ -e go ]; do sleep 0.1; done; exec "$@""#;
    ring().set("host_timeout", limit).around(["sh", "-c", &script, "sh"]).through(["sh", "-c", wait, "sh"])
}

#[test]
fn a_rank_that_computes_or_is_stopped_is_not_dead() {
    let job = in_lab(Job::new("network/alive"), &[], 1).set("host_timeout", 3);
    for mut running in ["computing", "stopped_in_mid_transfer"].map(|case| job.clone().args([case]).start()) {
        running.wait().passed().is_quiet();
    }
}

fn lab() -> String {
    root().join("labs/hosts").display().to_string()
}

/// The parents have one host to themselves, so they listen beyond loopback only when the children come.
#[test]
fn a_job_spawns_on_another_host() {
    in_lab(Job::new("dynamic/mixed"), &[], 2).ranks(2).passes().is_quiet();
    in_lab(Job::new("dynamic/spawn"), &[], 2).ranks(2).args(["named_hosts"]).passes();
}

#[test]
fn a_port_takes_calls_from_another_host_only_when_told_to() {
    let both = r#""$@" remote_server &
        until ls ferry-name-???????????????? >/dev/null 2>&1; do sleep 0.05; done
        ip netns exec node2 "$@" remote_client && wait $!"#;
    let job = Job::new("dynamic/ports").set("name_directory", ".").around([&lab(), "sh", "-c", both, "sh"]);
    job.fails().complains(&["MPI_ERR_PORT", "FERRY_REMOTE_PORTS=on"]);
    job.set("remote_ports", "on").run().has_status(0).is_quiet();
}

fn losing_node2(how: &str) -> Job {
    let script = format!(r#""$@" & until [ -e ready ]; do sleep 0.1; done; {how}; wait $!"#);
    let job = in_lab(Job::new("recovery/deaths"), &[], 2).flags(["--with-ft", "ulfm"]).args(["host"]);
    job.around(["sh", "-c", &script, "sh"])
}

fn in_lab(job: Job, options: &[&str], ranks_a_host: u32) -> Job {
    let hosts = format!("node1:{ranks_a_host},node2:{ranks_a_host}");
    job.ranks(2 * ranks_a_host).around([lab()]).around(options).flags(["--host", &hosts])
}

fn by_libfabric(job: Job) -> Job {
    job.set("transports", "shm,ofi").env("FI_PROVIDER", "tcp")
}

fn ring() -> Job {
    in_lab(Job::new("startup/ring"), &[], 1).args([2])
}

/// What the first host sent by each rail, in a job that moves 8 MiB.
fn kib_by_rail(options: &[&str], configure: impl Fn(Job) -> Job) -> [u64; 2] {
    let rails = ["rail0", "rail1"];
    let outcome = configure(in_lab(Job::new("network/rails"), options, 2).args(rails)).passes().is_quiet();
    rails.map(|rail| figure(&outcome, rail))
}

fn figure(outcome: &Outcome, name: &str) -> u64 {
    let mut words = outcome.stdout.split_whitespace().skip_while(|word| *word != name);
    words.nth(1).and_then(|word| word.parse().ok()).unwrap_or_else(|| panic!("no {name} in {outcome}"))
}
