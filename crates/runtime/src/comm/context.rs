//! Contexts, which keep one communicator's messages apart from all others.
//!
//! A new context is a hash, most often of its parent's and of how many the parent has had. Every member
//! computes the same one with no traffic, from no pool, and from any thread. A clash matters only to a process
//! that is in both communicators, and that process sees it and refuses.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use crate::{Error, ErrorClass, Result};

/// Contexts are even. The next number is that of the same communicator's collectives.
pub(super) const WORLD: u64 = 2;
pub(super) const SELF: u64 = 4;

/// What a context is derived for, so that no two uses of the same numbers agree.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Child,
    Minted,
    /// Carries the making of a communicator whose members have no parent to themselves.
    Scaffold,
    Leaders,
}

pub(crate) struct Contexts {
    live: Mutex<HashSet<u64>>,
    /// Differs between any two processes, of other jobs too.
    seed: u64,
    minted: AtomicU64,
}

impl Contexts {
    pub fn new(job_name: &str, rank: u32) -> Self {
        let seed = derive(Purpose::Minted, job_name.bytes().map(u64::from).chain([rank.into()]));
        Self { live: Mutex::default(), seed, minted: 0.into() }
    }

    /// A context that no one else will come up with, for this process to tell the other members.
    pub(super) fn mint(&self) -> u64 {
        derive(Purpose::Minted, [self.seed, self.minted.fetch_add(1, Relaxed)])
    }

    pub(super) fn enter(&self, context: u64) -> Result<()> {
        if self.live.lock().unwrap_or_else(PoisonError::into_inner).insert(context) {
            return Ok(());
        }
        let message =
            "another communicator has the same context; threads that create one at once need different tags";
        Err(Error::new(ErrorClass::Other, message))
    }

    pub(super) fn leave(&self, context: u64) {
        self.live.lock().unwrap_or_else(PoisonError::into_inner).remove(&context);
    }
}

pub(super) fn derive(purpose: Purpose, words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(mix(purpose as u64), |hash, word| mix(hash ^ word)) & !1
}

/// One step of SplitMix64: one to one, and every bit depends on every other.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
