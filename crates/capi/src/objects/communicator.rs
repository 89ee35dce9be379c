//! Communicators.

use super::object::kind;
use crate::args::Ranks;

/// No call makes one yet.
pub enum Communicator {}

kind!(Communicator, "communicator", 1, COMM_NULL, ERR_COMM);

impl Communicator {
    pub fn is_inter(&self) -> bool {
        match *self {}
    }
}

impl Ranks for Communicator {
    fn peers(&self) -> u32 {
        match *self {}
    }
}
