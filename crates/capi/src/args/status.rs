//! The program's statuses, in the layout of its ABI.

use ferry_runtime::{Finished, Source};

use super::Pointer;
use crate::abi::{self, Abi, Family};
use crate::error::{Error, Result};
use crate::raise::Scope;

/// The most `int`s that a status has in any ABI.
const LARGEST: usize = 8;

/// A status in the program's memory. Its methods take and give canonical values.
#[derive(Clone, Copy)]
pub struct Status(Pointer);

/// An array of them.
#[derive(Clone, Copy)]
pub struct Statuses(pub(super) Pointer);

impl Statuses {
    /// `place` is below the length that the array was checked for.
    #[inline(always)]
    pub fn at(self, place: usize) -> Status {
        let ints = place * self.0.abi.constants.f_status_size as usize;
        Status(Pointer { address: self.0.address.wrapping_byte_add(4 * ints), wide: false, ..self.0 })
    }
}

impl Status {
    /// Lends an empty status of an ABI, as for a callback to fill in.
    pub fn with_scratch<T>(abi: &'static Abi, action: impl FnOnce(Status) -> T) -> T {
        let mut room = [0_u64; LARGEST / 2];
        // SAFETY: the room holds a status of any ABI, and outlives the action.
        let status = Status(unsafe { Pointer::new("status", room.as_mut_ptr().cast(), false, abi) });
        status.clear();
        action(status)
    }

    pub(super) fn address(self) -> super::Address {
        super::Address(self.0.address)
    }

    /// Leaves the error field alone, as the standard asks.
    #[inline(always)]
    pub fn fill(self, status: &ferry_runtime::Status) {
        let own = &self.0.abi.constants;
        let source = match status.source {
            Source::Rank(rank) => rank as i32,
            Source::Any => own.any_source,
            Source::NoPeer => own.proc_null,
        };
        self.set(own.f_source as usize, source);
        self.set(own.f_tag as usize, status.tag.map_or(own.any_tag, |tag| tag as i32));
        self.set_outcome(status.len, status.cancelled);
    }

    /// Makes it the empty status, which a null or inactive request has.
    #[inline]
    pub fn clear(self) {
        self.fill(&ferry_runtime::Status::EMPTY);
        self.set_field(Field::Error, abi::SUCCESS);
    }

    /// Takes all but the error field from a status of any ABI.
    pub fn copy_from(self, other: Status) {
        for (field, family) in [(Field::Source, Family::Peer), (Field::Tag, Family::Tag)] {
            let (from, to, value) = (other.0.abi, self.0.abi, other.field(field));
            let convert = || to.export_value(family, from.import_value(family, value));
            self.set_field(field, if from == to { value } else { convert() });
        }
        self.set_outcome(other.bytes(), other.is_cancelled());
    }

    /// A public field, as the program sees it.
    pub fn field(self, field: Field) -> i32 {
        self.get(self.place(field))
    }

    #[inline]
    pub fn set_field(self, field: Field, value: i32) {
        self.set(self.place(field), value);
    }

    pub fn set_error(self, code: i32) {
        self.set_field(Field::Error, self.0.abi.export_value(Family::ErrorCode, code));
    }

    pub fn bytes(self) -> usize {
        let layout = &self.0.abi.status;
        let high = self.get(layout.bytes + 1) as u32 >> u32::from(layout.cancelled.is_none());
        (high as usize) << 32 | self.get(layout.bytes) as u32 as usize
    }

    pub fn is_cancelled(self) -> bool {
        let layout = &self.0.abi.status;
        layout.cancelled.map_or_else(|| self.get(layout.bytes + 1) & 1, |place| self.get(place)) != 0
    }

    #[inline(always)]
    pub fn set_outcome(self, bytes: usize, cancelled: bool) {
        let (layout, high) = (&self.0.abi.status, (bytes >> 32) as i32);
        self.set(layout.bytes, bytes as i32);
        match layout.cancelled {
            Some(place) => {
                self.set(layout.bytes + 1, high);
                self.set(place, cancelled.into());
            }
            None => self.set(layout.bytes + 1, high << 1 | i32::from(cancelled)),
        }
    }

    #[inline(always)]
    fn place(self, field: Field) -> usize {
        let own = &self.0.abi.constants;
        [own.f_source, own.f_tag, own.f_error][field as usize] as usize
    }

    fn get(self, place: usize) -> i32 {
        self.0.read(place).value as i32
    }

    #[inline(always)]
    fn set(self, place: usize, value: i32) {
        self.0.write_int(place, value);
    }
}

#[derive(Clone, Copy)]
pub enum Field {
    Source,
    Tag,
    Error,
}

/// Fills in the status, and gives the operation's error to the object that it belongs to.
#[inline(always)]
pub fn report(finished: Finished, status: Option<Status>) -> Result<()> {
    if let Some(status) = status {
        status.fill(&finished.status);
    }
    finished.error.map_or(Ok(()), |error| Err(failure(error, finished.context)))
}

#[cold]
#[inline(never)]
fn failure(error: ferry_runtime::Error, context: u64) -> Error {
    Error::from(error).on(Scope::of_context(context))
}
