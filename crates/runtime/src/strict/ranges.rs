//! Ranges of bytes that do not overlap, each with a value.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use ferry_datatype::Region;

/// Of a buffer with more runs than this, only the first are checked for overlaps.
const MOST_RUNS: usize = 1 << 16;

/// By start: the end and the value. Each operation takes logarithmic time, amortised.
pub(super) struct Ranges<T>(BTreeMap<usize, (usize, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Ranges<T> {
    /// Some bytes of `range` that are here, and their value.
    pub fn find(&self, range: &Range<usize>) -> Option<(Range<usize>, &T)> {
        let (start, (end, value)) = self.0.range(..range.end).next_back()?;
        let common = range.start.max(*start)..range.end.min(*end);
        (!common.is_empty()).then_some((common, value))
    }

    /// Takes the place of whatever it overlaps. The range must not be empty.
    pub fn insert(&mut self, range: Range<usize>, value: T) {
        while let Some((&start, _)) = self.0.range(..range.end).next_back().filter(|it| it.1.0 > range.start)
        {
            let (end, old) = self.0.remove(&start).expect("it was just found");
            if end > range.end {
                self.0.insert(range.end, (end, old.clone()));
            }
            if start < range.start {
                self.0.insert(start, (range.start, old));
            }
        }
        self.0.insert(range.start, (range.end, value));
    }

    pub fn remove(&mut self, start: usize) {
        self.0.remove(&start);
    }
}

/// The addresses of a region's bytes, in packed order. None of the ranges is empty.
pub(super) fn runs(region: &Region) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    let _ = region.try_for_each_run(0, region.len(), |at, len| {
        runs.extend(at.addr().checked_add(len).map(|end| at.addr()..end));
        if runs.len() < MOST_RUNS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    runs
}

/// Some bytes that are in two of the ranges.
pub(super) fn overlap(mut ranges: Vec<Range<usize>>) -> Option<Range<usize>> {
    ranges.sort_unstable_by_key(|range| range.start);
    let pair = ranges.windows(2).find(|pair| pair[1].start < pair[0].end)?;
    Some(pair[1].start..pair[0].end.min(pair[1].end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_three_insertions_agree_with_an_array() {
        let all = Vec::from_iter((0..6).flat_map(|start| (start + 1..=6).map(move |end| start..end)));
        for choice in 0..all.len().pow(3) {
            let (mut ranges, mut bytes) = (Ranges::default(), [None; 6]);
            for turn in 0..3 {
                let range = all[choice / all.len().pow(turn) % all.len()].clone();
                bytes[range.clone()].fill(Some(turn));
                ranges.insert(range, turn);
            }
            for range in &all {
                match ranges.find(range) {
                    Some((common, turn)) => assert!(bytes[common].iter().all(|it| *it == Some(*turn))),
                    None => assert!(bytes[range.clone()].iter().all(Option::is_none)),
                }
            }
        }
    }
}
