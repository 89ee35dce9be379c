//! Writes this rank's account.

use std::collections::{HashMap, HashSet};

use ferry_protocol::{Aim, Op, Operation, Pattern, Unreceived};

use super::account::{Account, Need, Place, Stray, Wait, What};
use crate::Runtime;
use crate::process::Subject;

const MOST_NEEDS: usize = 16;
const MOST_STRAYS_A_SENDER: usize = 4;

impl Runtime {
    pub(crate) fn dump_state(&self) -> Vec<u8> {
        ferry_bootstrap::frame::encode(&self.testify())
    }

    pub(super) fn testify(&self) -> Account {
        let state = self.lock();
        let blocked: Vec<_> =
            state.blocked.iter().map(|it| (it.subject, it.site.clone(), it.since)).collect();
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
            false => self.platform().diagnosis.pairs.unready().take(MOST_NEEDS).collect(),
        };
        let (mut holds, mut wanted) = (Vec::new(), Vec::new());
        for (context, target, held) in self.contexts().locks() {
            match held {
                true => holds.push((context, target)),
                false => wanted.push(self.need(context, What::Lock { target })),
            }
        }
        let waits = blocked.into_iter().map(|(subject, stack, since)| {
            let (call, site) = stack.call().unwrap_or_else(|| (plain_name(subject).into(), None));
            let mut needs = match subject {
                Subject::Anything if !wanted.is_empty() => wanted.clone(),
                // What else is pending has no bearing on a window's or a file's call.
                Subject::Anything if call.starts_with("MPI_Win_") || call.starts_with("MPI_File_") => {
                    Vec::new()
                }
                // The leaders' own exchange has no ranks or tags that the program would know.
                Subject::Probe(pattern) if is_collective(pattern.context()) => Vec::new(),
                _ => self.needs(subject, &pending),
            };
            let unlisted_needs = needs.drain(needs.len().min(MOST_NEEDS)..).count();
            let (parting, seconds) = (matches!(subject, Subject::Finalizing), since.elapsed().as_secs());
            Wait { call, site, needs, unlisted_needs, parting, seconds }
        });
        let unreceived = self.strays(&unreceived);
        Account { rank: self.rank(), waits: waits.collect(), unreceived, holds, unready, spare, packets }
    }

    /// What a send or a receive waits for. `None` for a window's own.
    pub(super) fn need_of(&self, operation: &Operation) -> Option<Need> {
        let context = operation.aim.context();
        Some(match operation.aim {
            _ if is_collective(context) => self.collective_need(context & !1, None),
            _ if self.contexts().is_window(context) => return None,
            Aim::Receive(pattern) => self.receive_need(pattern, Some(operation.len)),
            Aim::Send { peer, envelope, bufferable } => {
                let (Op::Send(id) | Op::Receive(id)) = operation.op;
                let offer = bufferable.then_some(id);
                let (context, pair_tag) = self.platform().diagnosis.pairs.origin(context);
                let tag = pair_tag.unwrap_or(envelope.tag);
                self.need(context, What::Send { to: peer, tag, bytes: operation.len, offer })
            }
        })
    }

    /// `None` for a collective's or a window's own.
    pub(super) fn stray(&self, &Unreceived { peer, envelope, len, offer }: &Unreceived) -> Option<Stray> {
        let is_users = !is_collective(envelope.context) && !self.contexts().is_window(envelope.context);
        is_users.then(|| Stray {
            place: self.place(envelope.context),
            from: peer,
            tag: envelope.tag,
            bytes: len,
            offer,
        })
    }

    pub(super) fn place(&self, context: u64) -> Place {
        Place { context, name: self.contexts().name(context), is_live: self.contexts().is_live(context) }
    }

    fn needs(&self, subject: Subject, pending: &[Operation]) -> Vec<Need> {
        let pairs = &self.platform().diagnosis.pairs;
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
        let mut collectives = HashSet::new();
        let is_news =
            |it: &&Operation| !is_collective(it.aim.context()) || collectives.insert(it.aim.context());
        pending.iter().filter(|it| is_awaited(it)).filter(is_news).filter_map(|it| self.need_of(it)).collect()
    }

    fn strays(&self, unreceived: &[Unreceived]) -> Vec<Stray> {
        let mut counts = HashMap::new();
        let is_early = |message: &&Unreceived| {
            let count = counts.entry(message.peer).or_insert(0);
            *count += 1;
            *count <= MOST_STRAYS_A_SENDER
        };
        unreceived.iter().filter(is_early).filter_map(|message| self.stray(message)).collect()
    }

    fn receive_need(&self, pattern: Pattern, room: Option<usize>) -> Need {
        let (context, pair_tag) = self.platform().diagnosis.pairs.origin(pattern.context());
        let from = pattern.source().map(|rank| self.contexts().peer(context, rank));
        // A pair's receives are cut as the sender's data is, so their sizes are not the program's.
        let room = room.filter(|_| pair_tag.is_none());
        self.need(context, What::Receive { from, tag: pair_tag.or(pattern.tag()), room })
    }

    fn collective_need(&self, context: u64, arguments: Option<String>) -> Need {
        let members = self.contexts().members(context).into_iter().collect();
        self.need(context, What::Collective { arguments, members })
    }

    fn need(&self, context: u64, what: What) -> Need {
        Need { place: self.place(context), what }
    }
}

fn is_collective(context: u64) -> bool {
    context & 1 == 1
}

/// For a program that does not call through the C interface.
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
