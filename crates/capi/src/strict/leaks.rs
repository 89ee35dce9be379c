//! Remembers which call gave the program each object, to list those that it never frees.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ferry_runtime::call;
use ferry_runtime::strict::CallSite;

use super::checks;
use crate::prelude::*;

/// What these give is not the program's to free.
const LENDERS: [&str; 2] = ["MPI_Comm_get_parent", "MPI_Type_create_f90_"];

/// By handle. An entry outlives its object, until the handle is given out again.
static MADE: Mutex<BTreeMap<Handle, Made>> = Mutex::new(BTreeMap::new());

struct Made {
    kind: &'static str,
    site: CallSite,
    is_live: fn(Handle) -> bool,
}

/// Call it just before the program is given a handle.
#[cold]
pub(crate) fn note<K: Kind>(object: &Object<K>) {
    let is_live = |handle| Object::<K>::find_made(handle).is_some();
    if object.is_predefined() || is_live(object.handle()) {
        return;
    }
    if call::current().is_none_or(|call| LENDERS.iter().any(|it| call.name.starts_with(it))) {
        lock(&MADE).remove(&object.handle());
    } else {
        let made = Made { kind: K::NAME, site: CallSite::here(), is_live };
        lock(&MADE).insert(object.handle(), made);
    }
}

/// Call it when the world has ended, and no session goes on.
pub(crate) fn list() {
    let live = std::mem::take(&mut *lock(&MADE)).into_iter().filter(|(handle, made)| (made.is_live)(*handle));
    checks().list_leaks(&Vec::from_iter(live.map(|(_, made)| (made.kind, made.site))));
}
