//! Finds the settings that were given and can have no effect, so that each is named in a warning.

use crate::source::{Assignment, Origin};
use crate::table::{self, Setting};
use crate::transport::Transport;
use crate::{Rendezvous, Settings};

impl Settings {
    /// Warnings about variables that this job makes no use of, given the transports that it has open. Print them on
    /// rank 0 only. Files are left out, since they hold values for many kinds of job.
    pub fn without_effect(&self, open: &[Transport]) -> Vec<String> {
        let assignments = self.layers.iter().flat_map(|layer| &layer.assignments);
        let variables = assignments.filter(|given| matches!(given.origin, Origin::Environment { .. }));
        let warning = |given: &Assignment| {
            Some(format!("{} has no effect in this job: {}", given.origin, self.obstacle(given, open)?))
        };
        variables.filter_map(warning).collect()
    }

    /// Why a value has no effect, if it has none.
    fn obstacle(&self, given: &Assignment, open: &[Transport]) -> Option<String> {
        let is = |setting: &Setting| setting.name == given.setting.name;
        let affected = given.transport.as_ref().map_or(given.setting.acts_on(), std::slice::from_ref);
        let used: Vec<_> = affected.iter().copied().filter(|transport| open.contains(transport)).collect();
        let names =
            |transports: &[Transport]| Vec::from_iter(transports.iter().map(|it| it.name())).join(", ");
        let strict_overrules = is(&table::UNEXPECTED_BUDGET) && given.value.number() != Some(0)
            || is(&table::ON_DEADLOCK) && given.value.text() != Some("abort");
        if used.is_empty() {
            Some(format!("it is for {}, and the ranks use {}", names(affected), names(open)))
        } else if strict_overrules && self.is_strict() {
            Some("--strict overrules it".into())
        } else if is(&table::ON_MISTAKE) && !self.is_strict() {
            Some("it applies only under --strict".into())
        } else if is(&table::WRITE_THRESHOLD)
            && used.iter().all(|&it| self.limits(it).rendezvous != Rendezvous::Auto)
        {
            Some("it applies only when FERRY_RENDEZVOUS is auto".into())
        } else {
            None
        }
    }
}
