//! Ends the job when a rank loses a peer that it needs, or waits for one that has finalized or exited.
//!
//! Deadlock waves cannot find such a wait: they see one job, and only while all of its ranks answer. So a wait that
//! has seen nothing move for a second checks the peers that it depends on. A receive that is pending but not
//! waited for is no error, since the program may yet cancel it.

use std::time::Duration;

use ferry_progress::World;
use ferry_protocol::{Aim, Fault, Op, Operation, Pattern, PeerId, Presence};
use ferry_settings::table;

use crate::collective::Tag;
use crate::comm::Members;
use crate::process::{State, Subject};
use crate::recovery::await_verdict;
use crate::{Group, Runtime};

const FIX: &str = "each process must finish its messages and collectives before it finalizes";

/// How a peer has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    /// It has finalized its last session, and so its communicators, but may begin another.
    Finalized,
    Exited,
}

/// A peer that will never do its part in a context.
#[derive(Clone, Copy)]
struct Ended {
    peer: PeerId,
    end: End,
    context: u64,
}

struct Check<'a> {
    runtime: &'a Runtime,
    state: &'a mut State,
}

/// Ends the job if the wait for `subject` depends on a peer that has ended.
pub(crate) fn check_for_ended_peers(runtime: &Runtime, state: &mut State, subject: Subject) {
    let is_covered_by_waves = state.world == World::Running && !runtime.platform().register.knows_any();
    if is_covered_by_waves || matches!(subject, Subject::Finalizing) {
        return;
    }
    let Some(Ended { peer, end, context }) = Check { runtime, state }.wait(subject) else { return };
    // What the peer sent before it ended may still be in a link.
    if runtime.advance_everywhere(state) {
        return;
    }
    let how = match end {
        End::Finalized => "has finalized",
        End::Exited if is_on_this_machine(runtime, peer) => "has ended",
        End::Exited => "has ended or cannot be reached",
    };
    let (whom, place) = (describe(runtime, peer), runtime.contexts().name(context));
    runtime.abort(1, &format!("waits on {place} for {whom}, which {how}; {FIX}"));
}

/// Ends the job at the loss of a peer, unless that was free to go.
#[cold]
pub(crate) fn judge_loss(runtime: &Runtime, state: &mut State, Fault { peer, cause }: Fault) {
    let is_engaged = state.engine.engaged_with().any(|other| other == peer);
    let has_said_so = state.engine.presence(peer).is_some_and(|it| it != Presence::Here);
    // Output waits only where there is no connection. Such a peer had no way to say that it was finalizing.
    let is_unconnected = state.engine.output_for().any(|other| other == peer);
    let is_unexpected = !has_said_so && !is_unconnected;
    let job = |peer| runtime.platform().register.origin(peer).0;
    let is_needed = || runtime.contexts().has_member(runtime.size(), |member| job(member) == job(peer));
    let is_fault = match state.world {
        World::Closing if peer == runtime.rank() => false,
        _ if peer == runtime.rank() => runtime.abort(1, &cause),
        _ if runtime.is_foreign(peer) => is_engaged || (is_unexpected && is_needed()),
        World::Closing => false,
        World::Running => true,
        World::Unborn => is_engaged || is_unexpected,
        World::Ended => is_engaged,
    };
    if !is_fault {
        return state.engine.write_off(peer);
    }
    // The link would blame the network, which between two processes of one machine cannot be the cause.
    let was_refused = is_unconnected && runtime.platform().register.is_on_this_machine(peer);
    let is_paused = runtime.host().local(peer).is_some_and(|local| runtime.host().is_paused(local));
    match describe(runtime, peer) {
        whom if is_engaged && (has_said_so || is_paused || was_refused && !runtime.tolerates_failures()) => {
            runtime.abort(1, &format!("has a message for {whom}, which has ended; {FIX}"))
        }
        whom if runtime.tolerates_failures() => await_verdict(runtime, peer, format!("lost {whom}: {cause}")),
        whom => runtime.abort(1, &format!("lost {whom}: {cause}")),
    }
}

/// Whether another job could end a wait here. The waves see only this job, so the rank is then not blocked.
pub(crate) fn may_hear_from_other_job(runtime: &Runtime, state: &State) -> bool {
    // Nothing says any longer who was in a communicator that has been freed.
    let is_freed = |context: u64| !runtime.contexts().is_live(context & !1);
    runtime.platform().register.knows_any()
        && (runtime.contexts().has_member(runtime.size(), |_| true)
            || state.engine.operations().any(|it| !it.ended && is_freed(it.aim.context()))
            || state
                .blocked
                .iter()
                .any(|wait| matches!(wait.subject, Subject::Probe(it) if is_freed(it.context()))))
}

/// What messages call a peer.
pub(super) fn describe(runtime: &Runtime, peer: PeerId) -> String {
    let whose = if runtime.is_foreign(peer) { " of a connected job" } else { "" };
    format!("rank {}{whose}", runtime.platform().register.origin(peer).1)
}

fn is_on_this_machine(runtime: &Runtime, peer: PeerId) -> bool {
    runtime.host().local(peer).is_some() || runtime.platform().register.is_on_this_machine(peer)
}

/// Each method gives the peer that keeps something from ever finishing, or `None` if it may yet finish.
impl Check<'_> {
    fn wait(&mut self, subject: Subject) -> Option<Ended> {
        let pending: Vec<_> = self.state.engine.operations().filter(|it| !it.ended).collect();
        // A send needs its receiver even to be cancelled, and a collective cannot be cancelled.
        let must_finish = |it: &&Operation| matches!(it.aim, Aim::Send { .. }) || it.aim.context() & 1 == 1;
        if let Some(ended) = pending.iter().filter(must_finish).find_map(|it| self.operation(it)) {
            return Some(ended);
        }
        let runtime = self.runtime;
        let in_areas = runtime.platform().collectives.areas.waits();
        if let Some(ended) = in_areas.iter().find_map(|wait| self.peer(wait.peer, wait.context)) {
            return Some(ended);
        }
        match subject {
            Subject::Op(op) => self.operation(pending.iter().find(|it| it.op == op)?),
            Subject::Probe(pattern) if self.state.engine.probe(pattern).is_none() => self.receive(pattern),
            Subject::Task(context) => {
                let is_its = |it: &&Operation| !it.polled && comm_of(runtime, it.aim.context()) == context;
                all_of(pending.iter().filter(is_its).map(|it| self.operation(it)))
            }
            Subject::Anything
                if in_areas.is_empty() && self.is_only_caller() && !self.state.has_work_elsewhere() =>
            {
                // Any other member of a window could end the wait, with no message.
                let windows = runtime.contexts().windows().into_iter().map(|it| Pattern::new(it, None, None));
                let aims = pending.iter().map(|it| (Some(it.op), it.aim));
                let aims = aims.chain(windows.map(|pattern| (None, Aim::Receive(pattern))));
                all_of(aims.map(|(op, aim)| self.aim(op, aim)))
            }
            _ => None,
        }
    }

    fn operation(&mut self, operation: &Operation) -> Option<Ended> {
        self.aim(Some(operation.op), operation.aim)
    }

    fn aim(&mut self, op: Option<Op>, aim: Aim) -> Option<Ended> {
        match aim {
            _ if op.is_some_and(|op| self.state.engine.is_pushing(op)) => None,
            Aim::Send { peer, envelope, .. } => self.peer(peer, comm_of(self.runtime, envelope.context)),
            Aim::Receive(pattern) => self.receive(pattern),
        }
    }

    fn receive(&mut self, pattern: Pattern) -> Option<Ended> {
        let context = comm_of(self.runtime, pattern.context());
        let Members { group, remote, .. } = self.runtime.contexts().groups(context)?;
        let is_within_group =
            pattern.context() & 1 == 1 && !pattern.tag().is_some_and(|tag| Tag(tag).is_between_groups());
        let senders = remote.filter(|_| !is_within_group).unwrap_or(group);
        match pattern.source() {
            Some(rank) => self.peer((rank < senders.size()).then(|| senders.peer(rank))?, context),
            // Another thread could send the message, or cancel the receive.
            None if self.is_only_caller() => self.all_others(&senders, context),
            None => None,
        }
    }

    /// It stops at the first peer that is running, so it opens at most one connection.
    fn all_others(&mut self, group: &Group, context: u64) -> Option<Ended> {
        let me = self.runtime.rank();
        all_of(group.peers().filter(|peer| *peer != me).map(|peer| self.peer(peer, context)))
    }

    fn peer(&mut self, peer: PeerId, context: u64) -> Option<Ended> {
        let end = self.end_of(peer)?;
        let is_joined = || self.runtime.contexts().groups(context).is_some_and(|it| it.is_joined);
        (end == End::Exited || is_joined()).then_some(Ended { peer, end, context })
    }

    fn end_of(&mut self, peer: PeerId) -> Option<End> {
        let (runtime, host) = (self.runtime, self.runtime.host());
        // A death ends the waits that depend on it with an error.
        let is_in_world = matches!(self.state.world, World::Running | World::Closing);
        if self.state.engine.has_failed(peer) || !runtime.is_foreign(peer) && is_in_world {
            return None;
        }
        if let Some(local) = host.local(peer) {
            return host
                .is_paused(local)
                .then(|| if host.has_exited(local) { End::Exited } else { End::Finalized });
        }
        match self.state.engine.presence(peer) {
            Some(Presence::Gone) => Some(End::Exited),
            // From another machine, an outage may be holding up the news of its next session.
            Some(Presence::Leaving) if is_on_this_machine(runtime, peer) || self.has_outlasted_outages() => {
                Some(End::Finalized)
            }
            Some(Presence::Here | Presence::Leaving) => None,
            // A peer's end shows only on a connection to it.
            None => {
                self.state.engine.announce(peer, false);
                None
            }
        }
    }

    fn has_outlasted_outages(&self) -> bool {
        let seconds = self.runtime.settings().value(&table::HOST_TIMEOUT).number().unwrap_or(0);
        let longest = Duration::from_secs(seconds as u64);
        seconds > 0 && self.state.blocked.iter().all(|wait| wait.since.elapsed() > longest)
    }

    fn is_only_caller(&self) -> bool {
        self.runtime.expects_one_caller()
            || ferry_bootstrap::threads::of_application().is_some_and(|all| all.len() == 1)
    }
}

/// The context of the communicator that a message's context belongs to.
fn comm_of(runtime: &Runtime, context: u64) -> u64 {
    runtime.platform().diagnosis.pairs.origin(context).0 & !1
}

/// The first of some findings, if there are any and none is `None`.
fn all_of(mut findings: impl Iterator<Item = Option<Ended>>) -> Option<Ended> {
    let first = findings.next()?;
    first.filter(|_| findings.all(|finding| finding.is_some()))
}
