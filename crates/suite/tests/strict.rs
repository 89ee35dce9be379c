//! Each mistake that `--strict` names, and its legal twin. `deadlock.rs` has the deadlocks and the leftovers.

use ferry_suite::{Job, Outcome, root};

const MESSAGE_TYPES: &str = "the type signatures of a message and its receive do not match";
const COLLECTIVE_TYPES: &str = "the type signatures of a collective do not match";
const CHANGED: &str = "buffer changed before its operation completed";
const OVERLAP: &str = "the buffers of two pending receives overlap";
const SELF_OVERLAP: &str = "datatype or blocks overlap themselves";
const CONFLICT: &str = "two one-sided accesses conflict in one epoch";
const FALSE: &str = "an assertion on a window is false";

#[test]
fn legal_twins_pass_in_silence() {
    for program in ["messages", "collectives", "windows", "flushes"] {
        strict(program).passes().is_quiet();
    }
    for level in ["funneled", "serialized"] {
        strict("threads").args([level]).passes().is_quiet();
    }
}

#[test]
fn types_of_messages() {
    ends("messages", "basic_types", &[MESSAGE_TYPES, "sends MPI_INT at byte 0", "receives MPI_FLOAT"]);
    ends("messages", "derived_types", &[MESSAGE_TYPES, "sends MPI_DOUBLE at byte 0", "receives MPI_INT"]);
    for case in ["packed", "self", "replacing", "buffered", "matched", "persistent", "partitioned"] {
        ends("messages", case, &[MESSAGE_TYPES]);
    }
}

#[test]
fn types_of_collectives() {
    for case in ["broadcast", "reduction", "in_place", "shares", "typed_blocks", "neighbours", "two_groups"] {
        ends("collectives", case, &[COLLECTIVE_TYPES]);
    }
    ends("collectives", "counts", &[COLLECTIVE_TYPES, "gives 4 bytes", "expects 8 bytes"]);
    ends("collectives", "two_groups_root", &["disagree on a collective's root"]);
}

#[test]
fn buffers() {
    for program in ["messages", "collectives", "windows"] {
        ends(program, "changed", &[CHANGED]);
        ends(program, "overlapping", &[OVERLAP]);
    }
    ends("messages", "changed_after_status", &[CHANGED]);
    ends("messages", "unmapped", &[CHANGED]);
    ends("collectives", "file_buffer", &[CHANGED]);
    ends("windows", "changed_before_wait", &[CHANGED]);
    ends("messages", "self_overlapping", &[SELF_OVERLAP]);
    ends("collectives", "self_overlapping", &[SELF_OVERLAP]);
    ends("windows", "self_overlapping", &["a target's datatype overlaps itself"]);
}

#[test]
fn one_sided_accesses() {
    ends("windows", "types", &["origin and target do not match", "MPI_FLOAT at byte 0"]);
    ends("windows", "two_puts", &[CONFLICT, "4 bytes at offset 16 of rank 0"]);
    for case in ["put_and_get", "updates", "posted", "unflushed", "shared_locks"] {
        ends("windows", case, &[CONFLICT]);
    }
    ends("windows", "unmapped", &["a window is over memory that is not mapped"]);
}

#[test]
fn assertions() {
    for (case, assertion) in [
        ("no_put", "NOPUT"),
        ("no_store", "NOSTORE"),
        ("no_precede", "NOPRECEDE"),
        ("no_succeed", "NOSUCCEED"),
        ("not_all", "NOPRECEDE"),
        ("unchecked_lock", "NOCHECK"),
        ("unchecked_start", "NOCHECK"),
        ("unchecked_post", "NOCHECK"),
    ] {
        ends("windows", case, &[FALSE, assertion]);
    }
}

#[test]
fn ready_sends_threads_and_requests() {
    for case in ["ready", "ready_probed"] {
        ends("messages", case, &["a ready send started before its receive was posted"]);
    }
    ends("threads", "funneled", &["wrong thread", "gave MPI_THREAD_FUNNELED"]);
    ends("threads", "serialized", &["wrong thread", "gave MPI_THREAD_SERIALIZED"]);
    ends("messages", "overwritten", &["overwritten"]);
}

#[test]
fn what_the_standard_allows_is_only_warned_of() {
    let leaks = ["1 communicator from MPI_Comm_dup", "1 datatype from", "1 group from", "1 window from"];
    for (case, phrases) in [
        ("freed", &["a request was freed while receiving"][..]),
        (
            "leaked_request",
            &["leaked request: a receive", "leaked request on MPI_COMM_WORLD, from MPI_Ibarrier"],
        ),
        ("leaked_objects", &leaks),
    ] {
        names(wrong("messages", case).passes().complains(phrases), "messages", case);
    }
}

#[test]
fn a_job_may_go_on_with_one_warning_for_each_mistake() {
    let outcome = wrong("messages", "persistent").args(["changed"]).set("on_mistake", "warn").passes();
    assert_eq!(outcome.stderr.matches(MESSAGE_TYPES).count(), 1, "{outcome}");
    outcome.complains(&[CHANGED]);
    wrong("collectives", "broadcast").set("on_mistake", "warn").passes().complains(&[COLLECTIVE_TYPES]);
}

#[test]
fn nothing_is_checked_without_strict() {
    wrong("messages", "basic_types")
        .args(["changed", "leaked_objects"])
        .set("strict", "off")
        .passes()
        .is_quiet();
}

/// `.ci/tiers/checkers` runs it under each.
#[test]
#[ignore = "needs AddressSanitizer or valgrind"]
fn a_memory_checker_shows_a_small_buffer() {
    strict("messages").args(["small_buffer", "changed"]).passes().is_quiet();
    ends("messages", "small_buffer", &["smaller than its count", "names 20 bytes", "only the first 16"]);
}

fn strict(program: &str) -> Job {
    let ranks = match program {
        "threads" => 1,
        "messages" | "flushes" => 2,
        _ => 3,
    };
    Job::new(&format!("strict/{program}")).ranks(ranks).set("strict", "on")
}

fn wrong(program: &str, case: &str) -> Job {
    strict(program).args([case]).env("WRONG", 1)
}

#[track_caller]
fn ends(program: &str, case: &str, phrases: &[&str]) {
    names(wrong(program, case).fails().has_status(1).complains(phrases), program, case);
}

/// The report names every line that is marked with the case.
#[track_caller]
fn names(outcome: Outcome, program: &str, case: &str) {
    let source = std::fs::read_to_string(root().join(format!("tests/c/strict/{program}.c"))).unwrap();
    let is_marked =
        |line: &str| line.split_once("// ").is_some_and(|(_, cases)| cases.split(' ').any(|it| it == case));
    let marked = Vec::from_iter((1..).zip(source.lines()).filter(|(_, line)| is_marked(line)));
    assert!(!marked.is_empty(), "no line is marked with {case}");
    let words = Vec::from_iter(outcome.stderr.split_whitespace().map(|word| word.trim_end_matches('.')));
    for (number, _) in marked {
        assert!(
            words.contains(&&*format!("{program}.c:{number}")),
            "line {number} should be named: {outcome}"
        );
    }
}
