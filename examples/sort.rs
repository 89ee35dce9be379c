//! A sample sort: the ranks agree on splitters, and each sends every other the keys that belong there.
//!
//!     cargo run --example sort

use ferry::op::Sum;
use ferry::{Comm, Result};

const KEYS_A_RANK: usize = 25_000;
/// A prime, so multiplying by it shuffles the numbers below any smaller bound.
const SHUFFLE: usize = 1_000_000_007;

fn main() -> Result<()> {
    ferry::run_on(4, |world| {
        let (first, total) = (world.rank() * KEYS_A_RANK, world.size() * KEYS_A_RANK);
        let keys = sort(&world, (first..first + KEYS_A_RANK).map(|key| key * SHUFFLE % total).collect())?;

        let before = world.exclusive_scan(&keys.len(), Sum)?.unwrap_or(0);
        assert!(keys.iter().copied().eq(before..before + keys.len()));
        if let Some(shares) = world.gather(0, &keys.len())? {
            println!("{} keys are in order, in shares of {shares:?}", shares.iter().sum::<usize>());
        }
        Ok(())
    })
}

fn sort(world: &Comm, mut keys: Vec<usize>) -> Result<Vec<usize>> {
    let ranks = world.size();
    keys.sort_unstable();
    let mut samples =
        world.all_gather(&Vec::from_iter((0..ranks).map(|at| keys[at * keys.len() / ranks])))?;
    samples.sort_unstable();

    let (mut parts, mut rest) = (Vec::new(), &keys[..]);
    for splitter in samples.iter().step_by(ranks).skip(1) {
        parts.extend(rest.split_off(..rest.partition_point(|key| key < splitter)));
    }
    parts.push(rest);

    let mut own = world.all_to_all_vecs(&parts)?.concat();
    own.sort();
    Ok(own)
}
