//! What a program does about deaths: list and acknowledge them, revoke, agree and shrink.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use ferry_protocol::{AgreementId, Breach, Failure, Members, Vote};

use super::act;
use super::deaths::bury;
use crate::comm::{Purpose, comes_first, derive, process_names};
use crate::{Comm, Error, ErrorClass, Group, Request, Result, Runner, Runtime, Status};

impl Comm {
    /// Fails every present and later operation on it, on all its members, except the calls of this file.
    pub fn revoke(&self) {
        let (runtime, members) = (self.runtime(), self.names());
        let mut state = runtime.lock();
        runtime.ledger().protocol.revoke(self.context(), members);
        act(runtime, &mut state);
        runtime.notify_waiters(&mut state);
    }

    /// It makes progress, since programs call it in a loop.
    pub fn is_revoked(&self) -> bool {
        let failure = || self.runtime().lock().engine.failure(self.context(), None);
        self.runtime().test(|| failure().filter(|it| *it == Failure::Context(Breach::Revoked))).is_some()
    }

    /// The members of either group that this process knows to be dead, in the order in which it heard.
    pub fn failed(&self) -> Group {
        let (runtime, groups) = (self.runtime(), || self.remote_group().into_iter().chain([self.group()]));
        let ledger = runtime.ledger();
        let dead = ledger.deaths.iter().filter_map(|name| runtime.platform().register.peer_of(*name));
        dead.filter(|peer| groups().any(|group| group.rank_of(*peer).is_some())).collect()
    }

    /// Acknowledges the first `most` of [`failed`](Self::failed), and gives how many are now acknowledged. Receives from
    /// any source work again once all are.
    pub fn acknowledge(&self, most: usize) -> usize {
        let mut state = self.runtime().lock();
        let failed = self.failed().size() as usize;
        let count = self.acknowledgements().fetch_max(most.min(failed), Relaxed).max(most.min(failed));
        state.engine.set_unacknowledged(self.context(), count < failed);
        count
    }

    pub fn acknowledged(&self) -> Group {
        self.failed().peers().take(self.acknowledgements().load(Relaxed)).collect()
    }

    /// Gives every survivor the bitwise AND of the flags, or on an intercommunicator of the other group's. All get an
    /// error too, or none does: for a death that not all had acknowledged. Collective.
    pub fn agree(&self, flag: u32) -> (u32, Result<()>) {
        self.runtime().block_on(self.clone().agree_as(self.next_agreement(), flag))
    }

    /// Starts [`agree`](Self::agree). Some thread gives the flag to `then` before the request ends.
    pub fn start_agree(&self, flag: u32, then: impl FnOnce(u32) + Send + 'static) -> Request {
        let agreeing = self.clone().agree_as(self.next_agreement(), flag);
        self.runtime().spawn(self.context(), Runner::Any, async move {
            let (flag, outcome) = agreeing.await;
            then(flag);
            outcome.map(|()| Status::EMPTY)
        })
    }

    /// Makes a communicator of the survivors, the same on all. It may include some that die meanwhile. Collective.
    pub fn shrink(&self) -> Result<Self> {
        self.runtime().block_on(self.clone().shrink_as(self.next_agreement()))
    }

    /// Starts [`shrink`](Self::shrink). Some thread gives the communicator to `then` before the request ends.
    pub fn start_shrink(&self, then: impl FnOnce(Self) + Send + 'static) -> Request {
        let shrinking = self.clone().shrink_as(self.next_agreement());
        self.runtime().spawn(self.context(), Runner::Any, async move {
            shrinking.await.map(then).map(|()| Status::EMPTY)
        })
    }

    /// Each group of an intercommunicator has half of the bits.
    async fn agree_as(self, id: AgreementId, flag: u32) -> (u32, Result<()>) {
        let is_second =
            self.remote_group().is_some_and(|remote| comes_first(self.runtime(), remote, self.group()));
        let own_shift = 32 * u32::from(is_second);
        let their_shift = if self.remote_group().is_some() { 32 - own_shift } else { own_shift };
        let decision = self.decide(id, !(u64::from(!flag) << own_shift)).await;
        let outcome = match decision.dead.difference(&decision.acknowledged).count() {
            0 => Ok(()),
            count => Err(Error::new(
                ErrorClass::ProcFailed,
                format!(
                    "{count} of its processes have failed, and not every rank has acknowledged that; call MPIX_Comm_ack_failed or MPIX_Comm_shrink"
                ),
            )),
        };
        ((decision.bits >> their_shift) as u32, outcome)
    }

    /// The context comes from the count of agreements, since failed constructors leave ranks with different counts of children.
    async fn shrink_as(self, id @ (context, number): AgreementId) -> Result<Self> {
        let (runtime, dead) = (self.runtime(), self.decide(id, 0).await.dead);
        let survivors = |group: &Group| -> Group {
            group.peers().filter(|peer| !dead.contains(&runtime.platform().register.name_of(*peer))).collect()
        };
        let (group, remote) = (survivors(self.group()), self.remote_group().map(survivors));
        if remote.as_ref().is_some_and(|remote| remote.size() == 0) {
            return Err(Error::new(ErrorClass::ProcFailed, "every process of the remote group has failed"));
        }
        let rank = group.rank_of(runtime.rank()).expect("no live process is said to be dead");
        Self::between(runtime, derive(Purpose::Shrunk, [context, number]), group, rank, remote)
    }

    async fn decide(&self, id: AgreementId, bits: u64) -> Vote {
        let (runtime, members) = (self.runtime(), self.names());
        let acknowledged = process_names(runtime, &self.acknowledged()).collect();
        {
            let mut state = runtime.lock();
            runtime.ledger().protocol.agree(id, members, Vote { bits, dead: BTreeSet::new(), acknowledged });
            act(runtime, &mut state);
            runtime.notify_waiters(&mut state);
        }
        let decision = poll_fn(|task| {
            let mut ledger = runtime.ledger();
            let decision = ledger.decisions.remove(&id);
            if decision.is_none() && !runtime.is_polling(task) {
                ledger.waiting.insert(id, task.waker().clone());
            }
            decision.map_or(Poll::Pending, Poll::Ready)
        });
        let decision = decision.await;
        // The launcher's word may still be on its way here.
        bury(runtime, decision.dead.iter().copied());
        decision
    }

    fn names(&self) -> Members {
        names_of(self.runtime(), self.group(), self.remote_group())
    }
}

/// The members of one group or two, in an order that both compute alike.
pub(super) fn names_of(runtime: &Runtime, group: &Group, remote: Option<&Group>) -> Members {
    let mut groups = [Some(group), remote];
    if remote.is_some_and(|remote| comes_first(runtime, remote, group)) {
        groups.reverse();
    }
    groups.into_iter().flatten().flat_map(|group| process_names(runtime, group)).collect()
}
