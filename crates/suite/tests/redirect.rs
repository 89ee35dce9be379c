//! Which library a rank gets when it asks for another MPI's. Stand-ins that say where they are from play both parts.

use std::process::Command;

use ferry_suite::{patience, prefix, root};

/// `ours` is a copy of the launcher with stand-ins. `program NAME FLAG...` makes `./NAME.exe`, whose RPATH leads to
/// `theirs/NAME`.
const STAGE: &str = r#"
    ours="$PWD/our tree"
    mkdir -p "$ours"/{bin,lib} theirs
    cp "$PREFIX/bin/ferry" "$ours/bin/mpiexec"
    cp "$PREFIX/lib/libferry_redirect.so" "$ours/lib"
    PATH=$ours/bin:$PATH
    library() {
        echo "const char origin[] = \"$1 $3\";" | cc -shared -fPIC -nostdlib -x c - -Wl,-soname,$3 -o "$2/$3"
    }
    asks() { cc -D_GNU_SOURCE "$ASKS" -Wl,--no-as-needed,--disable-new-dtags,-rpath,"$PWD/theirs" "$@" -ldl; }
    program() {
        library their theirs $1
        asks theirs/$1 "${@:2}" -o $1.exe
    }
    library our "$ours/lib" libmpi.so.12
"#;

#[test]
fn each_name_gets_its_own_abi_past_an_rpath() {
    let script = r#"
        library our "$ours/lib" libmpi_abi.so.1; library our "$ours/lib" libmpifort.so.12
        for name in libmpi.so.12 libmpich.so.12 libmpi.so.0 libmpi_abi.so.1 libmpichfort.so.12 libmpiP.so.1; do
            program $name; mpiexec -n 1 ./$name.exe
        done"#;
    let mpich = "our libmpi.so.12";
    prints(
        script,
        &[mpich, mpich, mpich, "our libmpi_abi.so.1", "our libmpifort.so.12", "their libmpiP.so.1"],
    );
}

#[test]
fn open_mpis_names_get_its_abi() {
    let script = r#"
        for name in libmpi{,_cxx,_mpifh}.so.40; do library our "$ours/lib" $name; done
        for name in libmpi{,_cxx,_usempif08,_usempi_ignore_tkr}.so.40; do program $name; mpiexec -n 1 ./$name.exe; done"#;
    let fortran = "our libmpi_mpifh.so.40";
    prints(script, &["our libmpi.so.40", "our libmpi_cxx.so.40", fortran, fortran]);
}

#[test]
fn open_mpis_internal_libraries_matter_only_to_a_program_that_calls_them() {
    let script = r#"
        library our "$ours/lib" libmpi.so.40
        for name in libopen-pal.so.80 libopen-rte.so.40 libmpi_java.so.40; do
            program $name; mpiexec -n 1 ./$name.exe; rm theirs/$name; mpiexec -n 1 ./$name.exe
        done
        echo 'int opal_init;' | cc -shared -fPIC -x c - -Wl,-soname,libopen-pal.so.40 -o theirs/libopen-pal.so.40
        echo 'extern int opal_init; int use(void) { return opal_init; }' >user.c
        program libmpi.so.40 user.c theirs/libopen-pal.so.40
        if mpiexec -n 1 ./libmpi.so.40.exe 2>errors; then exit 1; fi
        grep -o 'uses opal_init, which is internal' errors"#;
    prints(script, &[&["our libmpi.so.40"; 6][..], &["uses opal_init, which is internal"]].concat());
}

#[test]
fn scripts_later_loads_and_other_hosts_get_it_too() {
    let script = r#"
        program libmpi.so.12; asks -o late; ln -s libmpi.so.12 theirs/libmpi.so
        mpiexec -n 1 sh -c 'cd /; LD_LIBRARY_PATH=$0/theirs $0/libmpi.so.12.exe; true' $PWD
        for name in libmpi.so.12 $PWD/theirs/libmpi.so.12.6.2 libmpi.so $PWD/theirs/libmpi.so; do
            mpiexec -n 1 ./late $name
        done
        FERRY_SSH='sh -c "exec env -i sh -c \"\$*\""' mpiexec --host me@far ./libmpi.so.12.exe"#;
    prints(script, &["our libmpi.so.12"; 6]);
}

#[test]
fn a_shared_prefix_gives_only_ferrys_libraries() {
    let script = r#"
        for name in libother.so.1 libferry_fortran.so.1; do
            library our "$ours/lib" $name; program $name -Wl,--enable-new-dtags; mpiexec -n 1 ./$name.exe
        done"#;
    prints(script, &["their libother.so.1", "our libferry_fortran.so.1"]);
}

#[test]
fn the_flag_and_the_setting_turn_it_off() {
    let script = r#"
        program libmpi.so.12
        mpiexec -n 1 --no-redirect ./libmpi.so.12.exe
        FERRY_REDIRECT=off mpiexec -n 1 ./libmpi.so.12.exe
        mpiexec -n 1 mpiexec -n 1 --no-redirect ./libmpi.so.12.exe"#;
    prints(script, &["their libmpi.so.12"; 3]);
}

#[test]
fn an_abi_that_ferry_lacks_stops_the_job() {
    let script = r#"
        refused() { ! mpiexec -n 2 "${@:2}" 2>errors && grep -m1 -o "$1" errors; }
        program libmpi.so.20; program libmpi_abi.so.0; program libmpifort.so.12; asks -o late
        refused 'libmpi.so.20, so it was built for Open MPI' ./libmpi.so.20.exe
        refused 'built for Open MPI' ./late libmpi_mpifh.so.20
        refused 'whose ABI Ferry lacks' ./libmpi_abi.so.0.exe
        refused 'this install lacks' ./libmpifort.so.12.exe"#;
    let first = "libmpi.so.20, so it was built for Open MPI";
    prints(script, &[first, "built for Open MPI", "whose ABI Ferry lacks", "this install lacks"]);
}

#[test]
fn a_search_for_any_mpi_passes_over_a_foreign_one() {
    let script = "
        library their theirs libmpi.so.20; ln -s libmpi.so.20 theirs/libmpi.so; asks -o late
        mpiexec -n 1 ./late $PWD/theirs/libmpi.so libmpi.so.12 2>errors; grep -c 'Open MPI' errors";
    prints(script, &["declined", "our libmpi.so.12", "1"]);
}

#[test]
fn libraries_keep_their_static_thread_local_storage() {
    let script = r#"
        tls() {
            echo "__thread char $1[100000]; char *at_$1(void) { return $1; }" |
                cc -shared -fPIC -ftls-model=$2 -x c - -o theirs/$1.so
        }
        tls first initial-exec; tls second initial-exec; tls shared global-dynamic
        program libmpi.so.12 $PWD/theirs/{first,second}.so
        GLIBC_TUNABLES=glibc.malloc.perturb=7 mpiexec -n 1 ./libmpi.so.12.exe
        echo 'extern __thread char shared[]; char *use(void) { return shared; }' >user.c
        program libmpi.so.12 user.c $PWD/theirs/shared.so
        mpiexec -n 1 ./libmpi.so.12.exe
        mpiexec -n 1 env LD_PRELOAD=$PWD/theirs/first.so sh -c 'echo "$0"' 'the same words'"#;
    prints(script, &["our libmpi.so.12", "our libmpi.so.12", "the same words"]);
}

#[test]
fn other_auditors_and_static_programs_are_undisturbed() {
    let script = r#"
        echo 'unsigned la_version(unsigned version) { return version; }' | cc -shared -fPIC -x c - -o mine.so
        program libmpi.so.12
        mpiexec -n 1 -x LD_AUDIT=$PWD/mine.so sh -c './libmpi.so.12.exe; basename "${LD_AUDIT%%:*}"'
        echo 'int puts(const char *); int main(void) { return puts("static") < 0; }' | cc -static -x c - -o alone
        mpiexec -n 1 ./alone"#;
    prints(script, &["our libmpi.so.12", "mine.so", "static"]);
}

#[test]
fn a_path_that_the_loader_cannot_take_is_reported() {
    let script = r#"mv "$ours" a:b; a:b/bin/mpiexec -n 1 true 2>&1 | grep -o 'has a colon'"#;
    prints(script, &["has a colon"]);
}

/// The script must succeed, print these lines, and leave standard error empty.
#[track_caller]
fn prints(script: &str, expected: &[&str]) {
    let scratch = tempfile::tempdir().unwrap();
    let output = Command::new("timeout")
        .args([&patience(120).as_secs().to_string(), "bash", "-ec", &format!("{STAGE}{script}")])
        .current_dir(scratch.path())
        .envs([("PREFIX", prefix()), ("ASKS", root().join("tests/c/redirect/asks.c"))])
        .env("XDG_CONFIG_HOME", scratch.path())
        .output()
        .unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && stderr.is_empty(), "{}\n{stdout}\n{stderr}", output.status);
    assert_eq!(stdout.lines().collect::<Vec<_>>(), expected);
}
