//! A rank that uses the bootstrap and no MPI. Its argument says what it does.

use std::process::{Command, exit};
use std::thread::{scope, sleep};
use std::time::Duration;

use ferry_bootstrap::Bootstrap;
use nix::sys::signal::Signal;

const FOR_EVER: Duration = Duration::from_secs(600);

fn main() {
    let mode = std::env::args().nth(1).unwrap_or_default();
    let signals = Signal::SIGTERM | Signal::SIGUSR1 | Signal::SIGUSR2;
    if mode == "checkpoint" {
        signals.thread_block().unwrap();
    }
    // SAFETY: the text ends with a zero.
    let print_as_c = |line: &std::ffi::CStr| unsafe { libc::puts(line.as_ptr()) };
    if mode == "print-and-die" {
        print_as_c(c"early");
    }
    let job = ferry_bootstrap::connect().unwrap_or_else(|error| {
        eprintln!("probe: {error}");
        exit(1)
    });
    let job = &*job;
    let is_last = job.rank() == job.size() - 1;
    exchange(job);
    match mode.as_str() {
        "parent" => run_child(),
        "abort" if is_last => scope(|threads| {
            threads.spawn(|| job.fence());
            job.abort(42, "the mesh is torn");
        }),
        "abort-all" => job.abort(7, "the mesh is torn"),
        "leave" if is_last => exit(0),
        "miss" if is_last => drop(job.get("absent", 0)),
        "abort" | "leave" | "miss" => sleep(FOR_EVER),
        "print-and-die" => {
            print_as_c(c"late");
            nix::sys::signal::raise(Signal::SIGKILL).unwrap();
        }
        "key" => println!("key {}", hex::encode(job.job_key())),
        "fork-and-die" if is_last => {
            // SAFETY: the process has one thread.
            if unsafe { nix::unistd::fork() }.unwrap().is_parent() {
                std::process::abort();
            }
            sleep(FOR_EVER);
        }
        "fork-and-die" => sleep(FOR_EVER),
        "wait" => {
            println!("ready {}", std::process::id());
            sleep(FOR_EVER);
        }
        "checkpoint" => {
            println!("ready {}", std::process::id());
            while let signal @ (Signal::SIGUSR1 | Signal::SIGUSR2) = signals.wait().unwrap() {
                println!("got {signal}");
            }
            // Longer than a rank gets when the job fails.
            sleep(Duration::from_millis(1500));
            println!("saved");
        }
        _ => {}
    }
    println!(
        "rank {} of {} in program {} of job {}",
        job.rank(),
        job.size(),
        job.app_number(),
        job.job_name()
    );
    job.finalize();
    if mode == "parent" {
        run_child();
    }
}

fn exchange(job: &dyn Bootstrap) {
    let (rank, size) = (job.rank(), job.size());
    let value =
        |rank: u32| (0..[0, 320, 321, 5000][rank as usize % 4]).map(|n| (n + rank) as u8).collect::<Vec<_>>();
    job.put(&format!("any text; of={rank}\n"), &value(rank));
    job.put(&format!("key {rank}"), &ferry_bootstrap::proof::derive(&job.job_key(), b"test"));
    job.fence();
    let next = (rank + 1) % size;
    assert_eq!(job.get(&format!("any text; of={next}\n"), next), value(next));
    let check_key = || {
        assert_eq!(
            job.get(&format!("key {next}"), rank),
            ferry_bootstrap::proof::derive(&job.job_key(), b"test")
        )
    };
    // With a wrong guess at the owner, and perhaps while another thread waits in a fence.
    scope(|threads| {
        threads.spawn(|| job.fence());
        check_key();
    });
}

fn run_child() {
    let output = Command::new(std::env::current_exe().unwrap()).output().unwrap();
    assert!(output.stdout.starts_with(b"rank 0 of 1 "), "{output:?}");
}
