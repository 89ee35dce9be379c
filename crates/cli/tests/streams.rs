//! Standard input, output and error.

mod common;

use common::{run, start};

#[test]
fn input_reaches_one_rank_and_bytes_pass_unchanged() {
    for hosts in ["localhost:2", "me@a,me@b"] {
        run(&format!("head -c 10000000 /dev/urandom >data; mpiexec --host {hosts} cat <data | cmp - data"))
            .prints(&[]);
    }
    run("echo hello | mpiexec -n 3 --stdin 2 -l cat").prints(&["[2] hello"]);
    run("mpiexec -n 2 true </dev/zero; mpiexec -n 1 cat <&-").prints(&[]);
}

#[test]
fn long_lines_from_many_ranks_stay_whole() {
    let script = r#"mpiexec -n 4 sh -c 'line=$(printf %020000d 0 | tr 0 $FERRY_RANK)
        for n in $(seq 20); do echo $line; echo $line >&2; done' 2>&1"#;
    let outcome = run(script).status(0);
    assert_eq!(outcome.stdout.lines().count(), 160);
    assert!(outcome.stdout.lines().all(|line| line == line[..1].repeat(20_000)));
}

#[test]
fn a_prompt_appears_before_its_answer() {
    let mut job = start(r#"mpiexec -n 1 sh -c 'printf "name? "; read name; echo hello $name'"#);
    job.wait_for("name? ", 1);
    job.type_line("you");
    job.wait().prints(&["name? hello you"]);
}

#[test]
fn lines_are_tagged_and_unfinished_ones_stay_apart() {
    run("mpiexec -n 2 --tag-output printf x").prints(&["[1,0]<stdout>: x", "[1,1]<stdout>: x"]);
}

#[test]
fn a_slow_reader_loses_nothing() {
    let script = "FERRY_HOST_TIMEOUT=2 mpiexec --host me@a,localhost seq 400000 | (sleep 3; wc -l)";
    run(script).prints(&["800000"]);
    run("mpiexec -n 1 bash -c 'exec > >(sleep 0.1; cat); echo late'").prints(&["late"]);
}

#[test]
fn output_that_cannot_be_written_ends_the_job() {
    assert_eq!(run("mpiexec -n 2 yes | head -1").status(141).stdout, "y\n");
    run("mpiexec -n 2 echo hello >/dev/full").status(1).says(&["standard output", "No space"]);
}
