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

/// Each rank is a host of its own: see `hosts.h` and `client.h` in `tests/c/file`.
fn on_stand_in(program: &str, mount_type: &str) -> Job {
    Job::new(program).ranks(3).env("SUITE_FILE_SYSTEM", mount_type).set("transports", "tcp")
}

#[test]
fn on_clients_that_cache() {
    for mount_type in ["nfs", "fuse", "beegfs"] {
        for program in PROGRAMS.into_iter().chain(["file/caches"]) {
            on_stand_in(program, mount_type).passes().is_quiet();
        }
    }
}

/// `cifs` is a known type whose client refuses `O_DIRECT`.
#[test]
fn ranks_take_turns_where_nothing_else_is_safe() {
    let warning = ["warning", "not known to be coherent", "FERRY_FILE_COHERENCE=trust"];
    for program in PROGRAMS.into_iter().chain(["file/caches"]) {
        let outcome = on_stand_in(program, "newfs").passes().complains(&warning);
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    }
    on_stand_in("file/caches", "cifs").passes().complains(&warning);
}

#[test]
fn a_file_system_with_no_record_locks_is_warned_of() {
    let job = on_stand_in("file/caches", "lockless").args(["neighbours_in_one_page_survive"]);
    job.passes().complains(&["warning", "refuses fcntl locks", "MPI_MODE_UNIQUE_OPEN"]);
}

#[test]
fn the_user_may_choose_how_caches_are_kept() {
    on_stand_in("file/caches", "newfs").set("file_coherence", "lock").passes().is_quiet();
    let trusted = on_stand_in("file/caches", "newfs").set("file_coherence", "trust");
    trusted.args(["sync_barrier_sync"]).run().complains(&["FAILED", "follow_rank_0"]);
}

#[test]
fn striping_on_lustre() {
    let cases = [
        "hints_stripe_a_new_file",
        "a_refused_striping_leaves_the_default",
        "an_old_file_keeps_its_striping",
        "each_aggregator_keeps_to_its_servers",
        "a_progressive_layout_counts_by_its_last_data",
    ];
    on_stand_in("file/stripes", "lustre").ranks(4).args(cases).passes().is_quiet();
}

#[test]
fn blocks_on_gpfs() {
    on_stand_in("file/stripes", "gpfs")
        .ranks(4)
        .args(["aggregators_keep_to_whole_blocks"])
        .passes()
        .is_quiet();
}

#[test]
fn error_classes_and_handlers() {
    Job::new("file/errors").ranks(3).as_ordinary_user().passes().is_quiet();
}

#[test]
fn system_calls_and_their_failures() {
    Job::new("file/system").ranks(3).passes().is_quiet();
}
