//! The 32 bits that name a type in a message's header.
//!
//! The high half is a hash of the name alone, so the receiver can look it up among the names that were linked into
//! its program, generic types included. The low half is a hash of the fields too. The top bit is set, which a C rank's never is.

use std::any::type_name;
use std::collections::BTreeSet;

use crate::Element;

const NAME_BITS: u32 = 0xffff_0000;

/// Adds a name to the program's list, which is a section that the linker gathers.
#[doc(hidden)]
#[macro_export]
macro_rules! __name_element {
    ($name:expr) => {
        const _: () = {
            #[used]
            #[unsafe(link_section = "ferry_element_names")]
            static __NAME: &::core::primitive::str = $name;
        };
    };
}

/// Never zero. `traits` are whatever tells the type from another of its name.
pub const fn fingerprint(name: &str, mut traits: &[u32]) -> u32 {
    let (mut hash, mut letters) = (1, name.as_bytes());
    while let [letter, rest @ ..] = letters {
        (hash, letters) = (mix(hash, *letter as u32), rest);
    }
    let of_name = hash & NAME_BITS | 1 << 31;
    while let [word, rest @ ..] = traits {
        (hash, traits) = (mix(hash, *word), rest);
    }
    of_name | hash & !NAME_BITS
}

#[inline(always)]
pub(crate) fn matches<T: Element>(theirs: u32) -> bool {
    theirs == T::FINGERPRINT || theirs.cast_signed() >= 0
}

#[cold]
pub(crate) fn describe_mismatch<T: Element>(rank: usize, theirs: u32) -> String {
    let has_name = |name: &&str| (fingerprint(name, &[]) ^ theirs) & NAME_BITS == 0;
    let names: BTreeSet<_> = names().iter().copied().filter(has_name).collect();
    let mut name = Vec::from_iter(names).join(" or ");
    if name.is_empty() {
        name = "a type that this program does not have".into();
    } else if (theirs ^ T::FINGERPRINT) & NAME_BITS == 0 {
        name += " with other fields";
    }
    format!("rank {rank} gave {name}, where this rank expects {}; use one type on both", type_name::<T>())
}

fn names() -> &'static [&'static str] {
    unsafe extern "C" {
        static __start_ferry_element_names: u8;
        static __stop_ferry_element_names: u8;
    }
    let [start, stop] = [&raw const __start_ferry_element_names, &raw const __stop_ferry_element_names];
    // SAFETY: the linker puts these symbols around the section, which holds only what the macro put there.
    unsafe { std::slice::from_raw_parts(start.cast(), (stop.addr() - start.addr()) / size_of::<&str>()) }
}

const fn mix(hash: u32, word: u32) -> u32 {
    let hash = (hash ^ word).wrapping_mul(0x9e37_79b1);
    let hash = (hash ^ hash >> 15).wrapping_mul(0x85eb_ca6b);
    hash ^ hash >> 13
}
