//! A program's mistakes: their classes, their messages, and the handlers that get them.

use std::fs;

use ferry_generator::bad_arguments;
use ferry_suite::{Job, root};

#[test]
fn every_function_refuses_each_kind_of_bad_argument_and_the_wrong_time() {
    let source = bad_arguments::program();
    fs::create_dir_all(root().join("target/generated")).unwrap();
    fs::write(root().join("target/generated/every_function.c"), source).unwrap();
    let job = Job::new("../../target/generated/every_function");
    job.clone().ranks(1).passes().is_quiet();
    job.clone().ranks(1).args(["extremes"]).passes().is_quiet();
    job.without_launcher().args(["at_wrong_times"]).time_limit(180).passes().is_quiet();
}

#[test]
fn a_bad_argument_gives_its_class() {
    Job::new("errors/arguments").passes().is_quiet();
}

#[test]
fn a_fatal_error_names_the_call_the_argument_and_its_value() {
    is_fatal("rank", &["rank 1", "MPI_Send", "dest", "99"]);
    is_fatal("tag", &["MPI_Isend", "tag", "-77"]);
    is_fatal("count", &["MPI_Recv", "count", "-55"]);
    is_fatal("type", &["MPI_Send", "datatype", "MPI_DATATYPE_NULL"]);
    is_fatal("handle", &["MPI_Barrier", "comm", "0xbad0bad"]);
    is_fatal("truncation", &["MPI_Sendrecv", "MPI_ERR_TRUNCATE"]);
    is_fatal("errors_abort", &["MPI_Send", "dest", "99"]);
}

#[test]
fn a_call_at_the_wrong_time_says_so() {
    is_fatal("before_init", &["MPI_Comm_rank", "MPI_Init"]);
    is_fatal("second_init", &["MPI_Init"]);
    is_fatal("after_finalize", &["MPI_Barrier", "MPI_Finalize"]);
}

#[test]
fn handlers_classes_and_strings() {
    Job::new("errors/handlers").passes().is_quiet();
}

#[test]
fn an_error_finds_its_communicator() {
    Job::new("errors/owners").ranks(1).passes().is_quiet();
}

#[track_caller]
fn is_fatal(mistake: &str, phrases: &[&str]) {
    Job::new("errors/fatal").args([mistake]).fails().complains(phrases);
}
