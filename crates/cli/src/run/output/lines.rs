//! Merges many writers into one stream, so that lines stay whole and yet a prompt appears at once.
//!
//! Output passes straight through. A writer that stops in mid-line holds the stream, and the others
//! wait for its newline. If that is slow to come, the line is ended for it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How long a writer may be silent in mid-line while others wait.
const PAUSE: Duration = Duration::from_secs(1);
/// How long others wait for a writer that is busy but never ends its line, such as a progress bar.
const LONGEST_WAIT: Duration = Duration::from_secs(3);
const MOST_WAITING: usize = 64 << 20;

pub struct Lines<W> {
    holder: Option<Holder<W>>,
    waiting: VecDeque<Waiter<W>>,
    waiting_since: Option<Instant>,
    /// Ready to be written.
    pub merged: Vec<u8>,
}

struct Holder<W> {
    writer: W,
    yields_at: Instant,
}

struct Waiter<W> {
    writer: W,
    prefix: String,
    bytes: Vec<u8>,
    yields_at: Instant,
}

impl<W: PartialEq> Lines<W> {
    pub fn new() -> Self {
        Self { holder: None, waiting: VecDeque::new(), waiting_since: None, merged: Vec::new() }
    }

    /// Empty `bytes` mean that the writer has finished. `prefix` starts each of its lines.
    pub fn write(&mut self, writer: W, prefix: String, mut bytes: &[u8], now: Instant) {
        let yields_at = if bytes.is_empty() { now } else { now + PAUSE };
        if let Some(holder) = self.holder.as_mut().filter(|holder| holder.writer == writer) {
            holder.yields_at = yields_at;
            let line = bytes.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
            self.merged.extend_from_slice(line);
            bytes = &bytes[line.len()..];
            if line.ends_with(b"\n") {
                self.holder = None;
                self.waiting_since = None;
            }
        }
        if let Some(waiter) = self.waiting.iter_mut().find(|waiter| waiter.writer == writer) {
            waiter.bytes.extend_from_slice(bytes);
            waiter.yields_at = yields_at;
        } else if !bytes.is_empty() {
            self.waiting.push_back(Waiter { writer, prefix, bytes: bytes.into(), yields_at });
        }
        self.advance(now);
    }

    /// Whether every line so far is whole, and has been passed.
    pub fn is_idle(&self) -> bool {
        self.holder.is_none() && self.waiting.is_empty()
    }

    /// When to call [`Self::advance`].
    pub fn deadline(&self) -> Option<Instant> {
        Some(self.holder.as_ref()?.yields_at.min(self.waiting_since? + LONGEST_WAIT))
    }

    pub fn advance(&mut self, now: Instant) {
        while !self.waiting.is_empty() {
            if self.holder.is_some() {
                self.waiting_since.get_or_insert(now);
                let waiting: usize = self.waiting.iter().map(|waiter| waiter.bytes.len()).sum();
                if self.deadline() > Some(now) && waiting < MOST_WAITING {
                    return;
                }
            }
            self.next_turn();
        }
    }

    /// Lets everything through.
    pub fn finish(&mut self) {
        while !self.waiting.is_empty() {
            self.next_turn();
        }
    }

    /// Passes every whole line that waits, and then one unfinished one.
    fn next_turn(&mut self) {
        self.waiting_since = None;
        if self.holder.take().is_some() {
            self.merged.push(b'\n');
        }
        for waiter in &mut self.waiting {
            let whole = waiter.bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
            waiter.pass(whole, &mut self.merged);
        }
        self.waiting.retain(|waiter| !waiter.bytes.is_empty());
        if let Some(mut waiter) = self.waiting.pop_front() {
            waiter.pass(waiter.bytes.len(), &mut self.merged);
            self.holder = Some(Holder { writer: waiter.writer, yields_at: waiter.yields_at });
        }
    }
}

impl<W> Waiter<W> {
    fn pass(&mut self, length: usize, merged: &mut Vec<u8>) {
        for line in self.bytes[..length].split_inclusive(|&byte| byte == b'\n') {
            merged.extend_from_slice(self.prefix.as_bytes());
            merged.extend_from_slice(line);
        }
        self.bytes.drain(..length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_shows_at_once_and_holds_others_only_for_a_while() {
        let (mut lines, now) = (Lines::new(), Instant::now());
        lines.write(0, "0:".into(), b"name? ", now);
        lines.write(1, "1:".into(), b"hello\n", now);
        assert_eq!(lines.merged, b"0:name? ");
        lines.advance(lines.deadline().unwrap());
        assert_eq!(lines.merged, b"0:name? \n1:hello\n");
    }

    #[test]
    fn a_progress_bar_cannot_hold_others_for_ever() {
        let (mut lines, start) = (Lines::new(), Instant::now());
        lines.write(0, String::new(), b".", start);
        lines.write(1, String::new(), b"hello\n", start);
        (1..=7).for_each(|step| lines.write(0, String::new(), b".", start + PAUSE / 2 * step));
        assert_eq!(lines.merged, b".......\nhello\n.");
    }

    #[test]
    fn lines_stay_whole_and_in_order_however_they_are_cut() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let texts: Vec<String> =
                (0..4).map(|_| (0..20).map(|_| format!("{}\n", random.u64(..))).collect()).collect();
            let mut rests: Vec<_> = texts.iter().map(String::as_bytes).collect();
            let (mut lines, now) = (Lines::new(), Instant::now());
            while rests.iter().any(|rest| !rest.is_empty()) {
                let writer = random.usize(..4);
                let length = random.usize(1..60).min(rests[writer].len());
                lines.write(writer, format!("{writer}:"), rests[writer].split_off(..length).unwrap(), now);
            }
            let merged = String::from_utf8(lines.merged).unwrap();
            for (writer, text) in texts.iter().enumerate() {
                let prefix = format!("{writer}:");
                assert_eq!(
                    &merged
                        .split_inclusive('\n')
                        .filter_map(|line| line.strip_prefix(&prefix))
                        .collect::<String>(),
                    text
                );
            }
        }
    }
}
