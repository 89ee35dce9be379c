//! Notices ranks that run on Open MPI's own library. It speaks only PMIx, so each of them is a job of one.
//!
//! Nothing is looked at once a rank has joined the job.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::spawn;
use crate::control::Plan;
use crate::redirect;

pub const WARNING: &str = "the program uses Open MPI's own library, which cannot join this job, so each rank is a \
    job of one. Let Ferry replace the library (no static link or --no-redirect, and Ferry's folder mounted in any \
    container), or use Open MPI's mpiexec";

const FIRST_LOOK: Duration = Duration::from_secs(1);
/// The agent does nothing else while it reads a program, so it gives up after this many bytes.
const MOST_READ: u64 = 64 << 20;
/// A text that only Open MPI's library holds.
const STATIC_MARK: &str = "help-mpi-runtime.txt";

/// Open MPI's, and then those that can join.
const LIBRARIES: [&str; 4] = ["libmpi.so.40", "libmpi_abi.so.1", "libmpi.so.12", "libmpich.so.12"];

/// Looks at longer and longer intervals, since a script may load its library late.
pub struct Lookout {
    began: Instant,
    due: Option<Instant>,
    has_read_program: bool,
}

impl Lookout {
    pub fn new(plan: &Plan) -> Self {
        let began = Instant::now();
        let due = (plan.job.size > 1 && plan.job.host_number == 0).then_some(began + FIRST_LOOK);
        Self { began, due, has_read_program: false }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    pub fn dismiss(&mut self) {
        self.due = None;
    }

    /// True, once, if the host's first rank has such a library. With no `rank`, that has ended and this is the last look.
    pub fn finds(&mut self, plan: &Plan, rank: Option<Pid>) -> bool {
        if self.due.take_if(|due| rank.is_none() || *due <= Instant::now()).is_none() {
            return false;
        }
        let is_found = !std::mem::replace(&mut self.has_read_program, true) && is_in_program(plan)
            || rank.is_some_and(|rank| is_loaded_under(&rank.to_string()));
        self.due = (!is_found && rank.is_some()).then(|| Instant::now() + self.began.elapsed());
        is_found
    }
}

fn is_in_program(plan: &Plan) -> bool {
    let program = &plan.programs[plan.job.ranks[0].program];
    let Ok(path) = spawn::locate(plan, program) else { return false };
    let is_redirected = redirect::is_in(&plan.environment);
    let Ok(file) = File::open(program.directory.as_deref().unwrap_or(Path::new(".")).join(path)) else {
        return false;
    };
    holds_open_mpi(file, is_redirected)
}

fn holds_open_mpi(program: impl Read, is_redirected: bool) -> bool {
    let (mut program, mut bytes) = (program.take(MOST_READ), Vec::new());
    while program.by_ref().take(1 << 20).read_to_end(&mut bytes).is_ok_and(|length| length > 0) {
        let has = |text: &str| memchr::memmem::find(&bytes, text.as_bytes()).is_some();
        // The libraries that a program needs are named near its start, so a large one is seldom read through.
        if let Some(library) = LIBRARIES.iter().find(|name| has(&format!("\0{name}\0"))) {
            return *library == LIBRARIES[0] && !is_redirected;
        }
        if has(&format!("{STATIC_MARK}\0")) {
            return true;
        }
        bytes.drain(..bytes.len().saturating_sub(STATIC_MARK.len()));
    }
    false
}

fn is_loaded_under(pid: &str) -> bool {
    let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let maps = read("maps");
    maps.contains("/libopen-pal.so") && maps.contains("/libmpi.so")
        || read(&format!("task/{pid}/children")).split_whitespace().any(is_loaded_under)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_start_of_a_program_is_read() {
        let mark = format!("{STATIC_MARK}\0");
        let after = |padding| std::io::repeat(0).take(padding).chain(mark.as_bytes());
        assert!(holds_open_mpi(after((1 << 20) - 5), false));
        let mut huge = after(4 * MOST_READ);
        assert!(!holds_open_mpi(&mut huge, false));
        assert_eq!(huge.get_ref().0.limit(), 3 * MOST_READ);
    }
}
