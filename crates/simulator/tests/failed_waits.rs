//! The progress core's waits when a peer or a context fails. With no timers, a lost wake-up shows as a hang.

use std::pin::pin;
use std::time::Duration;

use ferry_datatype::Region;
use ferry_progress::{ErrorClass, Platform, Result, Runner, Status};
use ferry_protocol::{Breach, Envelope, Label, Pattern, Selector, SendMode};
use ferry_simulator::{Cluster, Ending, Rank};
use ferry_transport::Memory;

const CONTEXT: u64 = 2;
const NOTHING: Memory = Memory(Region::EMPTY);
/// Rank 0 makes each of these calls, and rank 1 answers none.
const CALLS: [fn(&Rank) -> Result<()>; 6] = [
    |me| me.send(1, label(), NOTHING, SendMode::Synchronous),
    |me| me.receive(from_rank_1(), NOTHING).into_result().map(drop),
    |me| me.probe(from_rank_1()).map(drop),
    |me| me.mprobe(from_rank_1()).map(drop),
    |me| me.wait_for_own(me.ireceive(from_rank_1(), NOTHING)),
    |me| {
        let send = me.isend(1, label(), NOTHING, SendMode::Synchronous);
        me.wait_for_own(me.join(CONTEXT, send, ferry_progress::Request::SENT, Vec::new()))
    },
];

fn label() -> Label {
    Label { envelope: Envelope { context: CONTEXT, source: 0, tag: 0 }, fingerprint: 0 }
}

fn from_rank_1() -> Selector {
    Selector { pattern: Pattern::new(CONTEXT, Some(1), None), peer: Some(1) }
}

/// Another thread of rank 0 calls `fail` while `call` spins, yields or sleeps. Then the call is made again.
fn fails_twice(call: fn(&Rank) -> Result<()>, fail: fn(&Rank)) {
    for seed in 0..8 {
        let cluster = Cluster { ranks: 2, ranks_a_host: 2, has_timers: false, ..Cluster::default() };
        let ending = cluster.run(seed, move |me| {
            if me.rank() == 1 {
                return;
            }
            let own = me.clone();
            let other = me.platform().spawn(move || {
                own.platform().sleep(Duration::from_micros(seed * seed * 200));
                fail(&own);
            });
            assert_eq!([call(me), call(me)].map(|it| it.unwrap_err().class()), [ErrorClass::ProcFailed; 2]);
            me.platform().join(other);
            assert_eq!(me.lock().engine.operations().count(), 0);
        });
        assert_eq!(ending, Ending::Finished, "seed {seed}");
    }
}

#[test]
fn a_failed_peer_ends_every_wait_for_it() {
    CALLS.into_iter().for_each(|call| fails_twice(call, |me| me.fail_peer(1)));
}

#[test]
fn a_failed_context_ends_every_wait_in_it() {
    CALLS.into_iter().for_each(|call| fails_twice(call, |me| me.fail_context(CONTEXT, Breach::Everything)));
}

#[test]
fn a_failed_context_ends_a_future_that_awaits_no_request() {
    async fn for_ever(me: Rank) -> Result<Status> {
        me.unless_failed(CONTEXT, pin!(me.until(|| false))).await.map(|()| Status::EMPTY)
    }
    let blocking = |me: &Rank| me.block_on(for_ever(me.clone())).map(drop);
    let background = |me: &Rank| me.wait_for_own(me.spawn(CONTEXT, Runner::Any, for_ever(me.clone())));
    for call in [blocking, background] {
        fails_twice(call, |me| me.fail_context(CONTEXT, Breach::Everything));
    }
}
