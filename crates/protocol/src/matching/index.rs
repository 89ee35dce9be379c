//! A hash index from patterns to lists of ids.

use hashbrown::HashTable;

use crate::envelope::Pattern;
use crate::list::{Ends, Links};

/// How many of the oldest entries a search looks at before it turns to an index.
pub const SCAN: usize = 8;

/// A list for each pattern. An id is in at most one of them.
///
/// To keep it small, it stores no patterns: each call takes `key_of`, which gives the pattern of any listed id.
#[derive(Default)]
pub struct Index {
    links: Links,
    lists: HashTable<Ends>,
}

impl Index {
    pub fn first(&self, key: &Pattern, key_of: impl Fn(u32) -> Pattern) -> Option<u32> {
        self.lists.find(key.hash(), |list| list.first().map(&key_of) == Some(*key))?.first()
    }

    pub fn push(&mut self, id: u32, key_of: impl Fn(u32) -> Pattern) {
        let (key, key_of_list) = (key_of(id), |list: &Ends| list.first().map(&key_of));
        let hash_of_list = |list: &Ends| key_of_list(list).map_or(0, |key| key.hash());
        let list = self.lists.entry(key.hash(), |list| key_of_list(list) == Some(key), hash_of_list);
        self.links.append(list.or_insert_with(Ends::default).into_mut(), id);
    }

    pub fn remove(&mut self, id: u32, key_of: impl Fn(u32) -> Pattern) {
        let key = key_of(id);
        let found = self.lists.find_entry(key.hash(), |list| list.first().map(&key_of) == Some(key));
        let Ok(mut list) = found else { return };
        self.links.unlink(list.get_mut(), id);
        if list.get().is_empty() {
            list.remove();
        }
    }
}
