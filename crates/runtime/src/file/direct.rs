//! A rank's own reads and writes.
//!
//! Runs that touch in the file are one system call, however they lie in memory. A read also takes in short gaps,
//! and drops them. A write never does, because another process may be writing there.

use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;
use std::task::Poll;

use super::hints::{Switch, Tuning};
use super::mode::Direction;
use super::stream::{Stream, room};
use super::system::Descriptor;
use super::view::Stretch;
use crate::{Result, Runtime};

/// What a task moves before it lets its thread do other work.
const PIECE: usize = 16 << 20;
/// Reading this much more costs about as much as another system call.
const LONGEST_GAP: u64 = 8 << 10;

/// Moves a stream to or from a stretch of the file.
pub(super) struct DirectIo<'a> {
    pub descriptor: &'a Descriptor,
    pub direction: Direction,
    pub tuning: &'a Tuning,
    pub stretch: &'a Stretch,
    pub stream: &'a mut Stream,
}

impl DirectIo<'_> {
    /// Moves the bytes, and gives how many. A read finds fewer at the end of the file.
    pub async fn run(mut self, runtime: &Runtime) -> Result<usize> {
        let (mut done, mut stage, mut sieve) = (0, Vec::new(), Vec::new());
        let piece = match self.direction {
            _ if !self.stream.is_staged() => PIECE,
            Direction::Read => self.tuning.read_buffer,
            Direction::Write => self.tuning.write_buffer,
        };
        loop {
            let places = done..self.stretch.len.min(done + piece);
            done += match self.direction {
                Direction::Read => self.read(places.clone(), &mut stage, &mut sieve)?,
                Direction::Write => self.write(places.clone(), &mut stage)?,
            };
            if done < places.end || done == self.stretch.len {
                return Ok(done);
            }
            yield_task(runtime).await;
        }
    }

    fn write(&self, places: Range<usize>, stage: &mut Vec<u8>) -> Result<usize> {
        let (mut rest, len) = (self.stream.data(places.clone(), stage), places.len());
        let failure = self.stretch.walk(places, |offset, len| {
            let data = rest.split_off(..len).expect("the runs are as long as the places");
            self.descriptor.write(offset, data).map_or_else(Break, Continue)
        });
        failure.break_value().map_or(Ok(len), Err)
    }

    fn read(&mut self, places: Range<usize>, stage: &mut Vec<u8>, sieve: &mut Vec<u8>) -> Result<usize> {
        let mut done = places.start;
        while done < places.end {
            let (span, len, runs) = self.batch(done..places.end);
            let space = self.stream.space(done..done + len, stage);
            let mut found = 0;
            if runs == 1 {
                found = self.descriptor.read(span.start, space)?;
            } else {
                let sieve = room(sieve, (span.end - span.start) as usize);
                let held = self.descriptor.read(span.start, sieve)?;
                let _ = self.stretch.walk(done..done + len, |offset, len| {
                    let from = held.min((offset - span.start) as usize);
                    let run = &sieve[from..held.min(from + len)];
                    space[found..][..run.len()].copy_from_slice(run);
                    found += run.len();
                    if run.len() < len { Break(()) } else { Continue(()) }
                });
            }
            self.stream.store(done..done + found, stage);
            done += found;
            if found < len {
                break;
            }
        }
        Ok(done - places.start)
    }

    /// The offsets that one read should span, and how many of these places and their runs it then has.
    fn batch(&self, places: Range<usize>) -> (Range<u64>, usize, usize) {
        let most = self.tuning.read_buffer as u64;
        let longest_gap = if self.tuning.sieve == Switch::Enable { most } else { LONGEST_GAP };
        let (mut span, mut bytes, mut runs) = (0..0, 0, 0);
        let _ = self.stretch.walk(places, |offset, len| {
            let end = offset + len as u64;
            if runs == 0 {
                span = offset..end;
            } else if offset < span.start || offset > span.end + longest_gap || end - span.start > most {
                return Break(());
            }
            (span.end, bytes, runs) = (span.end.max(end), bytes + len, runs + 1);
            if self.tuning.sieve == Switch::Disable { Break(()) } else { Continue(()) }
        });
        (span, bytes, runs)
    }
}

/// Ends a task's turn. A blocking call goes straight on.
pub(super) async fn yield_task(runtime: &Runtime) {
    let mut has_waited = false;
    std::future::poll_fn(|context| {
        runtime.note_step();
        if runtime.is_polling(context) || std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
