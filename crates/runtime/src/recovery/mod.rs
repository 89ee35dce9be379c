//! Fault tolerance, as User-Level Failure Mitigation (ULFM) defines it. `docs/fault-tolerance.md` has the guarantees.
//!
//! The launcher is the failure detector, and `detector` listens to it. `deaths` applies what it says to the engine and
//! the services. `calls` has what a program then uses, on the protocols of [`ferry_protocol::Recovery`].
//!
//! The engine's lock is taken before the ledger's.

mod calls;
mod deaths;
mod detector;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard};
use std::task::Waker;
use std::time::{Duration, Instant};

pub(crate) use deaths::inherit_deaths;
pub(crate) use detector::{await_verdict, start_detector};
use ferry_protocol::{Action, AgreementId, Breach, Name, News, PeerId, Vote};

use crate::Runtime;
use crate::dynamic::judge_loss;
use crate::guard::guard;
use crate::process::State;

const LINGER: Duration = Duration::from_secs(10);

pub(crate) struct Recovery {
    ledger: Mutex<Ledger>,
    has_deaths: AtomicBool,
    /// Whether the process has left its job, so that no news may reach the engine or the links.
    is_closed: AtomicBool,
}

struct Ledger {
    protocol: ferry_protocol::Recovery,
    /// In the order in which this process heard of them.
    deaths: Vec<Name>,
    /// Decisions that have yet to be collected, and the tasks that wait for others.
    decisions: BTreeMap<AgreementId, Vote>,
    waiting: BTreeMap<AgreementId, Waker>,
    /// The peers that a link has lost and the launcher has not declared dead: since when, and what to say of it.
    suspects: BTreeMap<PeerId, (Instant, String)>,
}

impl Recovery {
    pub fn new(me: Name, outlives_deaths: bool) -> Self {
        let (deaths, decisions, waiting, suspects) = Default::default();
        let protocol = ferry_protocol::Recovery::new(me, outlives_deaths);
        Self {
            ledger: Ledger { protocol, deaths, decisions, waiting, suspects }.into(),
            has_deaths: false.into(),
            is_closed: false.into(),
        }
    }

    /// Call it before the engine is closed.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }
}

impl Runtime {
    /// Whether the job goes on when a process dies.
    #[inline]
    pub fn tolerates_failures(&self) -> bool {
        self.platform().tolerates_failures
    }

    /// Stays until every survivor has the decisions that this process has, since it may be the only one with them.
    /// The news that all have them can be lost with a process that has left, so the wait has an end.
    pub(crate) fn hand_decisions_on(&self) {
        let began = Instant::now();
        while self.ledger().protocol.owes_decision() && began.elapsed() < LINGER {
            if !self.progress() {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        guard(&self.platform().recovery.ledger)
    }
}

/// Deals with what the engine cannot.
#[cold]
pub(crate) fn hear(runtime: &Runtime, state: &mut State, news: News) {
    match news {
        News::Fault(fault) => return judge_loss(runtime, state, fault),
        News::Recovery { peer, bytes } => {
            let from = runtime.platform().register.name_of(peer);
            if runtime.ledger().protocol.hear(from, &bytes).is_none() {
                runtime.abort(1, &format!("process {peer} sent a malformed message of recovery"));
            }
        }
        // The peer may die before its own messages have told the rest.
        News::Revoked(context) => {
            if let Some(members) = runtime.contexts().groups(context) {
                let members = calls::names_of(runtime, &members.group, members.remote.as_ref());
                runtime.ledger().protocol.revoke(context, members);
            }
        }
    }
    act(runtime, state);
}

/// Carries out what the protocols ask for. The caller notifies the waiters.
fn act(runtime: &Runtime, state: &mut State) {
    let mut ledger = runtime.ledger();
    while let Some(action) = ledger.protocol.next_action() {
        match action {
            Action::Send(to, bytes) => {
                if let Some(peer) = runtime.platform().register.peer_of(to) {
                    state.engine.send_recovery(peer, bytes);
                    state.engine.link().nudge(peer);
                }
            }
            Action::Revoke(context) => {
                let pairs = runtime.platform().diagnosis.pairs.contexts_of(context);
                for context in [pairs, runtime.contexts().children(context), vec![context]].concat() {
                    state.engine.fail_context(context, Breach::Revoked);
                }
            }
            Action::Decide(id, vote) => {
                ledger.decisions.insert(id, vote);
                ledger.waiting.remove(&id).into_iter().for_each(Waker::wake);
            }
        }
    }
}
