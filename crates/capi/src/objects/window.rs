//! Windows.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use ferry_runtime::window::{self, Flavor};

use super::object::kind;
use super::{Hints, SessionBuffer};
use crate::abi::{self, Abi};
use crate::args::{Address, Ranks};

/// It dereferences to the runtime's window.
pub struct Window {
    window: Arc<window::Window>,
    /// The hints that the program gave and that Ferry knows.
    pub hints: Mutex<Hints>,
    pub session_buffer: SessionBuffer,
    /// The predefined attributes, most of which the program is given a pointer to.
    base: usize,
    size: isize,
    unit: i32,
}

kind!(Window, "window", 8, WIN_NULL, ERR_WIN, {
    fn context(&self) -> Option<u64> {
        Some(self.comm().context())
    }
});

impl Window {
    pub fn new(window: Arc<window::Window>, session_buffer: SessionBuffer) -> Window {
        let own = window.part(window.comm().rank());
        let (size, unit) = (own.size as isize, own.unit.try_into().unwrap_or(abi::UNDEFINED));
        Window { window, hints: Mutex::default(), session_buffer, base: own.base as usize, size, unit }
    }

    pub fn base(&self) -> Address {
        Address(self.base as *mut _)
    }

    /// The value of a predefined attribute, unless `keyval` is not one.
    pub fn predefined_attribute(&self, keyval: i32, caller: &'static Abi) -> Option<Address> {
        match keyval {
            abi::WIN_BASE => Some(self.base()),
            abi::WIN_SIZE => Some(Address::of(&self.size)),
            abi::WIN_DISP_UNIT => Some(Address::of(&self.unit)),
            abi::WIN_CREATE_FLAVOR => Some(Address::of(match self.flavor() {
                Flavor::Created => &caller.constants.win_flavor_create,
                Flavor::Allocated => &caller.constants.win_flavor_allocate,
                Flavor::Shared => &caller.constants.win_flavor_shared,
                Flavor::Dynamic => &caller.constants.win_flavor_dynamic,
            })),
            abi::WIN_MODEL => Some(Address::of(&caller.constants.win_unified)),
            _ => None,
        }
    }
}

impl Deref for Window {
    type Target = window::Window;

    #[inline(always)]
    fn deref(&self) -> &window::Window {
        &self.window
    }
}

impl Ranks for Window {
    #[inline(always)]
    fn peers(&self) -> u32 {
        self.window.size()
    }
}
