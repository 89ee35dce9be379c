//! What a death does in a survivor.

use std::sync::atomic::Ordering::SeqCst;

use ferry_protocol::{Breach, Name, PeerId};

use super::act;
use crate::Runtime;
use crate::process::State;

/// Bounds the polls for what the dead had sent, since the living may never pause.
const LAST_POLLS: usize = 256;

/// Fails all that depends on these processes. Those that were known to be dead are passed over.
pub(super) fn bury(runtime: &Runtime, names: impl IntoIterator<Item = Name>) {
    let mut names: Vec<_> = names.into_iter().collect();
    names.retain(|name| !runtime.ledger().deaths.contains(name));
    if names.is_empty() {
        return;
    }
    let mut state = runtime.lock();
    if runtime.platform().recovery.is_closed() {
        return;
    }
    let _ = (0..LAST_POLLS).all(|_| runtime.advance_everywhere(&mut state));
    let mut ledger = runtime.ledger();
    names.retain(|name| ledger.protocol.bury(*name));
    ledger.deaths.extend(&names);
    drop(ledger);
    runtime.platform().recovery.has_deaths.store(true, SeqCst);

    let peers = fail_peers(runtime, &mut state, &names);
    for context in runtime.contexts().with_any_of(&peers) {
        damage(runtime, &mut state, context);
    }
    act(runtime, &mut state);
    runtime.notify_waiters(&mut state);
    drop(state);
    for local in peers.iter().filter_map(|peer| runtime.host().local(*peer)) {
        runtime.platform().collectives.areas.bury(local);
    }
}

/// Applies the deaths so far to a context that has just been made, or has become a window's.
#[inline]
pub(crate) fn inherit_deaths(runtime: &Runtime, context: u64) {
    if !runtime.platform().recovery.has_deaths.load(SeqCst) {
        return;
    }
    let mut state = runtime.lock();
    // A process of another job may have died before it was heard of.
    let deaths = runtime.ledger().deaths.clone();
    let peers = fail_peers(runtime, &mut state, &deaths);
    if runtime.contexts().groups(context).is_some_and(|members| members.has_any_of(&peers)) {
        damage(runtime, &mut state, context);
    }
    runtime.notify_waiters(&mut state);
}

fn fail_peers(runtime: &Runtime, state: &mut State, names: &[Name]) -> Vec<PeerId> {
    let peers: Vec<_> = names.iter().filter_map(|name| runtime.platform().register.peer_of(*name)).collect();
    for &peer in &peers {
        if !state.engine.has_failed(peer) {
            state.engine.link().abandon(peer);
            state.engine.fail_peer(peer);
        }
    }
    peers
}

/// A window cannot outlive a member, which may have held a lock or left an update half done.
fn damage(runtime: &Runtime, state: &mut State, context: u64) {
    let is_window = runtime.contexts().is_window(context);
    state.engine.fail_context(context, if is_window { Breach::Everything } else { Breach::Collectives });
    state.engine.set_unacknowledged(context, true);
}
