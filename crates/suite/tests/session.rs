//! Sessions: their objects, and every order of beginning and ending.

use ferry_suite::Job;

fn story(name: &str) -> Job {
    Job::new("session/lives").ranks(3).args([name])
}

#[test]
fn objects() {
    Job::new("session/objects").ranks(3).passes();
}

#[test]
fn sessions_come_and_go_with_or_without_the_world() {
    for name in ["repeated", "around_the_world", "outliving_the_world", "two_go_on"] {
        story(name).passes().is_quiet();
        story(name).set("transports", "tcp").passes().is_quiet();
    }
    story("around_the_world").without_launcher().passes();
}

#[test]
fn ranks_may_exit_while_others_go_on() {
    story("early_leavers").ranks(5).set("transports", "tcp").set("term_grace", 0).passes().is_quiet();
}

#[test]
fn a_session_left_open_fails_the_job() {
    story("unfinished").fails().complains(&["without calling", "MPI_Session_finalize"]);
}

#[test]
fn a_deadlock_is_found() {
    story("deadlock").fails().complains(&["found a deadlock", "MPI_Recv"]);
}

#[test]
fn a_sessions_threads_raise_no_false_alarm() {
    Job::new("session/threads").passes().is_quiet();
}
