//! Start-up and shut-down, and the ways in which a rank gets started.

use ferry_suite::Job;

fn ring(ranks: u32) -> Job {
    Job::new("startup/ring").ranks(ranks).args([ranks])
}

#[test]
fn jobs_of_any_size_start_with_no_flags_and_no_warning() {
    for ranks in [1, 2, 3, 7] {
        ring(ranks).passes().is_quiet();
    }
}
