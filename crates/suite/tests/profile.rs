//! The report's calls and waits, and `--trace`, tell the truth about real jobs.

use std::fs;
use std::path::Path;

use ferry_suite::{Job, Outcome, Running, root};
use rustix::process::Signal;
use serde_json::{Value, json};

#[test]
fn every_call_is_counted_at_its_line() {
    let report = report_of(calls("counts").ranks(3));
    for (name, mark, count, bytes) in [
        ("MPI_Allreduce", "SUM", 2000, 24),
        ("MPI_Reduce", "REDUCE", 1, 8),
        ("MPI_Reduce_scatter", "SCATTER", 1, 24),
        ("MPI_Bcast", "FIRST", 1, 4),
        ("MPI_Bcast", "SECOND", 1, 8),
        ("MPI_Comm_rank", "OFTEN", 300_000, 0),
    ] {
        let row = row(&report, mark);
        assert_eq!([&row["count"], &row["bytes"], &row["ranks"]], [3 * count, 3 * count * bytes, 3], "{row}");
        let times =
            [&row["least"]["seconds"], &row["mean_seconds"], &row["most"]["seconds"], &row["seconds"]];
        assert!(row["name"] == name && times.map(number).is_sorted() && number(times[0]) > 0.0, "{row}");
    }
    assert_eq!((&report["complete"], report["balance"].as_array().unwrap().len()), (&json!(true), 3));
}

#[test]
fn frequent_calls_are_sampled_and_the_table_says_so() {
    let outcome = calls("counts").without_launcher().set("report", "on").passes();
    outcome.complains(&["300,000", "~ marks a sampled time", &site("OFTEN")]);
}

#[test]
fn the_first_screen_names_the_slow_rank_and_the_call_that_waits() {
    for (case, call, mark) in [("slow_rank", "MPI_Barrier", "STEP"), ("slow_rank_polled", "MPI_Test", "POLL")]
    {
        let outcome = calls(case).ranks(5).flags(["--report"]).passes();
        let verdict = format!("  The others waited for rank 2, most of all in {call} at {}.", site(mark));
        assert_eq!(outcome.stderr.lines().nth(2), Some(&*verdict), "{outcome}");
    }
}

#[test]
fn waiting_for_a_late_rank_is_told_from_moving_data() {
    for transport in ["shm", "tcp"] {
        let report = report_of(calls("late_then_long").set("transports", transport));
        let share =
            |mark| number(&row(&report, mark)["waiting_seconds"]) / number(&row(&report, mark)["seconds"]);
        assert!(share("LATE") > 0.5 && share("LONG") < 0.1, "{report:#}");
    }
}

#[test]
fn a_job_that_ends_badly_has_its_report_and_trace() {
    let start =
        |end, flags: &[&str]| calls("bad_end").ranks(3).env("END", end).flags(FILES).flags(flags).start();
    let mut jobs = [
        (start("abort", &[]), 3),
        (start("kill", &[]), 137),
        (start("sleep", &["--timeout", "4"]), 124),
        (start("sleep", &[]), 143),
    ];
    let last = &mut jobs[3].0;
    last.wait_for_line("ending");
    last.signal(last.pid(), Signal::TERM);
    for (job, status) in &mut jobs {
        job.wait().has_status(*status);
        let (report, trace) = (read(job, "report.json"), read(job, "trace.json"));
        // A rank that is killed has only what it last handed in.
        let sums = row(&report, "SUM")["count"].as_u64().unwrap();
        assert!(sums == 300 || *status == 137 && sums >= 200, "{status}: {report:#}");
        let stuck = row(&report, "STUCK");
        assert!(stuck["count"] == 2 && number(&stuck["waiting_seconds"]) > 0.1, "{status}: {stuck}");
        assert_eq!((&report["complete"], slices(&trace, "MPI_Recv").count()), (&json!(false), 2));
    }
}

#[test]
fn the_survivors_of_rank_0_have_their_report() {
    let mut job = calls("survivors").ranks(3).set("fault_tolerance", "on").flags(FILES).start();
    job.wait().has_status(0);
    let report = read(&job, "report.json");
    let finished: Vec<_> = report["balance"].as_array().unwrap().iter().map(|it| &it["finished"]).collect();
    assert!(finished == [false, true, true] && row(&report, "LOST")["count"] == 2, "{report:#}");
}

#[test]
fn pcontrol_leaves_out_a_part() {
    let (report, trace, _) = run(calls("paused"));
    assert_eq!([&row(&report, "SUM")["count"], &row(&report, "PASS")["count"]], [14, 3]);
    assert_eq!([&report["traffic"][0]["messages"], &report["traffic"][0]["bytes"]], [3, 24]);
    assert!(report["rails"].as_array().unwrap().iter().all(|rail| number(&rail["bytes"]) < 1000.0));
    // The last receive belongs with the last send, and not with the one that rank 1 missed.
    let (flows, sends) = (flows(&trace), slices(&trace, "MPI_Send").collect::<Vec<_>>());
    assert!(flows.len() == 2 && holds(sends[0], flows[0].0) && holds(sends[2], flows[1].0), "{trace}");
    assert_eq!(trace["otherData"]["messages_left_out"], 1);
}

#[test]
fn the_trace_has_each_call_and_a_flow_for_each_message() {
    for transport in ["shm", "tcp"] {
        let job = calls("messages").set("transports", transport).set("eager_limit", "4k");
        let (_, trace, outcome) = run(job.set("segment_limit", "128k"));
        let (flows, sent) = (flows(&trace), slices(&trace, "MPI_Send").collect::<Vec<_>>());
        let describe = |(start, _): &(&Value, &Value)| {
            format!("{} {} {}", start["args"]["bytes"], start["args"]["tag"], start["args"]["protocol"])
        };
        let wanted = r#"8 8 "eager", 20001 1 "segmented", 1048576 576 "rendezvous", 0 3 "rendezvous", 0 4 "eager", 0 5 "eager""#;
        assert_eq!(flows.iter().map(describe).collect::<Vec<_>>().join(", "), wanted);
        for (start, end) in flows {
            assert!(start["pid"] == 0 && end["pid"] == 1 && number(&start["ts"]) <= number(&end["ts"]));
            let is_held = |point| events(&trace, "X").any(|slice| holds(slice, point));
            assert!(is_held(start) && is_held(end), "{start} {end}");
        }
        assert_eq!(
            (sent.len(), &sent[0]["args"]["site"], &sent[4]["tid"]),
            (5, &json!(site("PASS")), &json!(1))
        );
        assert!(trace["otherData"]["note"].is_null(), "{outcome}");
    }
}

#[test]
fn a_full_trace_says_what_it_left_out() {
    let (report, trace, outcome) = run(calls("many_messages").set("trace_limit", 200));
    let (kept, about) = (events(&trace, "X").filter(|it| it["cat"] == "mpi").count(), &trace["otherData"]);
    let made: f64 = report["calls"].as_array().unwrap().iter().map(|row| number(&row["count"])).sum();
    assert!((90..=110).contains(&kept) && number(&about["calls_left_out"]) == made - kept as f64, "{about}");
    assert_eq!(about["messages_left_out"], 1000 - flows(&trace).len());
    outcome.complains(&["It was full", "FERRY_TRACE_LIMIT"]);
}

#[test]
fn a_bad_file_for_the_trace_is_refused_before_the_run() {
    let refused = |job: Job, phrases| assert_eq!(job.fails().complains(phrases).stdout, "");
    refused(calls("counts").flags(["--trace"]), &["does not end in .json"]);
    refused(calls("counts").set("trace", "nowhere/t.json"), &["FERRY_TRACE", "cannot be written"]);
    refused(calls("counts").flags(["--trace", "a.json", "--report", "a.json"]), &["name two files"]);
}

#[test]
fn explain_foretells_a_collectives_algorithm() {
    for (ranks, bytes) in [("6", "64"), ("6", "100000"), ("2", "1000000")] {
        let mut explain = std::process::Command::new(ferry_suite::prefix().join("bin/ferry"));
        explain.args(["explain", "MPI_Allreduce", bytes, "-n", ranks]).env("FERRY_TRANSPORTS", "tcp");
        let text = String::from_utf8(explain.output().unwrap().stdout).unwrap();
        let job = calls("one_sum").ranks(ranks.parse().unwrap()).set("transports", "tcp").env("BYTES", bytes);
        let sizes = |job| report_of(job)["matrix"].clone();
        let by = |algorithm: &str| sizes(job.clone().set("algorithms", format!("allreduce={algorithm}")));
        let (foretold, usual) = (text.lines().nth(2).unwrap(), sizes(job.clone()));
        assert_eq!(by(foretold), usual, "{text}");
        assert_ne!(by(if foretold == "doubling" { "linear" } else { "doubling" }), usual, "{text}");
    }
}

const FILES: [&str; 4] = ["--report", "report.json", "--trace", "trace.json"];

fn calls(case: &str) -> Job {
    Job::new("report/calls").args([case])
}

/// The report and the trace.
fn run(job: Job) -> (Value, Value, Outcome) {
    let mut running = job.flags(FILES).start();
    let outcome = running.wait().passed();
    (read(&running, "report.json"), read(&running, "trace.json"), outcome)
}

fn report_of(job: Job) -> Value {
    let mut running = job.flags(&FILES[..2]).start();
    running.wait().passed();
    read(&running, "report.json")
}

fn read(job: &Running, file: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(job.directory().join(file)).unwrap()).unwrap()
}

fn site(mark: &str) -> String {
    let source = fs::read_to_string(root().join("tests/c/report/calls.c")).unwrap();
    format!(
        "calls.c:{}",
        1 + source.lines().position(|line| line.contains(&format!("/* {mark} */"))).unwrap()
    )
}

#[track_caller]
fn row<'a>(report: &'a Value, mark: &str) -> &'a Value {
    let (site, rows) = (site(mark), report["calls"].as_array().unwrap());
    rows.iter().find(|row| row["site"] == site).unwrap_or_else(|| panic!("no row has {site}: {report:#}"))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn events<'a>(trace: &'a Value, phase: &str) -> impl Iterator<Item = &'a Value> {
    trace["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == phase)
}

fn slices<'a>(trace: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> {
    events(trace, "X").filter(move |event| event["name"] == name)
}

/// Each message's two ends.
fn flows(trace: &Value) -> Vec<(&Value, &Value)> {
    assert_eq!(events(trace, "s").count(), events(trace, "f").count());
    events(trace, "s")
        .map(|start| (start, events(trace, "f").find(|end| end["id"] == start["id"]).unwrap()))
        .collect()
}

fn holds(slice: &Value, point: &Value) -> bool {
    (slice["pid"] == point["pid"] && slice["tid"] == point["tid"])
        && (0.0..=number(&slice["dur"])).contains(&(number(&point["ts"]) - number(&slice["ts"])))
}
