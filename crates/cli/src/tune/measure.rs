//! The two ranks of one measurement. Rank 0 prints the transport, and then the seconds of each row.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use ferry_datatype::Region;
use ferry_runtime::{Comm, Request, Runtime, SendMode};
use ferry_settings::parse_size;

use super::candidates::LARGEST_SIZE;
use super::verdict::median;
use crate::show;

/// Starts the command as such a rank. The sizes follow.
pub const FLAG: &str = "--ferry-measure";

/// Each size has a row of each.
pub const PATTERNS: [Pattern; 3] = [Pattern::PingPong, Pattern::Stream, Pattern::Exchange];

/// Messages in flight in a stream, where the buffers have room.
const WINDOW: usize = 16;
/// A row is the median of this many samples, each at least so long.
const SAMPLES: usize = 3;
const SAMPLE: Duration = Duration::from_micros(500);

#[derive(Clone, Copy)]
pub enum Pattern {
    PingPong,
    Stream,
    Exchange,
}

struct Pair {
    comm: Comm,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

pub fn main(arguments: &[OsString]) -> Result<u8> {
    let sizes = arguments
        .iter()
        .map(|size| parse_size(&size.to_string_lossy()).filter(|it| (1..=LARGEST_SIZE).contains(it)));
    let sizes: Vec<usize> = sizes.collect::<Option<_>>().context("only `ferry tune` uses this flag")?;
    let runtime = Runtime::start().map_err(described)?;
    ensure!(runtime.size() == 2, "only `ferry tune` uses this flag");
    let room = LARGEST_SIZE.min(WINDOW * sizes.iter().max().unwrap_or(&0));
    let comm = Comm::predefined(&runtime).map_err(described)?.0;
    let mut pair = Pair { comm, outgoing: vec![1; room], incoming: vec![2; room] };

    let rows = sizes.iter().flat_map(|size| PATTERNS.map(|pattern| (pattern, *size)));
    let times = rows.map(|(pattern, size)| pair.time(pattern, size).map(|seconds| format!(" {seconds:e}")));
    let times: String = times.collect::<ferry_runtime::Result<_>>().map_err(described)?;
    // Only now, so that the timings are those of an ordinary job.
    ferry_runtime::Counters::of(&runtime).start();
    pair.run(Pattern::PingPong, 1, 1).map_err(described)?;
    let transport =
        ferry_runtime::Counters::of(&runtime).read().traffic.pop().context("nothing was sent")?.transport;
    runtime.finalize();
    if runtime.rank() == 0 { show(transport + &times) } else { Ok(0) }
}

impl Pattern {
    pub fn name(self) -> &'static str {
        ["ping-pong", "stream", "exchange"][self as usize]
    }
}

impl Pair {
    /// The seconds a message. The passes that find the number of turns also warm everything up.
    fn time(&mut self, pattern: Pattern, size: usize) -> ferry_runtime::Result<f64> {
        let mut turns = 1;
        self.run(pattern, size, 1)?;
        loop {
            let mut is_long_enough = [u8::from(self.run(pattern, size, turns)?.0 >= SAMPLE)];
            self.comm.broadcast_bytes(&mut is_long_enough, 0)?;
            if is_long_enough == [1] {
                break;
            }
            turns *= 2;
        }
        let sample =
            |_| self.run(pattern, size, turns).map(|(took, messages)| took.as_secs_f64() / messages as f64);
        Ok(median((0..SAMPLES).map(sample).collect::<Result<Vec<_>, _>>()?.into_iter()))
    }

    /// Gives the time, and how many messages went one after another.
    fn run(
        &mut self,
        pattern: Pattern,
        size: usize,
        turns: usize,
    ) -> ferry_runtime::Result<(Duration, usize)> {
        let (channel, leads, other) = (self.comm.channel(), self.comm.rank() == 0, 1 - self.comm.rank());
        let window = WINDOW.min(self.outgoing.len() / size);
        let (outgoing, incoming) = (self.outgoing.as_mut_ptr(), self.incoming.as_mut_ptr());
        // SAFETY: each slot is within its buffer, and every operation ends within its turn.
        let slot = |buffer: *mut u8, at: usize| unsafe { Region::bytes(buffer.add(at * size), size) };
        let send = |data| channel.isend(data, other, 0, SendMode::Standard);
        let receive = |space| channel.ireceive(space, Some(other), Some(0));
        let wait =
            |requests: &[Request]| requests.iter().try_for_each(|it| channel.runtime().wait(*it).map(drop));
        self.comm.barrier()?;
        let began = Instant::now();
        for _ in 0..turns {
            match (pattern, leads) {
                (Pattern::PingPong, true) => wait(&[send(slot(outgoing, 0)), receive(slot(incoming, 0))])?,
                (Pattern::PingPong, false) => {
                    wait(&[receive(slot(incoming, 0))])?;
                    wait(&[send(slot(outgoing, 0))])?;
                }
                (Pattern::Stream, true) => {
                    wait(&(0..window).map(|at| send(slot(outgoing, at))).collect::<Vec<_>>())?;
                    wait(&[receive(Region::EMPTY)])?;
                }
                (Pattern::Stream, false) => {
                    wait(&(0..window).map(|at| receive(slot(incoming, at))).collect::<Vec<_>>())?;
                    wait(&[send(Region::EMPTY)])?;
                }
                (Pattern::Exchange, _) => wait(&[receive(slot(incoming, 0)), send(slot(outgoing, 0))])?,
            }
        }
        let messages_a_turn = match pattern {
            Pattern::PingPong => 2,
            Pattern::Stream => window,
            Pattern::Exchange => 1,
        };
        Ok((began.elapsed(), turns * messages_a_turn))
    }
}

fn described(error: ferry_runtime::Error) -> anyhow::Error {
    anyhow!("{}", error.message())
}
