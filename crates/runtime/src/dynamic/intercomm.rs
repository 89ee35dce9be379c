//! Makes an intercommunicator of two groups whose leaders can reach each other, whichever jobs their members belong to.
//!
//! The leaders exchange a [`Summary`], which is all that it takes within one job. Otherwise every member starts to
//! listen, the leaders exchange the members' endpoint addresses, and no one goes on until all have read them: a
//! connection from a process that one has not heard of is refused.

use std::collections::BTreeMap;

use ferry_bootstrap::frame;
use ferry_transport::EndpointAddress;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::forget::forget_ended_jobs;
use super::liveness::describe;
use crate::collective::Tag;
use crate::comm::{Purpose, derive, process_names};
use crate::{Channel, Comm, Error, ErrorClass, Group, PeerId, Result, Runtime};

/// Trades one message with the other leader.
pub(super) type Exchange<'a> = Box<dyn FnMut(&[u8]) -> Result<Vec<u8>> + 'a>;

/// How the leaders of [`Comm::join_across`] reach each other.
pub struct Bridge {
    context: u64,
    other_leader: Group,
    /// The context of the communicator that both are in, if there is one.
    through: Option<u64>,
}

/// What a leader can say of its group by itself.
#[derive(Serialize, Deserialize)]
struct Summary {
    context: u64,
    /// The job and the ranks in it, if all members belong to one.
    ranks: Option<(u64, Vec<u32>)>,
    /// The machine, if all members are on one.
    machine: Option<u64>,
}

/// Where the other group is.
#[derive(Serialize, Deserialize)]
enum Others {
    InThisJob(Vec<u32>),
    InterJob { on_other_machines: bool },
}

/// A group's endpoint addresses, or why one of its members has none.
type Addresses = Result<Vec<EndpointAddress>, String>;

/// One rank's part in the leaders' exchanges.
struct Handshake<'a> {
    comm: &'a Comm,
    leader: u32,
    /// Only the leader has it, or the reason why not.
    exchange: Option<Result<Exchange<'a>>>,
    class: ErrorClass,
    /// Whether the other leader will come for another exchange.
    is_awaited: bool,
}

impl Bridge {
    /// A bridge to rank `leader` of a communicator that both leaders are in.
    pub fn through(comm: &Comm, leader: u32, tag: u32) -> Self {
        let bridge = Self::new(comm.runtime(), comm.peers().peer(leader), [comm.context(), tag.into()]);
        Self { through: Some(comm.context()), ..bridge }
    }

    /// A bridge between leaders that need have no communicator in common.
    pub fn to(runtime: &Runtime, other_leader: PeerId, tag: &str) -> Self {
        Self::new(runtime, other_leader, tag.bytes().map(u64::from))
    }

    /// Other leaders may use the same tag with this one, so each pair has a context of its own.
    fn new(runtime: &Runtime, other_leader: PeerId, call: impl IntoIterator<Item = u64>) -> Self {
        let [own, other_leader] = [runtime.rank(), other_leader].map(|peer| Group::from_iter([peer]));
        let mut pair: Vec<_> =
            process_names(runtime, &own).chain(process_names(runtime, &other_leader)).collect();
        pair.sort_unstable();
        Self { context: derive(Purpose::Leaders, call.into_iter().chain(pair)), other_leader, through: None }
    }

    /// The leaders' exchange. It holds a communicator of the two, which tells a long wait whom it is for.
    fn open(self, runtime: &Runtime) -> Result<Exchange<'_>> {
        let own = Group::from_iter([runtime.rank()]);
        let pair = Comm::between(runtime, self.context, own, 0, Some(self.other_leader))?;
        let pair = pair.serving(self.through)?.not_yet_joined();
        let tag = Tag::BLOCKING.between_groups().0;
        Ok(Box::new(move |own| {
            Channel::new(runtime, pair.context() | 1, 0, pair.peers()).swap_bytes(own, 0, tag)
        }))
    }
}

impl Comm {
    /// Makes an intercommunicator with another group that does the same. Only `leader` has the bridge.
    pub fn join_across(&self, leader: u32, bridge: Option<Bridge>) -> Result<Self> {
        self.require_intra()?;
        // Each leader speaks only once its whole group has entered.
        let entered = self.barrier();
        self.intercomm(leader, bridge.map(|bridge| bridge.open(self.runtime())), ErrorClass::Other, entered)
    }

    /// Makes an intercommunicator with the group at the other end of the leader's exchange. Whatever goes wrong on
    /// one rank is an error on all, of `class` unless it is the leader's own.
    pub(super) fn intercomm(
        &self,
        leader: u32,
        exchange: Option<Result<Exchange<'_>>>,
        class: ErrorClass,
        entered: Result<()>,
    ) -> Result<Self> {
        let mut handshake = Handshake {
            comm: self,
            leader,
            exchange: exchange.map(|exchange| exchange.map(|exchange| exchange as Exchange<'_>)),
            class,
            is_awaited: true,
        };
        entered.and_then(|()| self.shake_hands(&mut handshake)).inspect_err(|_| handshake.call_off())
    }

    fn shake_hands(&self, handshake: &mut Handshake<'_>) -> Result<Self> {
        let goes_on = |(_, others): &(u64, Others)| matches!(others, Others::InterJob { .. });
        let (context, others) = handshake.trade(|| self.summary(), Summary::compare, goes_on)?;
        if matches!(others, Others::InterJob { .. }) {
            forget_ended_jobs(self.runtime());
        }
        let _pin = self.runtime().platform().register.pin();
        let remote = match others {
            Others::InThisJob(ranks) => Group::from_iter(ranks),
            Others::InterJob { on_other_machines } => handshake.trade_addresses(on_other_machines)?,
        };
        if let Some(peer) = remote.peers().find(|peer| self.group().rank_of(*peer).is_some()) {
            let message = format!("the two groups overlap: {} is in both", describe(self.runtime(), peer));
            return Err(Error::new(ErrorClass::Comm, message));
        }
        Self::between(self.runtime(), context, self.group().clone(), self.rank(), Some(remote))
    }

    fn summary(&self) -> Summary {
        let (runtime, members) = (self.runtime(), || self.group().peers());
        let (register, me) = (&runtime.platform().register, runtime.rank());
        let is_here =
            |peer| runtime.host_of(peer) == runtime.host_of(me) || register.is_on_this_machine(peer);
        let is_ours = !members().any(|peer| runtime.is_foreign(peer));
        Summary {
            context: runtime.contexts().mint(),
            ranks: is_ours.then(|| (register.origin(me).0, members().collect())),
            machine: members().all(is_here).then(ferry_transport::machine),
        }
    }
}

impl Summary {
    fn compare(own: Self, theirs: Self) -> Result<(u64, Others), String> {
        let others = match (own.ranks, theirs.ranks) {
            (Some((job, _)), Some((their_job, ranks))) if job == their_job => Others::InThisJob(ranks),
            _ => {
                Others::InterJob { on_other_machines: own.machine.is_none() || own.machine != theirs.machine }
            }
        };
        Ok((own.context ^ theirs.context, others))
    }
}

impl Handshake<'_> {
    fn trade_addresses(&mut self, outward: bool) -> Result<Group> {
        let (comm, runtime) = (self.comm, self.comm.runtime());
        let own = frame::encode(&listen(runtime, outward));
        let gathered = comm.deliver_bytes(&BTreeMap::from([(self.leader, own)]))?;
        let mut rest = &gathered[..];
        let ours = || {
            std::iter::from_fn(|| frame::decode::<Result<EndpointAddress, String>>(&mut rest).ok()?).collect()
        };
        let conclude = |ours: Addresses, theirs: Addresses| {
            ours.and(theirs.map_err(|cause| format!("in the other group, {cause}")))
        };
        let theirs = self.trade(ours, conclude, |_| true)?;
        let remote = theirs.into_iter().map(|address| runtime.platform().register.admit(address)).collect();
        comm.barrier()?;
        self.trade(|| (), |(), ()| Ok(()), |()| false).map(|()| remote)
    }

    /// Tells the other leader, who would otherwise wait for ever, that this group has failed.
    fn call_off(&mut self) {
        if let Some(Ok(exchange)) = self.exchange.as_mut().filter(|_| self.is_awaited) {
            let _ = exchange(&frame::encode(&None::<()>));
        }
    }

    /// The leaders trade what `own` gives, and each tells its group what it concludes. `goes_on` says whether
    /// another trade follows that.
    fn trade<T: Serialize + DeserializeOwned, U: Serialize + DeserializeOwned>(
        &mut self,
        own: impl FnOnce() -> T,
        conclude: impl FnOnce(T, T) -> Result<U, String>,
        goes_on: impl FnOnce(&U) -> bool,
    ) -> Result<U> {
        let class = self.class;
        let conclusion = self.exchange.as_mut().map(|exchange| {
            let (exchange, own) = (exchange.as_mut().map_err(|error| error.clone())?, own());
            let theirs = decode::<Option<T>>(&exchange(&frame::encode(&Some(&own)))?, class)?;
            let theirs =
                theirs.ok_or_else(|| Error::new(ErrorClass::ProcFailed, "the other group has failed"))?;
            conclude(own, theirs).map_err(|cause| Error::new(class, cause))
        });
        self.is_awaited = conclusion.as_ref().is_some_and(|it| it.as_ref().is_ok_and(goes_on));
        let describe = |error: &Error| (error.class() as i32, error.message().to_owned());
        let result = conclusion.as_ref().map(|it| frame::encode(&it.as_ref().map_err(describe)));
        let mut result = result.unwrap_or_default();
        let mut len = (result.len() as u64).to_le_bytes();
        self.comm.broadcast_bytes(&mut len, self.leader)?;
        result.resize(u64::from_le_bytes(len) as usize, 0);
        self.comm.broadcast_bytes(&mut result, self.leader)?;
        conclusion.unwrap_or_else(|| {
            decode::<Result<U, (i32, String)>>(&result, class)?.map_err(|(number, message)| {
                let failure =
                    [ErrorClass::ProcFailed, ErrorClass::Revoked].into_iter().find(|it| *it as i32 == number);
                Error::new(failure.unwrap_or(class), message)
            })
        })
    }
}

/// Starts to listen for the processes of other jobs, and gives this one's endpoint address. With `outward`, those on
/// other machines can connect too.
pub(super) fn listen(runtime: &Runtime, outward: bool) -> Result<EndpointAddress, String> {
    let process = runtime.platform();
    let address = runtime.with_link(|link| {
        let address = link.listen_for_other_jobs(&process.register, &process.settings, outward);
        process.networks.replace(link.descriptors()?);
        process.alarms.replace(link.alarms()?);
        address
    });
    // Threads that sleep do so on the old descriptors.
    runtime.notify_waiters(&mut runtime.lock());
    address.map_err(|error| format!("rank {} cannot accept connections: {error}", runtime.rank()))
}

fn decode<T: DeserializeOwned>(mut bytes: &[u8], class: ErrorClass) -> Result<T> {
    frame::read(&mut bytes).map_err(|error| Error::new(class, format!("from the other group, {error}")))
}
