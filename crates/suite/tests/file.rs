//! Files, on the transports by which ranks exchange data and reach the shared pointer.

use ferry_suite::Job;

const PROGRAMS: [&str; 3] = ["file/views", "file/pointers", "file/representations"];

#[test]
fn on_shared_memory() {
    for program in PROGRAMS {
        Job::new(program).ranks(3).passes().is_quiet();
    }
}

#[test]
fn on_tcp() {
    for program in PROGRAMS {
        Job::new(program).ranks(3).set("transports", "tcp").passes().is_quiet();
    }
}

#[test]
fn on_one_rank() {
    for program in PROGRAMS {
        Job::new(program).ranks(1).passes().is_quiet();
    }
}

#[test]
fn with_no_buffering_and_nothing_leaked() {
    for program in PROGRAMS {
        Job::new(program).flags(["--strict"]).passes().is_quiet();
    }
}

#[test]
fn error_classes_and_handlers() {
    Job::new("file/errors").ranks(3).as_ordinary_user().passes().is_quiet();
}

#[test]
fn system_calls_and_their_failures() {
    Job::new("file/system").ranks(3).passes().is_quiet();
}
