//! Standard input, output and error.

mod common;

use common::{run, start};
use nix::pty::Winsize;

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

#[test]
fn a_local_reader_has_the_launchers_own_input() {
    run("printf 'a\\nb\\n' | while read x; do mpiexec -n 2 echo $x; done").prints(&["a", "a", "b", "b"]);
    run("seq 3 >data; { mpiexec -n 1 sh -c 'test -f /dev/stdin && read x'; cat; } <data").prints(&["2", "3"]);
}

#[test]
fn several_ranks_may_read_and_one_that_stops_holds_up_nobody() {
    let script = "seq 500000 | mpiexec --stdin all -H localhost:2,me@a:2,me@b sh -c '[ $((FERRY_RANK % 2)) = 0 ] || wc -l'";
    run(script).prints(&["500000", "500000"]);
    run("echo x | mpiexec -n 4 -s 1-2 -l cat").prints(&["[1] x", "[2] x"]);
}

#[test]
fn a_rank_has_a_terminal_only_if_the_launcher_has_one() {
    run("mpiexec -n 1 sh -c 'test -t 1 || echo none'").prints(&["none"]);
    let terminal =
        nix::pty::openpty(&Winsize { ws_row: 40, ws_col: 151, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    let path = nix::unistd::ttyname(&terminal.slave).unwrap().display().to_string();
    let script = format!(
        r#"mpiexec -H me@a sh -c 'exec 3>&1; stty size <&3 >&2; touch told; until [ "$(stty size <&3)" = "40 99" ]; do sleep 0.05; done' 2>&1 >{path} &
        until [ -e told ]; do sleep 0.05; done; stty -F {path} cols 99; kill -WINCH $!; wait $!"#
    );
    run(&script).prints(&["40 151"]);
}

#[test]
fn output_goes_to_a_file_for_each_rank() {
    let both = "-n 2 sh -c 'echo o$FERRY_RANK; echo e$FERRY_RANK >&2'";
    run(&format!("mpiexec --output-directory d/e:nocopy {both}; grep -r . d")).prints(&[
        "d/e/1/rank.0/stderr:e0",
        "d/e/1/rank.0/stdout:o0",
        "d/e/1/rank.1/stderr:e1",
        "d/e/1/rank.1/stdout:o1",
    ]);
    run(&format!("mpiexec --output-filename a,b:NOCOPY {both}; cat a,b.1.0.err")).prints(&["e0"]);
    run(&format!("mpiexec --output merge,file=Log {both} | wc -l; cat Log.1.1.out"))
        .prints(&["4", "e1", "o1"]);
    run(&format!("echo old >all; mpiexec -outfile-pattern all -errfile-pattern all -prepend-pattern '%r%%' {both}; cat all"))
        .prints(&["0%e0", "0%o0", "1%e1", "1%o1"]);
    run("mpiexec -n 150 -outfile-pattern o%r sh -c 'echo a; probe >&2; echo b' 2>log; cat o* | sort | uniq -c | xargs")
        .prints(&["150 a 150 b"]);
    run("mpiexec -outfile-pattern /dev/null/x echo a").status(1).says(&["cannot write to /dev/null/x"]);
}

#[test]
fn streams_merge_in_order_and_lines_get_the_time() {
    run("mpiexec -n 1 --merge-stderr-to-stdout sh -c 'echo 1; echo 2 >&2; echo 3' | xargs")
        .prints(&["1 2 3"]);
    let script = "line=$(mpiexec -n 1 --timestamp-output -l echo x); echo ${line#* * }; echo $((($(date +%s) - $(date +%s -d \"${line%.*}\")) / 60))";
    run(script).prints(&["0", "[0] x"]);
}

#[test]
fn a_killed_ranks_finished_lines_arrive() {
    assert_eq!(run("mpiexec -n 1 probe print-and-die").status(137).stdout, "early\nlate\n");
}
