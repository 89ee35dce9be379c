//! Reading and writing: alone or collectively, and blocking, non-blocking or split.
//!
//! Each gives the packed bytes of the items that it moved, which are fewer only at the end of the file. A request
//! has them as its status's length.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::direct::yield_task;
use super::mode::Direction;
use super::operation::{Access, CollectiveIo, IndependentIo};
use super::refuse::refuse;
use super::state::File;
use crate::process::Awaited;
use crate::{Call, ErrorClass, Request, Result, Runner, Status};

/// A non-blocking access of no more than this is done within its call.
const AT_ONCE: usize = 256 << 10;

impl File {
    pub fn access(&self, access: Access) -> Result<usize> {
        self.comm().runtime().block_on(IndependentIo::new(self, access, false)?.run(self))
    }

    /// Reads or writes together with all other ranks.
    pub fn access_all(&self, access: Access) -> Result<usize> {
        let describe = || (self.comm().context(), Call::Barrier.outline());
        let awaited = Awaited::Collective(&describe);
        self.comm().runtime().block_for(awaited, CollectiveIo::new(self, access)?.run())
    }

    pub fn start(&self, access: Access) -> Result<Request> {
        let (io, file) = (IndependentIo::new(self, access, false)?, self.clone());
        Ok(self.spawn(io.calls_the_program(), async move {
            if io.remaining() > AT_ONCE {
                yield_task(file.comm().runtime()).await;
            }
            io.run(&file).await
        }))
    }

    /// Starts a collective access. If this rank's arguments are refused, the other ranks' requests end with that error.
    pub fn start_all(&self, access: Access) -> Result<Request> {
        let part = CollectiveIo::new(self, access)?;
        let checked = part.io.as_ref().map(IndependentIo::calls_the_program).map_err(Clone::clone);
        let request = self.spawn(checked == Ok(true), part.run());
        checked.map(|_| request).or_else(|error| self.comm().runtime().free(request).and(Err(error)))
    }

    /// Begins a split collective access. A file has one split access at a time.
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
