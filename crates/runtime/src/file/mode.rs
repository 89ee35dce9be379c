//! How a file is opened, and what that allows.

use super::refuse::refuse;
use crate::{ErrorClass, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    pub read: bool,
    pub write: bool,
    pub create: bool,
    /// With `create`, it is an error if the file exists.
    pub exclusive: bool,
    pub delete_on_close: bool,
    /// A promise that no one else has the file open.
    pub unique: bool,
    /// Only the shared pointer is used, and never moved.
    pub sequential: bool,
    /// Both pointers start at the end of the file.
    pub append: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

impl Mode {
    pub(super) fn check(self) -> Result<()> {
        let fault = match self {
            Mode { read: false, write: false, .. } => {
                "needs exactly one of MPI_MODE_RDONLY, MPI_MODE_WRONLY and MPI_MODE_RDWR"
            }
            Mode { write: false, create: true, .. } => "may not have MPI_MODE_CREATE with MPI_MODE_RDONLY",
            Mode { write: false, exclusive: true, .. } => "may not have MPI_MODE_EXCL with MPI_MODE_RDONLY",
            Mode { read: true, write: true, sequential: true, .. } => {
                "may not have MPI_MODE_SEQUENTIAL with MPI_MODE_RDWR"
            }
            _ => return Ok(()),
        };
        refuse(ErrorClass::Amode, format!("amode {fault}"))
    }

    pub(super) fn allow(self, direction: Direction) -> Result<()> {
        match direction {
            Direction::Read if !self.read => {
                refuse(ErrorClass::Access, "the file was opened with MPI_MODE_WRONLY; use MPI_MODE_RDWR")
            }
            Direction::Write if !self.write => {
                refuse(ErrorClass::ReadOnly, "the file was opened with MPI_MODE_RDONLY; use MPI_MODE_RDWR")
            }
            _ => Ok(()),
        }
    }

    pub(super) fn allow_random_access(self) -> Result<()> {
        if self.sequential {
            let message =
                "the file was opened with MPI_MODE_SEQUENTIAL, which allows only shared and ordered access";
            return refuse(ErrorClass::UnsupportedOperation, message);
        }
        Ok(())
    }

    /// For ranks to compare.
    pub(super) fn to_word(self) -> i64 {
        let Mode { read, write, create, exclusive, delete_on_close, unique, sequential, append } = self;
        let flags = [read, write, create, exclusive, delete_on_close, unique, sequential, append];
        i64::from_le_bytes(flags.map(u8::from))
    }
}
