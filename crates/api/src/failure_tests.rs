//! Calls on a communicator that has failed. No public call fails one, so these tests reach into the runtime.

use std::time::Duration;

use crate::op::Sum;
use crate::{Comm, Result};

/// Too long to be sent eagerly.
const LONG: usize = 1 << 18;

type Call<'a> = &'a dyn Fn(&Comm) -> Result<()>;

/// Each rank fails a new communicator at its own moment, while `call` runs on it over and over.
fn ends_with_the_error(world: &Comm, seed: u64, call: impl Fn(&Comm) -> Result<()>) -> Result<()> {
    let (comm, runtime) = (world.duplicate()?, world.raw.runtime());
    let (context, delay) = (comm.raw.context(), (seed * 7 + world.rank() as u64 * 5) % 11);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(delay * 3));
            comm.raw.revoke();
        });
        let first = std::iter::repeat_with(|| call(&comm)).find_map(Result::err);
        for error in [first, call(&comm).err()] {
            assert!(error.is_some_and(|error| error.to_string().contains("revoked")), "seed {seed}");
        }
    });
    let is_left = runtime.lock().engine.operations().any(|it| it.aim.context() | 1 == context | 1);
    assert!(!is_left, "seed {seed}: a request was not released");
    world.barrier()
}

fn check_sums(comm: &Comm, sums: &[u64]) {
    assert!(sums.iter().all(|sum| *sum == comm.size() as u64), "a wrong sum passed for a success");
}

#[test]
fn collectives_end_with_the_error_and_release_their_requests() {
    crate::__private::test(
        concat!(module_path!(), "::collectives_end_with_the_error_and_release_their_requests"),
        3,
        120,
        |world| {
            for (seed, len) in (0..8).zip([1, LONG].into_iter().cycle()) {
                ends_with_the_error(&world, seed, |comm| comm.barrier())?;
                ends_with_the_error(&world, seed, |comm| {
                    let mut sums = vec![1; len];
                    comm.all_reduce_in_place(&mut sums[..], Sum).map(|()| check_sums(comm, &sums))
                })?;
                ends_with_the_error(&world, seed, |comm| {
                    comm.start_all_reduce(vec![1; len], Sum)?.wait().map(|sums| check_sums(comm, &sums))
                })?;
            }
            Result::<()>::Ok(())
        },
    );
}

#[test]
fn sends_receives_and_probes_end_with_the_error() {
    crate::__private::test(
        concat!(module_path!(), "::sends_receives_and_probes_end_with_the_error"),
        2,
        120,
        |world| {
            let other = 1 - world.rank();
            let calls: [Call<'_>; 9] = [
                &|comm| comm.to(other).synchronous().send(&1),
                &|comm| comm.to(other).start_send(vec![0u64; LONG])?.wait().map(drop),
                &|comm| comm.to(other).buffered().send(&1),
                &|comm| comm.from(other).receive::<u8>().map(drop),
                &|comm| comm.from(other).probe().map(drop),
                &|comm| comm.from(other).try_probe().map(drop),
                &|comm| comm.from(other).claim().map(drop),
                &|comm| comm.from(other).start_receive_vec::<u8>()?.wait().map(drop),
                &|comm| {
                    comm.to(other)
                        .send_receive(&vec![0u64; LONG], comm.from(other), &mut vec![0u64; LONG])
                        .map(drop)
                },
            ];
            (0..).zip(calls).try_for_each(|(seed, call)| ends_with_the_error(&world, seed, call))
        },
    );
}
