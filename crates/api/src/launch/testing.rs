//! What `#[ferry::test]` calls. The test starts copies of its own binary, each of which runs only that test.

use std::io::Read;
use std::process::{self, Child, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use super::ranks::Ranks;
use crate::job::AnyError;
use crate::relay::lock;
use crate::{Comm, Result};

/// The libtest flag by which a copy knows that it is to run one test, as a rank.
const EXACT: &str = "--exact";
/// How long a process that a rank left behind may keep the output open.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(5);

/// What a test's body may return.
pub trait Outcome {
    /// Success, or the error that fails the test.
    fn into_result(self) -> Result<(), AnyError>;
}

impl Outcome for () {
    fn into_result(self) -> Result<(), AnyError> {
        Ok(())
    }
}

impl<E: Into<AnyError>> Outcome for Result<(), E> {
    fn into_result(self) -> Result<(), AnyError> {
        self.map_err(Into::into)
    }
}

/// `path` starts with the crate's name, which libtest leaves out.
#[track_caller]
pub fn test<O: Outcome>(path: &str, ranks: usize, timeout: u64, body: fn(Comm) -> O) {
    if !(ferry_bootstrap::is_launched() && std::env::args_os().any(|argument| argument == EXACT)) {
        let name = path.split_once("::").map_or(path, |(_, name)| name);
        if let Err(report) = launch(name, ranks, Duration::from_secs(timeout)) {
            panic!("{report}");
        }
        return;
    }
    if thread::current().name() != Some("main") {
        // libtest's main thread only waits for this one, and must not keep a deadlock from being found.
        ferry_bootstrap::threads::discount(process::id() as i32);
    }
    let ran = crate::run(|world| match world.size() {
        size if size == ranks => body(world).into_result(),
        size => Err(format!("{path} needs {ranks} ranks, and the launcher started {size}").into()),
    });
    // Whether the test should have panicked is for the original to judge.
    process::exit(ran.inspect_err(|error| eprintln!("ferry: {error}")).is_err().into());
}

fn launch(name: &str, ranks: usize, limit: Duration) -> Result<(), String> {
    let mut job = Ranks::start(ranks, |_, command| {
        command.args([name, EXACT, "--include-ignored", "--nocapture", "--quiet", "--test-threads=1"]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    })
    .map_err(|error| error.to_string())?;
    let (reading, all_read) = mpsc::channel();
    let outputs: Vec<_> = job.children.iter_mut().map(|rank| record(rank, &reading)).collect();
    let verdict = job.watch(Some(limit));
    job.end();
    drop(reading);
    let _ = all_read.recv_timeout(OUTPUT_PATIENCE);

    let blamed = verdict.as_ref().err().and_then(|failure| failure.rank);
    let mut report = verdict.as_ref().err().map(ToString::to_string).unwrap_or_default();
    for (rank, output) in outputs.iter().enumerate() {
        let output = String::from_utf8_lossy(&lock(output)).replacen("\nrunning 1 test\n", "", 1);
        let section = format!("---- rank {rank} ----\n{}", output.trim_end());
        if blamed == Some(rank) {
            report += &format!("\n\n{section}");
        } else if !output.is_empty() {
            println!("{section}");
        }
    }
    verdict.map_err(|_| report)
}

/// Collects both of a rank's streams. The threads that do so keep `reading` until they have read all.
fn record(rank: &mut Child, reading: &mpsc::Sender<()>) -> Arc<Mutex<Vec<u8>>> {
    let output = Arc::<Mutex<Vec<u8>>>::default();
    let streams: [Box<dyn Read + Send>; 2] =
        [Box::new(rank.stdout.take().expect("a pipe")), Box::new(rank.stderr.take().expect("a pipe"))];
    for mut stream in streams {
        let (output, reading) = (output.clone(), reading.clone());
        thread::spawn(move || {
            let (mut piece, _reading) = ([0; 4096], reading);
            while let Ok(len @ 1..) = stream.read(&mut piece) {
                lock(&output).extend(&piece[..len]);
            }
        });
    }
    output
}
