//! What an aggregator holds of the file in one round, and the lists that say which of it is whose.

use std::ops::Range;

use super::stream::room;
use super::system::Descriptor;
use crate::Result;

/// A read passes over a gap of fewer words of the map than this, which are 32 KiB.
const LONGEST_GAP: usize = 512;

/// One rank's runs within one chunk, in order, as they travel. Equal runs at equal distances share an entry.
#[derive(Default)]
pub(super) struct Runs {
    entries: Vec<[[u8; 4]; 4]>,
    open: Option<Stride>,
    pub bytes: usize,
}

#[derive(Clone, Copy)]
struct Stride {
    start: u32,
    len: u32,
    count: u32,
    step: u32,
}

#[derive(Default)]
pub(super) struct Chunk {
    /// The offset in the file of the first byte that is held, and how far into the chunk that is.
    offset: u64,
    skipped: usize,
    len: usize,
    bytes: Vec<u8>,
    /// A bit for each byte that some rank reads or writes.
    map: Vec<u64>,
}

impl Runs {
    /// `start` counts from the start of the chunk.
    #[inline]
    pub fn push(&mut self, start: u32, len: u32) {
        self.bytes += len as usize;
        match &mut self.open {
            Some(open)
                if open.len == len && (open.count == 1 || open.start + open.count * open.step == start) =>
            {
                if open.count == 1 {
                    open.step = start - open.start;
                }
                open.count += 1;
            }
            _ => {
                self.close();
                self.open = Some(Stride { start, len, count: 1, step: 0 });
            }
        }
    }

    /// Call it after the last run.
    pub fn close(&mut self) {
        let entry = |Stride { start, len, count, step }| [start, len, count, step].map(u32::to_le_bytes);
        self.entries.extend(self.open.take().map(entry));
    }

    pub fn list(&self) -> &[u8] {
        self.entries.as_flattened().as_flattened()
    }
}

impl Chunk {
    /// Makes room for the runs in these lists, of the chunk at `offset`.
    pub fn prepare(&mut self, offset: u64, lists: &[&[u8]]) {
        let all = || lists.iter().flat_map(|list| strides(list));
        self.skipped = all().map(|stride| stride.start as usize).min().unwrap_or(0);
        self.len = all().map(|stride| stride.end()).max().unwrap_or(0) - self.skipped;
        self.offset = offset + self.skipped as u64;
        room(&mut self.bytes, self.len);
        self.map.clear();
        self.map.resize(self.len.div_ceil(64), 0);
        for stride in all() {
            stride.runs(self.skipped).for_each(|run| mark(&mut self.map, run));
        }
    }

    pub fn put(&mut self, list: &[u8], mut data: &[u8]) {
        for stride in strides(list) {
            for run in stride.runs(self.skipped) {
                let data = data.split_off(..run.len()).expect("the data is as long as its runs");
                self.bytes[run].copy_from_slice(data);
            }
        }
    }

    pub fn take(&self, list: &[u8], mut space: &mut [u8]) {
        for stride in strides(list) {
            for run in stride.runs(self.skipped) {
                let space = space.split_off_mut(..run.len()).expect("the space is as long as its runs");
                space.copy_from_slice(&self.bytes[run]);
            }
        }
    }

    /// Leaves alone every byte that no rank gave.
    pub fn write(&self, descriptor: &Descriptor) -> Result<()> {
        let mut start = self.next(0, true);
        while start < self.len {
            let end = self.next(start, false);
            descriptor.write(self.offset + start as u64, &self.bytes[start..end])?;
            start = self.next(end, true);
        }
        Ok(())
    }

    /// What another process has meanwhile cut off the file reads as zeros.
    pub fn read(&mut self, descriptor: &Descriptor) -> Result<()> {
        let mut start = self.next(0, true);
        while start < self.len {
            let mut last = start / 64;
            while let Some(gap) = self.map[last + 1..].iter().take(LONGEST_GAP).rposition(|word| *word != 0) {
                last += gap + 1;
            }
            let end = self.len.min((last + 1) * 64);
            let found = descriptor.read(self.offset + start as u64, &mut self.bytes[start..end])?;
            self.bytes[start + found..end].fill(0);
            start = self.next(end, true);
        }
        Ok(())
    }

    /// The first byte from `from` whose bit is `marked`, or the end.
    fn next(&self, from: usize, marked: bool) -> usize {
        let (flip, mut mask) = (if marked { 0 } else { u64::MAX }, u64::MAX << (from % 64));
        for (index, word) in self.map.iter().enumerate().skip(from / 64) {
            let found = (word ^ flip) & std::mem::replace(&mut mask, u64::MAX);
            if found != 0 {
                return self.len.min(index * 64 + found.trailing_zeros() as usize);
            }
        }
        self.len
    }
}

impl Stride {
    fn end(self) -> usize {
        (self.start + (self.count - 1) * self.step + self.len) as usize
    }

    fn runs(self, skipped: usize) -> impl Iterator<Item = Range<usize>> {
        let start = move |index| (self.start + index * self.step) as usize - skipped;
        (0..self.count).map(start).map(move |start| start..start + self.len as usize)
    }
}

fn strides(list: &[u8]) -> impl Iterator<Item = Stride> {
    list.as_chunks().0.as_chunks::<4>().0.iter().map(|entry| {
        let [start, len, count, step] = entry.map(u32::from_le_bytes);
        Stride { start, len, count, step }
    })
}

#[inline]
fn mark(map: &mut [u64], bits: Range<usize>) {
    let (first, last) = (bits.start / 64, (bits.end - 1) / 64);
    let (head, tail) = (u64::MAX << (bits.start % 64), u64::MAX >> (63 - (bits.end - 1) % 64));
    if first == last {
        map[first] |= head & tail;
        return;
    }
    map[first] |= head;
    map[first + 1..last].fill(u64::MAX);
    map[last] |= tail;
}
