//! Setting the view, and moving the individual and shared pointers. Positions count etypes of the view.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use ferry_datatype::Datatype;

use super::exchange::Exchange;
use super::hints::Hints;
use super::refuse::refuse;
use super::representation::Representation;
use super::state::File;
use super::view::View;
use crate::{ErrorClass, Result};

/// What a seek counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    Start,
    Current,
    End,
}

impl File {
    /// Sets the view, and both pointers to zero. Collective. The displacement is `None`, which means that of the
    /// shared pointer, if and only if the file is sequential.
    pub fn set_view(
        &self,
        displacement: Option<i64>,
        etype: &Datatype,
        filetype: &Datatype,
        representation: Representation,
        hints: Hints,
    ) -> Result<()> {
        self.descriptor()?;
        self.wait_for_pending();
        let mut name = DefaultHasher::new();
        representation.name().hash(&mut name);
        let view =
            self.check_displacement(displacement).and_then(|()| View::new(etype, filetype, representation));
        let words = [name.finish() as i64, view.as_ref().map_or(0, |view| view.unit as i64)];
        let mut view = self.agree_on(view, "datarep, and the size of etype,", words)?;
        view.displacement = match displacement {
            Some(bytes) => bytes as u64,
            None => self
                .agree(self.0.shared_pointer.advance(0).and_then(|at| self.view().byte_offset(at as i64)))?,
        };
        self.on_first_rank(|| self.0.shared_pointer.set(0))?;
        self.set_hints(hints);
        let mut state = self.state();
        (state.view, state.position) = (Arc::new(view), 0);
        Ok(())
    }

    pub fn position(&self) -> Result<u64> {
        self.mode().allow_random_access()?;
        Ok(self.state().position)
    }

    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        let current = self.position()?;
        let position = self.target(offset, whence, || Ok(current))?;
        self.state().position = position;
        Ok(())
    }

    pub fn shared_position(&self) -> Result<u64> {
        self.descriptor()?;
        self.mode().allow_random_access()?;
        self.0.shared_pointer.advance(0)
    }

    /// Moves the shared pointer. Collective.
    pub fn seek_shared(&self, offset: i64, whence: Whence) -> Result<()> {
        self.descriptor()?;
        self.mode().allow_random_access()?;
        self.meet(Ok(()), "offset and whence", [offset, whence as i64])?;
        let shared_pointer = &self.0.shared_pointer;
        self.on_first_rank(|| shared_pointer.set(self.target(offset, whence, || shared_pointer.advance(0))?))
    }

    /// Collective. Moves the shared pointer past every rank's etypes, and gives where this rank's begin.
    pub(super) fn advance_in_rank_order(&self, etypes: u64) -> Result<u64> {
        let (exchange, rank) = (Exchange::new(self.comm()), self.comm().rank() as usize);
        let all = exchange.block_on(exchange.allgather([etypes]))?;
        let sum = |ranks: &[[u64; 1]]| ranks.iter().fold(0, |sum: u64, [etypes]| sum.saturating_add(*etypes));
        let start = if rank == 0 { self.0.shared_pointer.advance(sum(&all)) } else { Ok(0) };
        let mut word = start.as_ref().map_or(u64::MAX, |start| *start).to_le_bytes();
        exchange.block_on(exchange.broadcast(&mut word, 0))?;
        start.map(|_| u64::from_le_bytes(word).saturating_add(sum(&all[..rank])))
    }

    fn target(&self, offset: i64, whence: Whence, current: impl FnOnce() -> Result<u64>) -> Result<u64> {
        let base = match whence {
            Whence::Start => 0,
            Whence::Current => current()?,
            Whence::End => self.view().end(self.size()?)?,
        };
        match base.checked_add_signed(offset) {
            Some(position) if position <= i64::MAX as u64 => Ok(position),
            _ => refuse(
                ErrorClass::Arg,
                format!("offset is {offset}, which from {base} leads out of the view"),
            ),
        }
    }

    fn check_displacement(&self, displacement: Option<i64>) -> Result<()> {
        let message = match (displacement, self.mode().sequential) {
            (Some(0..), false) | (None, true) => return Ok(()),
            (Some(bytes), false) => format!("disp is {bytes}, which is negative"),
            (Some(bytes), true) => {
                format!("disp is {bytes}, but a sequential file needs MPI_DISPLACEMENT_CURRENT")
            }
            (None, false) => "disp is MPI_DISPLACEMENT_CURRENT, which needs MPI_MODE_SEQUENTIAL".into(),
        };
        refuse(ErrorClass::Arg, message)
    }
}
