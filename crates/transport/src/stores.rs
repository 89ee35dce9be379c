//! Chooses how to store data that another core is about to read.
//!
//! Between cores that share a cache, the usual copy is best. Between distant ones an ordinary store must first take its
//! line back from the last reader. Some processors' string moves skip that, and streaming stores go straight to memory.
//! A virtual machine neither tells where its cores are nor keeps them there, so the three ways are timed now and then,
//! unless the usual copy is known to be such a string move.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Instant;

use ferry_datatype::{Region, copy_as_string, copy_fetches_target, copy_stalls};

/// The smallest piece that is timed or streamed. Smaller ones say more about the clock than about the copy.
const LEAST_BYTES: usize = 4096;

/// Each period of this many pieces starts with `SAMPLES` timed pieces of each way.
const PERIOD: u32 = 1024;
const SAMPLES: u32 = 3;

type Way = fn(&Region, usize, &mut [MaybeUninit<u8>]);

const WAYS: [Way; 3] = [Region::pack_uninit, string, stream];
const STREAMING: usize = 2;

/// One writer's choice of stores. Its fields are atomic only so that it can be shared; a race costs a sample.
#[derive(Debug, Default)]
pub struct StoreChoice {
    pieces: AtomicU32,
    /// The best nanoseconds for a mebibyte in this period, by each way.
    best: [AtomicU32; WAYS.len()],
    chosen: AtomicUsize,
}

impl StoreChoice {
    /// As [`Region::pack_uninit`], for another core to read. A release store that follows publishes the bytes.
    #[inline]
    pub fn pack(&self, region: &Region, offset: usize, out: &mut [MaybeUninit<u8>]) {
        if cfg!(target_arch = "x86_64")
            && out.len() >= LEAST_BYTES
            && copy_fetches_target(out.len())
            && region.as_contiguous().is_some()
        {
            return self.pack_large(region, offset, out);
        }
        region.pack_uninit(offset, out);
    }

    fn pack_large(&self, region: &Region, offset: usize, out: &mut [MaybeUninit<u8>]) {
        let piece = self.pieces.load(Relaxed);
        self.pieces.store((piece + 1) % PERIOD, Relaxed);
        let way = (piece / SAMPLES) as usize;
        let Some(best) = self.best.get(way) else {
            if piece == WAYS.len() as u32 * SAMPLES {
                self.choose();
            }
            return WAYS[self.chosen.load(Relaxed)](region, offset, out);
        };
        let start = Instant::now();
        WAYS[way](region, offset, out);
        let cost = u32::try_from((start.elapsed().as_nanos() << 20) / out.len() as u128).unwrap_or(u32::MAX);
        best.store(if piece.is_multiple_of(SAMPLES) { cost } else { cost.min(best.load(Relaxed)) }, Relaxed);
    }

    /// Picks the fastest way. Streaming must win clearly at first, because the reader then has to fetch from memory. After
    /// that it need only keep up, since it leaves the lines in a state that flatters the next ordinary stores.
    fn choose(&self) {
        let percents = [100, 110, if self.chosen.load(Relaxed) == STREAMING { 80 } else { 133 }];
        let cost = |way: &usize| percents[*way] * u64::from(self.best[*way].load(Relaxed));
        self.chosen.store((0..WAYS.len()).min_by_key(cost).unwrap_or_default(), Relaxed);
    }
}

/// Packs a contiguous region by a string move, unless that would stall.
fn string(region: &Region, offset: usize, out: &mut [MaybeUninit<u8>]) {
    let from = region.as_contiguous().map(|base| base.wrapping_add(offset));
    let Some(from) = from.filter(|from| !copy_stalls(from.addr(), out.as_ptr().addr())) else {
        return region.pack_uninit(offset, out);
    };
    assert!(offset <= region.len() && out.len() <= region.len() - offset);
    // SAFETY: the range is within the region, whose maker vouches for it, and `out` is borrowed apart from it.
    unsafe { copy_as_string(from, out.as_mut_ptr().cast(), out.len()) };
}

/// As [`Region::pack`], for data that is in no cache. A string move fetches that faster than a loop does.
#[inline(never)]
pub(crate) fn pack_uncached(region: &Region, offset: usize, out: &mut [u8]) {
    // SAFETY: packing writes every byte, so they stay initialised.
    string(region, offset, unsafe { &mut *(std::ptr::from_mut(out) as *mut [MaybeUninit<u8>]) });
}

/// As [`Region::unpack`], for data that would leave the cache before it is read.
pub(crate) fn unpack_past_cache(region: &Region, offset: usize, data: &[u8]) {
    let Some(base) = region.as_contiguous().filter(|_| data.len() >= LEAST_BYTES) else {
        return region.unpack(offset, data);
    };
    assert!(offset <= region.len() && data.len() <= region.len() - offset);
    // SAFETY: the range is within the region, whose maker vouches for it, and `data` is only read.
    let (from, out) = unsafe {
        let out = std::slice::from_raw_parts_mut(base.add(offset).cast(), data.len());
        (Region::bytes(data.as_ptr().cast_mut(), data.len()), out)
    };
    stream(&from, 0, out);
}

/// Packs a contiguous region, writing whole cache lines straight to memory.
#[cfg(target_arch = "x86_64")]
fn stream(region: &Region, offset: usize, out: &mut [MaybeUninit<u8>]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    #[repr(align(64))]
    struct Line([MaybeUninit<__m128i>; 4]);

    // SAFETY: both types may hold any bytes.
    let (head, lines, tail) = unsafe { out.align_to_mut::<Line>() };
    region.pack_uninit(offset, head);
    // This also checks that the lines end within the region.
    region.pack_uninit(offset + head.len() + size_of_val(lines), tail);
    let mut from = region.as_contiguous().expect("a contiguous region").wrapping_add(offset + head.len());
    for line in lines {
        for part in &mut line.0 {
            // SAFETY: `from` is within the region, and `part` is aligned.
            unsafe { _mm_stream_si128(part.as_mut_ptr(), _mm_loadu_si128(from.cast())) };
            from = from.wrapping_add(size_of::<__m128i>());
        }
    }
    // SAFETY: every x86-64 processor has it. It orders the streaming stores before later ones.
    unsafe { _mm_sfence() };
}

#[cfg(not(target_arch = "x86_64"))]
fn stream(region: &Region, offset: usize, out: &mut [MaybeUninit<u8>]) {
    region.pack_uninit(offset, out);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_result_keeps_the_way_that_is_in_use() {
        let choice = StoreChoice::default();
        let chosen_after = |costs: [u32; 3]| {
            choice.best.iter().zip(costs).for_each(|(best, cost)| best.store(cost, Relaxed));
            choice.choose();
            choice.chosen.load(Relaxed)
        };
        let periods = [[100, 95, 90], [100, 100, 50], [100, 100, 110], [100, 40, 110], [100, 100, 90]];
        assert_eq!(periods.map(chosen_after), [0, STREAMING, STREAMING, 1, 0]);
    }

    #[test]
    fn an_uncached_piece_is_the_same_at_any_distance_within_a_page() {
        let mut source: Vec<u8> = (0..3 * LEAST_BYTES).map(|at| (at % 251) as u8).collect();
        // SAFETY: the vector outlives the region.
        let region = unsafe { Region::bytes(source.as_mut_ptr(), source.len()) };
        let mut out = vec![0; LEAST_BYTES];
        for offset in (0..4096).step_by(13) {
            pack_uncached(&region, offset, &mut out);
            assert!(out.iter().zip(offset..).all(|(byte, at)| *byte == (at % 251) as u8), "from {offset}");
        }
    }

    #[test]
    fn all_ways_copy_exactly_the_piece_at_any_alignment() {
        let mut source: Vec<u8> = (0..2 * LEAST_BYTES).map(|at| (at % 251) as u8).collect();
        // SAFETY: the vector outlives the region.
        let region = unsafe { Region::bytes(source.as_mut_ptr(), source.len()) };
        for skew in 0..70 {
            let (choice, piece) = (StoreChoice::default(), skew..LEAST_BYTES + 3 * skew);
            for offset in 0..WAYS.len() * SAMPLES as usize + 1 {
                let mut out = vec![MaybeUninit::new(255); source.len()];
                choice.pack_large(&region, offset, &mut out[piece.clone()]);
                let mut wanted = vec![255; source.len()];
                region.pack(offset, &mut wanted[piece.clone()]);
                // SAFETY: every byte was initialised.
                assert_eq!(unsafe { out.assume_init_ref() }, wanted);
            }
        }
    }
}
