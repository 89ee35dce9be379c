//! Open MPI's and Hydra's flags, seen from the ranks.

mod common;

use common::run;

#[test]
fn a_config_file_has_a_program_on_each_line_however_it_was_saved() {
    let script = r#"printf '\xef\xbb\xbf# two programs\r\n-genv A a\r\n\r\n-n 1 -x B=b \\\r\n\tsh -c "echo \\$A\\$B"  # first\r\n' >conf
        printf -- '-n 1 echo x : y :\n-n 1 printenv A : -n 1 sh -c "echo [\\$B]"' >>conf; mpiexec -l -configfile conf"#;
    run(script).prints(&["[0] ab", "[1] x : y", "[2] a", "[3] []"]);
    run("printf '\n-n x y' >conf; mpiexec --app conf").status(1).says(&["conf: line 2: -n"]);
    run("echo '-n 2' >conf; mpiexec --app conf").status(1).says(&["conf", "program is missing"]);
}

#[test]
fn a_rank_file_gives_hosts_and_cpus() {
    let script = r#"printf 'rank 0=me@b slot=0\nrank 2=+n0 slot=0\nrank 1=localhost slot=0:0\n' >ranks
        mpiexec --host me@a -rf ranks --use-hwthread-cpus sh -c 'echo $FERRY_RANK ${LOGIN:-here} $(nproc)'"#;
    run(script).prints(&["0 me@b 1", "1 here 1", "2 me@a 1"]);
    run("echo rank 0=localhost >R; mpiexec --map-by rankfile:file=R -n 2 true")
        .status(1)
        .says(&["places 1 ranks"]);
}

#[test]
fn a_binding_that_cannot_be_met_starts_nothing() {
    for flags in [
        "--bind-to core -n $(($(nproc) + 1))",
        "--map-by slot:pe=9999",
        "--cpu-set 9999",
        "-bind-to user:9999",
    ] {
        assert_eq!(run(&format!("mpiexec {flags} echo ran")).status(1).says(&["cannot bind"]).stdout, "");
    }
    run("mpiexec --oversubscribe --bind-to hwthread -n $(($(nproc) + 1)) nproc | uniq").prints(&["1"]);
    run("mpiexec --nooversubscribe --host localhost:2 -n 3 true").status(1).says(&["2 free slots"]);
}

#[test]
fn flags_choose_hosts_paths_and_variables() {
    run("mpiexec -nolocal --host localhost,me@a printenv LOGIN").prints(&["me@a"]);
    run("mkdir p; cp -L bin/probe p/other; mpiexec -path absent:p -n 2 other").one_job_of(2);
    run("mpiexec -usize 7 -n 1 printenv OMPI_UNIVERSE_SIZE").prints(&["7"]);
    let show = "sh -c 'echo $A1$A2$B$C'";
    run(&format!("A1=1 A2=2 B=b C=c mpiexec -H me@a -genvnone -genvlist C -x 'A*' {show}")).prints(&["12c"]);
    run(&format!("A1=1 A2=2 B=b mpiexec -n 1 --unset-env 'A*' {show}")).prints(&["b"]);
    run("mpiexec --display-map -rr -H me@a:2,me@b true").status(0).says(&["me@a has ranks 0,2"]);
    run("mpiexec -launcher-exec absent -H me@a true").status(1).says(&["cannot run absent"]);
}
