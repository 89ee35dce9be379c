//! Reading and writing: alone or collectively, and blocking, non-blocking or split.
//!
//! Each gives the packed bytes of the items that it moved, which are fewer only at the end of the file. A request
//! has them as its status's length.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::direct::give_way;
use super::job::{Job, Part};
use super::{File, Items, refuse};
use crate::process::Awaited;
use crate::{Call, ErrorClass, Request, Result, Runner, Status};

/// A non-blocking access of no more than this is done within its call.
const AT_ONCE: usize = 256 << 10;

pub struct Access {
    pub direction: Direction,
    pub position: Position,
    pub items: Items,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// In etypes of the view.
    At(i64),
    Individual,
    /// In a collective access the ranks take their places in order, and the call waits for all of them to come.
    Shared,
}

impl File {
    pub fn access(&self, access: Access) -> Result<usize> {
        self.comm().runtime().block_on(Job::new(self, access, false)?.run(self))
    }

    /// Collective.
    pub fn access_all(&self, access: Access) -> Result<usize> {
        let describe = || (self.comm().context(), Call::Barrier.outline());
        let awaited = Awaited::Collective(&describe);
        self.comm().runtime().block_for(awaited, Part::new(self, access)?.run())
    }

    pub fn start(&self, access: Access) -> Result<Request> {
        let (job, file) = (Job::new(self, access, false)?, self.clone());
        Ok(self.spawn(job.calls_the_program(), async move {
            if job.remaining() > AT_ONCE {
                give_way(file.comm().runtime()).await;
            }
            job.run(&file).await
        }))
    }

    /// Collective. If this rank's arguments are refused, the other ranks' requests end with that error.
    pub fn start_all(&self, access: Access) -> Result<Request> {
        let part = Part::new(self, access)?;
        let checked = part.job.as_ref().map(Job::calls_the_program).map_err(Clone::clone);
        let request = self.spawn(checked == Ok(true), part.run());
        checked.map(|_| request).or_else(|error| self.comm().runtime().free(request).and(Err(error)))
    }

    /// Collective. A file has one split access at a time.
    pub fn begin(&self, access: Access) -> Result<()> {
        if self.state().split.is_some() {
            return refuse(
                ErrorClass::Io,
                "a split collective access is under way on the file; end it first",
            );
        }
        let split = (access.direction, self.start_all(access)?);
        self.state().split = Some(split);
        Ok(())
    }

    pub fn end(&self, direction: Direction) -> Result<usize> {
        let Some((_, request)) = self.state().split.take_if(|(begun, _)| *begun == direction) else {
            return refuse(ErrorClass::Io, "no such split collective access has been begun on the file");
        };
        Ok(self.comm().runtime().wait(request)?.into_result()?.len)
    }

    fn spawn(
        &self,
        calls_the_program: bool,
        work: impl Future<Output = Result<usize>> + Send + 'static,
    ) -> Request {
        let (file, runner) =
            (self.clone(), if calls_the_program { Runner::Application } else { Runner::Any });
        self.0.pending.fetch_add(1, Relaxed);
        self.comm().runtime().spawn(self.comm().context(), runner, async move {
            let moved = work.await;
            file.0.pending.fetch_sub(1, Release);
            moved.map(|len| Status { len, ..Status::EMPTY })
        })
    }
}
