//! Reports each access to memory that ranks may share, so that the crate's tests can count cache lines. In any other
//! build it does nothing.

/// The bytes that were touched, and whether they were written.
#[cfg(test)]
type Access = (std::ops::Range<usize>, bool);

#[cfg(test)]
thread_local! {
    /// The accesses since it was last emptied. `None` records nothing.
    pub static RECORD: std::cell::RefCell<Option<Vec<Access>>> = None.into();
}

#[inline(always)]
pub fn read<T>(start: *const T, len: usize) {
    record(start.addr(), len, false);
}

#[inline(always)]
pub fn write<T>(start: *const T, len: usize) {
    record(start.addr(), len, true);
}

#[cfg(test)]
fn record(start: usize, len: usize, is_write: bool) {
    RECORD.with_borrow_mut(|record| record.as_mut().map(|it| it.push((start..start + len, is_write))));
}

#[cfg(not(test))]
#[inline(always)]
fn record(_: usize, _: usize, _: bool) {}
