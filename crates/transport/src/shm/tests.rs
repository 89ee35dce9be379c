//! Several ranks' links in one process, for what only shows among more writers than there are lanes.

use std::sync::Barrier;

use ferry_protocol::{Flow, PeerId, Sink};

use super::*;
use crate::Applicant;

const RANKS: u32 = 20;

/// Checks that each writer's packets arrive in order.
struct Counts([u32; RANKS as usize]);

impl Sink for Counts {
    fn packet(&mut self, peer: PeerId, head: &[u8], _: &[u8]) -> Flow {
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

fn links() -> Vec<Shm> {
    let (name, fence) = (&format!("ferry-lanes-test-{}", std::process::id()), &Barrier::new(RANKS as usize));
    let open = move |peer| {
        let applicant = Applicant {
            name,
            password: [0; 16],
            peer,
            job_size: RANKS,
            unexpected_budget: 0,
            uses_shm: true,
        };
        let host = Host::join(&applicant, || _ = fence.wait()).unwrap();
        Shm::open(host.into(), &Settings::default()).unwrap()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..RANKS).map(|peer| scope.spawn(move || open(peer))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn lanes_go_to_the_writers_that_talk_most_and_order_holds_throughout() {
    let (mut links, mut random) = (links(), fastrand::Rng::with_seed(5));
    let (mut sent, mut received) = ([0u32; RANKS as usize], Counts([0; RANKS as usize]));
    for talkers in [1..17, 17..20, 1..17] {
        for _ in 0..150_000 {
            // The others still send now and then, so that they leave lanes with packets in them.
            let writer =
                if random.u32(..1000) == 0 { random.usize(1..20) } else { random.usize(talkers.clone()) };
            sent[writer] += u32::from(links[writer].send(0, &sent[writer].to_ne_bytes(), None));
            let reader = if random.u8(..8) == 0 { 0 } else { random.usize(..RANKS as usize) };
            links[reader].poll(&mut received);
        }
        assert!(talkers.clone().all(|writer| links[writer].outgoing[0].has_lane()), "{talkers:?}");
    }
    while links[0].poll(&mut received) {}
    assert_eq!(received.0, sent);
}
