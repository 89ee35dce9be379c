use std::path::Path;

use ferry_generator::bodies::{Bodies, DIRECTORY};

#[test]
fn the_list_of_unimplemented_functions_is_true() {
    let page = Bodies::find(Path::new(DIRECTORY)).unimplemented_page();
    assert!(page == include_str!("../../../docs/unimplemented.md"), "the page is stale: run `make docs`");
}
