//! A datatype, and the constructor call that it records.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::shape::Shape;
use crate::signature::Signature;
use crate::{Basic, Darray, Error, F90, Subarray};

/// An immutable type map. Cloning a predefined one touches no reference count.
#[derive(Clone)]
pub struct Datatype {
    /// Points at a static or into `_owner`, so that reading a field needs no branch.
    node: NonNull<Node>,
    _owner: Option<Arc<Node>>,
}

// SAFETY: `node` is only a shared reference to an immutable `Node`.
unsafe impl Send for Datatype {}
// SAFETY: as above.
unsafe impl Sync for Datatype {}

impl Datatype {
    #[inline]
    pub const fn predefined(basic: Basic) -> &'static Datatype {
        &PREDEFINED[basic as usize]
    }

    /// Packed bytes of one item.
    #[inline]
    pub fn size(&self) -> usize {
        self.node().shape.plan.size
    }

    /// Packed bytes of `count` items. Fails if they, or the memory that they span, overflow.
    #[inline]
    pub fn packed_size(&self, count: usize) -> Result<usize, Error> {
        match count.checked_mul(self.size().max(self.extent().unsigned_abs())) {
            Some(bytes) if bytes <= isize::MAX as usize => Ok(count * self.size()),
            _ => Err(Error::Overflow),
        }
    }

    #[inline]
    pub fn lower_bound(&self) -> isize {
        self.node().lower_bound
    }

    #[inline]
    pub fn upper_bound(&self) -> isize {
        self.lower_bound() + self.extent()
    }

    /// The distance between consecutive items. It may be negative.
    #[inline]
    pub fn extent(&self) -> isize {
        self.node().extent
    }

    /// The displacement of the lowest byte of data.
    #[inline]
    pub fn true_lower_bound(&self) -> isize {
        self.node().shape.data.start
    }

    /// The distance from the lowest byte of data to just past the highest.
    #[inline]
    pub fn true_extent(&self) -> isize {
        self.node().shape.data.end - self.node().shape.data.start
    }

    /// The displacements of the lowest byte of `count` items and of the byte past their highest.
    pub fn span(&self, count: usize) -> Result<std::ops::Range<isize>, Error> {
        self.node().shape.data_repeated(count, self.extent())
    }

    /// Whether any number of items lie in memory as they do when packed, from the true lower bound.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.node().contiguous
    }

    /// Which predefined type this is, if it is one.
    #[inline]
    pub fn as_predefined(&self) -> Option<Basic> {
        match self.node().origin {
            Origin::Predefined(basic) => Some(basic),
            _ => None,
        }
    }

    /// The predefined type that all the data consists of, if there is just one.
    #[inline]
    pub fn element(&self) -> Option<Basic> {
        self.node().signature.element
    }

    /// The call that made this type, unless it is predefined.
    pub fn constructor(&self) -> Option<&Constructor> {
        match &self.node().origin {
            Origin::Constructed(constructor, _) => Some(constructor),
            _ => None,
        }
    }

    /// The form in which the constructor was called.
    pub fn counts(&self) -> Counts {
        match self.node().origin {
            Origin::Constructed(_, counts) => counts,
            _ => Counts::Int,
        }
    }

    pub(crate) fn derive(
        shape: Shape,
        signature: Signature,
        depth: usize,
        origin: Origin,
    ) -> Result<Datatype, Error> {
        let (lower_bound, extent) = shape.bounds()?;
        let shape = shape.padded_to(lower_bound + extent)?;
        let contiguous = shape.plan.size == 0 || shape.plan.is_run() && extent == shape.plan.size as isize;
        let owner = Arc::new(Node { shape, lower_bound, extent, contiguous, signature, depth, origin });
        Ok(Datatype { node: NonNull::from_ref(&*owner), _owner: Some(owner) })
    }

    #[inline]
    pub(crate) fn node(&self) -> &Node {
        // SAFETY: the node is a static, or `_owner` keeps it alive.
        unsafe { self.node.as_ref() }
    }
}

impl Basic {
    #[inline]
    pub const fn datatype(self) -> &'static Datatype {
        Datatype::predefined(self)
    }
}

/// Identity: two types made separately differ, whatever their type maps.
impl PartialEq for Datatype {
    fn eq(&self, other: &Datatype) -> bool {
        self.node == other.node
    }
}

impl Eq for Datatype {}

impl From<Basic> for Datatype {
    #[inline]
    fn from(basic: Basic) -> Datatype {
        basic.datatype().clone()
    }
}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_predefined() {
            Some(basic) => f.write_str(basic.name()),
            None => write!(f, "derived datatype (size {}, extent {})", self.size(), self.extent()),
        }
    }
}

/// A constructor call. Strides and displacements count extents of `old`, or bytes in the `H` forms and `Struct`.
#[derive(Clone, Debug)]
pub enum Constructor {
    Dup {
        old: Datatype,
    },
    Contiguous {
        count: usize,
        old: Datatype,
    },
    Vector {
        count: usize,
        length: usize,
        stride: isize,
        old: Datatype,
    },
    Hvector {
        count: usize,
        length: usize,
        stride: isize,
        old: Datatype,
    },
    Indexed {
        lengths: Vec<usize>,
        displacements: Vec<isize>,
        old: Datatype,
    },
    Hindexed {
        lengths: Vec<usize>,
        displacements: Vec<isize>,
        old: Datatype,
    },
    IndexedBlock {
        length: usize,
        displacements: Vec<isize>,
        old: Datatype,
    },
    HindexedBlock {
        length: usize,
        displacements: Vec<isize>,
        old: Datatype,
    },
    Struct {
        lengths: Vec<usize>,
        displacements: Vec<isize>,
        types: Vec<Datatype>,
    },
    Subarray {
        array: Subarray,
        old: Datatype,
    },
    Darray {
        array: Darray,
        old: Datatype,
    },
    Resized {
        lower_bound: isize,
        extent: isize,
        old: Datatype,
    },
    /// Made by [`Datatype::f90`], which picks `old`.
    F90 {
        kind: F90,
        old: Datatype,
    },
}

/// Whether a constructor was called in its large-count form, which changes how it is decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counts {
    Int,
    Large,
}

/// What a datatype's clones share.
pub(crate) struct Node {
    pub shape: Shape,
    pub lower_bound: isize,
    pub extent: isize,
    pub contiguous: bool,
    pub signature: Signature,
    pub depth: usize,
    pub origin: Origin,
}

pub(crate) enum Origin {
    Predefined(Basic),
    Constructed(Box<Constructor>, Counts),
    /// Made from a shape alone. It always has an `element`.
    Bare,
}

impl Node {
    const fn predefined(basic: Basic) -> Node {
        let shape = Shape::of(basic);
        let extent = (shape.data.end as usize).next_multiple_of(basic.alignment());
        Node {
            shape,
            lower_bound: 0,
            extent: extent as isize,
            contiguous: extent == basic.size(),
            signature: Signature::uniform(basic, 1),
            depth: 0,
            origin: Origin::Predefined(basic),
        }
    }
}

/// A constant array with one value for each predefined type.
macro_rules! for_each_basic {
    (|$index:ident| $value:expr) => {{
        let mut table = [const {
            let $index = 0;
            $value
        }; Basic::ALL.len()];
        let mut $index = 1;
        while $index < table.len() {
            // A constant may not run a destructor, and the placeholder owns nothing.
            std::mem::forget(std::mem::replace(&mut table[$index], $value));
            $index += 1;
        }
        table
    }};
}

static NODES: [Node; Basic::ALL.len()] = for_each_basic!(|index| Node::predefined(Basic::ALL[index]));

static PREDEFINED: [Datatype; Basic::ALL.len()] =
    for_each_basic!(|index| Datatype { node: NonNull::from_ref(&NODES[index]), _owner: None });
