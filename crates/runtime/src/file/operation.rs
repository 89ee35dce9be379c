//! One rank's part in one access, from its checks to its result.

use std::sync::Arc;

use super::direct::DirectIo;
use super::exchange::Exchange;
use super::hints::Tuning;
use super::mode::Direction;
use super::refuse::refuse;
use super::state::File;
use super::stream::{Items, Stream};
use super::system::Descriptor;
use super::two_phase::{Plan, Rounds};
use super::view::{Stretch, View, natural};
use crate::{ErrorClass, Result, Runtime};

/// A read or a write, as the program asks for it.
pub struct Access {
    pub direction: Direction,
    pub position: Position,
    pub items: Items,
}

/// Where an access starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// In etypes of the view.
    At(i64),
    Individual,
    /// In a collective access the ranks take their places in order, and the call waits for all of them to come.
    Shared,
}

/// What one rank reads or writes, once it has passed the checks.
pub(super) struct IndependentIo {
    descriptor: Arc<Descriptor>,
    direction: Direction,
    tuning: Tuning,
    stretch: Stretch,
    stream: Stream,
    view: Arc<View>,
    items: Items,
    /// The bytes of the stream, once they have been moved.
    moved: Option<Result<usize>>,
}

/// A rank's part in a collective access. One whose own arguments are refused must still serve the others.
pub(super) struct CollectiveIo {
    exchange: Exchange,
    file: File,
    descriptor: Arc<Descriptor>,
    direction: Direction,
    pub io: Result<IndependentIo>,
}

impl IndependentIo {
    /// Checks an access and moves the file pointer. In atomic mode it moves the data too, since a task cannot wait for the lock.
    pub fn new(file: &File, access: Access, is_collective: bool) -> Result<Self> {
        let (Access { direction, position, items }, descriptor) = (access, file.descriptor()?);
        let (view, tuning, is_atomic) = {
            let state = file.state();
            (state.view.clone(), state.tuning, state.is_atomic)
        };
        let stream = check(file, &view, direction, position, &items);
        let etypes = stream.as_ref().map_or(0, |stream| (stream.len() / view.unit) as u64);
        let start = match position {
            Position::At(offset) => natural(offset),
            Position::Shared if is_collective => file.advance_in_rank_order(etypes),
            Position::Shared if etypes == 0 => Ok(0),
            Position::Shared => file.0.shared_pointer.advance(etypes),
            Position::Individual => {
                let position = &mut file.state().position;
                Ok(std::mem::replace(position, position.saturating_add(etypes)))
            }
        };
        let stream = stream?;
        let stretch = view.stretch(start?, stream.len())?;
        if direction == Direction::Write && stretch.len < stream.len() {
            return refuse(ErrorClass::Type, "the view's filetype has no data, so nothing can be written");
        }
        let mut io = Self { descriptor, direction, tuning, stretch, stream, view, items, moved: None };
        if (is_atomic || file.0.always_locks) && io.stretch.len > 0 {
            let (runtime, descriptor) = (file.comm().runtime(), io.descriptor.clone());
            let access = || runtime.block_on(io.move_directly(runtime));
            let moved = file.0.shared_pointer.atomically(direction, || match direction {
                Direction::Read => descriptor.afresh(access),
                Direction::Write => descriptor.in_turn(access),
            });
            io.moved = Some(moved);
        }
        Ok(io)
    }

    /// The bytes that have yet to be moved.
    pub fn remaining(&self) -> usize {
        if self.moved.is_some() { 0 } else { self.stretch.len }
    }

    pub fn calls_the_program(&self) -> bool {
        self.view.representation.is_custom()
    }

    /// Moves the data, and gives the packed bytes of the items that were read or written.
    pub async fn run(mut self, file: &File) -> Result<usize> {
        let moved = match self.moved.take() {
            Some(moved) => moved,
            None => self.move_directly(file.comm().runtime()).await,
        };
        self.view.representation.finish(self.direction, &self.items, self.stream, moved?)
    }

    async fn move_directly(&mut self, runtime: &Runtime) -> Result<usize> {
        let Self { descriptor, direction, tuning, stretch, stream, .. } = self;
        DirectIo { descriptor, direction: *direction, tuning, stretch, stream }.run(runtime).await
    }
}

impl CollectiveIo {
    pub fn new(file: &File, access: Access) -> Result<Self> {
        let (descriptor, direction) = (file.descriptor()?, access.direction);
        let io = IndependentIo::new(file, access, true);
        Ok(Self { exchange: Exchange::new(file.comm()), file: file.clone(), descriptor, direction, io })
    }

    /// Runs the access. It fails on all ranks or on none, and ends on none before every rank's data has moved.
    pub async fn run(mut self) -> Result<usize> {
        if self.exchange.comm.size() == 1 {
            return self.io?.run(&self.file).await;
        }
        // An aggregator on another host may read or overwrite what this rank wrote earlier.
        let flushed = self.descriptor.flush();
        let served = self.aggregate().await;
        let own = match flushed.and(served).and(self.io) {
            Ok(io) => io.run(&self.file).await,
            Err(error) => Err(error),
        };
        let flushed = self.descriptor.flush();
        let agreed = self.exchange.agree(own.and_then(|moved| flushed.map(|()| moved))).await;
        if self.direction == Direction::Write {
            self.descriptor.expire();
        }
        agreed
    }

    /// Moves this rank's data, if that is better done together.
    async fn aggregate(&mut self) -> Result<()> {
        let mut io = self.io.as_mut().ok().filter(|io| io.remaining() > 0 && io.stretch.ascends);
        if let Some(reader) = io.as_mut().filter(|io| io.direction == Direction::Read) {
            match reader.descriptor.size() {
                Ok(size) => reader.stretch.len = reader.stretch.len_before(size),
                Err(error) => (reader.stretch.len, reader.moved) = (0, Some(Err(error))),
            }
        }
        let (tuning, no_stretch, mut no_stream) =
            (self.file.state().tuning, Stretch::EMPTY, Stream::Converted(Vec::new()));
        let (stretch, stream) = match &mut io {
            Some(io) => (&io.stretch, &mut io.stream),
            None => (&no_stretch, &mut no_stream),
        };
        let plan =
            Plan::agree(&self.exchange, &self.file.0.aggregators, self.direction, &tuning, stretch).await?;
        let Some(plan) = plan else { return Ok(()) };
        self.descriptor.expire();
        Rounds::new(&self.exchange, plan, &self.descriptor).run(self.direction, stretch, stream).await?;
        if let Some(io) = io {
            io.moved.get_or_insert(Ok(io.stretch.len));
        }
        Ok(())
    }
}

fn check(
    file: &File,
    view: &View,
    direction: Direction,
    position: Position,
    items: &Items,
) -> Result<Stream> {
    file.mode().allow(direction)?;
    if position != Position::Shared {
        file.mode().allow_random_access()?;
    }
    if let Position::At(offset) = position {
        natural(offset)?;
    }
    let stream = view.representation.stream(direction, items)?;
    if !stream.len().is_multiple_of(view.unit) {
        let (len, unit) = (stream.len(), view.unit);
        let message =
            format!("count and datatype make {len} bytes, which are not whole etypes of {unit} bytes");
        return refuse(ErrorClass::Type, message);
    }
    Ok(stream)
}
