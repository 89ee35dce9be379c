//! A rank that uses only sessions exits with no fence, so its link must know that all it sent has arrived.

use ferry_suite::Job;

use crate::lab::Rails;

#[test]
fn the_last_messages_of_a_rank_that_leaves_arrive_on_verbs() {
    last_words("verbs");
}

#[test]
fn the_last_messages_of_a_rank_that_leaves_arrive_on_libfabric() {
    last_words("ofi");
}

/// So slow a rail leaves most of the bytes in the sender's queue as its sends return.
fn last_words(transport: &str) {
    let rails = Rails::take();
    rails.shape(0, "delay 100ms");
    Job::new("rdma/last_words").set("transports", transport).set("rails", "rxe0").passes().is_quiet();
}
