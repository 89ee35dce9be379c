//! `ferry tune`, from its first measurement to its file.

mod common;

use common::run;

/// With limits this high only one trial changes how a message travels, so the run is short.
#[test]
fn tuning_writes_a_file_that_loads() {
    let script = "set -e; FERRY_EAGER_LIMIT=16M FERRY_SEGMENT_LIMIT=16M ferry tune --seconds 1 | grep Tuned
        grep segment ferry-shm.toml; FERRY_SETTINGS_FILE=ferry-shm.toml mpiexec -n 1 true";
    run(script).prints(&["Tuned shm", r#"segment_limit = "16MiB""#]);
}
