//! Each ABI's entry points, and the tables of them, which `ferry-generator` writes.
//!
//! Each is unsafe for one reason: the program promises that its pointers are what the standard asks for, or null.
//! That promise is passed on in [`Pointer::new`].

#![allow(unused, unsafe_op_in_unsafe_fn, non_upper_case_globals, clippy::all)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicPtr;

use crate::abi::{self, Abi, Family};
use crate::args::{Launch, Pointer, Value, input, output};
use crate::error::Result;
use crate::objects::*;
use crate::raise::{Scope, raise};
use crate::strict::arguments;
use crate::{hook, process};

/// An address for each function, in the order of a front's stubs.
type Functions = [AtomicPtr<()>; FUNCTIONS];

include!(concat!(env!("OUT_DIR"), "/entries.rs"));
