//! Collectives from C. Each algorithm is also checked, far more often, by the simulator in `ferry-collective`.

use ferry_collective::Family;
use ferry_suite::Job;

/// Values of `FERRY_ALGORITHMS` that between them force every algorithm of every collective.
fn every_algorithm() -> Vec<String> {
    let most = Family::ALL.map(|family| family.algorithms().len()).into_iter().max().unwrap();
    let force = |family: Family, turn: usize| {
        let algorithms = family.algorithms();
        format!("{}={}", family.name(), algorithms[turn % algorithms.len()].name())
    };
    (0..most).map(|turn| Family::ALL.map(|family| force(family, turn)).join(",")).collect()
}

fn agreement(ranks: u32) -> Job {
    let cases: &[&str] = if ranks <= 5 { &["small", "large"] } else { &["small"] };
    Job::new("collective/agreement").ranks(ranks).args(cases)
}

#[test]
fn the_table_at_every_rank_count() {
    for ranks in [1, 2, 3, 5, 8, 13, 32] {
        agreement(ranks).passes();
    }
}

#[test]
fn every_algorithm_at_every_rank_count() {
    for algorithms in every_algorithm() {
        for ranks in [1, 2, 3, 5, 8, 13, 32] {
            agreement(ranks).set("algorithms", &algorithms).passes();
        }
    }
}

#[test]
fn every_algorithm_with_zero_limits() {
    for algorithms in every_algorithm() {
        for ranks in [2, 5] {
            agreement(ranks)
                .set("algorithms", &algorithms)
                .set("segment_limit", 0)
                .set("unexpected_budget", 0)
                .passes();
        }
    }
}

#[test]
fn every_algorithm_on_tcp() {
    for (algorithms, ranks) in every_algorithm().iter().zip([2, 3, 5, 8, 13, 5, 3, 2]) {
        agreement(ranks).set("algorithms", algorithms).set("transports", "tcp").passes();
    }
}

#[test]
fn between_two_groups() {
    for ranks in [2, 5] {
        Job::new("collective/agreement").ranks(ranks).args(["between_groups"]).passes();
    }
}

#[test]
fn an_unknown_algorithm_stops_the_job() {
    agreement(2).set("algorithms", "bcast=ring").fails().complains(&[
        "FERRY_ALGORITHMS",
        "`ring`",
        "binomial",
    ]);
}

#[test]
fn sums_repeat_to_the_bit_whatever_the_algorithm_and_transport() {
    let job = Job::new("collective/reproducible").ranks(7);
    let first = job.passes().stdout;
    for algorithms in ["allreduce=doubling,reduce=pairwise", "allreduce=halving,reduce=shared"] {
        assert_eq!(job.clone().set("algorithms", algorithms).passes().stdout, first, "{algorithms}");
    }
    assert_eq!(job.set("transports", "tcp").passes().stdout, first);
}

#[test]
fn unusual_operands() {
    for ranks in [2, 5] {
        Job::new("collective/operands").ranks(ranks).passes();
    }
}

#[test]
fn a_ranks_own_block_counts_as_in_place() {
    let job = || Job::new("collective/aliased").ranks(3);
    job().args(["works_as_in_place", "columns"]).passes();
    job().args(["is_refused"]).set("strict", "on").passes();
}

#[test]
fn bad_input() {
    Job::new("collective/errors").ranks(3).passes();
}

#[test]
fn scratch_that_memory_cannot_hold_is_an_error() {
    Job::new("collective/huge").ranks(3).passes();
}

#[test]
fn a_long_broadcast_between_two_ranks() {
    let job = || Job::new("collective/long_broadcast").ranks(2);
    job().passes();
    job().without_cross_memory("WRITES").passes();
}

#[test]
fn sizes_that_differ_widely_end_the_job_with_a_reason() {
    for call in ["bcast", "reduce", "allreduce", "allgather", "alltoall"] {
        // The barriers give the communicator its shared area.
        for barriers in ["0", "10"] {
            let outcome = Job::new("collective/mismatch").ranks(3).args([call, barriers]).fails();
            assert!(
                ["counts and datatypes", "deadlock"].iter().any(|why| outcome.stderr.contains(why)),
                "{outcome}"
            );
        }
    }
}

#[test]
fn requests() {
    for ranks in [2, 5] {
        Job::new("collective/requests").ranks(ranks).passes();
    }
}

#[test]
fn among_neighbours() {
    let job = |ranks| Job::new("collective/neighbours").ranks(ranks);
    job(2).args(["cartesian"]).passes();
    job(3).passes();
    job(6).passes();
}
