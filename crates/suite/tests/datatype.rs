//! Datatypes, packing and reduction operations, through the C interface.

use ferry_suite::Job;

#[test]
fn constructors_select_bound_and_decode() {
    Job::new("datatype/constructors").ranks(1).passes();
}

#[test]
fn derived_types_travel() {
    Job::new("datatype/transfer").passes();
}

#[test]
fn derived_types_travel_by_rendezvous() {
    Job::new("datatype/transfer")
        .args(["layouts_differ_on_each_side", "absolute_addresses"])
        .set("eager_limit", 0)
        .set("segment_limit", 0)
        .passes();
}

#[test]
fn operations_agree_with_c() {
    Job::new("datatype/operations").passes();
}

#[test]
fn bad_input_is_named() {
    Job::new("datatype/errors").ranks(1).passes();
}
