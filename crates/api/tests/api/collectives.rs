use std::fmt::Debug;

use ferry::op::{And, Max, Min, Or, Product, Sum, Xor};
use ferry::{Comm, Element, ErrorKind, Result};

use crate::{Cell, assert_fails, cell, executor};

/// Enough calls for a communicator to go from messages to shared memory.
fn busy(world: &Comm) -> Result<Comm> {
    let comm = world.duplicate()?;
    (0..10).try_for_each(|_| comm.barrier()).map(|()| comm)
}

fn check_moves<T: Element + PartialEq + Debug>(comm: &Comm, len: usize, make: fn(usize) -> T) -> Result<()> {
    let (rank, size, root) = (comm.rank(), comm.size(), comm.size() - 1);
    let run = |first: usize, len: usize| -> Vec<T> { (first..first + len).map(make).collect() };
    let (own, whole) = (run(rank * len, len), run(0, size * len));

    let mut copy = own.clone();
    comm.broadcast(root, &mut copy)?;
    assert_eq!(copy, run(root * len, len));
    assert_eq!(comm.start_broadcast(root, own.clone())?.wait()?, copy);
    comm.scatter(root, &whole, &mut copy)?;
    assert_eq!(copy, own);
    assert_eq!(comm.gather(root, &own)?, (rank == root).then(|| whole.clone()));
    assert_eq!(comm.all_gather(&own)?, whole);
    assert_eq!(comm.start_all_gather(&own)?.wait()?, whole);
    assert_eq!(comm.all_to_all(&whole)?, own.repeat(size));
    assert_eq!(comm.start_all_to_all(&whole)?.wait()?, own.repeat(size));

    let parts: Vec<_> = (0..size).map(|rank| run(rank, rank * len)).collect();
    copy.clone_from(&parts[rank]);
    comm.broadcast_vec(root, &mut copy)?;
    assert_eq!(copy, parts[root]);
    assert_eq!(comm.scatter_vecs(root, &parts)?, parts[rank]);
    assert_eq!(comm.gather_vecs(root, &parts[rank])?, (rank == root).then(|| parts.clone()));
    assert_eq!(comm.all_gather_vecs(&parts[rank])?, parts);
    assert_eq!(comm.all_to_all_vecs(&parts)?, vec![parts[rank].clone(); size]);
    Ok(())
}

#[ferry::test(ranks = 3)]
fn moves_deliver_every_element(world: Comm) -> Result<()> {
    for len in [0, 1, 9000] {
        check_moves(&world.duplicate()?, len, |number| number)?;
        check_moves(&busy(&world)?, len, |number| number)?;
    }
    check_moves(&world, 5, cell)
}

#[ferry::test(ranks = 3)]
fn predefined_operations_reduce(world: Comm) -> Result<()> {
    let (rank, number) = (world.rank(), world.rank() as i16 - 3);
    let results = [
        world.all_reduce(&number, Product)?,
        world.all_reduce(&number, Min)?,
        world.all_reduce(&number, Xor)?,
    ];
    assert_eq!(results, [-6, -3, -3 ^ -2 ^ -1]);
    assert_eq!(world.all_reduce(&[rank == 0, true], And)?, [false, true]);
    assert_eq!(world.all_reduce(&(1u8 << rank), Or)?, 7);
    assert_eq!(world.reduce(1, &[rank as f32, 0.5][..], Max)?, (rank == 1).then(|| vec![2.0, 0.5]));
    assert_eq!(world.scan(&(rank + 1), Sum)?, [1, 3, 6][rank]);
    assert_eq!(world.exclusive_scan(&(rank + 1), Sum)?, [None, Some(1), Some(3)][rank]);
    assert_eq!(world.reduce_scatter(&[1, 2, 3, 4, 5, 6], Sum)?, [6 * rank + 3, 6 * rank + 6]);
    assert!(world.all_reduce(&vec![1.0; 100_000], Sum)? == vec![3.0; 100_000]);
    Ok(())
}

#[ferry::test(ranks = 3)]
fn a_closure_sees_operands_in_rank_order(world: Comm) -> Result<()> {
    let append = |a: (u64, u8), b: (u64, u8)| (a.0 * 10u64.pow(b.1.into()) + b.0, a.1 + b.1);
    let own = vec![(world.rank() as u64 + 1, 1); 9000];
    for comm in [world.duplicate()?, busy(&world)?] {
        assert!(comm.all_reduce(&own, append)? == vec![(123, 3); 9000]);
        assert_eq!(comm.scan(&own[0], append)?.0, [1, 12, 123][world.rank()]);
    }
    let heavier = |a: Cell, b: Cell| if b.mass > a.mass { b } else { a };
    assert_eq!(executor().block_on(world.start_all_reduce(cell(world.rank()), heavier)?)?, cell(2));
    executor().block_on(world.start_barrier()?)
}

#[ferry::test]
fn ranks_that_disagree_get_errors(world: Comm) -> Result<()> {
    let (rank, len) = (world.rank(), 2 - world.rank());
    for fresh in [Comm::duplicate, busy] {
        let mixed = if rank == 0 {
            fresh(&world)?.all_gather(&1u64).map(drop)
        } else {
            fresh(&world)?.all_gather(&1f64).map(drop)
        };
        assert_fails(mixed, ErrorKind::TypeMismatch, &["u64", "f64"]);
        assert_fails(fresh(&world)?.all_gather(&vec![1u8; len]), ErrorKind::LengthMismatch, &[]);
        assert_fails(fresh(&world)?.all_to_all(&vec![true; 2 * len]), ErrorKind::LengthMismatch, &[]);

        // Whatever did not arrive must not be shown to the closure as old bytes from the heap.
        let comm = fresh(&world)?;
        drop((0..8).map(|_| vec![0xaa_u8; 200]).collect::<Vec<_>>());
        let known = |a: u8, b: u8| if a.max(b) <= 1 { a } else { panic!("saw {a} and {b}") };
        assert_fails(comm.all_reduce(&vec![1u8; 100 * len], known), ErrorKind::LengthMismatch, &[]);

        let gathered = fresh(&world)?.gather(0, &vec![1u8; len]);
        let told = fresh(&world)?.broadcast(1, &mut vec![1u8; len]);
        if rank == 0 {
            assert_fails(gathered, ErrorKind::LengthMismatch, &["rank 1 gave 1 bytes"]);
            assert_fails(told, ErrorKind::LengthMismatch, &["rank 1 gave 1 bytes"]);
        }
    }
    Ok(())
}

#[ferry::test]
fn one_thread_at_a_time_is_in_a_collective(world: Comm) -> Result<()> {
    if world.rank() == 1 {
        world.from(0).receive::<()>()?;
        return world.barrier();
    }
    // The other rank joins the barrier only once one of the two has been refused.
    let enter = || world.barrier().inspect_err(|_| world.to(1).send(&()).unwrap());
    let (one, other) = std::thread::scope(|scope| {
        let thread = scope.spawn(enter);
        (enter(), thread.join().unwrap())
    });
    assert_fails(one.and(other), ErrorKind::Busy, &["duplicate"]);
    Ok(())
}

#[ferry::test]
fn a_split_takes_no_ballot_from_another_collective(world: Comm) -> Result<()> {
    for comm in [world.duplicate()?, busy(&world)?] {
        match world.rank() {
            0 => assert_fails(comm.split(0, 0), ErrorKind::TypeMismatch, &["another collective"]),
            _ => drop(comm.all_gather(&[0u8; 16])),
        }
    }
    Ok(())
}

#[ferry::test(ranks = 3, timeout = 40)]
#[should_panic = "found a deadlock"]
fn ranks_that_disagree_on_the_members_share_nothing(world: Comm) -> Result<()> {
    let members = if world.rank() == 0 { [0, 1, 2] } else { [0, 2, 1] };
    let selected = world.select(&members)?.unwrap();
    match world.rank() {
        0 => selected.from(ferry::Source::Any).receive::<u8>().map(drop),
        _ => selected.to(0).send(&0u8),
    }
}
