//! Deadlock reports, false alarms, rescue, `--strict` and `ferry status`.
//!
//! These jobs mostly sleep, so each test starts all of its own at once.

use std::fs;
use std::process::Command;
use std::time::Instant;

use ferry_suite::{Job, Outcome, Signal, line_with, patience, prefix, root};

const TRANSPORTS: [&str; 2] = ["shm", "tcp"];

/// Each case of `kinds.c`, and what its report must say.
const KINDS: [(&str, &[&str]); 16] = [
    (
        "send_ring",
        &[
            "ranks 0-3 MPI_Send at",
            "rank 3: to rank 0, tag 7, 1 MiB, on MPI_COMM_WORLD",
            "0 -> 1 -> 2 -> 3 -> 0",
            "MPI_Sendrecv",
        ],
    ),
    (
        "synchronous_pair",
        &["ranks 0-3 MPI_Ssend at", "rank 2: to rank 3, tag 3, 8 bytes", "0 -> 1 -> 0", "A synchronous send"],
    ),
    (
        "receive_ring",
        &["ranks 0-3 MPI_Recv at", "rank 2: from rank 1, tag 2, 8 bytes", "0 -> 3 -> 2 -> 1 -> 0"],
    ),
    (
        "receive_beside_allreduce",
        &[
            "ranks 0-1,3 MPI_Allreduce at kinds.c:",
            "MPI_SUM, 8 bytes, on MPI_COMM_WORLD",
            "rank 2 MPI_Recv at kinds.c:",
            "from rank 0, tag 99, 8 bytes, on MPI_COMM_WORLD",
            "0 -> 2 -> 0",
            "Missing from MPI_Allreduce on MPI_COMM_WORLD: rank 2",
        ],
    ),
    (
        "wrong_tag",
        &["rank 1 MPI_Probe at", "from rank 0, tag 42", "another tag: from rank 0, tag 41, 8 bytes"],
    ),
    (
        "skipped_collective",
        &[
            "ranks 0,2-3 MPI_Allreduce at",
            "rank 1 MPI_Finalize at",
            "Rank 1 has reached MPI_Finalize without joining",
        ],
    ),
    ("skipped_ibarrier", &["ranks 0-1,3 MPI_Wait at", "a collective on MPI_COMM_WORLD"]),
    (
        "different_collectives",
        &["ranks 0-2 MPI_Barrier at", "rank 3 MPI_Bcast at", "in different collectives"],
    ),
    ("different_roots", &["MPI_Bcast at", "rank 0: root 1, 8 bytes", "gave MPI_Bcast different arguments"]),
    (
        "finalised_receiver",
        &[
            "ranks 0,2-3 MPI_Finalize",
            "rank 1 MPI_Send at",
            "to rank 0, tag 5, 1 MiB",
            "without receiving from rank 1",
        ],
    ),
    (
        "finalised_senders",
        &["rank 0 MPI_Recv at", "from any rank, any tag", "Every rank but 0 is in MPI_Finalize"],
    ),
    (
        "requests",
        &[
            "rank 0 MPI_Waitany at",
            "from rank 3, tag 11, 8 bytes, on \"backwards\" from rank 2, tag 12, 8 bytes, on \"backwards\" rank 1 MPI_Wait at",
            "ranks 2-3 MPI_Waitall at",
            "a collective on MPI_COMM_WORLD",
        ],
    ),
    (
        "window_locks",
        &[
            "ranks 0-1 MPI_Win_lock at",
            "rank 0: the lock on rank 3 of window",
            "0 -> 1 -> 0",
            "Rank 1 holds the lock on rank 3",
        ],
    ),
    (
        "leaders_with_different_tags",
        &["ranks 0-3 MPI_Intercomm_create at", "Rank 0 waits for the other group's leader", "the same tag"],
    ),
    ("exposure_with_no_access", &["ranks 0-3 MPI_Win_wait at", "Rank 0 waits for MPI_Win_complete"]),
    (
        "partition_never_ready",
        &[
            "ranks 0-1 MPI_Wait at",
            "rank 1: from rank 0, tag 15, on MPI_COMM_WORLD",
            "Rank 0 has not marked every partition ready",
            "MPI_Pready",
        ],
    ),
];

#[test]
fn each_kind_of_deadlock_is_named() {
    for transport in TRANSPORTS {
        let jobs = KINDS.map(|(name, _)| kind(name).set("transports", transport).start());
        for (mut job, (_, phrases)) in jobs.into_iter().zip(KINDS) {
            says(says(job.wait().failed().has_status(1), &["deadlock", "Fix: "]), phrases);
        }
    }
}

#[test]
fn a_ring_of_128_ranks_fits_a_screen_and_names_its_line() {
    let source = fs::read_to_string(root().join("tests/c/deadlock/kinds.c")).unwrap();
    let line = source.lines().position(|line| line.contains("the ring's line")).unwrap() + 1;
    let call = format!("ranks 0-127 MPI_Send at kinds.c:{line} to its own rank + 1, tag 7, 1 MiB");
    let outcome = says(kind("send_ring").ranks(128).fails(), &[&call, "0 -> 1 -> 2 -> ... -> 127 -> 0"]);
    assert!(outcome.stderr.lines().count() <= 12, "{outcome}");
}

#[test]
fn one_rank_and_many_threads_can_deadlock_too() {
    let mut alone = kind("receive_ring").without_launcher().start();
    let threads = Job::new("deadlock/alive").args(["all_threads_stuck"]).fails();
    says(threads, &["ranks 0-1 MPI_Recv", "from rank 1, tag 20", "rank 1 MPI_Recv", "from rank 0, tag 21"]);
    says(alone.wait().failed(), &["Rank 0 waits for itself"]);
}

#[test]
fn a_job_that_can_go_on_raises_no_alarm() {
    let cases = [
        "computing",
        "sleeping",
        "sleeping_while_the_others_finalise",
        "testing",
        "probing",
        "reading_input",
        "stopped_with_a_message_in_flight",
        "another_thread",
        "slow_operation",
        "reader_behind_a_writer",
    ];
    let start = |case: &str, transport| {
        let job = Job::new("deadlock/alive").ranks(3).args([case]).set("transports", transport);
        match case {
            "reading_input" => {
                job.flags(["--stdin", "2"]).around(["sh", "-c", r#"(sleep 5; echo) | "$@""#, "sh"])
            }
            _ => job,
        }
        .start()
    };
    let jobs: Vec<_> =
        cases.iter().flat_map(|case| TRANSPORTS.map(|transport| start(case, transport))).collect();
    for mut job in jobs {
        job.wait().passed().is_quiet();
    }
}

#[test]
fn parked_threads_hide_no_deadlock_and_wakeful_ones_delay_no_rescue() {
    let mut rescued = doubts("sends").set("on_deadlock", "buffer").set("hang_warning", 0).start();
    says(doubts("parked").fails().has_status(1), &["found a deadlock", "ranks 0-1 MPI_Recv at doubts.c:"]);
    says(rescued.wait().has_status(7), &["buffering may end"]);
}

#[test]
fn a_deadlock_that_is_not_proven_gets_one_warning_and_the_job_goes_on() {
    let receive = format!("ranks 0-1 MPI_Recv at {}", line_with("c/deadlock/doubts.c", "MPI_Recv"));
    let test = format!("ranks 0-1 MPI_Test at {}, polling", line_with("c/deadlock/doubts.c", "MPI_Test"));
    let cases = [
        (doubts("thread"), "the job", &receive, "another thread may wake on rank 1"),
        (doubts("alarm"), "the job", &receive, "a timer is armed on rank 1"),
        (doubts("timer"), "the job", &receive, "a timer is armed on rank 1"),
        (doubts("polls"), "the job", &test, "a polling loop may end on ranks 0-1"),
        (
            doubts("prober"),
            "the job",
            &receive,
            "a polling loop may end on ranks 0-1, and another thread may wake on ranks 0-1",
        ),
        (doubts("cycle").ranks(7), "ranks 0-1,3-6", &"0 -> 1 -> 0".into(), "other ranks run"),
        (doubts("cycle").ranks(3).set("transports", "tcp"), "ranks 0-1", &receive, "other ranks run"),
    ];
    let merged = |job: &Job| job.clone().through(["sh", "-c", r#"exec "$@" 2>&1"#, "sh"]).start();
    let mut jobs = cases.each_ref().map(|case| merged(&case.0));
    for (job, (.., reason)) in jobs.iter_mut().zip(&cases) {
        assert_eq!(job.wait_for_line("The job goes on, since "), format!("{reason}."));
        fs::write(job.directory().join("go"), "").unwrap();
    }
    for (job, (_, who, row, _)) in jobs.iter_mut().zip(&cases) {
        let outcome = job.wait().has_status(7);
        let shown = squeeze(&outcome.stdout);
        assert!(shown.contains(&format!("{who} may be in a deadlock")) && shown.contains(*row), "{outcome}");
        assert_eq!(shown.matches("warning").count(), 1, "{outcome}");
    }
}

#[test]
fn ranks_that_work_or_wait_for_work_get_no_warning() {
    let jobs = ["queue", "polls_at_work", "listeners"].map(|how| doubts(how).set("hang_warning", 3));
    for mut job in jobs.map(|job| job.flags(["--timeout", "6"]).start()) {
        let outcome = job.wait().has_status(124);
        assert!(!outcome.stderr.contains("warning"), "{outcome}");
    }
}

#[test]
fn a_time_out_shows_where_every_rank_was() {
    let line = |text| line_with("c/deadlock/watched.c", text);
    let rows = [
        format!("rank 0 MPI_Recv at {}", line("MPI_Recv")),
        format!("rank 2 MPI_Iprobe at {}, polling", line("MPI_Iprobe")),
        "outside MPI, in hold_on at watched.c:".into(),
    ];
    let job =
        Job::new("deadlock/watched").ranks(4).flags(["--timeout".into(), patience(4).as_secs().to_string()]);
    says(job.fails().has_status(124), &rows.each_ref().map(String::as_str));
}

#[test]
fn waiting_for_another_jobs_leader_raises_no_alarm() {
    Job::new("deadlock/reunion").passes().is_quiet();
}

#[test]
fn buffering_rescues_an_exchange_with_one_warning() {
    // Were each step rescued anew, these 200 would outlast the time limit.
    let runs =
        TRANSPORTS.iter().flat_map(|transport| [(16 << 20, 1, transport), (512 << 10, 200, transport)]);
    let jobs: Vec<_> = runs
        .map(|(bytes, steps, transport)| exchange(bytes, steps).set("transports", transport).start())
        .collect();
    for mut job in jobs {
        let phrases = ["warning", "ranks 0-3 MPI_Send at exchange.c:", "tag 7", "MPI_Sendrecv_replace"];
        let outcome = says(job.wait().passed(), &phrases);
        assert_eq!(outcome.stderr.matches("deadlock").count(), 1, "{outcome}");
    }
}

#[test]
fn a_rescue_keeps_to_the_budget_and_hides_no_lost_message() {
    let mut lost = kind("finalised_receiver").set("on_deadlock", "buffer").start();
    let mut runs_out = exchange(1 << 20, 1).set("unexpected_budget", "3MiB").start();
    for transport in TRANSPORTS {
        let outcome =
            exchange(100_000_000, 1).set("unexpected_budget", "64MiB").set("transports", transport).fails();
        says(outcome, &["deadlock", "cannot buffer 100000000 bytes", "raise FERRY_UNEXPECTED_BUDGET"]);
    }
    says(lost.wait().failed(), &["without receiving from rank 1"]);
    says(runs_out.wait().failed(), &["warning", "cannot buffer 1 MiB", "raise FERRY_UNEXPECTED_BUDGET"]);
}

#[test]
fn a_rescue_may_outgrow_the_default_budget() {
    says(
        exchange(70 << 20, 1).ranks(2).passes(),
        &["found a deadlock that buffering may end", "raises the budget"],
    );
}

#[test]
fn the_default_budget_grows_for_a_receiver_that_waits_or_polls() {
    let jobs = [
        early("waits").ranks(3).set("on_deadlock", "abort").set("transports", "tcp"),
        early("polls_rarely").set("on_deadlock", "ignore"),
        early("chats"),
        early("too"),
    ];
    for (job, senders) in jobs.iter().zip(["of ranks 1-2,", "of rank 1,", " which need", "of rank"]) {
        let outcome =
            says(job.passes(), &["is not receiving the early messages", senders, "budget of 64 MiB"]);
        assert_eq!(outcome.stderr.matches("warning").count(), 1, "{outcome}");
    }
}

#[test]
fn the_default_budget_holds_back_the_senders_of_a_busy_or_slow_receiver() {
    for mut job in ["computes", "dawdles"].map(|how| early(how).start()) {
        job.wait().passed().is_quiet();
    }
}

#[test]
fn tiny_early_messages_take_little_of_the_budget() {
    Job::new("deadlock/early").args(["waits", "300000", "8"]).passes().is_quiet();
}

#[test]
fn a_budget_that_was_set_is_firm_and_a_stall_on_it_is_named() {
    let set = |how, budget| early(how).set("unexpected_budget", budget).set("on_deadlock", "buffer");
    let polling = ["1MiB", "0"].map(|budget| set("polls", budget).flags(["--timeout", "8"]).start());
    says(
        set("waits", "64MiB").fails(),
        &["deadlock", "cannot buffer 64 KiB", "raise FERRY_UNEXPECTED_BUDGET"],
    );
    for mut job in polling {
        says(
            job.wait().has_status(124),
            &["sends from rank 1", "room at rank 0", "raise FERRY_UNEXPECTED_BUDGET"],
        );
    }
}

#[test]
fn growth_ends_in_a_report_at_the_ranks_share_of_memory() {
    let job = Job::new("deadlock/early").args(["waits", "100000", "65536"]).set("on_deadlock", "buffer");
    says(job.ulimit("-v 400000").fails(), &["raises the budget", "cannot buffer 64 KiB", "share of memory"]);
}

#[test]
fn a_deadlock_may_be_only_reported_or_ignored() {
    let job = |policy| kind("receive_ring").set("on_deadlock", policy).flags(["--timeout", "8"]).start();
    let [reported, ignored] = [job("report"), job("ignore")].map(|mut job| job.wait().has_status(124));
    assert_eq!(reported.stderr.matches("found a deadlock").count(), 1, "{reported}");
    assert!(!ignored.stderr.contains("deadlock"), "{ignored}");
}

#[test]
fn strict_reports_a_cycle_of_8_bytes() {
    exchange(8, 1).passes().is_quiet();
    let jobs =
        TRANSPORTS.map(|transport| exchange(8, 1).flags(["--strict"]).set("transports", transport).start());
    for mut job in jobs {
        says(
            job.wait().failed(),
            &["deadlock", "ranks 0-3 MPI_Send", "tag 7, 8 bytes", "--strict", "MPI_Sendrecv"],
        );
    }
}

#[test]
fn strict_checks_collectives() {
    for (case, rows) in [
        ("call", "ranks 0-1,3 MPI_Bcast, root 0, 4 bytes rank 2 MPI_Reduce, root 0, MPI_SUM, 4 bytes"),
        ("root", "rank 2 MPI_Bcast, root 2, 4 bytes Rank 2 is in MPI_Bcast at strict.c:"),
        ("operation", "MPI_SUM, 4 bytes rank 2 MPI_Allreduce, MPI_MAX"),
        ("size", "root 0, 4 bytes rank 2 MPI_Bcast, root 0, 8 bytes"),
    ] {
        says(strict("deadlock/strict").args([case]).fails(), &[&format!("a collective's {case}."), rows]);
    }
}

#[test]
fn strict_lists_what_is_left_at_the_end() {
    let phrases = [
        "rank 1 reached MPI_Finalize with: unreceived message from rank 0, tag 5, 8 bytes, on MPI_COMM_WORLD Fix",
        "rank 2 reached MPI_Finalize with: leaked request: a receive from rank 3, tag 6, 4 bytes",
        "rank 3 reached MPI_Finalize with: leaked persistent request",
    ];
    for transport in TRANSPORTS {
        says(strict("deadlock/strict").args(["leftovers"]).set("transports", transport).passes(), &phrases);
    }
}

#[test]
fn strict_accepts_correct_programs() {
    strict("collective/agreement").args(["small", "between_groups"]).passes().is_quiet();
    strict("collective/requests").passes().is_quiet();
    strict("window/passive").set("transports", "tcp").passes().is_quiet();
}

#[test]
fn status_shows_what_each_rank_does() {
    let mut job = Job::new("deadlock/watched").ranks(4).start();
    let stopped = job.wait_for_line("pid ").parse().unwrap();
    job.signal(stopped, Signal::STOP);
    let status = |flags: &[&str]| {
        let mut command = Command::new(prefix().join("bin/ferry"));
        let output =
            command.args(["status", &stopped.to_string()]).args(flags).env("FERRY_SSH", "false").output();
        squeeze(&String::from_utf8_lossy(&output.unwrap().stdout))
    };
    let expected = [
        "watched, a job of 4: rank 0 MPI_Recv at watched.c:",
        "from rank 1, tag 17, 4 bytes, on MPI_COMM_WORLD rank 2 MPI_Iprobe at watched.c:",
        ", polling rank 1 outside MPI, in hold_on at watched.c:",
        "rank 3 no answer",
        &format!("{stopped} rank 0: main at watched.c:"),
    ];
    let deadline = Instant::now() + patience(30);
    loop {
        let shown = status(&["--stacks"]);
        if expected.iter().all(|phrase| shown.contains(phrase)) {
            assert_eq!(shown.matches("a job of").count(), 1, "{shown}");
            break;
        }
        assert!(Instant::now() < deadline, "{shown}");
    }
    assert_eq!(status(&["--attach", "3"]), format!("gdb -p {stopped} # rank 3"));
    let json = status(&["--json"]);
    assert!(json.contains(&format!(r#""pid": {stopped}, "state": "no_answer""#)), "{json}");
    assert!(
        json.contains(r#""state": "waiting", "calls": [ { "name": "MPI_Recv", "site": "watched.c:"#),
        "{json}"
    );
    job.signal(stopped, Signal::CONT);
    fs::write(job.directory().join("go"), "").unwrap();
    job.wait().passed().is_quiet();
}

fn kind(name: &str) -> Job {
    Job::new("deadlock/kinds").ranks(4).args([name])
}

fn doubts(how: &str) -> Job {
    Job::new("deadlock/doubts").args([how]).set("hang_warning", 3)
}

fn exchange(bytes: usize, steps: usize) -> Job {
    Job::new("deadlock/exchange").ranks(4).args([bytes, steps]).set("on_deadlock", "")
}

/// Each sender has a little more than the default budget to send.
fn early(how: &str) -> Job {
    Job::new("deadlock/early").args([how, "1100", "65536"])
}

fn strict(program: &str) -> Job {
    Job::new(program).ranks(4).set("strict", "on")
}

/// Standard error holds each of the phrases, however it is laid out.
#[track_caller]
fn says(outcome: Outcome, phrases: &[&str]) -> Outcome {
    for phrase in phrases {
        assert!(
            squeeze(&outcome.stderr).contains(phrase),
            "standard error should hold {phrase:?}: {outcome}"
        );
    }
    outcome
}

fn squeeze(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
