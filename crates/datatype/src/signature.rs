//! Type signatures: the sequence of basic elements, without their displacements.

use crate::{Basic, Class};

/// What is known of one item's signature without walking it.
pub(crate) struct Signature {
    pub element: Option<Basic>,
    /// A pair is two elements.
    pub elements: usize,
    pub external_size: usize,
}

impl Signature {
    pub const fn uniform(basic: Basic, count: usize) -> Signature {
        let each = match basic.class() {
            Class::Pair(..) => 2,
            _ if basic.size() == 0 => 0,
            _ => 1,
        };
        Signature {
            element: Some(basic),
            elements: count * each,
            external_size: count * basic.external_size(),
        }
    }

    /// Joins (count, signature) members. Neither sum can overflow: each is at most the packed size, which has been checked.
    pub fn of<'a>(members: impl Iterator<Item = (usize, &'a Signature)>) -> Signature {
        let mut whole = Signature { element: None, elements: 0, external_size: 0 };
        for (count, part) in members {
            whole.element = part.element.filter(|_| whole.elements == 0 || whole.element == part.element);
            whole.elements += count * part.elements;
            whole.external_size += count * part.external_size;
        }
        whole
    }
}
