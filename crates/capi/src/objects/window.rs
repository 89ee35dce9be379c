//! Windows.

use super::object::kind;
use crate::args::{Address, Ranks};

/// No call makes one yet.
pub enum Window {}

kind!(Window, "window", 8, WIN_NULL, ERR_WIN);

impl Window {
    /// The value of a predefined attribute, unless `keyval` is not one.
    pub fn predefined_attribute(&self, _keyval: i32) -> Option<Address> {
        match *self {}
    }
}

impl Ranks for Window {
    fn peers(&self) -> u32 {
        match *self {}
    }
}
