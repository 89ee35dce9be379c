use ferry::{Comm, ErrorKind, Result};

use crate::assert_fails;

#[ferry::test(ranks = 3)]
#[should_panic = "two is too many\n\n---- rank 2 ----\nlast words"]
fn a_panic_fails_the_test_with_that_ranks_output(world: Comm) -> Result<()> {
    eprintln!("last words");
    assert!(world.rank() < 2, "two is too many");
    world.barrier()
}

#[ferry::test]
#[should_panic = "rank 1: there is no rank 7"]
fn an_error_ends_the_job(world: Comm) -> Result<()> {
    let _window = world.window(&[0])?;
    world.from(1 + 6 * world.rank()).receive::<u8>().map(drop)
}

#[ferry::test]
#[should_panic = "rank 1: panicked at"]
fn a_panic_on_a_thread_that_no_one_joins_ends_the_job(world: Comm) -> Result<()> {
    if world.rank() == 1 {
        std::thread::spawn(|| panic!("astray"));
    }
    world.from(1 - world.rank()).receive::<u8>().map(drop)
}

#[ferry::test]
#[should_panic = ": panicked\n"]
fn a_reduction_is_never_unwound(world: Comm) {
    std::panic::set_hook(Box::new(|_| ()));
    let reduce = || world.all_reduce(&1, |_: i32, _: i32| -> i32 { panic!() });
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(reduce));
}

#[ferry::test]
#[should_panic = "rank 0: ended during the job"]
fn an_early_exit_fails_the_test(world: Comm) {
    if world.rank() == 0 {
        std::process::exit(0);
    }
}

#[ferry::test(timeout = 40)]
#[should_panic = "a receive at endings.rs:48"]
fn a_deadlock_fails_the_test(world: Comm) -> Result<()> {
    world.from(1 - world.rank()).receive::<u8>().map(drop)
}

#[ferry::test(ranks = 1, timeout = 40)]
#[should_panic = "at endings.rs:54"]
fn a_crash_shows_its_stack(_: Comm) {
    std::process::abort()
}

#[ferry::test(ranks = 1, timeout = 1)]
#[should_panic = "still running after 1s"]
fn a_test_has_a_time_limit(_: Comm) {
    loop {
        std::thread::park();
    }
}

#[test]
fn whatever_outlives_the_job_gives_errors() {
    // In a process of its own, since another test's panic would end the job.
    if !crate::is_a_copy() {
        return crate::assert_runs(&mut crate::copy(&[], "endings::whatever_outlives_the_job_gives_errors"));
    }
    let (world, request, window, message) = ferry::run(|world| {
        world.to(0).tag(1).buffered().send(&0u8)?;
        let (request, message) = (world.from(0).start_receive_vec::<u8>()?, world.from(0).tag(1).claim()?);
        Ok((world.clone(), request, world.window(&[0])?, message))
    })
    .unwrap();
    assert_fails(world.to(0).send(&0), ErrorKind::Ended, &[]);
    assert_fails(world.barrier(), ErrorKind::Ended, &[]);
    assert_fails(crate::executor().block_on(request), ErrorKind::Ended, &[]);
    assert_fails(window.lock(0), ErrorKind::Ended, &[]);
    assert_fails(message.receive_vec::<u8>(), ErrorKind::Ended, &[]);
    assert_fails(ferry::run(|_| Ok(())), ErrorKind::Other, &["only once"]);
}
