//! Merges the ranks' records, looks up their sites, and writes each job's report and trace.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use ferry_bootstrap::frame;
use ferry_bootstrap::wire::Record;
use ferry_report::{Event, Findings, Rank, Timing, Trace};

use super::reporter::Summary;
use super::row::Place;
use super::wishes::{Destination, Wishes};
use crate::site::Lines;

/// Takes the records of any number of jobs, in any order. It needs no rank in particular.
#[derive(Default)]
pub struct Collector {
    /// In the order of their first records.
    jobs: Vec<JobRecords>,
}

struct JobRecords {
    name: String,
    wishes: Wishes,
    findings: Findings,
    ranks: BTreeMap<u32, (Rank, Vec<Place>)>,
}

impl Collector {
    /// Takes a rank's latest summary with all its events.
    pub fn add(&mut self, record: Record) {
        let Ok(Summary { job: name, wishes, findings, profile, places, open_events }) =
            frame::read(&mut &record.summary[..])
        else {
            return;
        };
        let mut rest = &record.events[..];
        let pieces = std::iter::from_fn(|| frame::read::<Vec<Event>>(&mut rest).ok());
        let (number, events) = (profile.rank, pieces.flatten().chain(open_events).collect());
        let rank = (Rank { profile, sites: Vec::new(), events, is_finished: record.is_last }, places);
        let Some(job) = self.jobs.iter_mut().rfind(|job| job.name == name) else {
            return self.jobs.push(JobRecords { name, wishes, findings, ranks: [(number, rank)].into() });
        };
        if job.ranks.keys().next().is_some_and(|lowest| number < *lowest) {
            job.findings.report.command.clone_from(&findings.report.command);
        }
        job.findings.merge(findings);
        job.ranks.insert(number, rank);
    }

    /// Writes the files, and gives the messages for standard error, each without "ferry: " and a last newline.
    pub fn write(self) -> Vec<String> {
        let places = self.jobs.iter().flat_map(|job| job.ranks.values()).flat_map(|(_, places)| places);
        let lines = Lines::find(places.filter_map(Place::site));
        self.jobs.into_iter().flat_map(|job| job.write(&lines)).collect()
    }
}

impl JobRecords {
    fn write(self, lines: &Lines) -> Vec<String> {
        let look_up = |(rank, places): (Rank, Vec<Place>)| Rank {
            sites: places.iter().map(|place| place.describe(lines)).collect(),
            ..rank
        };
        let ranks: Vec<_> = self.ranks.into_values().map(look_up).collect();
        let size = self.findings.report.ranks;
        let findings = Findings { timing: Timing::of(size, &ranks), ..self.findings };
        let table = || findings.to_table().trim_end().to_owned();
        let save_report = |path, text: String| {
            save("report", path, |file| file.write_all(text.as_bytes()))
                .unwrap_or_else(|error| format!("{error}\nferry: {}", table()))
        };
        let report = self.wishes.report.as_ref().map(|destination| match destination {
            Destination::Terminal => table(),
            Destination::Json(path) => save_report(path, findings.to_json()),
            Destination::Page(path) => save_report(path, findings.to_page()),
        });
        let trace = self.wishes.trace.map(|path| {
            let trace = Trace::of(size, &ranks);
            match (save("trace", &path, |file| trace.write(file)), trace.omissions()) {
                (Ok(message), Some(omissions)) => format!("{message}. {omissions}"),
                (Ok(message) | Err(message), _) => message,
            }
        });
        report.into_iter().chain(trace).collect()
    }
}

/// Gives a message either way.
fn save(
    what: &str,
    path: &OsStr,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<String, String> {
    let saved =
        File::create(path).map(BufWriter::new).and_then(|mut file| write(&mut file).and(file.flush()));
    let path = path.display();
    saved
        .map(|()| format!("the {what} is in {path}"))
        .map_err(|error| format!("cannot write {path}: {error}"))
}
