//! What a message is matched by.

use crate::link::PeerId;

/// The address on a message. `source` is the sender's rank within the context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub context: u64,
    pub source: u32,
    pub tag: u32,
}

/// An envelope, with what the sender says of the contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    pub envelope: Envelope,
    /// Identifies the element type, or is zero. The engine only carries it.
    pub fingerprint: u32,
}

/// The envelopes that a receive or a probe accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    context: u64,
    /// The source above the tag. With only two fields, a pattern stays in registers.
    rest: u64,
}

/// A pattern, with the process that its source stands for. A receive or a probe fails if that process does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selector {
    pub pattern: Pattern,
    pub peer: Option<PeerId>,
}

const ANY: u32 = u32::MAX;

/// Which fields of a pattern are wildcards: bit 0 for the source, bit 1 for the tag.
pub(crate) type Shape = usize;
pub(crate) const SHAPES: usize = 4;

impl Pattern {
    /// `None` is a wildcard. No source or tag may be `u32::MAX`.
    #[inline]
    pub fn new(context: u64, source: Option<u32>, tag: Option<u32>) -> Self {
        Self { context, rest: u64::from(source.unwrap_or(ANY)) << 32 | u64::from(tag.unwrap_or(ANY)) }
    }

    pub fn context(&self) -> u64 {
        self.context
    }

    #[inline]
    pub fn source(&self) -> Option<u32> {
        Some((self.rest >> 32) as u32).filter(|source| *source != ANY)
    }

    #[inline]
    pub fn tag(&self) -> Option<u32> {
        Some(self.rest as u32).filter(|tag| *tag != ANY)
    }

    #[inline]
    pub fn accepts(&self, envelope: &Envelope) -> bool {
        self.context == envelope.context
            && self.source().is_none_or(|source| source == envelope.source)
            && self.tag().is_none_or(|tag| tag == envelope.tag)
    }

    /// Two multiplications. Keys come from the job's own ranks, so they need no keyed hash.
    pub(crate) fn hash(&self) -> u64 {
        let fold = |value: u64| {
            let product = u128::from(value ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
            product as u64 ^ (product >> 64) as u64
        };
        fold(fold(self.rest) ^ self.context)
    }

    pub(crate) fn shape(&self) -> Shape {
        usize::from(self.source().is_none()) | usize::from(self.tag().is_none()) << 1
    }
}

impl From<Pattern> for Selector {
    /// Names no process, as for a receive from any source.
    #[inline(always)]
    fn from(pattern: Pattern) -> Self {
        Self { pattern, peer: None }
    }
}

impl Envelope {
    /// The one pattern of this shape that accepts the envelope.
    pub(crate) fn pattern(&self, shape: Shape) -> Pattern {
        Pattern::new(
            self.context,
            (shape & 1 == 0).then_some(self.source),
            (shape & 2 == 0).then_some(self.tag),
        )
    }
}
