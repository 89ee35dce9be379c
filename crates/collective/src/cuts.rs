use std::ops::Range;

/// Divides a run of bytes into consecutive shares, one for each rank.
pub(crate) enum Cuts {
    /// Every share has `bytes`, and the first `longer` have `extra` more.
    Even { bytes: usize, longer: usize, extra: usize },
    /// Where each share starts, then where the last ends.
    Listed(Vec<usize>),
}

impl Cuts {
    pub fn equal(bytes: usize) -> Self {
        Self::Even { bytes, longer: 0, extra: 0 }
    }

    /// Shares of whole elements that differ by one at most.
    pub fn spread(bytes: usize, element: usize, shares: usize) -> Self {
        let count = bytes / element;
        Self::Even { bytes: count / shares * element, longer: count % shares, extra: element }
    }

    /// A total that overflows becomes `usize::MAX`, for which no scratch can be had.
    pub fn listed(lengths: impl IntoIterator<Item = usize>) -> Self {
        let mut starts = vec![0];
        for length in lengths {
            starts.push(length.saturating_add(starts[starts.len() - 1]));
        }
        Self::Listed(starts)
    }

    /// Where `share` starts. One past the last share gives the total.
    #[inline]
    pub fn start(&self, share: usize) -> usize {
        match self {
            Self::Even { bytes, longer, extra } => share * bytes + share.min(*longer) * extra,
            Self::Listed(starts) => starts[share],
        }
    }

    #[inline]
    pub fn share(&self, share: usize) -> Range<usize> {
        self.shares(share..share + 1)
    }

    #[inline]
    pub fn shares(&self, shares: Range<usize>) -> Range<usize> {
        self.start(shares.start)..self.start(shares.end)
    }

    /// The length of the longest share.
    pub fn longest(&self) -> usize {
        match self {
            Self::Even { .. } => self.start(1),
            Self::Listed(starts) => starts.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0),
        }
    }
}

/// How many pieces `bytes` make. Nothing is one empty piece, so that ranks still compare sizes.
#[inline]
pub(crate) fn count_pieces(bytes: usize, piece: usize) -> usize {
    if bytes <= piece { 1 } else { bytes.div_ceil(piece) }
}

/// The most whole elements that fit `bytes`, but at least one, in bytes.
#[inline]
pub(crate) fn whole_elements(bytes: usize, element: usize) -> usize {
    let fitting = if element.is_power_of_two() { bytes & !(element - 1) } else { bytes - bytes % element };
    fitting.max(element)
}
