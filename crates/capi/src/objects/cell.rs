//! Cells: memory that a Fortran library needs behind an attribute's value or a key's extra state.
//!
//! C sees an attribute that Fortran set as a pointer to its value, and a C callback may copy that pointer to another
//! attribute. So a cell lives for as long as any attribute or key has its address.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, Weak};

use super::lock;
use crate::args::Address;

/// The program may write through the address, so the words are atomic.
pub struct Cell(Box<[AtomicUsize]>);

static BY_ADDRESS: Mutex<BTreeMap<usize, Weak<Cell>>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// Keeps a new cell until the call that it was made for has taken it, or failed.
    static NEWEST: RefCell<Option<Arc<Cell>>> = const { RefCell::new(None) };
}

impl Cell {
    /// The cell at this address, if there is one.
    pub fn at(address: Address) -> Option<Arc<Self>> {
        lock(&BY_ADDRESS).get(&address.0.addr())?.upgrade()
    }

    fn address(&self) -> *mut c_void {
        self.0.as_ptr().cast_mut().cast()
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        lock(&BY_ADDRESS).remove(&self.address().addr());
    }
}

/// Makes a cell with a copy of some words. Give its address to MPI before this thread makes another.
///
/// # Safety
/// `words` points to `count` of them, at least one.
#[unsafe(no_mangle)]
unsafe extern "C" fn ferry_make_cell(words: *const usize, count: usize) -> *mut c_void {
    // SAFETY: the caller's contract.
    let words = unsafe { std::slice::from_raw_parts(words, count) };
    let cell = Arc::new(Cell(words.iter().map(|word| AtomicUsize::new(*word)).collect()));
    lock(&BY_ADDRESS).insert(cell.address().addr(), Arc::downgrade(&cell));
    let address = cell.address();
    // Once the thread's locals are gone, as in an exit handler, the cell is kept for good.
    if NEWEST.try_with(|newest| newest.replace(Some(cell.clone()))).is_err() {
        std::mem::forget(cell);
    }
    address
}

#[unsafe(no_mangle)]
extern "C" fn ferry_is_cell(address: Address) -> bool {
    Cell::at(address).is_some()
}
