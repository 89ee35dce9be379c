//! The shipped progress core on simulated clusters: waits, sleep, the helper, shut-down and deadlock waves.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ferry_datatype::Region;
use ferry_progress::{AnyOf, ErrorClass, Finished, Platform, Request, Runner};
use ferry_protocol::{Envelope, Label, Pattern, SendMode};
use ferry_simulator::{Cluster, Ending, Rank};
use ferry_transport::Memory;

/// Eager, segmented, and by rendezvous.
const SIZES: [usize; 3] = [8, 1500, 9000];

fn hosts(ranks: u32, ranks_a_host: u32) -> Cluster {
    Cluster { ranks, ranks_a_host, ..Cluster::default() }
}

fn without_timers(ranks: u32, ranks_a_host: u32) -> Cluster {
    Cluster { has_timers: false, ..hosts(ranks, ranks_a_host) }
}

fn memory(bytes: &mut [u8]) -> Memory {
    // SAFETY: each test keeps its buffers until their operations have ended.
    Memory(unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) })
}

fn label(me: &Rank, tag: u32) -> Label {
    Label { envelope: Envelope { context: 2, source: me.rank(), tag }, fingerprint: 0 }
}

fn from(rank: u32, tag: u32) -> Pattern {
    Pattern::new(2, Some(rank), Some(tag))
}

fn contents(sender: u32, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at as u32 * 7 + sender) as u8).collect()
}

fn send(me: &Rank, to: u32, tag: u32, len: usize) {
    me.send(to, label(me, tag), memory(&mut contents(me.rank(), len)), SendMode::Standard).unwrap();
}

fn receive(me: &Rank, sender: u32, tag: u32, len: usize) {
    let mut bytes = vec![0; len];
    assert_eq!(me.receive(from(sender, tag), memory(&mut bytes)).error, None);
    assert!(bytes == contents(sender, len));
}

/// Sends to the rank `step` further on, and receives from the one as far back.
fn shift(me: &Rank, ranks: u32, step: u32, len: usize) {
    let mut bytes = contents(me.rank(), len);
    let sent = me.isend((me.rank() + step) % ranks, label(me, step), memory(&mut bytes), SendMode::Standard);
    receive(me, (me.rank() + ranks - step) % ranks, step, len);
    me.wait_for_own(sent).unwrap();
}

fn compute(me: &Rank, micros: u64) {
    me.platform().sleep(Duration::from_micros(micros));
}

#[test]
fn no_wait_needs_a_timer() {
    for seed in 0..60 {
        let ending = without_timers(6, 3).run(seed, move |me| {
            let mut random = fastrand::Rng::with_seed(seed * 10 + u64::from(me.rank()));
            for round in 0..9 {
                // Peers are caught spinning, about to sleep and asleep.
                compute(me, random.u64(..5000));
                shift(me, 6, 1 + round % 5, SIZES[round as usize % 3]);
            }
        });
        assert_eq!(ending, Ending::Finished, "seed {seed}");
    }
}

#[test]
fn a_sender_asleep_at_a_full_queue_is_woken() {
    for seed in 0..20 {
        let ending = without_timers(2, 2).run(seed, |me| {
            for _ in 0..40 {
                if me.rank() == 0 {
                    send(me, 1, 0, 8);
                } else {
                    compute(me, 3000);
                    receive(me, 0, 0, 8);
                }
            }
        });
        assert_eq!(ending, Ending::Finished, "seed {seed}");
    }
}

#[test]
fn threads_that_sleep_behind_one_another_are_all_woken() {
    for seed in 0..40 {
        let ending = without_timers(2, 1 + seed as u32 % 2).run(seed, |me| {
            let thread = |tag| {
                let own = me.clone();
                me.platform().spawn(move || match own.rank() {
                    0 => (0..4).for_each(|_| receive(&own, 1, tag, 8)),
                    _ => (0..4).for_each(|_| {
                        compute(&own, 2500 * u64::from(tag + 1));
                        send(&own, 0, tag, 8);
                    }),
                })
            };
            Vec::from_iter((0..3).map(thread)).into_iter().for_each(|thread| me.platform().join(thread));
        });
        assert_eq!(ending, Ending::Finished, "seed {seed}");
    }
}

#[test]
fn a_thread_is_woken_by_what_another_thread_of_its_rank_does() {
    for seed in 0..20 {
        let ending = without_timers(1, 1).run(seed, move |me| {
            let (own, promise) = (me.clone(), me.promise(0));
            let thread = me.platform().spawn(move || {
                compute(&own, 1000 + 200 * seed);
                own.complete(promise, Finished::EMPTY).unwrap();
                compute(&own, 1000 + 200 * seed);
                send(&own, 0, 0, 8);
            });
            me.wait_for_own(promise).unwrap();
            receive(me, 0, 0, 8);
            me.platform().join(thread);
        });
        assert_eq!(ending, Ending::Finished, "seed {seed}");
    }
}

#[test]
fn the_helper_receives_while_the_application_computes() {
    const COMPUTING: u64 = 5_000_000;
    // Within a host the sender nudges the helper. Between hosts the helper's timer notices.
    for (seed, cluster) in (0..20).zip([without_timers(2, 2), hosts(2, 1)].iter().cycle()) {
        let ending = cluster.run(seed, |me| {
            let mut bytes = vec![0; 9000];
            if me.rank() == 0 {
                compute(me, 1000);
                send(me, 1, 0, bytes.len());
                assert!(me.platform().elapsed() < Duration::from_micros(COMPUTING / 10));
            } else {
                let request = me.ireceive(from(0, 0), memory(&mut bytes));
                compute(me, COMPUTING);
                assert!(me.collect(request).unwrap().is_some() && bytes == contents(0, 9000));
            }
        });
        assert_eq!(ending, Ending::Finished, "seed {seed}");
    }
}

#[test]
fn shut_down_finishes_messages_whose_requests_were_freed() {
    for seed in 0..30 {
        let buffers = Arc::new(Mutex::new(Vec::new()));
        let kept = buffers.clone();
        let ending = hosts(4, 2).run(seed, move |me| {
            compute(me, u64::from(me.rank()) * 700 * seed);
            for (tag, len) in (0..).zip(SIZES) {
                let (next, previous) = ((me.rank() + 1) % 4, (me.rank() + 3) % 4);
                let (mut outgoing, mut incoming) = (contents(me.rank(), len), vec![0; len]);
                me.free(me.isend(next, label(me, tag), memory(&mut outgoing), SendMode::Standard)).unwrap();
                me.free(me.ireceive(from(previous, tag), memory(&mut incoming))).unwrap();
                kept.lock().unwrap().push((previous, incoming, outgoing));
            }
        });
        assert_eq!(ending, Ending::Finished, "seed {seed}");
        let buffers = buffers.lock().unwrap();
        assert!(
            buffers.iter().all(|(sender, bytes, _)| *bytes == contents(*sender, bytes.len())),
            "seed {seed}"
        );
    }
}

#[test]
fn two_thousand_ranks_exchange_sleep_and_shut_down_with_no_timer() {
    const RANKS: u32 = 2048;
    let finished = Arc::new(AtomicU32::new(0));
    let count = finished.clone();
    let ending = without_timers(RANKS, 64).run(1, move |me| {
        compute(me, u64::from(me.rank() % 7) * 1000);
        [1, 32, 1024].into_iter().zip(SIZES).for_each(|(step, len)| shift(me, RANKS, step, len));
        count.fetch_add(1, Relaxed);
    });
    assert_eq!((ending, finished.load(Relaxed)), (Ending::Finished, RANKS));
}

#[test]
fn waves_name_the_deadlocked_ranks_among_two_thousand() {
    const RANKS: u32 = 2048;
    // Each of the others is in MPI_Finalize, where its helper answers for it.
    let ending = hosts(RANKS, RANKS).run(2, |me| {
        if me.rank() % 50 != 49 {
            receive(me, (me.rank() + 1) % RANKS, 0, 8);
        }
    });
    assert_eq!(ending, Ending::Deadlock((0..RANKS).filter(|rank| rank % 50 != 49).collect()));
}

#[test]
fn waves_do_not_take_a_slow_rank_or_thread_for_a_deadlock() {
    for seed in 0..6 {
        let ending = hosts(9, 3).run(seed, move |me| {
            if me.rank() == seed as u32 {
                let own = me.clone();
                compute(me, 4_000_000);
                let thread = me.platform().spawn(move || {
                    compute(&own, 4_000_000);
                    send(&own, own.rank(), 99, 8);
                });
                receive(me, me.rank(), 99, 8);
                me.platform().join(thread);
            }
            (1..3).for_each(|step| shift(me, 9, step, 9000));
        });
        assert_eq!(ending, Ending::Finished, "seed {seed}");
    }
}

#[test]
fn a_copy_of_a_collected_request_is_refused() {
    let ending = hosts(1, 1).run(0, |me| {
        let mut bytes = [0; 8];
        let mut starts: [Box<dyn FnMut() -> Request>; 3] = [
            Box::new(|| me.ireceive(from(0, 0), memory(&mut bytes))),
            Box::new(|| me.isend(0, label(me, 1), memory(&mut []), SendMode::Synchronous)),
            Box::new(|| me.spawn(0, Runner::Any, async { Finished::EMPTY })),
        ];
        for start in &mut starts {
            let old = start();
            me.cancel(old).and_then(|()| me.wait(old)).unwrap();
            // The new request takes the old one's slot.
            let new = start();
            assert_eq!(me.wait(old).unwrap_err().class(), ErrorClass::Request);
            assert!(me.cancel(old).is_err() && me.free(old).is_err());
            me.cancel(new).and_then(|()| me.wait(new)).unwrap();
        }
    });
    assert_eq!(ending, Ending::Finished);
}

#[test]
fn no_request_starves_although_each_is_replaced_by_one_that_has_ended() {
    let ending = hosts(1, 1).run(0, |me| {
        let start = |place| {
            me.dated(match place {
                0 | 3 => Request::SENT,
                1 => Request::NO_PEER,
                2 => me.spawn(0, Runner::Any, async { Finished::EMPTY }),
                _ => {
                    send(me, 0, 0, 0);
                    me.ireceive(from(0, 0), memory(&mut []))
                }
            })
        };
        let (mut requests, mut given) = ([0, 1, 2, 3, 4].map(start), [0; 5]);
        for _ in 0..400 {
            let AnyOf::Ended(place) = me.first_ended(requests.iter().copied().map(Some)) else { panic!() };
            me.wait_for_own(requests[place]).unwrap();
            (requests[place], given[place]) = (start(place), given[place] + 1);
        }
        assert!(given.iter().all(|count| *count >= 20), "{given:?}");
        requests.into_iter().for_each(|request| me.wait_for_own(request).unwrap());
    });
    assert_eq!(ending, Ending::Finished);
}
