//! The checks of `--strict`. That sends wait for their receives needs no code: the budget is zero.

use std::collections::BTreeSet;

use ferry_collective::{Blocks, Call, Outline};
use ferry_datatype::{Basic, Region};
use ferry_protocol::{Aim, Completion, Envelope, Label};
use ferry_transport::Memory;

use super::account::What;
use super::site::{Lines, Stack};
use super::table::{Table, describe, group, size};
use super::verdict::say;
use crate::{Comm, Runtime};

/// No communicator has it, and an odd one is not counted as the program's.
const NO_CONTEXT: u64 = 1;
const MOST_LISTED: usize = 6;

/// The outlines of one collective on all of its ranks.
pub(crate) struct Comparison(Vec<[u64; Outline::WORDS]>);

impl Comparison {
    /// `None` where there is nothing to compare.
    pub fn new(comm: &Comm, call: &Call) -> Option<Self> {
        let compares = comm.runtime().platform().diagnosis.strict && comm.remote_group().is_none();
        compares.then(|| Self(vec![call.outline().to_words(); comm.size() as usize]))
    }

    /// The collective that brings the other ranks' outlines.
    ///
    /// # Safety
    /// The comparison must be neither used nor dropped until the call has run.
    pub unsafe fn exchange(&mut self) -> Call {
        let (start, ranks) = (self.0.as_mut_ptr().cast(), self.0.len());
        // SAFETY: the caller's contract. The vector has that many words for each rank.
        let receive = unsafe { Blocks::equal(start, Outline::WORDS, Basic::Int64.datatype(), ranks) };
        Call::Allgather { send: None, receive }
    }

    /// Returns only if the ranks agree. Otherwise the one that is most likely wrong ends the job.
    pub async fn conclude(self, comm: &Comm, is_on_stack: bool) {
        let outlines: Vec<_> = self.0.iter().map(|words| Outline::from_words(*words)).collect();
        let Some(difference) = Outline::difference(&outlines) else { return };
        let text =
            |outline: &Outline| format!("{}, {outline}", outline.name()).trim_end_matches(", ").to_owned();
        let alike = group(0..comm.size(), |rank| text(&outlines[*rank as usize]));
        let odd = alike.iter().rev().min_by_key(|(_, ranks)| ranks.len()).map(|(_, ranks)| ranks[0]);
        if odd != Some(comm.rank()) {
            return std::future::pending().await;
        }
        let mut table = Table::default();
        for (text, ranks) in alike.into_iter().take(MOST_LISTED) {
            table.add(ranks.into_iter().map(|rank| comm.group().peer(rank)), text);
        }
        let here = Stack::capture().call().filter(|_| is_on_stack).map_or(String::new(), |(call, site)| {
            format!(
                "Rank {} is in {}.\n",
                comm.runtime().rank(),
                Lines::find(&site).call_at(&call, site.as_ref())
            )
        });
        let (place, table) = (comm.runtime().place(comm.context()).name, table.text());
        let fix = "every rank must call the same collectives in the same order, with the same root, operation and size";
        let message = format!(
            "--strict: the ranks of {place} disagree on a collective's {difference}.\n\n{table}\n{here}Fix: {fix}."
        );
        comm.runtime().abort(1, &message);
    }
}

impl Runtime {
    /// Lists what this rank has left behind. Every rank must be past [`await_arrivals`](Self::await_arrivals).
    pub(crate) fn list_leftovers(&self) {
        let state = self.lock();
        let unreceived: Vec<_> = state.engine.unreceived().collect();
        let leaked: Vec<_> = state.engine.operations().filter(|operation| operation.polled).collect();
        let (tasks, persistent) = state.unreleased_entries();
        drop(state);

        let messages = unreceived.iter().filter_map(|message| self.stray(message)).map(|it| {
            format!(
                "unreceived message from rank {}, tag {}, {}, on {}",
                it.from,
                it.tag,
                size(it.bytes),
                it.place.name
            )
        });
        let requests = leaked.iter().filter_map(|operation| self.need_of(operation)).map(|need| {
            let kind = if matches!(need.what, What::Send { .. }) { "send" } else { "receive" };
            format!("leaked request: a {kind} {}", describe(&need))
        });
        let tasks = tasks.into_iter().filter(|context| !self.contexts().is_window(*context));
        let tasks = tasks.map(|context| format!("leaked request on {}", self.place(context).name));
        let persistent = (0..persistent).map(|_| "leaked persistent request".to_owned());
        let alike = group(messages.chain(requests).chain(tasks).chain(persistent), String::clone);
        if alike.is_empty() {
            return;
        }
        let mut text = format!("warning: --strict: rank {} reached MPI_Finalize with:\n", self.rank());
        for (row, copies) in alike.iter().take(MOST_LISTED) {
            text += &if copies.len() > 1 {
                format!("  {row} ({} times)\n", copies.len())
            } else {
                format!("  {row}\n")
            };
        }
        if alike.len() > MOST_LISTED {
            text +=
                &format!("  and {} more\n", alike[MOST_LISTED..].iter().map(|it| it.1.len()).sum::<usize>());
        }
        say(&(text + "Fix: receive every message, and wait for or free every request."));
    }

    /// Returns once every unfinished send is known to its receiver. A send that follows them and is then
    /// withdrawn draws an answer, which shows that.
    pub(crate) fn await_arrivals(&self) {
        let peers = self
            .lock()
            .engine
            .operations()
            .filter(|it| !it.ended)
            .filter_map(|it| match it.aim {
                Aim::Send { peer, .. } => Some(peer),
                Aim::Receive(_) => None,
            })
            .collect::<BTreeSet<_>>();
        let label =
            Label { envelope: Envelope { context: NO_CONTEXT, source: self.rank(), tag: 0 }, fingerprint: 0 };
        for peer in peers {
            let follower = self.isend(peer, label, Memory(Region::EMPTY), Completion::Synchronous);
            self.wait_until(|| (!self.lock().engine.has_output()).then_some(()));
            self.cancel(follower).and_then(|()| self.wait(follower)).expect("the send was just made");
        }
    }
}
