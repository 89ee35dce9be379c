//! A job of one rank reaches its own published memory through the transport that `FERRY_TRANSPORTS` names.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use ferry_protocol::{Flow, Link, PeerId, Sink, Started};
use ferry_settings::{Settings, Transport};
use ferry_transport::{Applicant, Host, Links, Published, Rma, RmaKind};

const WORDS: usize = 20_000;

struct Origin {
    links: Links,
    memory: Published,
    done: Arc<AtomicU64>,
    started: u64,
    deadline: Instant,
}

struct NoMessages;

#[test]
fn writes_land_in_order_and_reads_and_atomics_follow_them() {
    let (settings, mut window) = (Settings::load().unwrap(), vec![0u64; WORDS]);
    let is_verbs = settings.transports() == Some(vec![Transport::Verbs]);
    let mut links = open(&settings);
    let own = links.publish(window.as_mut_ptr().cast(), 8 * WORDS).expect("FERRY_TRANSPORTS is verbs or ofi");
    let memory = Published::from_bytes(&own.to_bytes()).unwrap();
    let (rails, deadline) = (memory.rails(), Instant::now() + Duration::from_secs(60));
    assert_eq!(rails, if is_verbs { 2 } else { 1 });
    assert_eq!(links.reach(0, &memory, rails), None);
    let mut origin = Origin { links, memory, done: Arc::default(), started: 0, deadline };

    for rail in 0..rails {
        let reach = origin.links.reach(0, &origin.memory, rail).unwrap();
        let certain = reach.largest_certain / 8;
        for words in [1, certain, certain + 1, WORDS - 3] {
            let mut versions: Vec<Vec<u64>> =
                (0..4).map(|_| (0..words).map(|_| fastrand::u64(..)).collect()).collect();
            let mut read = vec![0; words];
            versions.iter_mut().for_each(|version| origin.start(rail, RmaKind::Write, version, 3));
            origin.start(rail, RmaKind::Read, &mut read, 3);
            origin.finish();
            assert!(read == versions[3] && window[3..3 + words] == read && window[..3] == [0; 3]);
        }
        assert_eq!(reach.has_atomics, is_verbs);
        if reach.has_atomics {
            // More than a send queue holds.
            let (mut first, mut fetched, mut swapped) = ([5], [0; 300], [0; 2]);
            origin.start(rail, RmaKind::Write, &mut first, 3);
            fetched.chunks_mut(1).for_each(|old| origin.start(rail, RmaKind::FetchAdd(2), old, 3));
            let swap = RmaKind::CompareSwap { expected: 605, new: 9 };
            swapped.chunks_mut(1).for_each(|old| origin.start(rail, swap, old, 3));
            origin.finish();
            assert!(fetched.into_iter().eq((5..605).step_by(2)));
            assert_eq!((swapped, window[3]), ([605, 9], 9));
        }
    }
    origin.links.withdraw(own);
    origin.links.close();
}

fn open(settings: &Settings) -> Links {
    let bootstrap = ferry_bootstrap::alone().unwrap();
    let name = bootstrap.job_name();
    let applicant = Applicant {
        name,
        password: Default::default(),
        peer: 0,
        job_size: 1,
        unexpected_budget: 0,
        uses_shm: false,
    };
    Links::open(Arc::new(Host::join(&applicant, || ()).unwrap()), settings, &*bootstrap).unwrap()
}

impl Origin {
    fn start(&mut self, rail: usize, kind: RmaKind, local: &mut [u64], word: usize) {
        loop {
            let (len, local) = (size_of_val(local), local.as_mut_ptr().cast::<u8>());
            let whole = local as usize..local as usize + len;
            let rma =
                Rma { kind, local, len, whole, memory: &self.memory, offset: 8 * word, done: &self.done };
            // SAFETY: each caller leaves its buffer alone until `finish`.
            match unsafe { self.links.rma(0, rail, &rma) } {
                Started::Pending => return self.started += 1,
                Started::Busy => self.poll(),
                other => panic!("{other:?}"),
            }
        }
    }

    fn finish(&mut self) {
        while self.done.load(Acquire) < self.started {
            self.poll();
        }
    }

    fn poll(&mut self) {
        assert!(Instant::now() < self.deadline, "out of time");
        self.links.poll(&mut NoMessages);
        std::thread::yield_now();
    }
}

impl Sink for NoMessages {
    fn packet(&mut self, _: PeerId, _: &[u8], _: &[u8]) -> Flow {
        panic!("nothing was sent")
    }

    fn transferred(&mut self, _: u32) {
        panic!("nothing was transferred")
    }

    fn failed(&mut self, _: PeerId, cause: String) {
        panic!("{cause}")
    }
}
