//! Ranks share out uneven work by drawing tickets from a counter on rank 0, which takes no part in that.
//!
//!     cargo run --example counter

use ferry::op::{Max, Sum};

const TICKETS: u64 = 10_000;

fn main() -> ferry::Result<()> {
    ferry::run_on(4, |world| {
        let counter = world.window::<u64>(if world.rank() == 0 { &[1] } else { &[] })?;
        let (mut epoch, mut drawn, mut longest) = (counter.lock_shared(0)?, 0u64, 0);
        while let ticket @ ..=TICKETS = epoch.fetch_update(0, 0, 1, Sum)? {
            (drawn, longest) = (drawn + 1, collatz_steps(ticket).max(longest));
        }
        epoch.close()?;

        if let (Some(drawn), Some(longest)) = (world.reduce(0, &drawn, Sum)?, world.reduce(0, &longest, Max)?)
        {
            println!("{drawn} tickets were drawn, and the longest took {longest} steps");
        }
        Ok(())
    })
}

fn collatz_steps(start: u64) -> usize {
    let next = |number: &u64| Some(if number.is_multiple_of(2) { number / 2 } else { 3 * number + 1 });
    std::iter::successors(Some(start), next).take_while(|number| *number != 1).count()
}
