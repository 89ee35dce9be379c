//! Several ranks' links in one process, for what only shows among more writers than there are fast boxes.

use std::sync::Barrier;

use ferry_datatype::Region;
use ferry_protocol::{Flow, Payload, PeerId, Sink};
use ferry_settings::Settings;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Shm;
use super::mailbox::FAST_BOXES_WITH_BYTES;
use super::pool::Pool;
use crate::{Applicant, Host, Memory, Sleeper};

const RANKS: u32 = 36;

/// Checks that each writer's packets arrive in order.
pub struct Counts(pub Vec<u32>);

impl Sink for Counts {
    fn packet(&mut self, peer: PeerId, head: &[u8], payload: &[u8]) -> Flow {
        assert!(payload == vec![head[0]; payload.len()], "a payload from rank {peer} was overwritten");
        assert_eq!(head, self.0[peer as usize].to_ne_bytes(), "from rank {peer}");
        self.0[peer as usize] += 1;
        if head[0].is_multiple_of(7) { Flow::Pause } else { Flow::Continue }
    }

    fn transferred(&mut self, _: u32) {
        panic!("nothing was started");
    }

    fn failed(&mut self, _: PeerId, cause: String) {
        panic!("{cause}");
    }
}

pub fn links(test: &str, ranks: u32) -> Vec<Shm> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let (name, fence) = (&format!("ferry-{test}-test-{}", std::process::id()), &Barrier::new(ranks as usize));
    let open = move |peer| {
        let applicant = Applicant {
            name,
            password: [0; 16],
            peer,
            job_size: ranks,
            unexpected_budget: 0,
            uses_shm: true,
        };
        let host = Host::join(&applicant, || _ = fence.wait()).unwrap();
        Shm::open(host.into(), &Settings::default()).unwrap()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..ranks).map(|peer| scope.spawn(move || open(peer))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn fast_boxes_go_to_the_writers_that_talk_most_and_order_holds_throughout() {
    let (mut links, mut random) = (links("order", RANKS), fastrand::Rng::with_seed(5));
    let (mut sent, mut received) = ([0u32; RANKS as usize], Counts(vec![0; RANKS as usize]));
    for talkers in [1..33, 33..36, 1..33] {
        for _ in 0..150_000 {
            // The others still send now and then, so that they leave fast boxes with packets in them.
            let writer =
                if random.u32(..1000) == 0 { random.usize(1..36) } else { random.usize(talkers.clone()) };
            sent[writer] += u32::from(links[writer].send(0, &sent[writer].to_ne_bytes(), None));
            let reader = if random.u8(..8) == 0 { 0 } else { random.usize(..RANKS as usize) };
            links[reader].poll(&mut received);
        }
        assert!(talkers.clone().all(|writer| links[writer].outgoing[0].fast_box.is_some()), "{talkers:?}");
    }
    while links[0].poll(&mut received) {}
    assert_eq!(received.0, sent);
}

#[test]
fn payloads_stay_whole_and_a_stalled_reader_holds_up_no_other() {
    [false, true].into_iter().for_each(send_to_readers_of_three_speeds);
}

fn send_to_readers_of_three_speeds(is_crowded: bool) {
    let (mut links, mut random) = (links(&format!("pool-{is_crowded}"), RANKS), fastrand::Rng::with_seed(6));
    links[0].pool = Pool::new(is_crowded);
    // Rank 2's first fast boxes are taken, so rank 0 gets one with no bytes of its own.
    (0..FAST_BOXES_WITH_BYTES).for_each(|number| assert!(links[0].mailboxes.fast_box(2, number).take()));
    let (mut sent, mut received) = ([0u32; 4], [(); 4].map(|()| Counts(vec![0; RANKS as usize])));
    // Rank 0 sends. Rank 3 reads only in the last of every three phases, and rank 1 always at once.
    for step in 0..9000 {
        let (to, len) = (random.usize(1..4), random.usize(..[100, 5000, 70_000, 256 << 10][step % 4]));
        let mut bytes = vec![sent[to] as u8; len];
        // SAFETY: the vector outlives the region.
        let buffer = &Memory(unsafe { Region::bytes(bytes.as_mut_ptr(), len) });
        let is_sent =
            links[0].send(to as u16, &sent[to].to_ne_bytes(), Some(Payload { buffer, offset: 0, len }));
        assert!(is_sent || to != 1, "an empty ring refused {len} bytes");
        sent[to] += u32::from(is_sent);
        for reader in (1..4).filter(|reader| [true, step % 50 == 0, step / 500 % 3 == 2][reader - 1]) {
            while links[reader].poll(&mut received[reader]) {}
        }
    }
    for reader in 1..4 {
        while links[reader].poll(&mut received[reader]) {}
        assert_eq!(received[reader].0[0], sent[reader]);
    }
}

/// All other ranks send to rank 0 without end. Gives the most packets that it got from one, over the fewest.
///
/// In each turn they all send what they can, always in the same order, and rank 0 then polls up to `polls` times.
fn spread_of_senders(links: &mut [Shm], polls: usize) -> f64 {
    let (mut sent, mut received) = (vec![0u32; links.len()], Counts(vec![0; links.len()]));
    let mut turns_until = |packets: u32| {
        while received.0.iter().sum::<u32>() < packets {
            for (link, sent) in links.iter_mut().zip(&mut sent).skip(1) {
                while link.send(0, &sent.to_ne_bytes(), None) {
                    *sent += 1;
                }
            }
            (0..polls).find(|_| !links[0].poll(&mut received));
        }
        received.0.clone()
    };
    let (before, after) = (turns_until(60_000), turns_until(100_000));
    let counts = after.iter().zip(before).skip(1).map(|(after, before)| after - before);
    f64::from(counts.clone().max().unwrap()) / f64::from(counts.min().unwrap())
}

#[test]
fn no_sender_gets_five_times_as_much_through_as_another() {
    // A reader that shares their processor empties its rings in a turn, and a slow one takes a few packets.
    for (senders, polls) in [(48, usize::MAX), (48, 2), (150, usize::MAX), (100, 5)] {
        let spread = spread_of_senders(&mut links(&format!("fair-{senders}-{polls}"), senders + 1), polls);
        assert!(spread <= 5.0, "{senders} senders, {polls} polls a turn: {spread}");
    }
}

#[test]
fn a_narrowed_fast_box_widens_once_the_inbox_is_quiet() {
    let (mut links, mut received) = (links("widens", 49), Counts(vec![0; 49]));
    let mut sent = [0u32; 49];
    let mut burst = |links: &mut [Shm], writers: std::ops::Range<usize>| {
        let before = sent[1];
        for writer in writers {
            while links[writer].send(0, &sent[writer].to_ne_bytes(), None) {
                sent[writer] += 1;
            }
        }
        while links[0].poll(&mut received) {}
        sent[1] - before
    };
    assert_eq!((0..20).map(|_| burst(&mut links, 1..49)).last(), Some(32));
    assert_eq!((0..1100).map(|_| burst(&mut links, 1..2)).last(), Some(256));
}

/// Sends to rank 0 until its ring is full, and then prepares to sleep.
fn block(link: &mut Shm, sent: &mut u32) {
    while link.send(0, &sent.to_ne_bytes(), None) {
        *sent += 1;
    }
    link.host.arm(Sleeper::Application, true);
    link.arm();
}

#[test]
fn a_reader_wakes_every_writer_that_found_its_rings_full() {
    let (mut links, mut received) = (links("blocked", RANKS), Counts(vec![0; RANKS as usize]));
    // The first writers get fast boxes. The last find the inbox full, and have no packet in it.
    let mut sent = [0; RANKS as usize];
    (1..RANKS as usize).for_each(|writer| block(&mut links[writer], &mut sent[writer]));
    assert!(links[1].outgoing[0].fast_box.is_some() && sent[RANKS as usize - 1] == 0);
    let sleepers = |links: &[Shm]| links.iter().filter(|it| it.host.is_armed(Sleeper::Application)).count();
    assert_eq!(sleepers(&links), RANKS as usize - 1);
    while links[0].poll(&mut received) {}
    assert_eq!((sleepers(&links), received.0), (0, sent.into()));
}
