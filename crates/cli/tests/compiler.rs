//! `mpicc` and `mpicxx`, in a tree of their own with a tiny library.

mod common;

use common::run;

const TREE: &str = r#"tree="$(pwd -P)/$name"; mkdir -p "$tree"/{bin,include,lib}; cp -L bin/ferry "$tree/bin"
    ln -s ferry "$tree/bin/mpicc"; ln -s ferry "$tree/bin/mpicxx"; PATH="$tree/bin:$PATH"
    echo 'int answer(void);' >"$tree/include/mpi.h"
    echo 'int answer(void) { return 42; }' | cc -shared -fPIC -x c - -o "$tree/lib/libmpi_abi.so"
    printf '#include <mpi.h>\nint main(void) { return answer() - 42; }\n' >main.c; set -e"#;

#[test]
fn programs_build_and_run_from_an_awkward_path() {
    let steps = r#"mpicc -Werror -c main.c; mpicc main.o -o one; ./one
        eval "$(mpicc -show main.c -o two)"; ./two
        eval "cc $(mpicc --showme:compile) main.c $(mpicc --showme:link) -o three"; ./three
        mpicc -v 2>/dev/null; echo built"#;
    for name in ["a b", "a,$b"] {
        run(&format!("name='{name}'; {TREE}; {steps}")).prints(&["built"]);
    }
}

#[test]
fn a_header_is_precompiled_and_not_linked() {
    let steps = r#"echo '#include <mpi.h>' | tee all.h >all.txt
        mpicc all.h; mpicc -I . -x c-header all.txt -o one.gch; mpicc -xc-header all.txt -o two.gch; ls *.gch
        mpicc -include all.h -x c-header all.txt -x none main.c -o one; ./one; mpicc -x c - -o two <main.c; ./two"#;
    run(&format!("name=t; {TREE}; {steps}")).prints(&["all.h.gch", "one.gch", "two.gch"]);
}

#[test]
fn queries_show_the_parts() {
    let queries = r#"{ mpicxx -show -c x.cc; FERRY_CC='ccache gcc' mpicc -show; mpicc -cc=clang --showme:command; } |
        sed "s|$tree|T|g"; mpicc --showme:version | cut -c-5"#;
    run(&format!("name='a b'; {TREE}; {queries}")).prints(&[
        "Ferry",
        r#"c++ -I"T/include" -c x.cc"#,
        r#"ccache gcc -I"T/include" -L"T/lib" -Wl,-rpath -Wl,"T/lib" -lmpi_abi"#,
        "clang",
    ]);
    run(&format!("name=t; {TREE}; FERRY_CC=absent mpicc main.c")).status(1).says(&["absent", "FERRY_CC"]);
}
