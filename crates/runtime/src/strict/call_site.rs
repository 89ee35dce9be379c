//! The call that a mistake is laid to.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::call;
use crate::guard::guard;
use crate::site::{Lines, Site, Stack, is_in_wrapper};

/// Recursion can make any number of stacks.
const MOST_STACKS: usize = 4096;

/// Finding a site searches the symbol tables, so each is found once. `None` is an address in a binding.
static BY_CALLER: Mutex<BTreeMap<usize, Option<Site>>> = Mutex::new(BTreeMap::new());
static BY_STACK: Mutex<BTreeMap<Stack, Option<Site>>> = Mutex::new(BTreeMap::new());

/// A call, and where the program made it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallSite {
    pub call: String,
    pub site: Option<Site>,
}

impl CallSite {
    /// For where no report can need one.
    pub(super) const NONE: Self = Self { call: String::new(), site: None };

    /// The calling thread's.
    pub fn here() -> Self {
        Self::or_named("a call")
    }

    /// Like [`here`](Self::here), with a name for a call that its front has not marked.
    pub fn or_named(name: &str) -> Self {
        let (name, caller) = call::current().map_or((name, 0), |call| (call.name, call.caller));
        Self { call: name.into(), site: Site::of_python().or_else(|| of_caller(caller)).or_else(of_stack) }
    }

    /// `MPI_Send at halo.c:31`
    pub(crate) fn text(&self, lines: &Lines) -> String {
        lines.call_at(&self.call, self.site.as_ref())
    }

    pub(crate) fn lines<'a>(all: impl IntoIterator<Item = &'a Self>) -> Lines {
        Lines::find(all.into_iter().filter_map(|it| it.site.as_ref()))
    }
}

fn of_caller(address: usize) -> Option<Site> {
    let find = || Site::of_return_address(address).filter(|_| !is_in_wrapper(address));
    guard(&BY_CALLER).entry(address).or_insert_with(find).clone()
}

fn of_stack() -> Option<Site> {
    let (stack, mut known) = (Stack::capture(), guard(&BY_STACK));
    if known.len() > MOST_STACKS {
        known.clear();
    }
    known.entry(stack).or_insert_with_key(Stack::site).clone()
}
