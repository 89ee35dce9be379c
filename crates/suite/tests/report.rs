//! `--report`, `ferry info`, `ferry explain` and MPI_T tell the truth about real jobs.

use std::fs;
use std::process::{Command, Output};

use ferry_suite::{Job, prefix, transport};
use serde_json::{Value, json};

/// The sum of `SIZES` in `known.c`, and their number.
const RING_BYTES: u64 = 8 + 1000 + 20_000 + 100_000 + (1 << 20);
const RING_MESSAGES: u64 = 6;

#[test]
fn the_counts_are_what_the_program_sent() {
    for (carrier, segment_limit) in [(&*transport(), "128k"), (&*transport(), "0"), ("tcp", "128k")] {
        let job = known(&["ring", "library"]).set("transports", carrier).set("segment_limit", segment_limit);
        let report = report_of(job.ranks(5));
        let own = |transport: &str, field| {
            sum(&report["traffic"], &[("purpose", "point_to_point"), ("transport", transport)], field)
        };
        assert_eq!((own(carrier, "messages"), own(carrier, "bytes")), (15 * RING_MESSAGES, 15 * RING_BYTES));
        assert_eq!((own("self", "messages"), own("self", "bytes")), (5, 200));
        assert!(sum(&report["traffic"], &[("purpose", "collective")], "messages") > 0);
        if carrier == "tcp" {
            assert!(sum(&report["traffic"], &[("purpose", "one_sided")], "messages") >= 5);
            assert_eq!(
                sum(&report["rails"], &[("rail", "lo")], "bytes"),
                sum(&report["traffic"], &[("transport", "tcp")], "bytes")
            );
            assert_eq!(report["rdma"], false);
        }
        let total = |list: &str, field| sum(&report[list], &[], field);
        assert_eq!([total("rails", "bytes"), total("matrix", "bytes")], [total("traffic", "bytes"); 2]);
        assert_eq!(
            [total("sizes", "messages"), total("matrix", "messages")],
            [total("traffic", "messages"); 2]
        );
    }
}

#[test]
fn one_message_fills_one_row_of_each_list() {
    let job = known(&["single"]).env("BYTES", 1 << 20).set("transports", "shm").set("rendezvous", "copy");
    let report = report_of(job);
    let keys: Vec<_> = report.as_object().unwrap().keys().map(String::as_str).collect();
    let documented = "advice balance calls command complete hosts late matrix rails ranks ranks_per_cell rdma sampled schema seconds sizes traffic unexpected waiting";
    assert_eq!((keys.join(" ").as_str(), &report["schema"]), (documented, &json!(1)));
    let traffic = json!({"purpose": "point_to_point", "transport": "shm", "protocol": "rendezvous", "messages": 1, "bytes": 1 << 20});
    assert_eq!(report["traffic"][0], traffic);
    let size =
        json!({"protocol": "rendezvous", "min_bytes": 1 << 20, "max_bytes": (2 << 20) - 1, "messages": 1});
    assert_eq!(report["sizes"].as_array().unwrap().last(), Some(&size));
    assert_eq!(
        report["rails"],
        json!([{"transport": "shm", "rail": "memory", "method": "copy", "bytes": 1 << 20}])
    );
    let largest =
        report["matrix"].as_array().unwrap().iter().max_by_key(|pair| pair["bytes"].as_u64()).unwrap();
    assert_eq!([&largest["from"], &largest["to"], &largest["bytes"]], [0, 1, 1 << 20]);
}

#[test]
fn sends_that_leave_during_finalize_are_counted() {
    let report = report_of(known(&["late"]));
    assert_eq!(sum(&report["traffic"], &[("purpose", "point_to_point")], "bytes"), 2000 * 4096);
}

#[test]
fn unexpected_memory_and_stalls_show() {
    let roomy = report_of(known(&["flood"]));
    assert!(roomy["unexpected"]["peak_bytes"].as_u64() >= Some(100 * 4096));
    assert_eq!([&roomy["unexpected"]["peak_rank"], &roomy["unexpected"]["budget_stalls"]], [1, 0]);

    let tight = report_of(known(&["flood"]).set("unexpected_budget", "64k"));
    assert!(tight["unexpected"]["peak_bytes"].as_u64() <= Some(64 << 10));
    assert!(tight["unexpected"]["budget_stalls"].as_u64() >= Some(80));
    assert!(tight["advice"][0].as_str().unwrap().contains("FERRY_UNEXPECTED_BUDGET"));
}

#[test]
fn waiting_is_timed() {
    let report = report_of(known(&["idle"]));
    let [waited, ran] =
        [&report["waiting"]["most"]["seconds"], &report["seconds"]].map(|it| it.as_f64().unwrap());
    assert!(0.1 < waited && waited <= ran, "{report:#}");
}

#[test]
fn the_table_comes_by_flag_or_by_setting_and_only_then() {
    let phrases = ["report on 2 ranks on 1 host", "point-to-point", "rendezvous", "RDMA"];
    known(&["ring"]).flags(["--report"]).passes().complains(&phrases);
    known(&["ring"]).without_launcher().set("report", "on").passes().complains(&["1 rank on 1 host", "self"]);
    known(&["ring"]).passes().is_quiet();
}

#[test]
fn rank_0_decides_for_all() {
    let only_on = |rank| {
        let script = format!("[ $FERRY_RANK = {rank} ] && export FERRY_REPORT=on; exec \"$@\"");
        known(&["ring"]).ranks(3).through(["sh", "-c", &script, "sh"]).passes()
    };
    only_on(0).complains(&["report on 3 ranks"]);
    only_on(2).is_quiet();
}

#[test]
fn a_spawned_job_has_a_file_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("report.json");
    Job::new("dynamic/spawn").args(["plain"]).set("report", file.display()).passes();
    let report: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    assert_eq!(report["command"][1], "plain");
    assert!(sum(&report["traffic"], &[("transport", "tcp")], "messages") > 0);
    assert!(fs::read_dir(folder.path()).unwrap().count() > 1);
}

#[test]
fn sessions_alone_get_a_report() {
    let job = Job::new("report/session").flags(["--report"]);
    let outcome = job.passes().complains(&["report on 2 ranks", "MPI_Session_finalize", "session.c:"]);
    assert!(!outcome.stderr.contains("early"), "{outcome}");
}

#[test]
fn the_page_stands_alone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a report.HTML");
    known(&["ring"]).flags([format!("--report={}", file.display())]).passes();
    let page = fs::read_to_string(file).unwrap();
    assert!(page.contains("<title>rank 1 to rank 0: 2.23 MiB"), "{page}");
    assert!(["src=", "href=", "url("].iter().all(|load| !page.contains(load)));
}

#[test]
fn a_bad_file_is_refused_before_the_run() {
    let refused = |job: Job, phrases| assert_eq!(job.fails().complains(phrases).stdout, "");
    refused(known(&["ring"]).flags(["--report=out.txt"]), &["out.txt", ".json or .html"]);
    refused(known(&["ring"]).set("report", "out.txt"), &["FERRY_REPORT", ".json or .html"]);
    refused(
        known(&["ring"]).flags(["--report", "nowhere/out.json"]),
        &["nowhere/out.json", "cannot be written"],
    );
}

#[test]
fn explain_foretells_what_the_report_shows() {
    for carrier in ["shm", "tcp"] {
        let settings =
            [("FERRY_TRANSPORTS", carrier), ("FERRY_EAGER_LIMIT", "4k"), ("FERRY_SEGMENT_LIMIT", "32k")];
        for (size, protocol) in
            [(4096, "eager"), (4097, "segmented"), (32768, "segmented"), (32769, "rendezvous")]
        {
            let text = String::from_utf8(ferry(&["explain", &size.to_string()], &settings).stdout).unwrap();
            assert!(text.contains(&format!("{carrier}: {protocol}\n")), "{text}");
            assert_eq!(text.contains("waits for the receive"), protocol == "rendezvous", "{text}");
            let job = settings.iter().fold(known(&["single"]), |job, (name, value)| job.env(name, value));
            assert_eq!(report_of(job.env("BYTES", size))["traffic"][0]["protocol"], protocol);
        }
    }
}

#[test]
fn explain_knows_when_nothing_can_be_buffered() {
    for (name, value, why) in
        [("FERRY_STRICT", "on", "FERRY_STRICT"), ("FERRY_UNEXPECTED_BUDGET", "1k", "budget of 1 KiB")]
    {
        let text = String::from_utf8(ferry(&["explain", "2k"], &[(name, value)]).stdout).unwrap();
        assert!(text.contains("shm: rendezvous\n") && text.contains(why), "{text}");
        let report = report_of(known(&["single"]).env(name, value).env("BYTES", 2048));
        assert_eq!(report["traffic"][0]["protocol"], "rendezvous");
    }
}

#[test]
fn explain_takes_any_size_and_nothing_else() {
    for size in ["0", "64 KiB", "18446744073709551615"] {
        assert!(ferry(&["explain", size], &[("FERRY_MAX_TRANSFER", "0")]).status.success(), "{size}");
    }
    for size in ["", "-1", "1.5M", "99999999999T"] {
        let output = ferry(&["explain", size], &[]);
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("64k"),
            "{size}"
        );
    }
}

#[test]
fn info_gives_values_in_force_and_their_sources() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("settings.toml");
    fs::write(&file, "# mine\r\n[shm]\r\nsegment_limit = \"2k\"\r\n").unwrap();
    let settings = [
        ("FERRY_SETTINGS_FILE", file.to_str().unwrap()),
        ("FERRY_EAGER_LIMIT", "4k"),
        ("FERRY_TRANSPORTS", "shm"),
    ];
    let info: Value = serde_json::from_slice(&ferry(&["info", "--json"], &settings).stdout).unwrap();
    let setting = |variable: &str| {
        let entry =
            info["settings"].as_array().unwrap().iter().find(|it| it["variable"] == variable).unwrap();
        (entry["value"].as_u64().unwrap(), entry["source"].as_str().unwrap().to_owned())
    };
    assert_eq!(setting("FERRY_SHM_SEGMENT_LIMIT"), (2048, format!("{}:3", file.display())));
    assert_eq!(setting("FERRY_SHM_EAGER_LIMIT"), (2048, "FERRY_EAGER_LIMIT".into()));
    assert_eq!(setting("FERRY_TCP_EAGER_LIMIT"), (4096, "FERRY_EAGER_LIMIT".into()));
    assert_eq!(setting("FERRY_UNEXPECTED_BUDGET"), (64 << 20, "default".into()));
    assert_eq!([&info["transports"][0]["usable"], &info["transports"][1]["usable"]], [true, false]);
    assert!(info["transports"][1]["reason"].as_str().unwrap().contains("FERRY_TRANSPORTS"));
    assert!(
        String::from_utf8_lossy(&ferry(&["info"], &settings).stdout).contains("shm 2KiB (lowered from 4KiB)")
    );
}

#[test]
fn info_and_explain_see_that_cross_memory_is_forbidden() {
    let denied = |arguments: &[&str]| {
        let mut command = Command::new(ferry_suite::program("tools/deny_cross_memory"));
        command.arg("EPERM").arg(prefix().join("bin/ferry")).args(arguments).env("FERRY_TRANSPORTS", "shm");
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    };
    assert!(denied(&["info"]).contains("cross-memory is not used: process_vm_readv is refused"));
    let text = denied(&["explain", "1M"]);
    assert!(text.contains("the sender copies") && !text.contains("the receiver reads"), "{text}");
}

#[test]
fn tools_read_settings_and_counters() {
    let outcome = Job::new("report/tools").set("tcp_eager_limit", "2k").passes();
    assert!(outcome.stderr.lines().all(|line| line.contains("has no effect")), "{outcome}");
}

fn known(cases: &[&str]) -> Job {
    Job::new("report/known").args(cases)
}

fn report_of(job: Job) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("report.json");
    job.flags(["--report", file.to_str().unwrap()]).passes();
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

fn sum(rows: &Value, wanted: &[(&str, &str)], field: &str) -> u64 {
    let rows =
        rows.as_array().unwrap().iter().filter(|row| wanted.iter().all(|(key, value)| row[key] == *value));
    rows.map(|row| row[field].as_u64().unwrap()).sum()
}

fn ferry(arguments: &[&str], settings: &[(&str, &str)]) -> Output {
    let mut command = Command::new(prefix().join("bin/ferry"));
    let emulator = std::env::var_os("QEMU_LD_PREFIX").map(|folder| ("QEMU_LD_PREFIX", folder));
    command.args(arguments).env_clear().envs(emulator).envs(settings.iter().copied()).output().unwrap()
}
