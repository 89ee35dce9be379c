//! The method, which with_c.c follows too.

use std::time::Instant;

const BATCHES: usize = 21;
/// Each size in bytes, and the round trips in a batch.
const CASES: [(usize, u32); 2] = [(8, 5000), (1 << 20, 25)];

/// Prints each size, and the microseconds that it takes one way in the median batch.
pub fn measure(prints: bool, mut round_trip: impl FnMut(&[u8], &mut [u8])) {
    for (size, trips) in CASES {
        let (data, mut space) = (vec![1; size], vec![2; size]);
        let mut times = [(); BATCHES].map(|()| {
            let began = Instant::now();
            (0..trips).for_each(|_| round_trip(&data, &mut space));
            began.elapsed()
        });
        assert_eq!(data, space);
        times.sort();
        if prints {
            println!("{size} {}", times[BATCHES / 2].as_secs_f64() * 1e6 / f64::from(2 * trips));
        }
    }
}
