//! Collective access through aggregators, which turn the ranks' many short runs into few long ones.
//!
//! The file is cut into chunks, which are dealt to the aggregators in turn, so each keeps to the same stripes and
//! pages in every call. A round moves one chunk for each aggregator, and starts at the first that any rank still
//! needs, so holes cost nothing.

use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;

use super::aggregators::Aggregators;
use super::chunk::{Chunk, Runs};
use super::exchange::Exchange;
use super::hints::{Switch, Tuning};
use super::mode::Direction;
use super::stream::{Stream, room};
use super::system::Descriptor;
use super::view::Stretch;
use crate::Result;

/// Runs of this length are written as fast directly.
const LONG_RUN: u64 = 32 << 10;
/// The same for reading, where ranks do not wait for each other.
const LONG_READ_RUN: u64 = 8 << 10;
/// How many of an access's first runs stand for it all.
const SAMPLE: u64 = 64;
const NOWHERE: u64 = u64::MAX;

/// What all ranks know of an aggregated access.
pub(super) struct Plan {
    /// The ranks of those in use, and how many they are.
    aggregators: Vec<usize>,
    count: u64,
    chunk: u64,
    start: u64,
}

/// One rank's part in one.
pub(super) struct Rounds<'a> {
    exchange: &'a Exchange,
    plan: Plan,
    descriptor: &'a Descriptor,
    chunk: Chunk,
    /// Other ranks' data for the chunk, and this rank's where it does not lie in a row.
    theirs: Vec<u8>,
    stage: Vec<u8>,
    /// After a failure the rounds go on, so that no rank is left waiting.
    outcome: Result<()>,
}

struct Round {
    /// This rank's places in the round, and their runs for each aggregator in order.
    places: Range<usize>,
    own: Vec<(usize, Runs)>,
    /// The ranks that have runs in this rank's chunk.
    clients: Vec<Client>,
}

struct Client {
    rank: usize,
    list: Vec<u8>,
    bytes: usize,
}

impl Plan {
    /// `None` if each rank should do its own part.
    pub async fn agree(
        exchange: &Exchange,
        aggregators: &Aggregators,
        direction: Direction,
        tuning: &Tuning,
        stretch: &Stretch,
    ) -> Result<Option<Self>> {
        let [start, end, len, runs] = outline(stretch);
        let (switch, chunk) = (tuning.aggregates(direction) as u64, tuning.chunk() as u64);
        let all =
            exchange.allgather([start, end, len, runs, switch, chunk, tuning.aggregators.into()]).await?;
        let column = |index: usize| all.iter().map(move |words| words[index]);
        let (start, end) = (column(0).min().unwrap_or(NOWHERE), column(1).max().unwrap_or(0));
        if start >= end {
            return Ok(None);
        }
        let [len, runs] = [2, 3].map(|index| column(index).fold(0, u64::saturating_add));
        let spans =
            all.iter().fold(0, |sum: u64, words| sum.saturating_add(words[1].saturating_sub(words[0])));
        let [.., switch, chunk, count] = all[0];
        let long = if direction == Direction::Read { LONG_READ_RUN } else { LONG_RUN };
        // Ranks that all read the same bytes would only flood the aggregators.
        let (interleave, repeat) = (spans > end - start, len / 2 >= end - start);
        let aggregates = match Switch::ALL[switch as usize] {
            Switch::Automatic => interleave && !repeat && len / runs < long,
            switch => switch == Switch::Enable,
        };
        Ok(aggregates.then(|| Self { aggregators: aggregators.first(count as usize), count, chunk, start }))
    }

    fn owner(&self, chunk: u64) -> usize {
        self.aggregators[(chunk % self.count) as usize]
    }

    /// The chunks of the round that starts with this offset.
    fn chunks(&self) -> Range<u64> {
        self.start / self.chunk..self.start / self.chunk + self.count
    }

    /// Sorts the runs from a place into the round's chunks. Also gives the offset of the first byte beyond them.
    fn sort(&self, stretch: &Stretch, from: usize) -> (Vec<(usize, Runs)>, u64) {
        let (mut sorted, limit) = (Vec::new(), self.chunks().end * self.chunk);
        let mut bounds = 0..0;
        let beyond = stretch.walk(from..stretch.len, |mut offset, len| {
            let end = offset + len as u64;
            while offset < end {
                if offset >= bounds.end {
                    if offset >= limit {
                        return Break(offset);
                    }
                    let chunk = offset / self.chunk;
                    bounds = chunk * self.chunk..(chunk + 1) * self.chunk;
                    sorted.push((self.owner(chunk), Runs::default()));
                }
                let (cut, (_, runs)) =
                    (end.min(bounds.end), sorted.last_mut().expect("the chunk has a list"));
                runs.push((offset - bounds.start) as u32, (cut - offset) as u32);
                offset = cut;
            }
            Continue(())
        });
        sorted.iter_mut().for_each(|(_, runs)| runs.close());
        (sorted, beyond.break_value().unwrap_or(NOWHERE))
    }
}

impl<'a> Rounds<'a> {
    pub fn new(exchange: &'a Exchange, plan: Plan, descriptor: &'a Descriptor) -> Self {
        let (chunk, theirs, stage) = Default::default();
        Self { exchange, plan, descriptor, chunk, theirs, stage, outcome: Ok(()) }
    }

    /// The stretch must ascend, and one that is read must lie within the file. The error may be of any rank's data.
    pub async fn run(mut self, direction: Direction, stretch: &Stretch, stream: &mut Stream) -> Result<()> {
        let mut done = 0;
        while self.plan.start != NOWHERE {
            let round = self.begin(stretch, done).await?;
            match direction {
                Direction::Read => self.read(&round, stream).await?,
                Direction::Write => self.write(&round, stream).await?,
            }
            done = round.places.end;
            // A task that never had to wait would otherwise keep its thread to the end.
            super::direct::yield_task(self.exchange.comm.runtime()).await;
        }
        self.outcome
    }

    /// Tells each aggregator of this rank's runs, and moves the plan on to the next round.
    async fn begin(&mut self, stretch: &Stretch, from: usize) -> Result<Round> {
        let rank = self.rank();
        let (own, beyond) = self.plan.sort(stretch, from);
        let mut notes = vec![[0, 0, beyond]; self.exchange.comm.size() as usize];
        for (to, runs) in &own {
            notes[*to] = [runs.list().len() as u64, runs.bytes as u64, beyond];
        }
        let notes = self.exchange.alltoall(notes).await?;
        let senders = notes.iter().enumerate().filter(|(from, [list, ..])| *from != rank && *list > 0);
        let mut clients: Vec<_> = senders
            .map(|(rank, &[list, bytes, _])| Client {
                rank,
                list: vec![0; list as usize],
                bytes: bytes as usize,
            })
            .collect();
        let sends = own.iter().filter(|(to, _)| *to != rank).map(|(to, runs)| (*to, runs.list())).collect();
        let receives = clients.iter_mut().map(|client| (client.rank, &mut client.list[..])).collect();
        self.exchange.send_receive(sends, receives).await?;

        if let Some(chunk) = self.plan.chunks().find(|chunk| self.plan.owner(*chunk) == rank) {
            let own = own.iter().filter(|(to, _)| *to == rank).map(|(_, runs)| runs.list());
            let lists: Vec<_> = clients.iter().map(|client| &client.list[..]).chain(own).collect();
            self.chunk.prepare(chunk * self.plan.chunk, &lists);
        }
        self.plan.start = notes.iter().map(|[.., beyond]| *beyond).min().unwrap_or(NOWHERE);
        let len: usize = own.iter().map(|(_, runs)| runs.bytes).sum();
        Ok(Round { places: from..from + len, own, clients })
    }

    async fn write(&mut self, round: &Round, stream: &Stream) -> Result<()> {
        let rank = self.rank();
        let (mut data, mut sends) = (stream.data(round.places.clone(), &mut self.stage), Vec::new());
        let mut kept = None;
        for (to, runs) in &round.own {
            let data = data.split_off(..runs.bytes).expect("the places are those of the runs");
            if *to == rank { kept = Some((runs.list(), data)) } else { sends.push((*to, data)) }
        }
        self.exchange.send_receive(sends, round.shares(&mut self.theirs)).await?;
        kept.into_iter().for_each(|(list, data)| self.chunk.put(list, data));
        for (client, (_, data)) in round.clients.iter().zip(round.shares(&mut self.theirs)) {
            self.chunk.put(&client.list, data);
        }
        if self.outcome.is_ok() {
            self.outcome = self.chunk.write(self.descriptor);
        }
        Ok(())
    }

    async fn read(&mut self, round: &Round, stream: &mut Stream) -> Result<()> {
        if self.outcome.is_ok() {
            self.outcome = self.chunk.read(self.descriptor);
        }
        let (rank, mut sends) = (self.rank(), Vec::new());
        for (client, (to, space)) in round.clients.iter().zip(round.shares(&mut self.theirs)) {
            self.chunk.take(&client.list, space);
            sends.push((to, &*space));
        }
        let (mut space, mut receives) = (stream.space(round.places.clone(), &mut self.stage), Vec::new());
        for (from, runs) in &round.own {
            let space = space.split_off_mut(..runs.bytes).expect("the places are those of the runs");
            if *from == rank { self.chunk.take(runs.list(), space) } else { receives.push((*from, space)) }
        }
        self.exchange.send_receive(sends, receives).await?;
        stream.store(round.places.clone(), &self.stage);
        Ok(())
    }

    fn rank(&self) -> usize {
        self.exchange.comm.rank() as usize
    }
}

impl Round {
    /// Each client's part of a buffer.
    fn shares<'a>(&self, buffer: &'a mut Vec<u8>) -> Vec<(usize, &'a mut [u8])> {
        let mut rest = room(buffer, self.clients.iter().map(|client| client.bytes).sum());
        let share =
            |client: &Client| (client.rank, rest.split_off_mut(..client.bytes).expect("there is room"));
        self.clients.iter().map(share).collect()
    }
}

/// The first offset, the one past the last, the bytes, and about how many runs they make.
fn outline(stretch: &Stretch) -> [u64; 4] {
    if stretch.len == 0 {
        return [NOWHERE, 0, 0, 0];
    }
    let (len, mut bytes, mut runs) = (stretch.len as u64, 0, 0);
    let _ = stretch.walk(0..stretch.len, |_, len| {
        (bytes, runs) = (bytes + len as u64, runs + 1);
        if runs < SAMPLE { Continue(()) } else { Break(()) }
    });
    [stretch.offset_of(0), stretch.offset_of(stretch.len - 1) + 1, len, len.div_ceil(bytes / runs)]
}
