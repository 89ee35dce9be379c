//! The exported functions, which `ferry-generator` writes from the table.
//!
//! Each is unsafe for one reason: the program promises that its pointers are what the standard asks for, or null.
//! That promise is passed on in [`Pointer::new`].

#![allow(unused, unsafe_op_in_unsafe_fn, clippy::all)]

use std::ffi::{c_int, c_void};

use crate::abi::{self, RawHandle};
use crate::args::{Launch, Pointer, Value, input, output};
use crate::error::Result;
use crate::objects::*;
use crate::raise::{Scope, raise};

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b"
    };
}

/// Defines each `MPI_` name as a weak symbol that jumps to its `PMPI_` twin. Stable Rust has no weak linkage.
macro_rules! weak_twins {
    ($($name:literal)*) => {
        std::arch::global_asm!(concat!(
            ".pushsection .text.ferry_twins, \"ax\", %progbits\n",
            $(
                ".balign 8\n.weak ", $name, "\n.type ", $name, ", %function\n",
                $name, ": ", jump!(), " P", $name, "\n",
                ".size ", $name, ", . - ", $name, "\n",
            )*
            ".popsection",
        ));
    };
}

include!(concat!(env!("OUT_DIR"), "/entries.rs"));
