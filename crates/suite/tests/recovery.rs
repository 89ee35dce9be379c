//! Jobs that outlive their ranks. `labs/kills` runs many more seeds.

use ferry_suite::Job;

fn case(name: &str) -> Job {
    Job::new("recovery/deaths").ranks(4).flags(["--with-ft", "ulfm"]).args([name])
}

#[test]
fn survivors_get_errors_and_go_on() {
    for name in ["acknowledgement", "last_words", "held_lock", "late"] {
        let outcome = case(name).passes();
        assert_eq!(outcome.stderr.matches("killed by signal 9").count(), 1, "{outcome}");
    }
}

#[test]
fn a_revocation_passes_through_ranks_that_have_freed_the_communicator() {
    case("revocation").passes().is_quiet();
    Job::new("recovery/deaths").ranks(4).args(["revocation"]).passes().is_quiet();
}

#[test]
fn replacements_are_spawned_and_merged_and_may_die_too() {
    case("replacement").passes().complains(&["rank 0 on", "in spawned job 1"]);
}

#[test]
fn survivors_that_deadlock_are_reported_without_rank_0() {
    case("deadlock").fails().complains(&["found a deadlock", "ranks 1-3  MPI_Recv at deaths.c:"]);
}

#[test]
fn survivors_have_a_report() {
    case("acknowledgement").flags(["--report"]).passes().complains(&["report on", "MPIX_Comm_agree"]);
}

#[test]
fn a_death_fails_a_job_that_has_no_survivor_or_did_not_ask_to_go_on() {
    case("everyone").fails().has_status(137);
    let plain = Job::new("recovery/deaths").ranks(4).args(["held_lock"]);
    plain.fails().has_status(137);
    plain.clone().flags(["--with-ft", "no"]).set("fault_tolerance", "on").fails().has_status(137);
    plain.clone().flags(["-disable-auto-cleanup"]).passes();
    plain.set("fault_tolerance", "on").passes();
}

#[test]
fn ranks_may_die_at_random_instants() {
    for seed in 0..12 {
        let job = Job::new("recovery/chaos").ranks(2 + seed % 5).flags(["--with-ft", "ulfm"]);
        job.args([seed]).passes().complains(&["killed by signal 9"]);
    }
}
