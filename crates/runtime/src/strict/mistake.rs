//! Saying what is wrong, and ending the job for it.

use std::collections::BTreeMap;

use ferry_settings::table::ON_MISTAKE;

use super::{CallSite, Strict};
use crate::diagnosis::{Table, say};
use crate::guard::guard;
use crate::{PeerId, Runtime};

const MOST_LEAKS_LISTED: usize = 12;

/// What makes two mistakes the same.
pub(super) type Key = (&'static str, Vec<CallSite>);

#[must_use]
pub struct Mistake {
    what: &'static str,
    fix: &'static str,
    /// A rank, its call, and that call's part in the mistake.
    rows: Vec<(PeerId, CallSite, String)>,
}

impl Mistake {
    pub fn new(what: &'static str, fix: &'static str) -> Self {
        Self { what, fix, rows: Vec::new() }
    }

    pub fn row(mut self, rank: PeerId, site: &CallSite, part: impl Into<String>) -> Self {
        self.rows.push((rank, site.clone(), part.into()));
        self
    }

    fn text(&self, runtime: &Runtime) -> String {
        let (lines, mut table) = (CallSite::lines(self.rows.iter().map(|row| &row.1)), Table::default());
        for (rank, site, part) in &self.rows {
            let job = if runtime.is_foreign(*rank) { ", in another job," } else { "" };
            table.add([*rank], format!("{}{job} {part}", site.text(&lines)));
        }
        format!("--strict: {}.\n\n{}\nFix: {}.", self.what, table.text(), self.fix)
    }
}

impl Strict<'_> {
    /// Ends the job, unless `FERRY_ON_MISTAKE` says to go on.
    #[cold]
    pub fn report(self, mistake: Mistake) {
        if self.aborts() {
            self.0.abort(1, &mistake.text(self.0));
        }
        self.warn(mistake);
    }

    /// Prints it, once for its lines.
    #[cold]
    pub(super) fn warn(self, mistake: Mistake) {
        let key = (mistake.what, mistake.rows.iter().map(|row| row.1.clone()).collect());
        if guard(&self.state().reported).insert(key) {
            say(&format!("warning: {}", mistake.text(self.0)));
        }
    }

    pub(super) fn aborts(self) -> bool {
        self.0.settings().value(&ON_MISTAKE).text() == Some("abort")
    }

    /// Warns of objects that the program has not freed, given each one's kind and the call that made it.
    pub fn list_leaks(self, leaks: &[(&str, CallSite)]) {
        if leaks.is_empty() {
            return;
        }
        let (lines, mut counts) = (CallSite::lines(leaks.iter().map(|leak| &leak.1)), BTreeMap::new());
        leaks.iter().for_each(|(kind, site)| *counts.entry((site.text(&lines), kind)).or_insert(0) += 1);
        let mut rows = Vec::from_iter(counts);
        rows.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let mut text = format!("warning: --strict: rank {} leaked objects:\n", self.0.rank());
        for ((made, kind), count) in rows.iter().take(MOST_LEAKS_LISTED) {
            text += &format!("  {count} {kind}{} from {made}\n", if *count == 1 { "" } else { "s" });
        }
        if let Some(rest @ [_, ..]) = rows.get(MOST_LEAKS_LISTED..) {
            text += &format!("  and {} more\n", rest.iter().map(|(_, count)| count).sum::<usize>());
        }
        say(&(text + "Fix: free each object before MPI_Finalize."));
    }
}
