//! One rank's part in one access, from its checks to its result.

use std::sync::Arc;

use super::crew::Crew;
use super::stream::Stream;
use super::two_phase::{Plan, Rounds};
use super::view::{Stretch, natural};
use super::{Access, Descriptor, Direction, File, Items, Position, Tuning, View, refuse};
use crate::{ErrorClass, Result};

pub(super) struct Job {
    pub descriptor: Arc<Descriptor>,
    pub direction: Direction,
    pub tuning: Tuning,
    pub stretch: Stretch,
    pub stream: Stream,
    view: Arc<View>,
    items: Items,
    /// The bytes of the stream, once they have been moved.
    moved: Option<Result<usize>>,
}

/// A rank's part in a collective access. One whose own job is faulty must still serve the others.
pub(super) struct Part {
    crew: Crew,
    file: File,
    descriptor: Arc<Descriptor>,
    direction: Direction,
    pub job: Result<Job>,
}

impl Job {
    /// Moves the pointer. In atomic mode it moves the data too, since a task cannot wait for the lock.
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
            Position::Shared if is_collective => file.take_turns(etypes),
            Position::Shared if etypes == 0 => Ok(0),
            Position::Shared => file.0.keeper.advance(etypes),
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
        let mut job = Self { descriptor, direction, tuning, stretch, stream, view, items, moved: None };
        if is_atomic && job.stretch.len > 0 {
            let runtime = file.comm().runtime();
            job.moved =
                Some(file.0.keeper.atomically(direction, || runtime.block_on(job.move_directly(runtime))));
        }
        Ok(job)
    }

    /// The bytes that have yet to be moved.
    pub fn remaining(&self) -> usize {
        if self.moved.is_some() { 0 } else { self.stretch.len }
    }

    pub fn calls_the_program(&self) -> bool {
        self.view.representation.is_custom()
    }

    /// Gives the packed bytes of the items that were read or written.
    pub async fn run(mut self, file: &File) -> Result<usize> {
        let moved = match self.moved.take() {
            Some(moved) => moved,
            None => self.move_directly(file.comm().runtime()).await,
        };
        self.view.representation.finish(self.direction, &self.items, self.stream, moved?)
    }
}

impl Part {
    pub fn new(file: &File, access: Access) -> Result<Self> {
        let (descriptor, direction) = (file.descriptor()?, access.direction);
        let job = Job::new(file, access, true);
        Ok(Self { crew: Crew::new(file.comm()), file: file.clone(), descriptor, direction, job })
    }

    /// It fails on all ranks or on none, and ends on none before every rank's data has moved.
    pub async fn run(mut self) -> Result<usize> {
        let served = if self.crew.comm.size() > 1 { self.aggregate().await } else { Ok(()) };
        let own = match served.and(self.job) {
            Ok(job) => job.run(&self.file).await,
            Err(error) => Err(error),
        };
        self.crew.agree(own).await
    }

    /// Moves the job's data, if that is better done together.
    async fn aggregate(&mut self) -> Result<()> {
        let mut job = self.job.as_mut().ok().filter(|job| job.remaining() > 0 && job.stretch.ascends);
        if let Some(reader) = job.as_mut().filter(|job| job.direction == Direction::Read) {
            match reader.descriptor.size() {
                Ok(size) => reader.stretch.len = reader.stretch.len_before(size),
                Err(error) => (reader.stretch.len, reader.moved) = (0, Some(Err(error))),
            }
        }
        let (tuning, no_stretch, mut no_stream) =
            (self.file.state().tuning, Stretch::EMPTY, Stream::Converted(Vec::new()));
        let (stretch, stream) = match &mut job {
            Some(job) => (&job.stretch, &mut job.stream),
            None => (&no_stretch, &mut no_stream),
        };
        let plan = Plan::agree(&self.crew, &self.file.0.candidates, self.direction, &tuning, stretch).await?;
        let Some(plan) = plan else { return Ok(()) };
        Rounds::new(&self.crew, plan, &self.descriptor).run(self.direction, stretch, stream).await?;
        if let Some(job) = job {
            job.moved.get_or_insert(Ok(job.stretch.len));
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
