//! Under `--strict`, lists the messages and requests that a rank has left at `MPI_Finalize`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ferry_datatype::Region;
use ferry_progress::{Platform, Progress, Subject};
use ferry_protocol::{Aim, Envelope, Label, Operation, SendMode};
use ferry_transport::{Links, Memory};

use super::dump::What;
use super::inspector::Inspector;
use super::table::{describe, group, say, size};
use crate::Runtime;
use crate::strict::CallSite;

/// A context that no communicator has. It is odd, so it is not counted as the program's.
const NO_CONTEXT: u64 = 1;
const MOST_LISTED: usize = 6;

/// Lists what this rank has left behind. Every rank must be past [`await_arrivals`].
pub(super) fn list(progress: &Runtime, inspector: &Inspector<'_>) {
    let known = progress.strict().requests();
    let lines = CallSite::lines(known.iter().flatten().map(|(_, site)| site));
    let (mut of_ops, mut of_tasks, mut of_persistent) =
        (HashMap::new(), BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (request, site) in known.iter().flatten() {
        let (made, subject) = (format!(", from {}", site.text(&lines)), progress.lock().subject_of(*request));
        if progress.is_persistent(*request) {
            of_persistent.push(made.clone());
        }
        match subject {
            Subject::Op(op) => drop(of_ops.insert(op, made)),
            Subject::Task(context) => of_tasks.entry(context).or_default().push(made),
            _ => {}
        }
    }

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
    // Where the program's requests are known, any other is Ferry's own, such as a buffered send's.
    let made =
        |operation: &Operation| of_ops.get(&operation.op).cloned().or(known.is_none().then(String::new));
    let requests =
        leaked.iter().filter_map(|it| Some((inspector.need_of(it)?, made(it)?))).map(|(need, made)| {
            let kind = if matches!(need.what, What::Send { .. }) { "send" } else { "receive" };
            format!("leaked request: a {kind} {}{made}", describe(&need))
        });
    let tasks = tasks.into_iter().filter_map(|context| {
        let made = of_tasks.get_mut(&context).and_then(Vec::pop);
        let made = made.or_else(|| (!inspector.contexts.is_window(context)).then(String::new))?;
        Some(format!("leaked request on {}{made}", inspector.place(context).name))
    });
    let persistent = (0..persistent)
        .map(|_| format!("leaked persistent request{}", of_persistent.pop().unwrap_or_default()));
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
