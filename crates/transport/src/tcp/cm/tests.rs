//! Connection managers that meet each other, strangers and decoys, on loopback.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::time::Instant;

use ferry_bootstrap::WIRE_VERSION;
use ferry_bootstrap::proof::{Handshake, MAGIC, Role};

use super::*;
use crate::network::Contact;
use crate::tcp::acceptor::HANDSHAKE_TIMEOUT;
use crate::tcp::interfaces::Interface;

const KEY: [u8; 32] = [5; 32];
const FIRST_NAME: u64 = 700;
const TIMEOUT: Duration = Duration::from_secs(100);

/// Each peer's port, and the addresses that it publishes. With none, it is a host-mate.
struct AddressBook(Vec<(u16, Vec<IpAddr>)>, [u8; 32]);

impl Contacts for AddressBook {
    fn contact(&self, peer: PeerId) -> Option<Contact> {
        let (port, addresses) = self.0.get(peer as usize)?;
        let interface =
            |address: &IpAddr| Interface { name: "x".into(), megabits: 0, addresses: vec![(*address, 8)] };
        let card =
            Card { common: encode(&addresses.iter().map(interface).collect::<Vec<_>>()), own: encode(port) };
        let (name, is_host_mate) = (FIRST_NAME + u64::from(peer), addresses.is_empty());
        Some(Contact { card, host_name: "far".into(), key: self.1, name, host: peer, is_host_mate })
    }

    fn peer_named(&self, name: u64) -> Option<PeerId> {
        name.checked_sub(FIRST_NAME)?.try_into().ok()
    }

    fn count(&self) -> usize {
        self.0.len()
    }
}

fn pair() -> [ConnectionManager; 2] {
    let mut managers = [0, 1].map(|rank| {
        ConnectionManager::open(FIRST_NAME + rank, Site::default(), HostTimeout(TIMEOUT), Budget::unlimited())
            .unwrap()
    });
    let book =
        Arc::new(AddressBook(managers.iter().map(|manager| (manager.port, Vec::new())).collect(), KEY));
    managers.iter_mut().for_each(|manager| manager.learn(book.clone()));
    managers
}

fn until(mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::yield_now();
    }
}

/// Serves both in random turns until nothing is under way, and checks that they agree on one connection.
fn settle(managers: &mut [ConnectionManager; 2], random: &mut fastrand::Rng) {
    until(|| {
        managers[random.usize(..2)].serve();
        managers.iter().all(|manager| !manager.events.is_empty() && manager.pending.is_empty())
    });
    let [near, far] = managers.each_ref().map(|manager| match &manager.events[..] {
        [Event::Established { rail: 0, socket, .. }] => socket,
        _ => panic!("there should be one rail, and no other event"),
    });
    assert_eq!(near.local_addr().unwrap(), far.peer_addr().unwrap());
}

fn connect_saying(manager: &ConnectionManager, says: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, manager.port)).unwrap();
    socket.write_all(says).unwrap();
    socket.set_nonblocking(true).map(|()| socket).unwrap()
}

fn is_hung_up_on(mut socket: &TcpStream) -> bool {
    socket.read(&mut [0; 200]).map_or_else(|error| error.kind() != ErrorKind::WouldBlock, |len| len == 0)
}

fn complaint(manager: &mut ConnectionManager) -> String {
    match manager.next_event() {
        Some(Event::Unreachable { cause, .. }) => cause,
        _ => panic!("the peer should be unreachable"),
    }
}

#[test]
fn whichever_end_dials_or_both_at_once_they_agree_on_one_connection() {
    for seed in 0..150 {
        let mut managers = pair();
        for caller in [&[0][..], &[1], &[0, 1]][seed % 3] {
            managers[*caller].connect(1 - *caller as PeerId, Duration::ZERO);
        }
        settle(&mut managers, &mut fastrand::Rng::with_seed(seed as u64));
    }
}

#[test]
fn strangers_are_dropped_and_hold_no_one_up() {
    let (mut managers, mut random) = (pair(), fastrand::Rng::with_seed(1));
    let greeting =
        |from, to| [&MAGIC[..], &WIRE_VERSION.to_le_bytes(), &frame::join(from, to), &[0; 16]].concat();
    let names = greeting(FIRST_NAME + 1, FIRST_NAME);
    let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(200).collect();
    let speeches = [
        &b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"[..],
        &noise,
        &[&names[..], &noise].concat(),
        &greeting(FIRST_NAME + 9, FIRST_NAME),
        &greeting(FIRST_NAME, FIRST_NAME),
    ];
    drop(connect_saying(&managers[0], b""));
    for stranger in speeches.map(|speech| connect_saying(&managers[0], speech)) {
        until(|| {
            managers[0].serve();
            is_hung_up_on(&stranger)
        });
    }
    let mut silent = Vec::new();
    for count in 0..2 * MOST_ANONYMOUS {
        silent.push(connect_saying(&managers[0], &names[..[0, 1, names.len()][count % 3]]));
        managers[0].serve();
    }
    managers[1].connect(0, Duration::ZERO);
    settle(&mut managers, &mut random);
    until(|| silent[..MOST_ANONYMOUS / 2].iter().all(is_hung_up_on));
    managers[0].run_timers(HANDSHAKE_TIMEOUT * 2);
    until(|| silent.iter().all(is_hung_up_on));
}

#[test]
fn another_jobs_rank_is_refused_and_only_it_hears_of_that() {
    let [mut ours, mut theirs] = pair();
    theirs.learn(Arc::new(AddressBook(vec![(ours.port, Vec::new())], [6; 32])));
    theirs.connect(0, Duration::ZERO);
    until(|| {
        ours.serve();
        theirs.serve();
        !theirs.events.is_empty()
    });
    assert!(complaint(&mut theirs).contains("does not belong to this job"));
    assert!(ours.events.is_empty());
}

#[test]
fn another_wire_version_is_reported_with_its_host() {
    let ([mut manager, _], names) = (pair(), frame::join(FIRST_NAME + 1, FIRST_NAME));
    let mut socket = connect_saying(&manager, b"");
    let mut handshake = Handshake::of_version(&KEY, Role::Caller, names, WIRE_VERSION + 1).unwrap();
    until(|| {
        let _ = handshake.advance(&mut socket);
        manager.serve();
        !manager.events.is_empty()
    });
    let cause = complaint(&mut manager);
    assert!(
        cause.contains("host far") && cause.contains(&format!("version {}", WIRE_VERSION + 1)),
        "{cause}"
    );
}

/// Rank 0 looks for a rank 1 whose first address refuses, and whose second accepts and says nothing.
fn among_decoys(last: Option<IpAddr>) -> ([ConnectionManager; 2], TcpListener) {
    let mut managers = pair();
    let (port, refusing, mute) =
        (managers[1].port, IpAddr::from([127, 0, 0, 2]), IpAddr::from([127, 0, 0, 3]));
    let decoy = TcpListener::bind((mute, port)).unwrap();
    let addresses = [refusing, mute].into_iter().chain(last).collect();
    managers[0].learn(Arc::new(AddressBook(vec![(0, Vec::new()), (port, addresses)], KEY)));
    managers[0].connect(1, Duration::ZERO);
    until(|| {
        managers[0].serve();
        managers[0]
            .pending
            .iter()
            .any(|(_, it)| it.dialled.is_some_and(|(to, _)| to == mute) && !it.is_connecting)
    });
    (managers, decoy)
}

#[test]
fn a_mute_decoy_costs_only_its_head_start() {
    let (mut managers, _decoy) = among_decoys(Some(Route::LOOPBACK.to));
    managers[0].run_timers(HEAD_START[1]);
    until(|| {
        managers.iter_mut().for_each(ConnectionManager::serve);
        !managers[0].events.is_empty()
    });
    assert!(
        matches!(&managers[0].events[..], [Event::Established { rail: 0, path, .. }] if path.contains("127.0.0.1"))
    );
}

#[test]
fn when_every_route_fails_each_is_named_with_its_cause() {
    let ([mut manager, _listening], _decoy) = among_decoys(None);
    manager.run_timers(TIMEOUT);
    assert!(manager.events.is_empty(), "it may be a stopped rank");
    manager.run_timers(TIMEOUT * (MUTE_TIMEOUTS + 1));
    let cause = complaint(&mut manager);
    assert!(
        cause.contains("127.0.0.2: Connection refused") && cause.contains("127.0.0.3: it accepts"),
        "{cause}"
    );
}
