use std::fmt::Debug;

use ferry::op::Sum;
use ferry::{Comm, ErrorKind, Result, Source};

use crate::{LARGE, assert_fails, executor};

const VICTIM: usize = 2;

/// Runs `body` on three ranks, with fault tolerance on.
fn tolerating(name: &str, body: fn(Comm) -> Result<()>) {
    if crate::is_a_copy() {
        ferry::__private::test(&format!("api::recovery::{name}"), 3, 60, body);
    } else {
        crate::assert_runs(crate::copy(&[], &format!("recovery::{name}")).env("FERRY_FAULT_TOLERANCE", "on"));
    }
}

/// The victim dies once the others have come this far, and most likely while they wait in their next call.
fn lose_victim(world: &Comm) -> Result<()> {
    if world.rank() != VICTIM {
        return world.to(VICTIM).tag(99).send(&0u8);
    }
    (0..VICTIM).try_for_each(|rank| world.from(rank).tag(99).receive::<u8>().map(drop))?;
    std::thread::sleep(std::time::Duration::from_millis(20));
    std::process::exit(9)
}

#[track_caller]
fn assert_lost(result: Result<impl Debug>) {
    assert_fails(result, ErrorKind::ProcessFailed, &[]);
}

#[test]
fn survivors_agree_and_shrink() {
    tolerating("survivors_agree_and_shrink", |world| {
        assert!(world.tolerates_failures() && world.failed().is_empty());
        lose_victim(&world)?;
        assert_lost(world.all_reduce(&vec![1; LARGE], Sum).map(drop));
        assert_lost(world.all_gather_vecs(&[1]));
        assert_lost(world.duplicate());
        assert_lost(world.agree(1));
        assert_lost(executor().block_on(world.start_agree(1)?));
        assert_eq!((world.failed(), world.acknowledge()), (vec![VICTIM], vec![VICTIM]));
        assert_eq!(world.agree(6 - world.rank() as u32)?, 4);
        assert_eq!(world.start_agree(10 - world.rank() as u32)?.wait()?, 8);
        drop(world.start_shrink()?);
        for shrunk in [world.shrink()?, world.start_shrink()?.wait()?] {
            assert_eq!(shrunk.all_gather(&world.rank())?, [0, 1]);
        }
        Ok(())
    });
}

#[test]
fn every_kind_of_request_ends() {
    tolerating("every_kind_of_request_ends", |world| {
        if world.rank() == VICTIM {
            drop(world.to(0).tag(5).start_send(vec![0u8; LARGE])?);
            drop(world.to(0).tag(5).start_send(vec![0u8; LARGE])?);
            return lose_victim(&world);
        }
        let claim = || (world.rank() == 0).then(|| world.from(VICTIM).tag(5).claim()).transpose();
        let (received, dropped) = (claim()?, claim()?);
        let anyone = world.from(Source::Any);
        let (awaited, of_any_length) = (anyone.start_receive::<u8>()?, anyone.start_receive_vec::<u8>()?);
        let mut chosen = vec![anyone.start_receive::<u8>()?];
        let sending = world.to(VICTIM).synchronous().start_send(vec![0u8; LARGE])?;
        let _left_to_the_end = (anyone.start_receive_vec::<u8>()?, world.start_barrier()?);
        world.to(VICTIM).tag(1).buffered().send(&vec![0u8; LARGE])?;
        lose_victim(&world)?;

        assert_lost(executor().block_on(awaited));
        assert_lost(of_any_length.wait());
        assert_lost(ferry::wait_any(&mut chosen).unwrap().1);
        assert_lost(sending.wait().map(drop));
        assert_lost(executor().block_on(anyone.start_receive_vec::<u8>()?));
        assert_lost(anyone.receive::<u8>());
        assert_lost(anyone.probe());
        assert_lost(world.to(VICTIM).synchronous().send_receive(&1, world.from(world.rank()), &mut 0));
        if let Some(Err(error)) = received.map(|message| message.receive_vec::<u8>()) {
            assert_eq!(error.kind(), ErrorKind::ProcessFailed);
        }
        drop(dropped);
        Ok(())
    });
}

#[test]
fn a_scope_or_a_wait_for_all_leaves_the_living() {
    tolerating("a_scope_or_a_wait_for_all_leaves_the_living", |world| {
        let silent = (world.rank() + 1) % VICTIM;
        lose_victim(&world)?;
        for order in [[silent, VICTIM], [VICTIM, silent]] {
            let (mut spaces, data) = ([vec![0u8; LARGE], vec![0u8; LARGE]], vec![0u8; LARGE]);
            assert_lost(ferry::scope(|scope| {
                for (rank, space) in order.into_iter().zip(&mut spaces) {
                    scope.receive_into(world.from(rank), space)?;
                    scope.send(world.to(rank).tag(1).synchronous(), &data)?;
                }
                Ok(())
            }));
            assert_lost(ferry::wait_all(order.map(|rank| world.from(rank).start_receive::<u8>().unwrap())));
        }
        Ok(())
    });
}

#[test]
fn epochs_windows_and_files_can_be_left() {
    tolerating("epochs_windows_and_files_can_be_left", |world| {
        let path =
            std::env::temp_dir().join(format!("recovery-{}", world.all_gather(&std::process::id())?[0]));
        let (mut file, dropped_file) = (world.create_file(&path)?, world.edit_file(&path)?);
        let (mut fenced, locked, mut among) = (world.window(&[0])?, world.window(&[0])?, world.window(&[0])?);
        let (fence, neighbours) = (fenced.fence()?, among.fence_among(&[0, 1, 2], &[0, 1, 2])?);
        let lock = locked.lock((world.rank() + 1) % 3)?;
        lose_victim(&world)?;

        drop((fence, neighbours, lock, dropped_file));
        assert_lost(fenced.fence().and_then(|epoch| epoch.close()));
        assert_lost(file.together_at(0).write(&1));
        assert_lost(world.window(&[0]));
        fenced.free()?;
        assert!(file.close().err().is_none_or(|error| error.calls_for_recovery()));
        if world.rank() == 0 {
            std::fs::remove_file(path).unwrap();
        }
        let shrunk = world.shrink()?;
        assert_eq!(shrunk.window(&[7])?.lock_shared(0)?.get(0, 0..1)?, [7]);
        Ok(())
    });
}

#[ferry::test(ranks = 3, timeout = 60)]
fn a_revocation_frees_every_rank(world: Comm) -> Result<()> {
    let comm = world.duplicate()?;
    assert!(!comm.is_revoked());
    world.barrier()?;
    match world.rank() {
        0 => comm.revoke(),
        1 => assert_fails(comm.from(2).receive::<u8>(), ErrorKind::Revoked, &[]),
        _ => assert_fails(comm.window(&[0]), ErrorKind::Revoked, &[]),
    }
    assert!(comm.is_revoked());
    assert_eq!(comm.shrink()?.all_reduce(&1, Sum)?, 3);
    Ok(())
}
