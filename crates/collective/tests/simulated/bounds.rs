//! Rounds and bytes at scale, against the textbook. docs/collectives.md lists these figures.

use ferry_collective::{Call, Root};

use crate::buffer::{self, Buffer};
use crate::world::{self, Record, Setup};

const RANKS: usize = 4096;
const LOG_RANKS: usize = 12;

#[derive(Debug, PartialEq)]
struct Cost {
    rounds: usize,
    /// By the rank that sends most.
    most_bytes: usize,
    bytes_off_host: usize,
}

fn cost(ranks_per_host: usize, choices: &str, calls: Vec<Call>) -> Cost {
    let hosts = (0..calls.len()).map(|rank| (rank / ranks_per_host) as u32).collect();
    let setup = Setup { hosts, choices: choices.parse().unwrap(), ..Setup::default() };
    let records = world::run(&setup, &calls.into_iter().map(|call| vec![call]).collect::<Vec<_>>());
    let most = |figure: fn(&Record) -> usize| records.iter().map(figure).max().unwrap();
    Cost {
        rounds: most(|record| record.rounds),
        most_bytes: most(|record| record.bytes_sent),
        bytes_off_host: records.iter().map(|record| record.bytes_sent_off_host).sum(),
    }
}

fn broadcast(ranks_per_host: usize, choices: &str, count: usize) -> Cost {
    let buffers: Vec<_> = (0..RANKS).map(|rank| Buffer::new(&vec![rank as u64; count], false)).collect();
    let call = |buffer: &Buffer| Call::Broadcast { buffer: buffer.all(), root: Root::Rank(77) };
    let cost = cost(ranks_per_host, choices, buffers.iter().map(call).collect());
    assert!(buffers.iter().all(|buffer| buffer.holds(&vec![77; count])));
    cost
}

fn allreduce(ranks: usize, ranks_per_host: usize, choices: &str, count: usize) -> Cost {
    let filled = |value: usize| vec![(value as f64).to_bits(); count];
    let buffers: Vec<_> = (0..ranks).map(|rank| Buffer::new(&filled(rank), false)).collect();
    let call =
        |buffer: &Buffer| Call::Allreduce { send: None, receive: buffer.all(), reducer: buffer::sum() };
    let cost = cost(ranks_per_host, choices, buffers.iter().map(call).collect());
    assert!(buffers.iter().step_by(97).all(|buffer| buffer.holds(&filled(ranks * (ranks - 1) / 2))));
    cost
}

#[test]
fn barrier_takes_log_rounds() {
    assert_eq!(cost(1, "", vec![Call::Barrier; RANKS]).rounds, LOG_RANKS);
}

#[test]
fn broadcast_takes_log_rounds_and_sends_each_rank_one_copy() {
    let everyone = (RANKS - 1) * 8;
    assert_eq!(
        broadcast(1, "", 1),
        Cost { rounds: LOG_RANKS, most_bytes: LOG_RANKS * 8, bytes_off_host: everyone }
    );
    let pipelined = broadcast(1, "bcast=pipeline", 1);
    assert_eq!(pipelined, Cost { rounds: LOG_RANKS, most_bytes: 2 * 8, bytes_off_host: everyone });
}

#[test]
fn small_allreduce_takes_log_rounds() {
    let cost = allreduce(RANKS, 1, "", 1);
    assert_eq!((cost.rounds, cost.most_bytes), (LOG_RANKS, LOG_RANKS * 8));
}

#[test]
fn large_allreduce_sends_the_vector_twice() {
    let cost = allreduce(RANKS, 1, "", RANKS);
    assert_eq!((cost.rounds, cost.most_bytes), (2 * LOG_RANKS, 2 * (RANKS - 1) * 8));
}

#[test]
fn other_rank_counts_have_no_cliff() {
    assert!(allreduce(RANKS - 1, 1, "", 1).rounds <= LOG_RANKS + 1);
    assert_eq!(allreduce(13, 1, "", 13 * 1024).most_bytes, 2 * 12 * 1024 * 8);
}

#[test]
fn data_crosses_the_network_once_a_host() {
    assert_eq!(broadcast(64, "", 1).bytes_off_host, 63 * 8);
    assert_eq!(allreduce(RANKS, 64, "", 64).bytes_off_host, allreduce(64, 1, "", 64).bytes_off_host);
}

#[test]
fn a_small_alltoall_sends_one_message_to_each_other_host() {
    let buffers: Vec<_> = (0..128).map(|_| Buffer::new(&[0; 128], false)).collect();
    let call = |buffer: &Buffer| vec![Call::Alltoall { send: None, receive: buffer.equal_blocks(128) }];
    let setup = Setup { hosts: (0..128).map(|rank| rank / 16).collect(), ..Setup::default() };
    for record in world::run(&setup, &Vec::from_iter(buffers.iter().map(call))) {
        assert_eq!((record.messages_off_host, record.bytes_sent_off_host), (7, 7 * 16 * 8));
    }
}
