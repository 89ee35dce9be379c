//! Verbs with fewer queue pairs than peers.

use ferry_suite::Job;

use crate::lab::{Rails, share_rails};

const WARNING: &[&str] = &["too few queue pairs", "fewer ranks a host"];

fn all_pairs(ranks: u32, cases: &[&str]) -> Job {
    Job::new("load/all_pairs").set("transports", "verbs").ranks(ranks).on_stand_in("few-qps").args(cases)
}

#[test]
fn all_pairs_talk_on_a_device_that_refuses_more() {
    let _rails = share_rails();
    let outcome = all_pairs(5, &[]).env("STAND_IN_QUEUE_PAIRS", 3).passes().complains(WARNING);
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
}

#[test]
fn one_queue_pair_is_enough_for_reads_and_writes() {
    let _rails = share_rails();
    for kind in ["read", "write"] {
        all_pairs(3, &["beside_a_long_message"])
            .env("STAND_IN_QUEUE_PAIRS", 1)
            .set("rendezvous", kind)
            .passes()
            .complains(WARNING);
    }
}

#[test]
fn the_ranks_of_a_host_share_what_the_device_states() {
    let _rails = share_rails();
    all_pairs(4, &["in_a_session"]).env("STAND_IN_MAX_QP", 16).passes().complains(WARNING);
}

/// Requests, Close packets and their acknowledgements are all lost at times.
#[test]
fn connections_close_on_rails_that_lose_packets() {
    let rails = Rails::take();
    [0, 1].into_iter().for_each(|rail| rails.shape(rail, "loss 2%"));
    all_pairs(3, &["collective", "windows"])
        .env("STAND_IN_QUEUE_PAIRS", 1)
        .set("host_timeout", 5)
        .passes()
        .complains(WARNING);
}
