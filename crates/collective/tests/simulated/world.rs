//! A seeded network. Ranks run in random order, sends are buffered or wait for their receive at random, and
//! ranks that wait on the area sleep until woken, so a missing wake-up shows as a deadlock.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use ferry_collective::{
    Area, Call, Choices, Mismatch, Network, NoMemory, Placement, Priority, Seat, SmallCollective, Staging,
};
use ferry_datatype::Region;

#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// Each rank's host.
    pub hosts: Vec<u32>,
    /// If not zero, the ranks from this one on are the second group of an intercommunicator.
    pub split: usize,
    pub areas: bool,
    pub is_crowded: bool,
    pub choices: Choices,
    pub seed: u64,
}

impl Setup {
    /// Every third seed leaves each rank one buffer.
    fn l2_bytes(&self) -> usize {
        if self.seed % 3 == 1 { 0 } else { 512 << 10 }
    }

    /// Ranks are unbound, fill sockets, nodes and caches of several sizes in order, or take sockets in turn.
    fn seat(&self, rank: usize) -> Seat {
        let rank = rank as u16;
        Seat(
            [[0; 3], [rank / 16, rank / 8, rank / 2], [rank / 12, 0, rank / 3], [rank % 2, rank / 10, 0]]
                [self.seed as usize % 4],
        )
    }
}

/// What one rank did.
#[derive(Clone, Default)]
pub struct Record {
    /// The longest chain of messages that led to its end.
    pub rounds: usize,
    pub bytes_sent: usize,
    pub bytes_sent_off_host: usize,
    pub messages_off_host: usize,
    pub mismatches: Vec<Mismatch>,
    pub stuck: bool,
    unreceived: bool,
}

/// Runs each rank's calls in turn. Panics on a deadlock, or if a message is left over.
pub fn run(setup: &Setup, calls: &[Vec<Call>]) -> Vec<Record> {
    let records = run_until_stuck(setup, calls);
    assert!(!records.iter().any(|record| record.stuck), "deadlocked with seed {}", setup.seed);
    assert!(!records.iter().any(|record| record.unreceived), "a message is left over");
    records
}

pub fn run_until_stuck(setup: &Setup, calls: &[Vec<Call>]) -> Vec<Record> {
    let ranks = setup.hosts.len();
    let world = World {
        setup,
        random: fastrand::Rng::with_seed(setup.seed).into(),
        channels: RefCell::default(),
        records: vec![Record::default(); ranks].into(),
        runnable: (0..ranks).collect::<Vec<_>>().into(),
        queued: vec![Cell::new(true); ranks],
    };
    let groups = [0..setup.split, setup.split..ranks];
    let placements = groups.clone().map(|group| Placement::new(setup.hosts[group].iter().copied()));
    let bytes =
        Arc::new(vec![0_u8; usize::from(setup.areas) * ranks * Staging::BYTES_A_RANK + Staging::ALIGN]);
    let start = bytes.as_ptr().wrapping_add(bytes.as_ptr().align_offset(Staging::ALIGN)).cast_mut();
    let program = async |rank: usize| {
        let side = usize::from(rank >= setup.split);
        let network = |tag, area| {
            let (local, remote, placement) =
                (groups[side].clone(), groups[1 - side].clone(), &placements[side]);
            Rank { world: &world, id: rank, tag, local, remote, placement, area }
        };
        let mut area = None;
        if setup.areas && setup.split == 0 {
            let memory = (NonNull::new(start).unwrap(), bytes.clone());
            // SAFETY: the memory is zeroed and of the right size, and the staging keeps it.
            let staging =
                unsafe { Staging::new(memory, (ranks, rank as u16), setup.l2_bytes(), setup.is_crowded) };
            let seat = || setup.seat(rank);
            area =
                Staging::open_area(Some(&staging.into()), &network(usize::MAX, None), Priority::High, seat)
                    .await;
            assert_eq!(area.is_some(), setup.hosts.iter().filter(|it| **it == setup.hosts[rank]).count() > 1);
        }
        for (tag, call) in calls[rank].iter().enumerate() {
            let network = network(tag, area.as_ref());
            match world.chance(2).then(|| SmallCollective::start(call, &network)).flatten() {
                Some(small) => {
                    network.until(small.watch()).await;
                    small.finish();
                }
                None => call.run(&network).await,
            }
        }
    };
    let mut tasks: Vec<_> = (0..ranks).map(|rank| Some(Box::pin(program(rank)))).collect();
    while let Some(rank) = world.next() {
        let context = &mut Context::from_waker(Waker::noop());
        tasks[rank].take_if(|task| task.as_mut().poll(context).is_ready());
    }
    let mut records = world.records.take();
    records.iter_mut().zip(&tasks).for_each(|(record, task)| record.stuck = task.is_some());
    for (&(_, to, _), channel) in world.channels.borrow().iter() {
        records[to].unreceived |= !channel.sends.is_empty();
    }
    records
}

struct World<'a> {
    setup: &'a Setup,
    random: RefCell<fastrand::Rng>,
    /// By sender, receiver and tag.
    channels: RefCell<HashMap<(usize, usize, usize), Channel>>,
    records: RefCell<Vec<Record>>,
    runnable: RefCell<Vec<usize>>,
    queued: Vec<Cell<bool>>,
}

#[derive(Default)]
struct Channel {
    sends: VecDeque<Sent>,
    receives: VecDeque<(Region, Done)>,
}

struct Sent {
    data: Region,
    buffered: Option<Vec<u8>>,
    round: usize,
    done: Done,
}

/// The round in which a transfer ended, once it has.
type Done = Rc<Cell<Option<usize>>>;

impl World<'_> {
    fn next(&self) -> Option<usize> {
        let mut runnable = self.runnable.borrow_mut();
        let place = self.random.borrow_mut().choice(0..runnable.len())?;
        self.queued[runnable[place]].set(false);
        Some(runnable.swap_remove(place))
    }

    fn wake(&self, rank: usize) {
        if !self.queued[rank].replace(true) {
            self.runnable.borrow_mut().push(rank);
        }
    }

    fn chance(&self, one_in: u8) -> bool {
        self.random.borrow_mut().u8(..one_in) == 0
    }

    fn post(&self, key @ (from, to, _): (usize, usize, usize), add: impl FnOnce(&mut Channel)) {
        let mut channels = self.channels.borrow_mut();
        let channel = channels.entry(key).or_default();
        add(channel);
        if channel.sends.is_empty() || channel.receives.is_empty() {
            return;
        }
        let (sent, (space, done)) =
            (channel.sends.pop_front().unwrap(), channel.receives.pop_front().unwrap());
        let bytes = sent.buffered.unwrap_or_else(|| sent.data.to_vec());
        if bytes.len() != space.len() {
            self.records.borrow_mut()[to].mismatches.push(Mismatch::Seen {
                from,
                sent: bytes.len(),
                expected: space.len(),
            });
        }
        space.unpack(0, &bytes[..bytes.len().min(space.len())]);
        sent.done.set(Some(0));
        done.set(Some(sent.round));
        self.wake(from);
        self.wake(to);
    }
}

struct Rank<'a> {
    world: &'a World<'a>,
    id: usize,
    tag: usize,
    local: std::ops::Range<usize>,
    remote: std::ops::Range<usize>,
    placement: &'a Placement,
    area: Option<&'a Area>,
}

impl Rank<'_> {
    fn id_of(&self, rank: usize) -> usize {
        self.local.clone().chain(self.remote.clone()).nth(rank).unwrap()
    }
}

struct Transfer<'a> {
    world: &'a World<'a>,
    rank: usize,
    done: Done,
}

impl Future for Transfer<'_> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        let Some(round) = self.done.get() else { return Poll::Pending };
        let rounds = &mut self.world.records.borrow_mut()[self.rank].rounds;
        *rounds = round.max(*rounds);
        Poll::Ready(())
    }
}

impl<'a> Network for Rank<'a> {
    type Transfer = Transfer<'a>;

    fn rank(&self) -> usize {
        self.id - self.local.start
    }

    fn size(&self) -> usize {
        self.local.len()
    }

    fn remote_size(&self) -> usize {
        self.remote.len()
    }

    fn placement(&self) -> &Placement {
        self.placement
    }

    fn choices(&self) -> &Choices {
        &self.world.setup.choices
    }

    fn is_crowded(&self) -> bool {
        self.world.setup.is_crowded
    }

    fn send(&self, to: usize, data: Region) -> Transfer<'a> {
        let (world, to) = (self.world, self.id_of(to));
        let round = {
            let record = &mut world.records.borrow_mut()[self.id];
            record.bytes_sent += data.len();
            if world.setup.hosts[to] != world.setup.hosts[self.id] {
                record.bytes_sent_off_host += data.len();
                record.messages_off_host += 1;
            }
            record.rounds + 1
        };
        let buffered = world.chance(2).then(|| data.to_vec());
        let done = Rc::new(Cell::new(buffered.as_ref().map(|_| 0)));
        let sent = Sent { data, buffered, round, done: done.clone() };
        world.post((self.id, to, self.tag), |channel| channel.sends.push_back(sent));
        Transfer { world, rank: self.id, done }
    }

    fn receive(&self, from: usize, space: Region) -> Transfer<'a> {
        let done = Done::default();
        let key = (self.id_of(from), self.id, self.tag);
        self.world.post(key, |channel| channel.receives.push_back((space, done.clone())));
        Transfer { world: self.world, rank: self.id, done }
    }

    fn area(&self) -> Option<&Area> {
        self.area
    }

    fn until(&self, mut ready: impl FnMut() -> bool) -> impl Future<Output = ()> {
        poll_fn(move |_| {
            // The rank sometimes loses its core here, which lets the others run as far ahead as they may.
            if self.world.chance(3) {
                self.world.wake(self.id);
                return Poll::Pending;
            }
            if ready() { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    fn wake_if(&self, rank: usize, can_go_on: impl FnOnce() -> bool) {
        if can_go_on() {
            self.world.wake(self.id_of(rank));
        }
    }

    /// No algorithm may count on a short message being accepted, since a typed call refuses one.
    fn fingerprint(&self) -> u32 {
        2
    }

    fn fail(&self, mismatch: Mismatch) {
        self.world.records.borrow_mut()[self.id].mismatches.push(mismatch);
    }

    fn fail_for_memory(&self, error: NoMemory) {
        panic!("{error}");
    }
}
