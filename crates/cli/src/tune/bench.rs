//! Runs measurements: each is a job of its own, because a job's settings are fixed when it starts.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ferry_settings::Transport;

use super::measure::{self, PATTERNS};
use super::verdict::{LEAST_ROUNDS, Round};
use crate::tree;

/// `FERRY_` variables, with their values.
pub type Changes = BTreeMap<String, String>;

/// The time limit of one measurement, which should take about a second at most.
const JOB_SECONDS: &str = "120";
const BAR_WIDTH: usize = 30;

pub struct Bench {
    hosts: Option<String>,
    began: Instant,
    length: Duration,
}

impl Bench {
    pub fn new(hosts: Option<String>, length: Duration) -> Self {
        Self { hosts, began: Instant::now(), length }
    }

    pub fn time_left(&self) -> Duration {
        self.length.saturating_sub(self.began.elapsed())
    }

    /// Measures both in turn until `time` has passed, and for enough rounds to judge by.
    pub fn compare(
        &self,
        before: &Changes,
        after: &Changes,
        sizes: &[usize],
        time: Duration,
        label: &str,
    ) -> Result<Vec<Round>> {
        let (began, mut rounds) = (Instant::now(), Vec::new());
        while rounds.len() < LEAST_ROUNDS || began.elapsed() < time {
            self.draw(Some(label));
            // Whatever favours the first or the second of two jobs favours each side as often.
            let order = if rounds.len() % 2 == 0 { [before, after] } else { [after, before] };
            let mut times = [self.measure(order[0], sizes)?.1, self.measure(order[1], sizes)?.1];
            times.rotate_left(rounds.len() % 2);
            let [before, after] = times;
            rounds.push(Round { before, after });
        }
        Ok(rounds)
    }

    /// The transport between the two ranks, and the seconds of each pattern at each size.
    pub fn measure(&self, changes: &Changes, sizes: &[usize]) -> Result<(Transport, Vec<f64>)> {
        let ferry = tree::command()?;
        let mut command = Command::new(&ferry);
        command.args(["run", "-n", "2", "--timeout", JOB_SECONDS, "--set", "report=off"]).envs(changes);
        command.args(self.hosts.iter().flat_map(|hosts| ["--map-by", "node", "--host", hosts]));
        command.arg(&ferry).arg(measure::FLAG).args(sizes.iter().map(usize::to_string));
        let output = command.stdin(Stdio::null()).output().context("cannot start a measurement")?;
        ensure!(
            output.status.success(),
            "a measurement failed:\n{}",
            String::from_utf8_lossy(&output.stderr).trim_end()
        );

        let text = String::from_utf8_lossy(&output.stdout);
        let mut words = text.split_whitespace();
        let name = words.next();
        let transport = Transport::ALL.into_iter().find(|transport| Some(transport.name()) == name);
        let times = words.map(|word| word.parse().ok()).collect::<Option<Vec<f64>>>();
        let times = times.filter(|times| times.len() == sizes.len() * PATTERNS.len());
        transport.zip(times).with_context(|| format!("a measurement printed {text:?}"))
    }

    /// Shows the progress bar on a terminal, or with no label wipes it.
    pub fn draw(&self, label: Option<&str>) {
        let share = self.began.elapsed().div_duration_f64(self.length).min(1.0);
        let done = "#".repeat((share * BAR_WIDTH as f64) as usize);
        let bar = label.map(|label| format!("[{done:BAR_WIDTH$}] {label}")).unwrap_or_default();
        if io::stderr().is_terminal() {
            let _ = write!(io::stderr(), "\r\x1b[K{bar}");
        }
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.draw(None);
    }
}
