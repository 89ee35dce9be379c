//! Categories: one holds every control variable, and the other every performance variable.

use super::{control, count_of, index_of, item_at, performance};
use crate::prelude::*;

static CATEGORIES: [Category; 2] = [
    Category {
        name: "settings",
        help: "Ferry's settings.",
        controls: || control::VARIABLES.len(),
        gauges: || 0,
    },
    Category {
        name: "counters",
        help: "What this rank has sent, held and waited for.",
        controls: || 0,
        gauges: || performance::VARIABLES.len(),
    },
];

/// It holds the first so many variables of each kind.
struct Category {
    name: &'static str,
    help: &'static str,
    controls: fn() -> usize,
    gauges: fn() -> usize,
}

pub fn t_category_get_num() -> Result<usize> {
    count_of(&CATEGORIES)
}

pub fn t_category_get_index(name: &str) -> Result<usize> {
    index_of(&CATEGORIES, |category| category.name == name)
}

pub fn t_category_get_info(index: i32) -> Result<(&'static str, &'static str, usize, usize, usize)> {
    item_at(&CATEGORIES, index).map(|it| (it.name, it.help, (it.controls)(), (it.gauges)(), 0))
}

pub fn t_category_get_num_events(index: i32) -> Result<usize> {
    item_at(&CATEGORIES, index).map(|_| 0)
}

pub fn t_category_get_cvars(index: i32, _room: usize) -> Result<Vec<usize>> {
    item_at(&CATEGORIES, index).map(|it| (0..(it.controls)()).collect())
}

pub fn t_category_get_pvars(index: i32, _room: usize) -> Result<Vec<usize>> {
    item_at(&CATEGORIES, index).map(|it| (0..(it.gauges)()).collect())
}

pub fn t_category_get_events(index: i32, _room: usize) -> Result<Vec<usize>> {
    item_at(&CATEGORIES, index).map(|_| Vec::new())
}

pub fn t_category_get_categories(index: i32, _room: usize) -> Result<Vec<usize>> {
    item_at(&CATEGORIES, index).map(|_| Vec::new())
}

/// They never change.
pub fn t_category_changed() -> Result<i32> {
    count_of(&CATEGORIES).map(|_| 0)
}
