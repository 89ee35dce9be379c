//! Ranks that die while an adapter holds their messages and one-sided operations.

use ferry_suite::Job;

use crate::lab::share_rails;

fn outlive(transport: &str, seeds: std::ops::Range<u32>) {
    let _rails = share_rails();
    for seed in seeds {
        let job =
            Job::new("recovery/chaos").ranks(3).flags(["--with-ft", "ulfm"]).set("transports", transport);
        let kind = ["messages", "windows", "collectives"][seed as usize / 2 % 3];
        job.set("segment_limit", "16KiB").args([&seed.to_string(), kind]).passes();
    }
}

#[test]
fn verbs_outlives_ranks() {
    outlive("verbs", 0..4);
}

#[test]
fn verbs_outlives_more_ranks() {
    outlive("verbs", 4..16);
}
