//! Makes an intercommunicator of two groups whose leaders can talk, whichever jobs their members belong to.
//!
//! The leaders trade a [`Roll`], which is all that it takes within one job. Otherwise every member starts to listen,
//! the leaders trade the members' passports, and no one goes on until all have read them: a call from a process
//! that one has not heard of is a stranger's.

use std::collections::BTreeMap;

use ferry_bootstrap::frame;
use ferry_transport::Passport;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Comm, Error, ErrorClass, Group, Result, Runtime};

/// Trades one message with the other leader.
pub(crate) type Line<'a> = Box<dyn FnMut(&[u8]) -> Result<Vec<u8>> + 'a>;

/// What a leader can say of its group by itself.
#[derive(Serialize, Deserialize)]
struct Roll {
    context: u64,
    /// The job and the ranks in it, if all members belong to one.
    ranks: Option<(u64, Vec<u32>)>,
    /// If all members are on one.
    machine: Option<u64>,
}

#[derive(Serialize, Deserialize)]
enum Others {
    InThisJob(Vec<u32>),
    Abroad { on_other_machines: bool },
}

/// A group's passports, or why one of its members has none.
type Passports = Result<Vec<Passport>, String>;

struct Talk<'a> {
    comm: &'a Comm,
    leader: u32,
    /// Only the leader has it, or the reason why not.
    line: Option<Result<Line<'a>>>,
    class: ErrorClass,
}

impl Comm {
    /// Whatever goes wrong on one rank is an error on all, of `class` unless it is the leader's own.
    pub(crate) fn meet(
        &self,
        leader: u32,
        line: Option<Result<Line<'_>>>,
        class: ErrorClass,
    ) -> Result<Self> {
        let mut talk =
            Talk { comm: self, leader, line: line.map(|line| line.map(|line| line as Line<'_>)), class };
        let (context, others) = talk.trade(|| self.roll(), Roll::compare)?;
        let remote = match others {
            Others::InThisJob(ranks) => Group::from_iter(ranks),
            Others::Abroad { on_other_machines } => talk.trade_passports(on_other_machines)?,
        };
        if let Some(peer) = remote.peers().find(|peer| self.group().rank_of(*peer).is_some()) {
            let message = format!("the two groups overlap: {} is in both", self.runtime().describe(peer));
            return Err(Error::new(ErrorClass::Comm, message));
        }
        Self::between(self.runtime(), context, self.group().clone(), self.rank(), Some(remote))
    }

    fn roll(&self) -> Roll {
        let (runtime, members) = (self.runtime(), || self.group().peers());
        let (register, me) = (&runtime.platform().register, runtime.rank());
        let is_here =
            |peer| runtime.host_of(peer) == runtime.host_of(me) || register.is_on_this_machine(peer);
        let is_ours = !members().any(|peer| runtime.is_foreign(peer));
        Roll {
            context: runtime.contexts().mint(),
            ranks: is_ours.then(|| (register.origin(me).0, members().collect())),
            machine: members().all(is_here).then(ferry_transport::machine),
        }
    }
}

impl Roll {
    fn compare(own: Self, theirs: Self) -> Result<(u64, Others), String> {
        let others = match (own.ranks, theirs.ranks) {
            (Some((job, _)), Some((their_job, ranks))) if job == their_job => Others::InThisJob(ranks),
            _ => Others::Abroad { on_other_machines: own.machine.is_none() || own.machine != theirs.machine },
        };
        Ok((own.context ^ theirs.context, others))
    }
}

impl Talk<'_> {
    fn trade_passports(&mut self, outward: bool) -> Result<Group> {
        let (comm, runtime) = (self.comm, self.comm.runtime());
        let own = frame::encode(&runtime.listen_abroad(outward));
        let gathered = comm.deliver_bytes(&BTreeMap::from([(self.leader, own)]))?;
        let mut rest = &gathered[..];
        let ours =
            || std::iter::from_fn(|| frame::decode::<Result<Passport, String>>(&mut rest).ok()?).collect();
        let theirs = self.trade(ours, |ours: Passports, theirs| {
            ours.and(theirs.map_err(|cause| format!("in the other group, {cause}")))
        })?;
        let remote = theirs.into_iter().map(|passport| runtime.platform().register.admit(passport)).collect();
        comm.barrier()?;
        self.trade(|| (), |(), ()| Ok(())).map(|()| remote)
    }

    /// The leaders trade what `own` gives, and each tells its group what it concludes.
    fn trade<T: Serialize + DeserializeOwned, U: Serialize + DeserializeOwned>(
        &mut self,
        own: impl FnOnce() -> T,
        conclude: impl FnOnce(T, T) -> Result<U, String>,
    ) -> Result<U> {
        let class = self.class;
        let conclusion = self.line.as_mut().map(|line| {
            let (line, own) = (line.as_mut().map_err(|error| error.clone())?, own());
            let theirs = decode(&line(&frame::encode(&own))?, class)?;
            conclude(own, theirs).map_err(|cause| Error::new(class, cause))
        });
        let news = conclusion.as_ref().map(|it| frame::encode(&it.as_ref().map_err(Error::message)));
        let mut news = news.unwrap_or_default();
        let mut len = (news.len() as u64).to_le_bytes();
        self.comm.broadcast_bytes(&mut len, self.leader)?;
        news.resize(u64::from_le_bytes(len) as usize, 0);
        self.comm.broadcast_bytes(&mut news, self.leader)?;
        conclusion
            .unwrap_or_else(|| decode::<Result<U, String>>(&news, class)?.map_err(|it| Error::new(class, it)))
    }
}

impl Runtime {
    pub(super) fn listen_abroad(&self, outward: bool) -> Result<Passport, String> {
        let mut state = self.lock();
        let link = state.engine.link();
        let mut listen = || {
            let passport = link.listen_abroad(&self.platform().register, self.settings(), outward);
            self.platform().networks.replace(link.descriptors()?);
            self.platform().alarms.replace(link.alarms()?);
            passport
        };
        let passport = listen().map_err(|error| format!("rank {} cannot be called: {error}", self.rank()));
        // Threads that sleep do so on the old descriptors.
        self.notify_waiters(&mut state);
        passport
    }
}

fn decode<T: DeserializeOwned>(mut bytes: &[u8], class: ErrorClass) -> Result<T> {
    frame::read(&mut bytes).map_err(|error| Error::new(class, format!("from the other group, {error}")))
}
