//! `ferry tune`: tries other protocol settings between two ranks, and writes down those that are clearly faster.

mod bench;
mod candidates;
pub mod measure;
mod verdict;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ferry_report::text::{bytes, columns};
use ferry_settings::{Origin, Setting, Settings, Transport, Value};

use self::bench::{Bench, Changes};
use self::candidates::TUNED;
use self::measure::PATTERNS;
use self::verdict::{Round, gain, median};
use crate::show;

pub const USAGE: &str = "\
Usage: ferry tune [--host A,B] [--seconds SECONDS] [--output FILE]

  --host A,B           measure between two hosts; by default within this one
  --seconds SECONDS    about how long to measure; by default 60
  --output FILE        the settings file to write; by default ferry-TRANSPORT.toml";

/// The start of a tuned file. Only a file that starts so may be replaced.
const HEADING: &str = "# Written by `ferry tune`.";

/// The final check gets as much time as this many settings.
const CHECK_SHARES: u32 = 2;

struct Options {
    hosts: Option<String>,
    seconds: u32,
    output: Option<PathBuf>,
}

pub fn main(arguments: &[OsString]) -> Result<u8> {
    let Some(options) = Options::parse(arguments)? else { return show(USAGE) };
    let before = Settings::load()?;
    let bench = Bench::new(options.hosts, Duration::from_secs(options.seconds.into()));
    let (transport, _) = bench.measure(&Changes::new(), &[1])?;
    let output = options.output.unwrap_or_else(|| format!("ferry-{transport}.toml").into());
    check_output(&output)?;

    let mut changes = Changes::new();
    for (done, setting) in TUNED.into_iter().enumerate() {
        let time = bench.time_left() / ((TUNED.len() - done) as u32 + CHECK_SHARES);
        changes = improve(&bench, setting, transport, changes, time)?;
    }
    // The best of many trials flatters itself, so the whole must win again on fresh ones.
    let sizes =
        candidates::affected(&before.limits(transport), &Settings::load_over(&changes)?.limits(transport));
    let mut rounds = Vec::new();
    if !sizes.is_empty() {
        rounds =
            bench.compare(&Changes::new(), &changes, &sizes, bench.time_left(), "checking the result")?;
    }
    drop(bench);
    let (after, timings) = match gain(&rounds) {
        Some(_) => (Settings::load_over(&changes)?, timings(&sizes, &rounds)),
        None => (
            before.clone(),
            "  No change gained more than the noise without slowing some size down.\n".into(),
        ),
    };

    fs::write(&output, file(transport, &after))
        .with_context(|| format!("cannot write {}", output.display()))?;
    show(format!(
        "Tuned {transport}\n\n{}\n{timings}\nWrote {}. To use it, name it in FERRY_SETTINGS_FILE, or add its lines to \
         ~/.config/ferry/settings.toml.",
        values(transport, &before, &after),
        output.display()
    ))
}

impl Options {
    /// Reads the command line. `None` asks for help.
    fn parse(arguments: &[OsString]) -> Result<Option<Self>> {
        use lexopt::prelude::*;
        let mut options = Self { hosts: None, seconds: 60, output: None };
        let mut parser = lexopt::Parser::from_args(arguments);
        while let Some(argument) = parser.next()? {
            match argument {
                Long("host" | "hosts") => options.hosts = Some(parser.value()?.string()?),
                Long("seconds") => options.seconds = parser.value()?.parse().context("--seconds")?,
                Long("output") | Short('o') => options.output = Some(parser.value()?.into()),
                Long("help") | Short('h') => return Ok(None),
                other => bail!("{}\n{USAGE}", other.unexpected()),
            }
        }
        ensure!(options.seconds > 0, "--seconds must be at least 1");
        Ok(Some(options))
    }
}

/// Finds out before the measuring that the file can be written, and that it holds nothing of the user's.
fn check_output(path: &Path) -> Result<()> {
    let failure = || format!("cannot write {}; give another --output", path.display());
    let file = fs::File::options().append(true).create(true).open(path).with_context(failure)?;
    ensure!(
        file.metadata()?.len() == 0 || fs::read(path)?.starts_with(HEADING.as_bytes()),
        "{} exists, and `ferry tune` did not write it; move it, or give another --output",
        path.display()
    );
    Ok(())
}

/// Adds the best value for one setting to `changes`, if any is clearly better than the one in force.
fn improve(
    bench: &Bench,
    setting: &Setting,
    transport: Transport,
    changes: Changes,
    time: Duration,
) -> Result<Changes> {
    let now = Settings::load_over(&changes)?.limits(transport);
    let trials = candidates::values(setting, transport, &now).into_iter().filter_map(|value| {
        let mut trial = changes.clone();
        trial.insert(setting.variable(Some(transport)), value.to_string());
        let sizes = candidates::affected(&now, &Settings::load_over(&trial).ok()?.limits(transport));
        // One that cannot even start, such as a rendezvous that the machine forbids, is passed over.
        (!sizes.is_empty() && bench.measure(&trial, &[1]).is_ok()).then_some((value, trial, sizes))
    });
    let trials: Vec<_> = trials.collect();
    let (time, mut best) = (time / trials.len().max(1) as u32, (0.0, changes.clone()));
    for (value, trial, sizes) in trials {
        let rounds = bench.compare(&changes, &trial, &sizes, time, &format!("{} = {value}", setting.name))?;
        let worth = gain(&rounds).unwrap_or(0.0) * sizes.len() as f64;
        if worth > best.0 {
            best = (worth, trial);
        }
    }
    Ok(best.1)
}

fn values(transport: Transport, before: &Settings, after: &Settings) -> String {
    let mut rows = vec![["setting", "before", "after"].map(String::from)];
    rows.extend(TUNED.map(|setting| {
        let [before, after] = [before, after].map(|it| match it.in_force(setting, Some(transport)) {
            Value::Unset => "unset".into(),
            value => value.to_string(),
        });
        [setting.name.into(), before, after]
    }));
    columns(&rows, 1)
}

fn timings(sizes: &[usize], rounds: &[Round]) -> String {
    let mut rows = vec![["pattern", "size", "before", "after", "change"].map(String::from)];
    let measured = sizes.iter().flat_map(|size| PATTERNS.map(|pattern| (pattern, *size)));
    rows.extend(measured.enumerate().map(|(row, (pattern, size))| {
        let before = median(rounds.iter().map(|round| round.before[row]));
        let ratio = median(rounds.iter().map(|round| round.after[row] / round.before[row]));
        let [before, after] = [before, before * ratio].map(|seconds| format!("{:.2} µs", seconds * 1e6));
        [pattern.name().into(), bytes(size as u64), before, after, format!("{:+.0}%", 100.0 * (ratio - 1.0))]
    }));
    columns(&rows, 1)
}

/// The text of the settings file. A default is only a comment, so that a later Ferry's better default takes effect.
fn file(transport: Transport, settings: &Settings) -> String {
    let lines = TUNED.iter().filter(|setting| setting.acts_on().contains(&transport)).map(|setting| {
        let mark = if settings.get(setting, Some(transport)).1 == Origin::Default { "# " } else { "" };
        format!("{mark}{} = \"{}\"\n", setting.name, settings.in_force(setting, Some(transport)))
    });
    format!(
        "{HEADING} A line that starts with # keeps the default.\n[{transport}]\n{}",
        String::from_iter(lines)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_gives_back_the_limits_and_sets_nothing_else() {
        let changes = [("FERRY_TCP_EAGER_LIMIT", "4k"), ("FERRY_TCP_RENDEZVOUS", "copy")];
        let tuned = Settings::from_sources(changes, None).unwrap();
        let saved = tempfile::NamedTempFile::new().unwrap();
        fs::write(&saved, file(Transport::Tcp, &tuned)).unwrap();
        let loaded = Settings::from_sources([("FERRY_SETTINGS_FILE", saved.path())], None).unwrap();
        assert_eq!(loaded.limits(Transport::Tcp), tuned.limits(Transport::Tcp));
        let is_set = |&(setting, transport): &_| loaded.get(setting, transport).1 != Origin::Default;
        assert_eq!(ferry_settings::table::every_name().filter(is_set).count(), changes.len());
        assert!(loaded.warnings().is_empty() && check_output(saved.path()).is_ok());
    }

    #[test]
    fn a_file_of_the_users_is_left_alone() {
        let saved = tempfile::NamedTempFile::new().unwrap();
        fs::write(&saved, "rails = \"eth0\"").unwrap();
        assert!(check_output(saved.path()).unwrap_err().to_string().contains("did not write it"));
        assert_eq!(fs::read_to_string(&saved).unwrap(), "rails = \"eth0\"");
    }
}
