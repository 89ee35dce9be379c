use ferry::op::{Max, Sum};
use ferry::{Comm, ErrorKind, Result, Strided};

use crate::{LARGE, assert_fails, cell, executor};

#[ferry::test(ranks = 3)]
fn each_kind_of_epoch_completes_its_accesses(world: Comm) -> Result<()> {
    let (rank, next, previous) = (world.rank(), (world.rank() + 1) % 3, (world.rank() + 2) % 3);
    let mut window = world.window(&vec![cell(0); 2 + rank])?;
    assert_eq!([window.len_at(2), window.len_at(3)], [Some(4), None]);
    window.fence()?.put(next, 0, &cell(rank))?;
    window.fence_among(&[previous], &[next])?.put(next, 1, &cell(rank + 10))?;
    assert_eq!(window.lock(rank)?.get(rank, 0..2)?, [cell(previous), cell(previous + 10)]);
    window.free()?;

    let mut window = world.window(&vec![rank as u8; LARGE])?;
    let (mut epoch, mut column) = (window.lock_all()?, [9; 4]);
    epoch.get_into(next, 5, &mut Strided::new_mut(&mut column, 2).columns(1..))?;
    assert_eq!(column, [9, next as u8, 9, next as u8]);
    let getting = epoch.start_get(next, 0..LARGE)?;
    assert!(executor().block_on(getting)? == vec![next as u8; LARGE]);
    epoch.flush()?;
    epoch.close()
}

#[ferry::test(ranks = 3)]
fn updates_are_atomic(world: Comm) -> Result<()> {
    let (window, rank) = (world.window(&[0u64; 5])?, world.rank() as u64);
    let mut epoch = window.lock_shared(0)?;
    let tickets: Vec<_> = (0..100).map(|_| epoch.fetch_update(0, 0, 1, Sum)).collect::<Result<_>>()?;
    epoch.update(0, 1, &[rank, 7 - rank][..], Max)?;
    let won = epoch.compare_and_swap(0, 3, 0, rank + 1)? == 0;
    let displaced = epoch.swap(0, 4, 5)?;
    epoch.close()?;

    let mut all = world.all_gather(&tickets)?;
    all.sort();
    assert!(all.into_iter().eq(0..300));
    assert_eq!(world.all_reduce(&[u64::from(won), displaced], Sum)?, [1, 10]);
    assert_eq!(window.lock(0)?.get(0, 0..3)?, [300, 2, 7]);
    Ok(())
}

#[ferry::test]
fn misuse_is_refused(world: Comm) -> Result<()> {
    let (mut window, rank) = (world.window(&[0u32; 2])?, world.rank());
    let mut epoch = window.lock(rank)?;
    assert_fails(window.lock_shared(rank), ErrorKind::Busy, &["close it"]);
    assert_fails(epoch.put(1 - rank, 0, &1), ErrorKind::InvalidArgument, &["locks rank"]);
    assert_fails(epoch.put(rank, 1, &[1, 2][..]), ErrorKind::InvalidArgument, &["end past"]);
    assert_fails(epoch.get(rank, usize::MAX - 1..usize::MAX), ErrorKind::InvalidArgument, &["end past"]);
    std::mem::forget(epoch);
    assert_fails(window.fence(), ErrorKind::Busy, &[]);
    window.free()?;

    let mixed = if rank == 0 { world.window(&[2u8]).map(drop) } else { world.window(&[true]).map(drop) };
    assert_fails(mixed, ErrorKind::TypeMismatch, &["u8", "bool"]);
    Ok(())
}

#[ferry::test]
fn a_window_lasts_until_every_rank_has_dropped_it(world: Comm) -> Result<()> {
    let kept = Some(world.window(&[world.rank() + 5])?).filter(|_| world.rank() == 0);
    let mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    let before = mappings();
    for _ in 0..60 {
        world.window(&[0u8; 100])?;
    }
    assert!(mappings() < before + 30);
    if let Some(kept) = kept {
        assert_eq!(kept.lock(1)?.get(1, 0..1)?, [6]);
    }
    Ok(())
}

#[ferry::test(timeout = 40)]
#[should_panic = "found a deadlock"]
fn no_collective_can_pose_as_a_windows_making(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        return world.window(&[0u8]).map(drop);
    }
    let overheard = world.all_gather(&[0u8; 0]).and_then(|_| world.all_gather(&(0u32, 1usize, 1usize)));
    panic!("the window's exchanges matched: {overheard:?}");
}
