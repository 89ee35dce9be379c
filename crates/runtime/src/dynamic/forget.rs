//! Frees what is kept for jobs that have ended, so that a process may spawn or accept for ever.

use std::collections::BTreeSet;

use ferry_protocol::{PeerId, Presence};

use crate::Runtime;

/// Forgets each job whose processes have all exited and are in no communicator. Call it before admitting a new one.
///
/// An exit shows only on a connection, so it tries one to some process of each job, and to the others once that has
/// gone. A later call sees the results.
pub(super) fn forget_ended_jobs(runtime: &Runtime) {
    let Some((mut jobs, _guard)) = runtime.platform().register.unpinned_jobs() else { return };
    if jobs.is_empty() {
        return;
    }
    let members = runtime.contexts().members_from(runtime.size());
    jobs.retain(|job| !job.iter().any(|peer| members.contains(peer)));
    let engaged: BTreeSet<_> = runtime.lock().engine.engaged_with().collect();
    for job in jobs.iter().filter(|job| !job.iter().any(|peer| engaged.contains(peer))) {
        let presence = |peer: &PeerId| runtime.lock().engine.presence(*peer);
        let has_exited = |peer: &&PeerId| {
            presence(peer) == Some(Presence::Gone) || runtime.with_link(|link| link.is_lost(**peer))
        };
        let exited = job.iter().filter(has_exited).count();
        if exited == job.len() {
            for &peer in job {
                runtime.lock().engine.forget(peer);
                runtime.with_link(|link| link.forget(peer));
            }
            continue;
        }
        let unknown: Vec<_> = job.iter().filter(|peer| presence(peer).is_none()).collect();
        let to_try = if exited > 0 { unknown.len() } else { usize::from(unknown.len() == job.len()) };
        let mut state = runtime.lock();
        unknown[..to_try].iter().for_each(|peer| state.engine.announce(**peer, false));
        runtime.notify_waiters(&mut state);
    }
}
