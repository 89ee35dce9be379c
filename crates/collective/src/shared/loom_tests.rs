//! The shipped steps through an area of two slots, under every order of memory and of sleeping that loom can find.

use std::future::Ready;
use std::pin::pin;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use std::task::{Context, Waker};

use ferry_datatype::Region;
use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicBool, fence};
use loom::sync::{Arc, Notify};

use super::layout::{INLINE_BYTES, RankMemory, SLOTS};
use super::members::Peers;
use super::steps::Steps;
use super::wait::Sign;
use super::{Area, Priority, Seat, Staging};
use crate::team::Team;
use crate::{Choices, Kind, Mismatch, Network, NoMemory, Placement};

struct Host {
    /// Stands for each slot's data, whose accesses loom cannot see.
    data: Vec<[UnsafeCell<usize>; SLOTS as usize]>,
    doorbells: Vec<(AtomicBool, Notify)>,
    placement: Placement,
    choices: Choices,
}

// SAFETY: loom checks each access to the cells.
unsafe impl Sync for Host {}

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
        self.host.data.len()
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

    fn is_crowded(&self) -> bool {
        false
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
    let job = move || {
        let host = Arc::new(Host {
            data: (0..ranks).map(|_| Default::default()).collect(),
            doorbells: (0..ranks).map(|_| Default::default()).collect(),
            placement: Placement::new((0..ranks).map(|_| 0)),
            choices: Choices::default(),
        });
        let memory: Vec<_> = (0..ranks).map(|_| RankMemory::empty()).collect();
        let start = std::ptr::NonNull::from(&memory[..]).cast();
        // SAFETY: the memory is empty, and outlives the ranks.
        let staging = |rank| unsafe { Staging::new((start, ()), (ranks, rank as u16), 0, false) };
        let stagings: Vec<_> = (0..ranks).map(staging).map(std::sync::Arc::new).collect();
        let offers: Vec<_> =
            stagings.iter().map(|it| it.offer(Priority::High, Seat::default).unwrap()).collect();
        let area = |rank: usize| stagings[rank].conclude(&offers, rank).unwrap();
        let run = move |host: Arc<Host>, rank, area| {
            let rank = Rank { host, rank, area };
            let team = Team::whole(&rank, Kind::Allgather);
            let future = pin!(program(&rank, Steps::begin(&team)));
            assert!(future.poll(&mut Context::from_waker(Waker::noop())).is_ready());
        };
        let spawn = |rank| {
            with_large_stack({
                let (host, area) = (host.clone(), area(rank));
                move || run(host, rank, area)
            })
        };
        let others: Vec<_> = (1..ranks).map(spawn).collect();
        run(host, 0, area(0));
        others.into_iter().for_each(|thread| thread.join().unwrap());
    };
    builder.check(move || with_large_stack(job).join().unwrap());
}

/// A rank's memory is built on the stack, which loom keeps small.
fn with_large_stack(body: impl FnOnce() + Send + 'static) -> loom::thread::JoinHandle<()> {
    loom::thread::Builder::new().stack_size(1 << 15).spawn(body).unwrap()
}

async fn exchange(rank: &Rank, steps: Steps<'_, Rank>, count: usize) {
    let drain = |step| (0..rank.size()).for_each(|peer| rank.read(peer, step));
    steps.exchange((count, 0), |peer| peer + 1, |step, _| rank.write(step), drain).await;
}

#[test]
fn two_ranks_exchange_more_steps_than_there_are_slots() {
    check(2, 1, async |rank, steps| exchange(rank, steps, 3).await);
}

#[test]
fn the_last_of_several_writers_wakes_a_reader_that_waits_for_all() {
    check(3, 1, async |rank, steps| {
        if rank.rank == 0 {
            steps.all_published(0).await;
            return (1..3).for_each(|peer| rank.read(peer, 0));
        }
        rank.write(0);
        steps.publish(steps.reserve(0, 0, Peers::only(0)).await, 0);
    });
}

/// `cell` gives the data that stands for a step's, which is the same for all steps in the one buffer.
async fn broadcast(
    rank: &Rank,
    steps: Steps<'_, Rank>,
    count: usize,
    bytes: usize,
    cell: fn(usize) -> usize,
) {
    for step in 0..count {
        if rank.rank == 0 {
            let draft = steps.reserve(step, bytes, Peers::All).await;
            rank.write(cell(step));
            steps.publish(draft, 0);
        } else {
            steps.published(step, 0).await;
            rank.read(0, cell(step));
        }
        steps.finish(step, if rank.rank == 0 { Peers::NONE } else { Peers::only(0) });
    }
}

#[test]
fn a_root_that_runs_ahead_waits_for_its_slot_and_is_woken() {
    check(2, 1, async |rank, steps| broadcast(rank, steps, 3, 0, |step| step).await);
}

#[test]
fn a_root_that_runs_ahead_waits_for_its_buffer_and_is_woken() {
    check(2, 2, async |rank, steps| broadcast(rank, steps, 2, INLINE_BYTES + 1, |_| 0).await);
}

#[test]
fn a_result_that_is_added_to_a_step_is_seen_whole() {
    check(2, 3, async |rank, steps| {
        rank.write(0);
        steps.publish_stage(0, 2, &[0, 1]);
        steps.until(0, 0..2, Sign::Stage(1)).await;
        rank.read(1 - rank.rank, 0);
    });
}
