//! Many ranks, many messages, huge ones, and sharing a process with the program's threads, children and signals.

use ferry_suite::Job;

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

#[test]
fn an_ordinary_user_with_1024_files_runs_128_ranks_that_all_send_first() {
    let job = Job::new("load/send_first").ranks(128).args([4 * KIB]);
    job.as_ordinary_user().ulimit("-n 1024").time_limit(180).passes().is_quiet();
}

#[test]
fn two_ranks_send_128_kib_before_receiving() {
    Job::new("load/send_first").args([128 * KIB]).passes().is_quiet();
}

#[test]
fn the_last_of_100_000_requests_is_wanted_first() {
    Job::new("load/outstanding").time_limit(180).passes();
}

#[test]
fn a_flood_stays_within_the_budget() {
    let budget = 8 * MIB;
    for (bytes, tags) in [(0, 1), (0, 1_000_000), (KIB, 1), (100 * KIB, 1)] {
        Job::new("load/flood").set("unexpected_budget", budget).args([bytes, tags, budget]).passes();
    }
}

#[test]
fn a_message_above_4_gib() {
    Job::new("load/huge").time_limit(180).passes();
}

#[test]
fn counts_above_2_to_the_31() {
    Job::new("load/large_counts").time_limit(300).passes();
}

#[test]
fn a_waiting_rank_leaves_its_core_idle() {
    let jobs = [2, 5].map(|ranks| Job::new("load/idle").ranks(ranks).start());
    for mut job in jobs {
        job.wait().passed();
    }
}

#[test]
fn no_wake_up_is_lost() {
    let job = || Job::new("load/wakeups").set("nap_timer", "off");
    job().passes();
    job().ranks(5).set("unexpected_budget", "1MiB").passes();
    job().ranks(24).args(["everyone_sends_to_a_slow_rank", "writers_wait_for_a_stopped_reader"]).passes();
}

#[test]
fn sixteen_threads_exchange_messages() {
    Job::new("load/threads").passes();
    Job::new("load/threads").set("eager_limit", 0).set("segment_limit", 0).passes();
}

#[test]
fn fork_and_system_work_in_mid_transfer() {
    Job::new("load/fork").passes().is_quiet();
}

#[test]
fn signals_stay_the_programs_own() {
    Job::new("load/signals").passes();
}

#[test]
fn random_work_survives_ranks_that_are_stopped_and_resumed() {
    let (seconds, seed) = (2, 1);
    Job::new("load/soak")
        .ranks(5)
        .args([seconds, seed])
        .set("nap_timer", "off")
        .time_limit(180)
        .passes()
        .is_quiet();
}
