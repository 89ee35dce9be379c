//! Put, get and the accumulating calls: their checks, and the choice of how to carry each out.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use ferry_datatype::{Datatype, Operation, Region};

use super::order::Action;
use super::outbox::Transfer;
use super::update::is_integer;
use super::{Access, Path, Target, Update, Window};
use crate::{Error, ErrorClass, Request, Result};

/// The target's side of an access. Its packed size must not overflow.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub rank: u32,
    /// In the target's units.
    pub displacement: i64,
    pub count: usize,
    pub datatype: &'a Datatype,
}

/// What tells the program that it may use its buffers again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Synchronisation,
    Request,
}

/// As with a message, the side that receives may have more room than the other has data.
impl Window {
    #[inline(always)]
    pub fn put(&self, data: &Region, to: Place<'_>) -> Result<()> {
        let Some((_, address)) = self.at_hand(to, data.len()) else {
            return self.put_anyhow(data, to, Ending::Synchronisation).map(drop);
        };
        // SAFETY: the bytes are in the window, and mapped.
        unsafe { Region::bytes(address as *mut u8, data.len()) }.copy_from(data);
        Ok(())
    }

    #[inline(always)]
    pub fn get(&self, space: &Region, from: Place<'_>) -> Result<()> {
        let Some((_, address)) = self.at_hand(from, space.len()) else {
            return self.get_anyhow(space, from, Ending::Synchronisation).map(drop);
        };
        // SAFETY: the bytes are in the window, and mapped.
        space.copy_from(&unsafe { Region::bytes(address as *mut u8, space.len()) });
        Ok(())
    }

    /// The update's regions must consist of the target's type of element.
    #[inline(always)]
    pub fn update(&self, update: Update<'_>, at: Place<'_>) -> Result<()> {
        let len = at.size();
        if let Some((Target { seat: Some(seat), .. }, address)) = self.at_hand(at, len)
            && update.fits_word(address, len)
            && !self.adapters.do_atomics
            && update.result.is_none_or(|result| result.len() >= len)
        {
            let (element, kernel) = (at.datatype.element(), update.kernel(at.datatype)?);
            // SAFETY: the word is in the window, and mapped.
            self.block.update_word(*seat, || unsafe { update.apply_to_word(address, len, element, kernel) });
            return Ok(());
        }
        self.update_anyhow(update, at, Ending::Synchronisation).map(drop)
    }

    /// The commonest update, on one 64-bit integer. `None` where it takes [`update`](Self::update).
    #[inline(always)]
    pub fn fetch_add(&self, amount: impl FnOnce() -> u64, at: Place<'_>) -> Option<u64> {
        at.datatype.as_predefined().filter(|basic| is_integer(*basic, 8) && !self.adapters.do_atomics)?;
        let (target, address) = self.at_hand(at, 8).filter(|(_, address)| address.is_multiple_of(8))?;
        // SAFETY: the word is in the window, mapped and aligned.
        let (word, amount) = (unsafe { AtomicU64::from_ptr(address as *mut u64) }, amount());
        Some(self.block.update_word(target.seat?, || word.fetch_add(amount, SeqCst)))
    }

    /// The request ends when `data` may be changed, which is before the target has it.
    pub fn start_put(&self, data: &Region, to: Place<'_>) -> Result<Request> {
        self.put_anyhow(data, to, Ending::Request)
    }

    pub fn start_get(&self, space: &Region, from: Place<'_>) -> Result<Request> {
        self.get_anyhow(space, from, Ending::Request)
    }

    pub fn start_update(&self, update: Update<'_>, at: Place<'_>) -> Result<Request> {
        self.update_anyhow(update, at, Ending::Request)
    }

    /// The common case: `len` bytes in a row, in mapped memory that may be accessed now.
    #[inline(always)]
    fn at_hand(&self, place: Place<'_>, len: usize) -> Option<(&Target, usize)> {
        let (target, datatype) = (self.target(place.rank), place.datatype);
        let offset = place.displacement.checked_mul(target.unit as i64)?;
        let start = offset.checked_add(datatype.true_lower_bound() as i64)?;
        let is_plain = target.path == Path::Mapped && datatype.is_contiguous() && place.size() == len;
        (is_plain && target.allows(Access::Active) && target.holds(start, len))
            .then(|| (target, target.base + start as usize))
    }

    #[inline(never)]
    fn put_anyhow(&self, data: &Region, to: Place<'_>, ending: Ending) -> Result<Request> {
        check_room(("the origin", data.len()), ("the target", to.size()))?;
        let (target, theirs) = self.reach(to)?;
        match target.path {
            _ if data.is_empty() => {}
            Path::Mapped => _ = theirs.copy_from(data),
            Path::Cross(local) => self.write_across(to.rank, local, data, &theirs, 0)?,
            Path::Distant => {
                let transfer =
                    Transfer { action: Action::Put, place: to, data, expected: None, result: None };
                return Ok(self.send_transfer(transfer, ending));
            }
        }
        Ok(Request::SENT)
    }

    #[inline(never)]
    fn get_anyhow(&self, space: &Region, from: Place<'_>, ending: Ending) -> Result<Request> {
        check_room(("the target", from.size()), ("the origin", space.len()))?;
        let ((target, theirs), space) = (self.reach(from)?, &space.clone().truncated(from.size()));
        match target.path {
            _ if space.is_empty() => {}
            Path::Mapped => _ = space.copy_from(&theirs),
            Path::Cross(local) => self.read_across(from.rank, local, &theirs, 0, space)?,
            Path::Distant => {
                let (data, result) = (&Region::EMPTY, Some(space));
                let transfer = Transfer { action: Action::Get, place: from, data, expected: None, result };
                return Ok(self.send_transfer(transfer, ending));
            }
        }
        Ok(Request::SENT)
    }

    #[inline(never)]
    fn update_anyhow(&self, update: Update<'_>, at: Place<'_>, ending: Ending) -> Result<Request> {
        let Update { operation, expected, result, .. } = update;
        let operand = if operation == Operation::NoOp { &Region::EMPTY } else { update.operand };
        check_room(("the origin", operand.len()), ("the target", at.size()))?;
        check_room(("the target", at.size()), ("the result", result.map_or(usize::MAX, Region::len)))?;
        let (kernel, (target, theirs)) = (update.kernel(at.datatype)?, self.reach(at)?);
        let len = if result.is_some() { theirs.len() } else { operand.len() };
        if len == 0 {
            return Ok(Request::SENT);
        }
        if self.adapters.do_atomics {
            self.update_by_adapter((at, &theirs, len), Update { operand, ..update }, kernel)?;
            return Ok(Request::SENT);
        }
        if target.path != Path::Distant {
            self.apply(
                at.rank,
                (&theirs, 0, len),
                at.datatype.element(),
                Update { operand, ..update },
                kernel,
            )?;
            return Ok(Request::SENT);
        }
        let action = if expected.is_some() { Action::Swap } else { Action::Update(operation) };
        let result = result.map(|result| result.clone().truncated(len));
        let transfer = Transfer { action, place: at, data: operand, expected, result: result.as_ref() };
        Ok(self.send_transfer(transfer, ending))
    }

    /// Checks the range and the epoch.
    #[inline(always)]
    fn reach(&self, place: Place<'_>) -> Result<(&Target, Region)> {
        let (rank, target) = (place.rank, self.target(place.rank));
        if !target.allows(Access::Active) {
            self.open(place)?;
        }
        let theirs = self.locate(rank, target.offset(place.displacement), place.count, place.datatype)?;
        Ok((target, theirs.map_err(|span| self.out_of_range(rank, span))?))
    }
}

impl Place<'_> {
    /// Packed bytes.
    #[inline(always)]
    fn size(&self) -> usize {
        self.count * self.datatype.size()
    }
}

#[inline(always)]
fn check_room((source, len): (&str, usize), (sink, room): (&str, usize)) -> Result<()> {
    if len <= room {
        return Ok(());
    }
    let message =
        format!("{source} has {len} bytes, and {sink} has room for {room}; make their counts agree");
    Err(Error::new(ErrorClass::Truncate, message))
}
