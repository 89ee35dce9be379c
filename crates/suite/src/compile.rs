//! Turns a program's name into an executable, and keeps it until a source changes.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::SystemTime;

use crate::{prefix, root, words_of};

/// Compiles `tests/c/NAME.c` if it has changed, and gives the executable.
pub fn program(name: &str) -> PathBuf {
    let prefix = prefix();
    let mut install = DefaultHasher::new();
    (&prefix, fs::read(prefix.join("include/mpi.h")).expect("the install has mpi.h")).hash(&mut install);
    words_of("SUITE_CFLAGS").hash(&mut install);
    let cache = root().join(format!("target/suite/{:016x}", install.finish()));
    let executable = cache.join(name.replace("../", ""));
    let is_stale = || modified(&executable) < last_edit(&source(name));
    if is_stale() {
        // A second compilation would replace the file under a running job, which then has no source lines.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _guard = ONE_AT_A_TIME.lock();
        if is_stale() {
            compile(name, &prefix, &executable);
        }
    }
    executable
}

pub(crate) fn compile(name: &str, prefix: &Path, executable: &Path) {
    let folder = executable.parent().expect("an executable is in a folder");
    fs::create_dir_all(folder).expect("create the executable's folder");
    // Tests run at once, so the executable appears whole or not at all.
    let scratch = tempfile::tempdir_in(folder).expect("create a scratch folder");
    let draft = scratch.path().join("draft");
    let output = Command::new(prefix.join("bin/mpicc"))
        .args(["-O1", "-g", "-Wall", "-Werror", "-pthread", "-I"])
        .args([&root().join("tests/c"), &source(name)])
        .args(words_of("SUITE_CFLAGS"))
        .args(["-lm", "-ldl", "-o"])
        .arg(&draft)
        .output()
        .expect("start mpicc");
    assert!(
        output.status.success(),
        "{name}.c does not compile:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    fs::rename(draft, executable).expect("move the executable into place");
}

fn source(name: &str) -> PathBuf {
    let source = root().join(format!("tests/c/{name}.c"));
    assert!(source.exists(), "there is no {}", source.display());
    source
}

/// A program may include `check.h` and the headers beside it.
fn last_edit(source: &Path) -> Option<SystemTime> {
    let beside = fs::read_dir(source.parent()?).ok()?.flatten().map(|entry| entry.path());
    let headers = beside.filter(|path| path.extension().is_some_and(|extension| extension == "h"));
    headers.chain([source.into(), root().join("tests/c/check.h")]).map(|path| modified(&path)).max()?
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}
