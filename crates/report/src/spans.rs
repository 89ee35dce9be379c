//! A thread's timeline in bounded memory. It has each call while there is room, and then merges neighbours.

use serde::{Deserialize, Serialize};

/// The width of the first merged spans, in nanoseconds.
const FIRST_GRAIN: u64 = 1000;

/// One call, or several and the gaps between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    /// The time in calls, and the part of it that was spent waiting.
    pub nanos: u64,
    pub waiting: u64,
    pub count: u64,
    /// The longest of its calls, and that one's time.
    pub call: u32,
    pub longest: u64,
}

pub struct Spans {
    spans: Vec<Span>,
    most: usize,
    /// Neighbours are merged if together they are no wider.
    grain: u64,
}

impl Spans {
    pub fn new(most: usize) -> Self {
        Self { spans: Vec::new(), most: most.max(2), grain: 0 }
    }

    pub fn push(&mut self, span: Span) {
        if self.spans.last_mut().is_some_and(|last| last.absorb(&span, self.grain)) {
            return;
        }
        self.spans.push(span);
        if self.spans.len() <= self.most {
            return;
        }
        while self.spans.len() > self.most * 3 / 4 {
            self.grain = FIRST_GRAIN.max(self.grain + self.grain / 2);
            self.spans.dedup_by(|later, kept| kept.absorb(later, self.grain));
        }
    }

    pub fn as_slice(&self) -> &[Span] {
        &self.spans
    }
}

impl Span {
    fn absorb(&mut self, next: &Self, grain: u64) -> bool {
        if next.end.saturating_sub(self.start) > grain {
            return false;
        }
        (self.end, self.count) = (next.end, self.count + next.count);
        (self.nanos, self.waiting) = (self.nanos + next.nanos, self.waiting + next.waiting);
        if next.longest > self.longest {
            (self.call, self.longest) = (next.call, next.longest);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_timeline_loses_detail_and_no_time() {
        let (mut spans, mut start) = (Spans::new(100), 0);
        for number in 0..100_000 {
            let (call, nanos) = if number == 777 { (1, 1_000_000_000) } else { (0, 300) };
            spans.push(Span {
                start,
                end: start + nanos,
                nanos,
                waiting: 100,
                count: 1,
                call,
                longest: nanos,
            });
            start += nanos + 5000;
            assert!(spans.as_slice().len() <= 100 && (number >= 100 || spans.as_slice().len() == number + 1));
        }
        let spans = spans.as_slice();
        let sum = |part: fn(&Span) -> u64| spans.iter().map(part).sum::<u64>();
        assert_eq!((sum(|it| it.count), sum(|it| it.waiting)), (100_000, 10_000_000));
        assert!(spans.len() > 40 && spans.iter().any(|it| (it.call, it.count) == (1, 1)));
    }
}
