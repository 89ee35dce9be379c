//! The shipped steps through an area of two slots, under every order of memory and of sleeping that loom can find.

use std::future::Ready;
use std::pin::pin;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use std::task::{Context, Waker};

use ferry_datatype::Region;
use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicBool, fence};
use loom::sync::{Arc, Notify};

use super::area::{Area, Outbox, SLOTS};
use super::steps::{Peers, Steps};
use crate::team::Team;
use crate::{Choices, Kind, Mismatch, Network, NoMemory, Placement};

struct Host {
    outboxes: Vec<Outbox>,
    /// Stands for each slot's data, whose accesses loom cannot see.
    data: Vec<[UnsafeCell<usize>; SLOTS as usize]>,
    doorbells: Vec<(AtomicBool, Notify)>,
    placement: Placement,
    choices: Choices,
}

struct Rank {
    host: Arc<Host>,
    rank: usize,
    area: Area,
}

/// A rank sleeps at once and with no timer, so a lost wake-up is a deadlock.
impl Network for Rank {
    type Transfer = Ready<()>;

    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.host.outboxes.len()
    }

    fn remote_size(&self) -> usize {
        0
    }

    fn placement(&self) -> &Placement {
        &self.host.placement
    }

    fn choices(&self) -> &Choices {
        &self.host.choices
    }

    fn send(&self, _: usize, _: Region) -> Ready<()> {
        unreachable!("steps send no message")
    }

    fn receive(&self, _: usize, _: Region) -> Ready<()> {
        unreachable!("steps receive no message")
    }

    fn area(&self) -> Option<&Area> {
        Some(&self.area)
    }

    async fn until(&self, mut ready: impl FnMut() -> bool) {
        let (is_armed, bell) = &self.host.doorbells[self.rank];
        while !ready() {
            is_armed.swap(true, AcqRel);
            fence(SeqCst);
            if ready() {
                is_armed.swap(false, Release);
                return;
            }
            bell.wait();
        }
    }

    fn wake_if(&self, rank: usize, can_go_on: impl FnOnce() -> bool) {
        let (is_armed, bell) = &self.host.doorbells[rank];
        fence(SeqCst);
        if is_armed.load(Acquire) && can_go_on() && is_armed.swap(false, AcqRel) {
            bell.notify();
        }
    }

    fn fail(&self, mismatch: Mismatch) {
        panic!("{mismatch}");
    }

    fn fail_for_memory(&self, error: NoMemory) {
        panic!("{error}");
    }
}

impl Rank {
    fn write(&self, step: usize) {
        // SAFETY: loom checks the access.
        self.host.data[self.rank][step % SLOTS as usize].with_mut(|data| unsafe { *data = step + 1 });
    }

    fn read(&self, rank: usize, step: usize) {
        // SAFETY: as above.
        assert_eq!(self.host.data[rank][step % SLOTS as usize].with(|data| unsafe { *data }), step + 1);
    }
}

fn check(
    ranks: usize,
    preemptions: usize,
    program: impl AsyncFn(&Rank, Steps<'_, Rank>) + Copy + Send + Sync + 'static,
) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(move || {
        let host = Arc::new(Host {
            outboxes: (0..ranks).map(|_| Outbox::empty()).collect(),
            data: (0..ranks).map(|_| Default::default()).collect(),
            doorbells: (0..ranks).map(|_| Default::default()).collect(),
            placement: Placement::new((0..ranks).map(|_| 0)),
            choices: Choices::default(),
        });
        let run = move |host: Arc<Host>, rank| {
            // SAFETY: the outboxes are empty, and the rank keeps them alive.
            let area = unsafe { Area::new(std::ptr::NonNull::from(&host.outboxes[..]).cast(), ranks) };
            let rank = Rank { host, rank, area };
            let team = Team::whole(&rank, Kind::Allgather);
            let future = pin!(program(&rank, Steps::begin(&team)));
            assert!(future.poll(&mut Context::from_waker(Waker::noop())).is_ready());
        };
        let spawn = |rank| {
            loom::thread::spawn({
                let host = host.clone();
                move || run(host, rank)
            })
        };
        let others: Vec<_> = (1..ranks).map(spawn).collect();
        run(host, 0);
        others.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

async fn exchange(rank: &Rank, steps: Steps<'_, Rank>, count: usize) {
    let drain = |step| (0..rank.size()).for_each(|peer| rank.read(peer, step));
    steps.exchange(count, |peer| peer + 1, |step, _| rank.write(step), drain).await;
}

#[test]
fn two_ranks_exchange_more_steps_than_there_are_slots() {
    check(2, 1, async |rank, steps| exchange(rank, steps, 3).await);
}

#[test]
fn the_last_of_several_writers_wakes_a_reader_that_waits_for_all() {
    check(3, 1, async |rank, steps| {
        if rank.rank == 0 {
            steps.published(0, Peers::All).await;
            return (1..3).for_each(|peer| rank.read(peer, 0));
        }
        rank.write(0);
        steps.publish(0, 0, Peers::Only(0));
    });
}

#[test]
fn a_root_that_runs_ahead_waits_for_its_slot_and_is_woken() {
    check(2, 1, async |rank, steps| {
        for step in 0..3 {
            if rank.rank == 0 {
                steps.wait_for_slot(step).await;
                rank.write(step);
                steps.publish(step, 0, Peers::All);
            } else {
                steps.published(step, Peers::Only(0)).await;
                rank.read(0, step);
            }
            steps.finish(step);
        }
    });
}

#[test]
fn a_result_that_is_added_to_a_slot_is_seen_whole() {
    check(2, 3, async |rank, steps| {
        rank.write(0);
        steps.publish_result(0, Peers::All);
        steps.result_published(0).await;
        rank.read(1 - rank.rank, 0);
    });
}
