//! Buffers of 64-bit items, with or without a gap after each.

use std::cell::Cell;
use std::rc::Rc;

use ferry_collective::{Blocks, Reducer};
use ferry_datatype::{Basic, Datatype, Kernel, Operation, Region};

/// What a gap, or an item that nothing wrote, holds.
pub const UNTOUCHED: u64 = 0xdead_beef_dead_beef;

/// A test keeps a clone until the simulation ends, which is what makes its regions valid.
#[derive(Clone)]
pub struct Buffer {
    words: Rc<[Cell<u64>]>,
    stride: usize,
}

impl Buffer {
    pub fn new(items: &[u64], gapped: bool) -> Self {
        let stride = 1 + usize::from(gapped);
        let word = |at: usize| if at.is_multiple_of(stride) { items[at / stride] } else { UNTOUCHED };
        Self { words: (0..items.len() * stride).map(word).map(Cell::new).collect(), stride }
    }

    pub fn holds(&self, items: &[u64]) -> bool {
        self.words == Self::new(items, self.stride == 2).words
    }

    pub fn first(&self) -> u64 {
        self.words[0].get()
    }

    pub fn all(&self) -> Region {
        self.part(0, self.words.len() / self.stride)
    }

    pub fn part(&self, first: usize, count: usize) -> Region {
        let words = &self.words[first * self.stride..(first + count) * self.stride];
        // SAFETY: the words are cells, and outlive the simulation.
        unsafe { Region::new(words.as_ptr().cast_mut().cast(), count, &datatype(self.stride == 2)) }
    }

    pub fn equal_blocks(&self, blocks: usize) -> Blocks {
        let (base, count) = (self.words.as_ptr().cast_mut().cast(), self.words.len() / self.stride / blocks);
        // SAFETY: as in `part`.
        unsafe { Blocks::equal(base, count, &datatype(self.stride == 2), blocks) }
    }
}

fn datatype(gapped: bool) -> Datatype {
    Datatype::resized(0, if gapped { 16 } else { 8 }, Basic::Double.datatype()).unwrap()
}

/// Adds doubles, whose rounding shows how they were bracketed.
pub fn sum() -> Reducer {
    Reducer::predefined(Kernel::find(Operation::Sum, Basic::Double.datatype()).unwrap())
}

pub fn add(left: u64, right: u64) -> u64 {
    (f64::from_bits(left) + f64::from_bits(right)).to_bits()
}

/// Composes maps x → ax + b, which is exact and associative but shows the order of its operands.
pub fn composition(gapped: bool) -> Reducer {
    Reducer::user(datatype(gapped), false, move |input, inout, count| {
        for at in (0..count).map(|item| item * (1 + usize::from(gapped))) {
            // SAFETY: both buffers hold `count` items of the datatype.
            unsafe {
                let right = inout.cast::<u64>().add(at);
                *right = compose(*input.cast::<u64>().add(at), *right);
            }
        }
    })
}

pub fn compose(left: u64, right: u64) -> u64 {
    let ([a, b], [c, d]) = ([(left >> 32) as u32 | 1, left as u32], [(right >> 32) as u32 | 1, right as u32]);
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(a.wrapping_mul(d).wrapping_add(b))
}
