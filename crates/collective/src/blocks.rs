use ferry_datatype::{Datatype, Region};

use crate::cuts::Cuts;
use crate::memory::{self, NoMemory, Scratch, Span};

/// A buffer with one block for each rank.
#[derive(Clone, Debug)]
pub struct Blocks(Layout);

#[derive(Clone, Debug)]
enum Layout {
    /// Blocks of `bytes` with no gaps within or between them.
    Dense {
        all: Region,
        bytes: usize,
    },
    /// Blocks of one size.
    Equal(Vec<Region>),
    Varying(Vec<Region>),
}

impl Blocks {
    /// Equal blocks of nothing. Away from the root, it stands for the root's buffer, as an empty list does
    /// for varying blocks: all ranks must agree on which kind they are.
    #[inline]
    pub fn empty() -> Self {
        Self(Layout::Dense { all: Region::EMPTY, bytes: 0 })
    }

    /// `blocks` consecutive blocks of `count` items.
    ///
    /// # Safety
    /// As for [`Region::new`] with `blocks * count` items.
    #[inline]
    pub unsafe fn equal(base: *mut u8, count: usize, datatype: &Datatype, blocks: usize) -> Self {
        // SAFETY: the caller's contract, which covers each block.
        let region = |first: usize, count: usize| unsafe {
            Region::new(base.wrapping_offset(first as isize * datatype.extent()), count, datatype)
        };
        if datatype.is_contiguous() {
            // Items with no data may have any count.
            return Self(Layout::Dense {
                all: region(0, blocks.saturating_mul(count)),
                bytes: count * datatype.size(),
            });
        }
        Self(Layout::Equal((0..blocks).map(|block| region(block * count, count)).collect()))
    }

    /// Blocks of any size and position, as in the `v` and `w` collectives.
    pub fn varying(blocks: Vec<Region>) -> Self {
        Self(Layout::Varying(blocks))
    }

    #[inline]
    pub fn get(&self, block: usize) -> Region {
        match &self.0 {
            Layout::Dense { all, bytes } => {
                let all = Span::of(all).expect("dense blocks have no gaps");
                all.slice(block * bytes..(block + 1) * bytes).into()
            }
            Layout::Equal(blocks) | Layout::Varying(blocks) => blocks[block].clone(),
        }
    }

    #[inline]
    pub(crate) fn bytes(&self, block: usize) -> usize {
        match &self.0 {
            Layout::Dense { bytes, .. } => *bytes,
            Layout::Equal(blocks) | Layout::Varying(blocks) => blocks[block].len(),
        }
    }

    #[inline]
    pub(crate) fn is_varying(&self) -> bool {
        matches!(self.0, Layout::Varying(_))
    }

    /// Where the blocks would lie if they were packed one after another.
    #[inline]
    pub(crate) fn cuts(&self) -> Cuts {
        match &self.0 {
            Layout::Varying(blocks) => Cuts::listed(blocks.iter().map(Region::len)),
            _ => Cuts::equal(self.bytes(0)),
        }
    }

    /// The buffer's own memory, if the blocks already lie as in [`Blocks::cuts`].
    #[inline]
    pub(crate) fn span(&self) -> Option<Span<'_>> {
        let blocks = match &self.0 {
            Layout::Dense { all, .. } => return Span::of(all),
            Layout::Equal(blocks) | Layout::Varying(blocks) => blocks,
        };
        let mut spans = blocks.iter().filter(|block| !block.is_empty()).map(Span::of);
        let first = spans.next()??;
        let len = spans.try_fold(first.len(), |len, span| {
            span.filter(|span| span.start() == first.start().wrapping_add(len))?
                .len()
                .checked_add(len)
                .filter(|&len| len <= isize::MAX as usize)
        })?;
        // SAFETY: the blocks cover these bytes, and their regions vouch for them.
        Some(unsafe { Span::new(first.start(), len) })
    }
}

/// Blocks packed one after another: in their own memory if they already lie so, or else in scratch.
pub(crate) struct Packed<'a> {
    blocks: &'a Blocks,
    count: usize,
    pub cuts: Cuts,
    direct: Option<Span<'a>>,
    scratch: Scratch,
}

impl<'a> Packed<'a> {
    pub fn new(blocks: &'a Blocks, count: usize) -> Result<Self, NoMemory> {
        let (cuts, direct) = (blocks.cuts(), blocks.span());
        let scratch = Scratch::new(if direct.is_some() { 0 } else { cuts.start(count) })?;
        Ok(Self { blocks, count, cuts, direct, scratch })
    }

    pub fn span(&self) -> Span<'_> {
        self.direct.unwrap_or(self.scratch.span())
    }

    pub fn share(&self, block: usize) -> Span<'_> {
        self.span().slice(self.cuts.share(block))
    }

    /// Puts what was written to the span into the blocks.
    pub fn store(&self) {
        if self.direct.is_none() {
            (0..self.count).for_each(|block| memory::unpack(self.share(block), &self.blocks.get(block), 0));
        }
    }
}
