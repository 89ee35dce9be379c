use ferry::op::Sum;

#[test]
fn the_report_has_each_call_once_at_its_line() {
    let first = line!() + 4;
    if crate::is_a_copy() {
        let calls = |world: ferry::Comm| {
            let (own, other) = (world.rank(), 1 - world.rank());
            world.all_reduce(&[1.0, 2.0][..], Sum)?;
            world.all_gather_vecs(&vec![0u8; own + 1])?;
            let sending = world.to(other).synchronous().start_send(vec![0u32; 3])?;
            world.from(other).receive_vec::<u32>()?;
            sending.wait()?;
            world.set_profiling(false);
            Ok(world.barrier()?)
        };
        return ferry::run_on(2, calls).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("report.json");
    let mut copy = crate::copy(&[], "report::the_report_has_each_call_once_at_its_line");
    crate::assert_runs(copy.env("FERRY_REPORT", &file));
    let report: serde_json::Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let describe = |row: &serde_json::Value| {
        format!("{} {} {} {}", row["site"], row["name"], row["count"], row["bytes"])
    };
    let mut rows: Vec<_> = report["calls"].as_array().unwrap().iter().map(describe).collect();
    let calls = [("Allreduce", 32), ("Allgatherv", 3), ("Issend", 24), ("Recv", 24), ("Wait", 0)];
    let mut wanted: Vec<_> = (first..)
        .zip(calls)
        .map(|(line, (name, bytes))| format!(r#""report.rs:{line}" "MPI_{name}" 2 {bytes}"#))
        .collect();
    rows.sort();
    wanted.sort();
    assert_eq!(rows, wanted);
}
