use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use ferry::{Comm, ErrorKind, Request, Result, Source};

use crate::{LARGE, assert_fails, cell, executor};

#[ferry::test]
fn a_future_is_woken_rather_than_polled(world: Comm) -> Result<()> {
    if world.rank() == 1 {
        world.barrier()?;
        std::thread::sleep(Duration::from_millis(50));
        return world.to(0).send(&vec![cell(1); 20_000]);
    }
    let (mut receiving, mut polls) = (world.from(1).start_receive_vec::<crate::Cell>()?, 0);
    world.barrier()?;
    let (arrived, _) = executor().block_on(std::future::poll_fn(|context| {
        polls += 1;
        Pin::new(&mut receiving).poll(context)
    }))?;
    assert!(arrived == vec![cell(1); 20_000] && polls <= 2, "{polls} polls");
    Ok(())
}

#[ferry::test]
fn receives_of_any_length_keep_their_order(world: Comm) -> Result<()> {
    if world.rank() == 1 {
        world.barrier()?;
        return (0..51).try_for_each(|len| world.to(0).send(&vec![0u8; len]));
    }
    let receives: Vec<_> =
        (0..50).map(|_| world.from(Source::Any).start_receive_vec::<u8>()).collect::<Result<_>>()?;
    world.barrier()?;
    assert_eq!(world.from(1).receive_vec::<u8>()?.0.len(), 50);
    assert!(executor().block_on(ferry::all(receives))?.iter().map(|(it, _)| it.len()).eq(0..50));
    Ok(())
}

#[ferry::test]
fn receives_of_any_length_take_their_turn_among_the_others(world: Comm) -> Result<()> {
    // One length for each protocol.
    let lengths = [1, 20_000, LARGE];
    if world.rank() == 1 {
        world.barrier()?;
        return lengths
            .into_iter()
            .flat_map(|len| [len, 2])
            .try_for_each(|len| world.to(0).send(&vec![7u8; len]));
    }
    let mut receives = Vec::new();
    for _ in lengths {
        receives.push(world.from(1).start_receive_vec::<u8>()?);
        receives.push(world.from(1).start_receive_into(vec![0u8; 2])?);
    }
    world.barrier()?;
    let arrived = ferry::wait_all(receives)?.into_iter().map(|(bytes, _)| bytes);
    assert!(arrived.eq(lengths.into_iter().flat_map(|len| [vec![7; len], vec![7; 2]])));
    Ok(())
}

#[ferry::test(ranks = 1)]
fn waiting_for_any_starves_none(world: Comm) -> Result<()> {
    for is_async in [false, true] {
        let mut requests = vec![world.from(0).tag(1).start_receive::<u8>()?.map(|_| true)];
        world.to(0).tag(1).send(&1u8)?;
        // Each turn puts a request that has already ended in front of the receive.
        let was_chosen = (0..100).any(|_| {
            requests.insert(0, world.to(None).start_send(0u8).unwrap().map(|_| false));
            let chosen = match is_async {
                true => executor().block_on(ferry::any(&mut requests)),
                false => ferry::wait_any(&mut requests),
            };
            chosen.unwrap().1.unwrap()
        });
        assert!(was_chosen);
    }
    Ok(())
}

#[ferry::test(ranks = 1)]
fn a_request_gives_its_result_once(world: Comm) -> Result<()> {
    let mut request = world.to(None).start_send(0u8)?;
    executor().block_on(&mut request)?;
    assert_fails(request.wait(), ErrorKind::InvalidArgument, &["already"]);
    Ok(())
}

#[ferry::test(ranks = 1)]
fn requests_of_different_kinds_are_awaited_together(world: Comm) -> Result<()> {
    let mut requests = vec![
        world.from(0).tag(1).start_receive::<u8>()?.map(|(it, _)| it),
        world.from(0).tag(2).start_receive_into([0u8; 2])?.map(|(it, _)| it[1]),
        world.to(0).tag(3).synchronous().start_send(Arc::<[u8]>::from([30]))?.map(|it| it[0]),
    ];
    world.to(0).tag(2).send(&[0u8, 20])?;
    let flat = |(index, result): (usize, Result<u8>)| (index, result.unwrap());
    assert_eq!(executor().block_on(ferry::any(&mut requests)).map(flat), Some((1, 20)));
    world.from(0).tag(3).receive::<u8>()?;
    assert_eq!(ferry::wait_any(&mut requests).map(flat), Some((1, 30)));
    world.to(0).tag(1).send(&10u8)?;
    assert_eq!(ferry::wait_all(requests.drain(..))?, [10]);
    assert!(ferry::wait_any(&mut requests).is_none());
    Ok(())
}

#[ferry::test(ranks = 1)]
fn a_receive_that_times_out_takes_no_message(world: Comm) -> Result<()> {
    let (to, from, brief) = (world.to(0).buffered(), world.from(0), Duration::from_millis(5));
    executor().block_on(async {
        assert!(tokio::time::timeout(brief, from.start_receive::<u8>()?).await.is_err());
        assert!(tokio::time::timeout(brief, from.start_receive_vec::<u8>()?).await.is_err());
        let mut cancelled = [from.start_receive_vec()?, from.start_receive_into(vec![0u8])?];
        cancelled.iter_mut().for_each(Request::cancel);
        cancelled.into_iter().for_each(|it| assert_fails(it.wait(), ErrorKind::Cancelled, &[]));
        to.send(&9u8)?;
        assert_eq!(from.start_receive::<u8>()?.await?.0, 9);
        Ok(())
    })
}

#[ferry::test]
fn dropped_and_forgotten_requests_keep_their_buffers(world: Comm) -> Result<()> {
    if world.rank() == 0 {
        let shared = Arc::<[u8]>::from(vec![1; LARGE]);
        drop(world.to(1).synchronous().start_send(shared.clone())?);
        std::mem::forget(world.to(1).synchronous().start_send([2u8; 1000])?);
        std::mem::forget(world.from(1).start_receive_into(vec![0u8; LARGE])?);
        drop(world.start_all_reduce(vec![1u32; LARGE], ferry::op::Sum)?);
        let bystander = vec![3u8; LARGE];
        assert_eq!(Arc::strong_count(&shared), 2);
        world.barrier()?;
        world.barrier()?;
        while Arc::strong_count(&shared) > 1 {
            world.from(1).try_probe()?;
        }
        assert!(bystander == vec![3; LARGE]);
        return Ok(());
    }
    world.barrier()?;
    assert!(world.from(0).receive_vec::<u8>()?.0 == vec![1; LARGE]);
    assert_eq!(world.from(0).receive::<[u8; 1000]>()?.0, [2; 1000]);
    world.to(0).send(&vec![4u8; LARGE])?;
    assert!(world.start_all_reduce(vec![1u32; LARGE], ferry::op::Sum)?.wait()? == vec![2; LARGE]);
    world.barrier()
}

#[ferry::test(ranks = 1)]
fn a_mapped_request_that_is_dropped_frees_its_buffer(world: Comm) -> Result<()> {
    let shared = Arc::<[u8]>::from([7]);
    drop(world.to(0).synchronous().start_send(shared.clone())?.map(|it| it[0]));
    assert_eq!(Arc::strong_count(&shared), 2);
    assert_eq!(world.from(0).receive::<u8>()?.0, 7);
    while Arc::strong_count(&shared) > 1 {
        world.from(0).try_probe()?;
    }
    Ok(())
}

#[ferry::test(ranks = 1)]
fn a_waker_may_call_ferry(world: Comm) -> Result<()> {
    struct Task(Mutex<Option<Request<u8>>>, mpsc::Sender<u8>);
    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.1.send(self.0.lock().unwrap().take().unwrap().wait().unwrap()).unwrap();
        }
    }
    let (result, awaited) = mpsc::channel();
    let task = Arc::new(Task(Some(world.from(0).start_receive()?.map(|(it, _)| it)).into(), result));
    let waker = Waker::from(task.clone());
    assert!(
        Pin::new(task.0.lock().unwrap().as_mut().unwrap())
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    world.to(0).send(&8u8)?;
    assert_eq!(awaited.recv(), Ok(8));
    Ok(())
}

#[ferry::test]
fn a_scope_waits_for_forgotten_transfers(world: Comm) -> Result<()> {
    let (other, data) = (1 - world.rank(), vec![world.rank(); LARGE / 8]);
    let (mut first, mut second) = (vec![9; data.len()], cell(0));
    let own = cell(7);
    ferry::scope(|scope| {
        std::mem::forget(scope.receive_into(world.from(other), &mut first)?);
        let receiving = scope.receive_into(world.from(other), &mut second)?;
        std::mem::forget(scope.send(world.to(other), &data)?);
        scope.send(world.to(other), &own)?;
        receiving.wait()?.0.mass += 1.0;
        Ok(())
    })?;
    assert!(first == vec![other; data.len()] && second.mass == 8.0);
    Ok(())
}

#[ferry::test(ranks = 1)]
fn a_scope_that_fails_or_unwinds_withdraws_its_transfers(world: Comm) -> Result<()> {
    let (mut space, data) = (0u8, 1u8);
    let failed = ferry::scope(|scope| {
        scope.receive_into(world.from(0), &mut space)?;
        scope.send(world.to(0).tag(1).synchronous(), &data)?;
        world.to(5).send(&data)
    });
    assert_fails(failed, ErrorKind::InvalidArgument, &["no rank 5"]);
    let unwound = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        ferry::scope::<()>(|scope| {
            scope.receive_into(world.from(0), &mut space)?;
            std::panic::resume_unwind(Box::new(()))
        })
    }));
    world.to(0).buffered().send(&2u8)?;
    assert_eq!((unwound.is_err(), world.from(0).any_tag().receive::<u8>()?.0, space), (true, 2, 0));
    Ok(())
}

#[ferry::test]
fn one_failure_withdraws_no_other_transfer(world: Comm) -> Result<()> {
    let (data, mut space) = (vec![1u8; LARGE], 0u8);
    if world.rank() == 0 {
        let failed = ferry::scope(|scope| {
            scope.receive_into(world.from(0), &mut space)?;
            scope.send(world.to(1).synchronous(), &data)?;
            world.to(0).buffered().send(&[0u8; 2])?;
            world.barrier()
        });
        assert_fails(failed, ErrorKind::LengthMismatch, &[]);
        for wait in [ferry::wait_all, |requests| executor().block_on(ferry::all(requests))] {
            let requests = [world.from(0).start_receive::<u8>()?, world.from(1).start_receive()?];
            world.to(0).buffered().send(&0u16)?;
            world.barrier()?;
            assert_fails(wait(requests), ErrorKind::TypeMismatch, &[]);
        }
        return Ok(());
    }
    let come_late = || world.barrier().map(|()| std::thread::sleep(Duration::from_millis(50)));
    come_late()?;
    assert!(world.from(0).receive_vec::<u8>()?.0 == data);
    (0..2).try_for_each(|_| come_late().and_then(|()| world.to(0).synchronous().send(&0u8)))
}
