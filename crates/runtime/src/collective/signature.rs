//! Checks that the ranks of a collective agree on the type and number of their elements.

use std::sync::OnceLock;

use ferry_collective::Mismatch;
use ferry_datatype::Region;

use crate::{Error, ErrorClass, Source, Status};

/// The type of a call's elements, for a front that has the ranks' types and counts checked against each other.
pub struct TypeSignature {
    /// At least 2. Ranks with no signature give 0, and the runtime's own exchanges 1.
    pub fingerprint: u32,
    /// Writes the error's message, given another rank and its fingerprint.
    pub describe_mismatch: fn(usize, u32) -> String,
}

impl TypeSignature {
    /// For the runtime's own exchanges, which must take neither a short message nor a typed call's.
    pub(crate) const SET_UP: &Self = &Self {
        fingerprint: 1,
        describe_mismatch: |rank, _| {
            format!("rank {rank} is in another collective; make the ranks' calls agree")
        },
    };

    /// Records an error if another rank's fingerprint differs.
    #[inline]
    pub(super) fn compare(&self, rank: usize, theirs: u32, error: &OnceLock<Error>) {
        // A rank with no signature leaves its last set-up's fingerprint in the shared area.
        if theirs != self.fingerprint && theirs > Self::SET_UP.fingerprint {
            error.get_or_init(|| Error::new(ErrorClass::Type, (self.describe_mismatch)(rank, theirs)));
        }
    }

    /// Checks a message's type and length, and zeroes whatever a short or failed one left unwritten, since the
    /// algorithm will go on to use it.
    pub(super) fn check_arrival(&self, status: Status, space: &Region, error: &OnceLock<Error>) {
        const ZEROS: [u8; 1024] = [0; _];
        let (sent, expected) = (status.len, space.len());
        if let Source::Rank(from) = status.source {
            self.compare(from as usize, status.fingerprint, error);
            if sent < expected {
                error.get_or_init(|| disagreement(Mismatch::Seen { from: from as usize, sent, expected }));
            }
        }
        for offset in (sent..expected).step_by(ZEROS.len()) {
            space.unpack(offset, &ZEROS[..ZEROS.len().min(expected - offset)]);
        }
    }
}

pub(super) fn disagreement(mismatch: Mismatch) -> Error {
    let is_too_long = matches!(mismatch, Mismatch::Seen { sent, expected, .. } if sent > expected);
    let class = if is_too_long { ErrorClass::Truncate } else { ErrorClass::NotSame };
    Error::new(class, format!("{mismatch}; {ADVICE}"))
}

pub(super) const ADVICE: &str = "make the ranks' counts and datatypes agree";
