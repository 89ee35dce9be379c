//! A manager hands ranges of numbers to workers, which find the primes in them. It has a tokio task for each worker.
//!
//!     cargo run --example workers

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use ferry::{Comm, Result};

const LIMIT: u32 = 100_000;
const BATCH: u32 = 2_500;

/// An empty one means that the work is done.
#[derive(Clone, Copy, ferry::Element)]
struct Batch {
    start: u32,
    end: u32,
}

fn main() -> Result<()> {
    ferry::run_on(4, |world| {
        if world.rank() > 0 {
            return Ok(work(&world)?);
        }
        let executor = tokio::runtime::Builder::new_current_thread().build()?;
        let (next, mut primes) = (Arc::new(AtomicU32::new(0)), Vec::new());
        let tasks =
            (1..world.size()).map(|worker| executor.spawn(manage(world.clone(), worker, next.clone())));
        for task in Vec::from_iter(tasks) {
            primes.extend(executor.block_on(task)??);
        }
        let largest = primes.iter().max().ok_or("there are no workers; start at least 2 ranks")?;
        println!("{} primes below {LIMIT}, the largest {largest}", primes.len());
        Ok(())
    })
}

async fn manage(world: Comm, worker: usize, next: Arc<AtomicU32>) -> Result<Vec<u32>> {
    let mut primes = Vec::new();
    loop {
        let start = next.fetch_add(BATCH, Ordering::Relaxed).min(LIMIT);
        world.to(worker).start_send(Batch { start, end: LIMIT.min(start + BATCH) })?.await?;
        if start == LIMIT {
            return Ok(primes);
        }
        primes.extend(world.from(worker).start_receive_vec::<u32>()?.await?.0);
    }
}

fn work(world: &Comm) -> Result<()> {
    let is_prime =
        |number: &u32| *number > 1 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor));
    loop {
        let (Batch { start, end }, _) = world.from(0).receive()?;
        if start == end {
            return Ok(());
        }
        world.to(0).send(&Vec::from_iter((start..end).filter(is_prime)))?;
    }
}
