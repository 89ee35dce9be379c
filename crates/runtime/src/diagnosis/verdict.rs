//! What rank 0 does about a proven deadlock.

use std::sync::{Mutex, PoisonError};

use ferry_progress::{Platform, Progress};
use ferry_protocol::{MESSAGE_OVERHEAD, PeerId, SendId};
use ferry_settings::{Settings, table as settings};

use super::advice::{SEND_FIX, advise};
use super::budget::limit_and_fix;
use super::dump::{StateDump, What, lines_of};
use super::table::{Table, say, size};

/// Decides between a rescue and a report.
pub(super) struct Judge {
    policy: Policy,
    strict: bool,
    /// All ranks' packets at the last rescue.
    rescued_at: Mutex<Option<u64>>,
}

/// What became of a deadlock.
pub(crate) enum Verdict {
    Rescued,
    /// A thread or a timer may yet wake some rank. If none does, a census warns of it.
    Unproven,
    /// It has been reported, and the job is left as it is.
    LeftWaiting,
    /// The job must end with this report.
    Abort(String),
}

/// `FERRY_ON_DEADLOCK`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Policy {
    Buffer,
    Abort,
    Report,
    Ignore,
}

/// The awaited sends that buffering would end.
#[derive(Default)]
struct Candidates {
    fitting: Vec<SendId>,
    /// One that its receiver has no room for: the receiver, and the send's size.
    too_large: Option<(PeerId, usize)>,
}

impl Judge {
    pub fn new(settings: &Settings) -> Self {
        let strict = settings.is_strict();
        let policy = match settings.value(&settings::ON_DEADLOCK).text() {
            _ if strict => Policy::Abort,
            Some("abort") => Policy::Abort,
            Some("report") => Policy::Report,
            Some("ignore") => Policy::Ignore,
            _ => Policy::Buffer,
        };
        Self { policy, strict, rescued_at: None.into() }
    }

    /// Whether deadlocks are looked for.
    pub fn is_on(&self) -> bool {
        self.policy != Policy::Ignore
    }

    /// Takes every rank's encoded dump.
    pub fn judge(&self, progress: &Progress<impl Platform>, bytes: &[u8]) -> Verdict {
        let dumps = StateDump::decode_all(bytes);
        let Candidates { fitting, too_large } = candidates(&dumps);
        let packets = dumps.iter().fold(0, |sum: u64, dump| sum.wrapping_add(dump.packets));
        let mut rescued_at = self.rescued_at.lock().unwrap_or_else(PoisonError::into_inner);
        // A rescue that moved nothing would move nothing again.
        if self.policy == Policy::Buffer && !fitting.is_empty() && *rescued_at != Some(packets) {
            if rescued_at.replace(packets).is_none() {
                say(&self.warning(&dumps));
            }
            let mut state = progress.lock();
            state.engine.rescue(fitting);
            progress.notify_waiters(&mut state);
            return Verdict::Rescued;
        }
        if dumps.iter().any(|dump| dump.doubt.is_some()) {
            return Verdict::Unproven;
        }
        let report = self.report(&dumps, too_large, !fitting.is_empty());
        if self.policy != Policy::Report {
            return Verdict::Abort(report);
        }
        say(&format!("{report}\nThe job is left waiting, since FERRY_ON_DEADLOCK is report."));
        Verdict::LeftWaiting
    }

    fn warning(&self, dumps: &[StateDump]) -> String {
        format!(
            "warning: found a deadlock that buffering may end.\n\n{}\n\
             From now on, Ferry buffers standard sends of any size, within each rank's budget for early messages.\n\
             That costs a copy, and the program may hang with larger messages or another MPI.\n\
             Fix: {SEND_FIX}.",
            self.table(dumps).0
        )
    }

    fn report(&self, dumps: &[StateDump], too_large: Option<(PeerId, usize)>, could_buffer: bool) -> String {
        let ((table, has_lines), mut advice) = (self.table(dumps), advise(dumps));
        match too_large {
            _ if self.strict && advice.blames_sends => {
                advice.causes.push("With --strict (FERRY_STRICT), Ferry buffers nothing.".into())
            }
            Some((receiver, bytes)) if !self.strict && !could_buffer => {
                let StateDump { spare, budget_is_set, .. } = dumps[receiver as usize];
                let (limit, fix) = limit_and_fix(budget_is_set);
                let (bytes, spare) = (size(bytes), size(spare));
                advice.causes.push(format!(
                    "Ferry cannot buffer {bytes}: rank {receiver} has {spare} left of {limit}."
                ));
                advice.fix += &format!("; or {fix}");
            }
            _ if could_buffer && advice.blames_sends && self.policy != Policy::Buffer => {
                advice.causes.push("FERRY_ON_DEADLOCK=buffer would buffer these sends and go on.".into())
            }
            _ => {}
        }
        if !has_lines {
            advice.causes.push("For source lines, compile with -g.".into());
        }
        let (causes, fix) = (advice.causes.join("\n"), advice.fix);
        format!("found a deadlock. No rank can ever go on.\n\n{table}\n{causes}\nFix: {fix}.")
    }

    /// Lays out the waits, and tells whether it has any source line.
    fn table(&self, dumps: &[StateDump]) -> (String, bool) {
        let lines = lines_of(dumps);
        (
            Table::of_waits(
                &dumps.iter().filter(|dump| !dump.is_dead).collect::<Vec<_>>(),
                dumps.len() as u32,
                &lines,
                false,
            )
            .text(),
            !lines.is_empty(),
        )
    }
}

fn candidates(dumps: &[StateDump]) -> Candidates {
    let mut spare: Vec<_> = dumps.iter().map(|dump| dump.spare).collect();
    let mut found = Candidates::default();
    for (sender, need) in dumps.iter().flat_map(|it| it.needs().map(|(_, need)| (it.rank, need))) {
        let What::Send { to, bytes, rts: Some(send), .. } = need.what else { continue };
        // Buffering a message for a rank that has finished would only hide its loss.
        let Some(receiver) = dumps.get(to as usize).filter(|receiver| !receiver.is_finalizing()) else {
            continue;
        };
        let mut rts = receiver.unreceived.iter().filter(|it| it.from == sender).filter_map(|it| it.rts);
        let cost = rts.find(|(id, _)| *id == send).map_or(bytes + MESSAGE_OVERHEAD, |(_, cost)| cost);
        match spare[to as usize].checked_sub(cost) {
            Some(left) => {
                spare[to as usize] = left;
                found.fitting.push(SendId { sender, receiver: to, send });
            }
            None => found.too_large = found.too_large.or(Some((to, bytes))),
        }
    }
    found
}
