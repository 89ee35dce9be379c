//! Reads the progress core's state, and puts it in the program's terms for a state dump.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use ferry_collective::Outline;
use ferry_progress::{Platform, Progress};
use ferry_protocol::{Aim, Op, Operation, Pattern, Unreceived};

use super::dump::{Need, Place, StateDump, Unmatched, Wait, What};
use super::pairs::Pairs;
use super::status::WATCHED_FOR;
use crate::collective::{AreaWait, Areas};
use crate::comm::Contexts;
use crate::site::Stack;

type Subject = ferry_progress::Subject<Outline>;

const MOST_NEEDS: usize = 16;
const MOST_UNMATCHED_A_SENDER: usize = 4;
/// A sampled poll shows a loop for this long. A loop that sleeps between its polls is seldom sampled.
const POLL_COUNTS_FOR: Duration = Duration::from_secs(5);

/// What a dump is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Wave,
    Census,
    Status,
}

/// Translates contexts and tags to the communicators, ranks and tags that the program knows.
pub(super) struct Inspector<'a> {
    pub contexts: &'a Contexts,
    pub pairs: &'a Pairs,
}

impl Inspector<'_> {
    pub fn dump<P: Platform<Site = Stack, Outline = Outline>>(
        &self,
        progress: &Progress<P>,
        areas: &Areas,
        purpose: Purpose,
    ) -> StateDump {
        let state = progress.lock();
        let mut blocked: Vec<_> =
            state.blocked.iter().map(|it| (it.subject, it.site.clone(), it.since, false)).collect();
        let longest = if purpose == Purpose::Status { WATCHED_FOR * 3 } else { POLL_COUNTS_FOR };
        let poll = state.blocked.poll.as_ref().filter(|poll| {
            let has_gone_on = state.blocked.iter().any(|wait| wait.site.thread() == poll.site.thread());
            purpose != Purpose::Wave && poll.at.elapsed() < longest && !has_gone_on
        });
        blocked.extend(poll.map(|poll| (Subject::Anything, poll.site.clone(), poll.at, true)));
        let doubt = state.blocked.doubt.filter(|_| purpose == Purpose::Wave);
        // A rank that does not wait is only being watched, and must not be held up by a walk through its queues.
        let (pending, unreceived): (Vec<_>, Vec<_>) = match blocked.is_empty() {
            true => Default::default(),
            false => (
                state.engine.operations().filter(|it| !it.ended).collect(),
                state.engine.unreceived().collect(),
            ),
        };
        let (spare, packets) = (state.engine.spare_budget(), state.engine.packets());
        drop(state);

        let unready = match blocked.is_empty() {
            true => Vec::new(),
            false => self.pairs.unready().take(MOST_NEEDS).collect(),
        };
        let (mut holds, mut wanted) = (Vec::new(), Vec::new());
        for (context, target, held) in self.contexts.locks() {
            match held {
                true => holds.push((context, target)),
                false => wanted.push(self.need(context, What::Lock { target })),
            }
        }
        let waits = blocked.into_iter().map(|(subject, stack, since, polls)| {
            let plain_name = if polls { "a test" } else { plain_name(subject) };
            let (call, site) = stack.call().unwrap_or_else(|| (plain_name.into(), stack.site()));
            let stack = if purpose == Purpose::Status { stack.sites() } else { Vec::new() };
            let mut needs = match subject {
                Subject::Anything if !wanted.is_empty() => wanted.clone(),
                // What else is pending has no bearing on a window's or a file's call.
                Subject::Anything if call.starts_with("MPI_Win_") || call.starts_with("MPI_File_") => {
                    Vec::new()
                }
                // The leaders' own exchange has no ranks or tags that the program would know.
                Subject::Probe(pattern) if is_collective(pattern.context()) => Vec::new(),
                _ => self.needs(subject, &pending, &areas.waits()),
            };
            let unlisted_needs = needs.drain(needs.len().min(MOST_NEEDS)..).count();
            let (finalizing, seconds) = (matches!(subject, Subject::Finalizing), since.elapsed().as_secs());
            Wait { call, site, stack, polls, needs, unlisted_needs, finalizing, seconds }
        });
        let unreceived = self.unmatched(&unreceived);
        StateDump {
            rank: progress.rank(),
            waits: waits.collect(),
            unreceived,
            holds,
            unready,
            spare,
            packets,
            budget_is_set: false,
            doubt,
            is_dead: false,
            idle: None,
        }
    }

    /// What a send or a receive waits for. `None` for a window's own.
    pub fn need_of(&self, operation: &Operation) -> Option<Need> {
        let context = operation.aim.context();
        Some(match operation.aim {
            _ if is_collective(context) => self.collective_need(context & !1, None),
            _ if self.contexts.is_window(context) => return None,
            Aim::Receive(pattern) => self.receive_need(pattern, Some(operation.len)),
            Aim::Send { peer, envelope, bufferable } => {
                let (Op::Send(id) | Op::Receive(id)) = operation.op;
                let rts = bufferable.then_some(id);
                let (context, pair_tag) = self.pairs.origin(context);
                let tag = pair_tag.unwrap_or(envelope.tag);
                self.need(context, What::Send { to: peer, tag, bytes: operation.len, rts })
            }
        })
    }

    /// Describes an unreceived message. `None` for a collective's or a window's own.
    pub fn unmatched_message(
        &self,
        &Unreceived { peer, envelope, len, rts }: &Unreceived,
    ) -> Option<Unmatched> {
        let is_users = !is_collective(envelope.context) && !self.contexts.is_window(envelope.context);
        is_users.then(|| Unmatched {
            place: self.place(envelope.context),
            from: peer,
            tag: envelope.tag,
            bytes: len,
            rts,
        })
    }

    pub fn place(&self, context: u64) -> Place {
        Place { context, name: self.contexts.name(context), is_live: self.contexts.is_live(context) }
    }

    fn needs(&self, subject: Subject, pending: &[Operation], in_areas: &[AreaWait]) -> Vec<Need> {
        let pairs = self.pairs;
        let is_awaited: &dyn Fn(&Operation) -> bool = match subject {
            Subject::Finalizing => return Vec::new(),
            Subject::Probe(pattern) => return vec![self.receive_need(pattern, None)],
            Subject::Collective(context, outline) => {
                return vec![self.collective_need(context, Some(outline.to_string()))];
            }
            Subject::Anything => &|_| true,
            Subject::Op(op) => &move |operation| operation.op == op,
            Subject::Task(context) => {
                &move |it| !it.polled && pairs.origin(it.aim.context()).0 & !1 == context
            }
        };
        // However many messages a collective has under way, it is one need.
        let is_for = |it: &&AreaWait| match subject {
            Subject::Task(context) => it.context == context,
            _ => matches!(subject, Subject::Anything),
        };
        let mut collectives: BTreeSet<_> =
            in_areas.iter().filter(|it| it.in_background).filter(is_for).map(|it| it.context).collect();
        let mut needs =
            Vec::from_iter(collectives.iter().map(|context| self.collective_need(*context, None)));
        let is_news =
            |it: &&Operation| !is_collective(it.aim.context()) || collectives.insert(it.aim.context() & !1);
        needs.extend(
            pending.iter().filter(|it| is_awaited(it)).filter(is_news).filter_map(|it| self.need_of(it)),
        );
        needs
    }

    fn unmatched(&self, unreceived: &[Unreceived]) -> Vec<Unmatched> {
        let mut counts = HashMap::new();
        let is_early = |message: &&Unreceived| {
            let count = counts.entry(message.peer).or_insert(0);
            *count += 1;
            *count <= MOST_UNMATCHED_A_SENDER
        };
        unreceived.iter().filter(is_early).filter_map(|message| self.unmatched_message(message)).collect()
    }

    fn receive_need(&self, pattern: Pattern, room: Option<usize>) -> Need {
        let (context, pair_tag) = self.pairs.origin(pattern.context());
        let from = pattern.source().map(|rank| self.contexts.peer(context, rank));
        // A pair's receives are cut as the sender's data is, so their sizes are not the program's.
        let room = room.filter(|_| pair_tag.is_none());
        self.need(context, What::Receive { from, tag: pair_tag.or(pattern.tag()), room })
    }

    fn collective_need(&self, context: u64, arguments: Option<String>) -> Need {
        let members = self.contexts.members(context).into_iter().collect();
        self.need(context, What::Collective { arguments, members })
    }

    fn need(&self, context: u64, what: What) -> Need {
        Need { place: self.place(context), what }
    }
}

fn is_collective(context: u64) -> bool {
    context & 1 == 1
}

/// Names a wait in a program that does not call through the C interface.
fn plain_name(subject: Subject) -> &'static str {
    match subject {
        Subject::Op(Op::Send(_)) => "a send",
        Subject::Op(Op::Receive(_)) => "a receive",
        Subject::Probe(_) => "a probe",
        Subject::Collective(_, outline) => outline.kind.name(),
        Subject::Finalizing => "MPI_Finalize",
        Subject::Anything | Subject::Task(_) => "a wait",
    }
}
