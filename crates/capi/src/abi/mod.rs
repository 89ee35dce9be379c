//! The ABI that this build serves. Every ABI has the same names, with its own values and layouts.

#[cfg_attr(feature = "mpich", path = "mpich.rs")]
#[cfg_attr(not(feature = "mpich"), path = "standard.rs")]
mod layout;
#[cfg(feature = "mpich")]
mod mpich_symbols;

pub use layout::{NAME, RawHandle, Status};

/// A handle of any kind. Every valid one also fits in an `int`.
pub type Handle = i64;

/// Whether a handle in the program's memory has 64 bits.
pub const WIDE_HANDLES: bool = size_of::<RawHandle>() == 8;

/// An error class.
pub struct Class {
    pub value: i32,
    /// Its value in the standard ABI, which the runtime uses.
    pub standard: i32,
    pub name: &'static str,
}

/// Each predefined datatype's handle and name.
pub fn datatypes() -> impl Iterator<Item = (Handle, &'static str)> {
    DATATYPES.iter().chain(layout::EXTENSION_DATATYPES).copied()
}

include!(concat!(env!("OUT_DIR"), "/constants.rs"));
