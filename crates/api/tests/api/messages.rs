use ferry::{Axis, Comm, ErrorKind, Result, Source};
use rayon::prelude::*;

use crate::{LARGE, assert_fails};

#[ferry::test]
fn each_mode_ends_when_it_should(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        let synchronous = world.to(1).tag(1).synchronous().start_send(5u8)?;
        world.to(1).tag(2).buffered().send(&vec![6u8; LARGE])?;
        assert!(!synchronous.is_finished());
        world.barrier()?;
        assert_eq!(synchronous.wait()?, 5);
        return world.to(1).tag(ferry::MAX_TAG).send(&vec![7u8; LARGE]);
    }
    world.barrier()?;
    for (tag, expected) in [(1, vec![5u8]), (2, vec![6; LARGE]), (ferry::MAX_TAG, vec![7; LARGE])] {
        let (arrived, status) = world.from(Source::Any).any_tag().receive_vec::<u8>()?;
        assert!(arrived == expected && (status.source(), status.tag()) == (Some(0), tag));
    }
    Ok(())
}

#[ferry::test]
fn a_claimed_message_is_set_aside(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        return [1, LARGE, 3].into_iter().try_for_each(|len| world.to(1).send(&vec![len; len]));
    }
    assert_eq!(world.from(0).probe()?.count::<usize>()?, 1);
    let first = world.from(0).try_claim()?.unwrap();
    drop(world.from(0).claim()?);
    assert_eq!(world.from(0).receive_vec::<usize>()?.0, [3; 3]);
    let mut space = [0usize; 2];
    first.receive_into(&mut space)?;
    assert_eq!(space, [1, 0]);
    Ok(())
}

#[ferry::test(ranks = 1)]
fn bad_arguments_are_refused(world: Comm) {
    let refused = ErrorKind::InvalidArgument;
    assert_fails(world.to(1).send(&0), refused, &["no rank 1"]);
    assert_fails(world.from(1 << 32).probe(), refused, &["no rank"]);
    assert_fails(world.to(0).tag(u32::MAX).start_send(0), refused, &["tag"]);
    assert_fails(world.to(1).send_receive(&0, world.from(0), &mut 0), refused, &["no rank 1"]);
    assert_fails(world.broadcast(1, &mut 0), refused, &["no rank 1"]);
    assert_fails(world.all_to_all_vecs(&[[0], [1]]), refused, &["2 parts"]);
    assert_fails(world.scatter(0, &[0; 2], &mut 0), refused, &["shares of 1"]);
    assert_fails(world.select(&[0, 0]), refused, &[]);
    assert_fails(world.split(usize::MAX, 0), refused, &["colour"]);
    assert_fails(world.grid([Axis::BOUNDED.with_len(2)]), refused, &["no grid"]);
}

#[ferry::test]
fn threads_share_a_communicator(world: Comm) -> Result<()> {
    let other = 1 - world.rank();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    pool.install(|| {
        let tags = || (0..200).into_par_iter();
        tags().try_for_each(|tag| world.to(other).tag(tag).buffered().send(&vec![tag; tag as usize]))?;
        tags().try_for_each(|tag| {
            assert_eq!(world.from(other).tag(tag).receive_vec::<u32>()?.0, vec![tag; tag as usize]);
            Ok(())
        })
    })
}

#[ferry::test(ranks = 6)]
fn communicators_and_grids_arrange_ranks(world: Comm) -> Result<()> {
    let rank = world.rank();
    assert_eq!(world.split(rank % 2, 9 - rank)?.all_gather(&rank)?, [4, 2, 0].map(|it| it + rank % 2));
    assert_eq!(world.select(&[3, 1])?.map(|it| it.rank()), [3, 1].iter().position(|it| *it == rank));
    assert_eq!(world.split_by_host()?.size(), 6);
    assert!(world.limits()?.eager <= world.limits()?.segment);

    let grid = world.grid([Axis::BOUNDED.with_len(2), Axis::PERIODIC])?;
    assert_eq!((grid.shape(), grid.coordinates()), ([2, 3], [rank / 3, rank % 3]));
    assert_eq!(grid.neighbour(0, -1), rank.checked_sub(3));
    assert_eq!(grid.neighbour(1, isize::MAX), Some(rank / 3 * 3 + (rank + 1) % 3));
    assert_eq!(
        [grid.rank_at([1, -1]), grid.rank_at([2, 0]), grid.neighbour(0, isize::MAX)],
        [Some(5), None, None]
    );
    assert_eq!(grid.slice([true, false])?.all_gather(&rank)?, [rank % 3, rank % 3 + 3]);
    Ok(())
}
