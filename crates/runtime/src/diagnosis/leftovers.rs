//! Under `--strict`, lists the messages and requests that a rank has left at `MPI_Finalize`.

use std::collections::BTreeSet;

use ferry_datatype::Region;
use ferry_progress::{Platform, Progress};
use ferry_protocol::{Aim, Envelope, Label, SendMode};
use ferry_transport::{Links, Memory};

use super::dump::What;
use super::inspector::Inspector;
use super::table::{describe, group, say, size};

/// A context that no communicator has. It is odd, so it is not counted as the program's.
const NO_CONTEXT: u64 = 1;
const MOST_LISTED: usize = 6;

/// Lists what this rank has left behind. Every rank must be past [`await_arrivals`].
pub(super) fn list(progress: &Progress<impl Platform>, inspector: &Inspector<'_>) {
    let state = progress.lock();
    let unreceived: Vec<_> = state.engine.unreceived().collect();
    let leaked: Vec<_> = state.engine.operations().filter(|operation| operation.polled).collect();
    let (tasks, persistent) = state.unreleased_entries();
    drop(state);

    let messages = unreceived.iter().filter_map(|message| inspector.unmatched_message(message)).map(|it| {
        format!(
            "unreceived message from rank {}, tag {}, {}, on {}",
            it.from,
            it.tag,
            size(it.bytes),
            it.place.name
        )
    });
    let requests = leaked.iter().filter_map(|operation| inspector.need_of(operation)).map(|need| {
        let kind = if matches!(need.what, What::Send { .. }) { "send" } else { "receive" };
        format!("leaked request: a {kind} {}", describe(&need))
    });
    let tasks = tasks.into_iter().filter(|context| !inspector.contexts.is_window(*context));
    let tasks = tasks.map(|context| format!("leaked request on {}", inspector.place(context).name));
    let persistent = (0..persistent).map(|_| "leaked persistent request".to_owned());
    let alike = group(messages.chain(requests).chain(tasks).chain(persistent), String::clone);
    if alike.is_empty() {
        return;
    }
    let mut text = format!("warning: --strict: rank {} reached MPI_Finalize with:\n", progress.rank());
    for (row, copies) in alike.iter().take(MOST_LISTED) {
        text += &if copies.len() > 1 {
            format!("  {row} ({} times)\n", copies.len())
        } else {
            format!("  {row}\n")
        };
    }
    if alike.len() > MOST_LISTED {
        text += &format!("  and {} more\n", alike[MOST_LISTED..].iter().map(|it| it.1.len()).sum::<usize>());
    }
    say(&(text + "Fix: receive every message, and wait for or free every request."));
}

/// Returns once every unfinished send is known to its receiver. A send that follows them and is then
/// withdrawn draws an answer, which shows that.
pub(crate) fn await_arrivals(progress: &Progress<impl Platform<Link = Links>>) {
    let peers = progress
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
        Label { envelope: Envelope { context: NO_CONTEXT, source: progress.rank(), tag: 0 }, fingerprint: 0 };
    for peer in peers {
        let follower = progress.isend(peer, label, Memory(Region::EMPTY), SendMode::Synchronous);
        progress.wait_until(|| (!progress.lock().engine.has_output()).then_some(()));
        // A send to a failed peer has ended already, and its error is of no interest.
        let _ = progress.cancel(follower).and_then(|()| progress.wait(follower));
    }
}
