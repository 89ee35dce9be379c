use std::fs;
use std::process::Command;

use ferry_suite::{Job, prefix};
use serde_json::Value;

use crate::lab::{Rails, share_rails};

#[test]
fn the_report_and_the_kernel_agree_on_each_rail() {
    let (rails, folder) = (Rails::take(), tempfile::tempdir().unwrap());
    let file = folder.path().join("report.json");
    let job = Job::new("rdma/traffic").args(["large", "reduce_and_gather"]).set("transports", "verbs");
    let carried = rails.carried(|| drop(job.set("report", file.display()).passes()));
    let report: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    assert_eq!(report["rdma"], true);
    // The sends, and the largest MPI_Reduce and MPI_Gatherv.
    for (purpose, least) in [("point_to_point", (6 << 20) - 3), ("collective", 320_000)] {
        let rows = report["traffic"].as_array().unwrap().iter();
        let rows = rows.filter(|row| row["purpose"] == purpose && row["transport"] == "verbs");
        assert!(rows.map(|row| row["bytes"].as_u64().unwrap()).sum::<u64>() >= least, "{report:#}");
    }
    for (name, by_kernel) in ["rxe0:1", "rxe1:1"].into_iter().zip(carried) {
        let rows = report["rails"].as_array().unwrap().iter().filter(|row| row["rail"] == name);
        let payload: u64 = rows.map(|row| row["bytes"].as_u64().unwrap()).sum();
        println!("{name}: {payload} bytes of payload, and {by_kernel} by the kernel");
        // The kernel also counts each packet's headers, and what it sends again.
        assert!(payload > 1 << 20 && (payload..payload * 3 / 2).contains(&by_kernel), "{report:#}");
    }
}

#[test]
fn info_names_the_ports_and_why_one_is_left_out() {
    let _rails = share_rails();
    let output =
        Command::new(prefix().join("bin/ferry")).arg("info").env("FERRY_VERBS_RAILS", "rxe1").output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    for phrase in ["verbs  usable, with RDMA", "rxe1:1: RoCE v2", "rxe0:1 is not used: FERRY_RAILS"] {
        assert!(text.contains(phrase), "{text}");
    }
}
