//! Parts of the C interface that move no data.

use ferry_suite::Job;

#[test]
fn info_objects() {
    Job::new("interface/info").passes();
}

#[test]
fn names_that_mpi_3_removed() {
    Job::new("interface/removed").passes();
}

#[test]
fn a_profiler_sees_each_call_once() {
    Job::new("interface/profiled").passes();
}

#[test]
fn attributes_and_names() {
    let outcome = Job::new("interface/attributes").passes();
    assert!(outcome.stdout.contains("last first\n"), "{}", outcome.stdout);
}

#[test]
fn many_attributes_and_info_keys() {
    Job::new("interface/many_keys").ranks(1).passes();
}

#[test]
fn queries_and_conversions() {
    Job::new("interface/queries").passes();
}

#[test]
fn reals_of_16_bits() {
    Job::new("interface/half_precision").passes();
}

#[test]
fn unusual_arguments() {
    Job::new("interface/edges").passes();
}

#[test]
fn bystanders_need_no_arguments() {
    Job::new("interface/bystanders").ranks(3).passes();
}

#[test]
fn recovery_calls_work_with_fault_tolerance_on_and_off() {
    for tolerance in ["on", "off"] {
        Job::new("interface/revocation").ranks(3).set("fault_tolerance", tolerance).passes();
    }
}

#[test]
fn survivors_learn_of_a_rank_that_aborts_alone() {
    let job = Job::new("interface/survivors").ranks(4);
    let outcome = job.clone().flags(["--with-ft", "ulfm"]).passes();
    assert!(outcome.stdout.contains("last words"), "{outcome}");
    job.fails().has_status(7);
}
