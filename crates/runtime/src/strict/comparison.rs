//! Checks that the ranks of a collective agree on its call, its arguments and the type signature of every block.
//!
//! Each rank gives the others its outline and a *balance*: the hashes of the blocks that it sends, less those of the blocks
//! that it receives. The balances add up to zero if all blocks match. Only otherwise do the ranks trade whole descriptions.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ferry_bootstrap::frame;
use ferry_collective::{Blocks, Call, Outline, Root};
use ferry_datatype::Region;

use super::collective::{Block, Description};
use super::{CallSite, Mistake};
use crate::diagnosis::{Table, group, size};
use crate::{Comm, Error, ErrorClass, PeerId, Result, Series};

const MOST_LISTED: usize = 6;

/// The ranks of both groups in one order, which is the same on all of them.
struct Members<'a> {
    comm: &'a Comm,
    /// Where the local group starts, and where the communicator's peers do.
    local: usize,
    peers: usize,
    len: usize,
}

/// What each member tells all the others.
struct Summary {
    outline: Outline,
    /// The member that it takes for the root. `None` where the call has none, or it gave `MPI_PROC_NULL`.
    root: Option<usize>,
    balance: u64,
}

/// Returns only if the collective may run.
pub(super) async fn compare(series: &Series, call: &Call, own: &Description) -> Result<()> {
    let comm = series.comm();
    let Some(members) = Members::of(comm) else { return Ok(()) };
    let summary =
        Summary { outline: call.outline(), root: members.root_of(call), balance: members.balance(own) };
    let bytes = members.gather(series, summary.encode(), vec![Summary::SIZE; members.len]).await?;
    let summaries: Vec<_> = bytes.chunks(Summary::SIZE).map(Summary::decode).collect();
    let difference = members.difference(&summaries);
    if difference.is_none() && summaries.iter().fold(0_u64, |sum, it| sum.wrapping_add(it.balance)) == 0 {
        return Ok(());
    }

    let descriptions = members.gather_descriptions(series, own).await?;
    let strict = comm.runtime().strict();
    if let Some(difference) = difference {
        members.report_difference(difference, &summaries, &descriptions);
    } else {
        let Some((receiver, mistake)) = members.first_mismatch(&descriptions) else { return Ok(()) };
        if receiver == members.own() {
            strict.report(mistake);
        }
        if !strict.aborts() {
            return Ok(());
        }
    }
    // Another rank is ending the job.
    std::future::pending().await
}

impl<'a> Members<'a> {
    /// `None` between jobs, of which only some may be under `--strict`.
    fn of(comm: &'a Comm) -> Option<Self> {
        let size = comm.size() as usize;
        let Some(remote) = comm.remote_group() else {
            return Some(Self { comm, local: 0, peers: 0, len: size });
        };
        if comm.group().peers().chain(remote.peers()).any(|peer| comm.runtime().is_foreign(peer)) {
            return None;
        }
        let others = remote.size() as usize;
        let (local, peers) = if comm.group().peer(0) < remote.peer(0) { (0, size) } else { (others, 0) };
        Some(Self { comm, local, peers, len: size + others })
    }

    fn own(&self) -> usize {
        self.local + self.comm.rank() as usize
    }

    fn is_local(&self, member: usize) -> bool {
        (self.local..self.local + self.comm.size() as usize).contains(&member)
    }

    /// The member that another means by a rank.
    fn named_by(&self, member: usize, rank: usize) -> usize {
        rank + if self.is_local(member) { self.peers } else { self.local }
    }

    fn peer(&self, member: usize) -> PeerId {
        match self.is_local(member) {
            true => self.comm.group().peer((member - self.local) as u32),
            false => self.comm.peers().peer((member - self.peers) as u32),
        }
    }

    fn root_of(&self, call: &Call) -> Option<usize> {
        let (Call::Broadcast { root, .. }
        | Call::Gather { root, .. }
        | Call::Scatter { root, .. }
        | Call::Reduce { root, .. }) = call
        else {
            return None;
        };
        match root {
            Root::Rank(rank) => Some(self.peers + rank),
            Root::Here => Some(self.own()),
            Root::Companion => None,
        }
    }

    /// Names each of a member's blocks by its sender, its receiver and how many went between those two before.
    fn keyed<'b>(
        &self,
        member: usize,
        blocks: &'b [Block],
        is_sent: bool,
    ) -> impl Iterator<Item = ([usize; 3], &'b Block)> {
        let mut counts = BTreeMap::new();
        blocks.iter().map(move |block| {
            let (other, count) = (self.named_by(member, block.rank), counts.entry(block.rank).or_insert(0));
            *count += 1;
            (if is_sent { [member, other, *count] } else { [other, member, *count] }, block)
        })
    }

    fn balance(&self, own: &Description) -> u64 {
        let sum = |blocks, is_sent| {
            self.keyed(self.own(), blocks, is_sent).fold(0_u64, |sum, (key, block)| {
                let facts = (key, block.bytes, block.signature.hash(block.bytes));
                sum.wrapping_add(BuildHasherDefault::<DefaultHasher>::new().hash_one(facts))
            })
        };
        sum(&own.sends, true).wrapping_sub(sum(&own.receives, false))
    }

    /// The first argument on which the members disagree. Between groups, sizes are left to the blocks.
    fn difference(&self, all: &[Summary]) -> Option<&'static str> {
        let outlines = |all: &mut dyn Iterator<Item = &Summary>| Vec::from_iter(all.map(|it| it.outline));
        if self.comm.remote_group().is_none() {
            return Outline::difference(&outlines(&mut all.iter()));
        }
        if all.iter().any(|it| it.outline.name() != all[0].outline.name()) {
            return Some("call");
        }
        let root = all.iter().find_map(|it| it.root);
        let expected =
            |member| root.filter(|root| member == *root || self.is_local(member) != self.is_local(*root));
        if all.iter().enumerate().any(|(member, it)| it.root != expected(member)) {
            return Some("root");
        }
        // The root's companions give no operation.
        let active = outlines(&mut all.iter().filter(|it| it.root == root));
        active.iter().any(|it| it.operation() != active[0].operation()).then_some("operation")
    }

    /// Ends the job, on the member that is most likely wrong.
    fn report_difference(&self, difference: &str, summaries: &[Summary], descriptions: &[Description]) {
        let text =
            |outline: Outline| format!("{}, {outline}", outline.name()).trim_end_matches(", ").to_owned();
        let mut alike = group(0..self.len, |member| text(summaries[*member].outline));
        let odd = alike.iter().rev().min_by_key(|(_, members)| members.len()).map(|(_, members)| members[0]);
        if odd != Some(self.own()) {
            return;
        }
        alike.truncate(MOST_LISTED);
        let others = alike.iter().map(|(_, members)| members[0]).filter(|member| *member != self.own());
        let shown = Vec::from_iter([self.own()].into_iter().chain(others));
        let lines = CallSite::lines(shown.iter().map(|member| &descriptions[*member].site));
        let call =
            |at: &usize| format!("Rank {} is in {}.\n", self.peer(*at), descriptions[*at].site.text(&lines));
        let mut table = Table::default();
        for (text, members) in alike {
            table.add(members.into_iter().map(|member| self.peer(member)), text);
        }
        let runtime = self.comm.runtime();
        let message = format!(
            "--strict: the ranks of {} disagree on a collective's {difference}.\n\n{}\n{}Fix: every rank must call the \
             same collectives in the same order, with the same root, operation and size.",
            runtime.contexts().name(self.comm.context()),
            table.text(),
            String::from_iter(shown.iter().map(call)),
        );
        runtime.abort(1, &message);
    }

    /// A block whose two sides differ, and the member that receives it.
    fn first_mismatch(&self, all: &[Description]) -> Option<(usize, Mistake)> {
        let members = || all.iter().enumerate();
        let sent: BTreeMap<_, _> = members().flat_map(|(at, it)| self.keyed(at, &it.sends, true)).collect();
        members().flat_map(|(at, it)| self.keyed(at, &it.receives, false)).find_map(|(key, received)| {
            let ([from, to, _], sent) = (key, sent.get(&key)?);
            let parts = match sent.signature.difference(&received.signature, sent.bytes.min(received.bytes)) {
                Some(it) => [format!("{} at byte {}", it.names[0], it.byte), format!("{} there", it.names[1])],
                None if sent.bytes == received.bytes => return None,
                None => [sent, received].map(|block| size(block.bytes)),
            };
            let mistake = Mistake::new(
                "the type signatures of a collective do not match",
                "make each rank's counts and datatypes give exactly the elements that the others expect of it",
            );
            let mistake = mistake.row(self.peer(from), &all[from].site, format!("gives {}", parts[0]));
            Some((to, mistake.row(self.peer(to), &all[to].site, format!("expects {}", parts[1]))))
        })
    }

    async fn gather_descriptions(&self, series: &Series, own: &Description) -> Result<Vec<Description>> {
        let own = frame::encode(own);
        let lengths = self.gather(series, own.len().to_le_bytes().into(), vec![8; self.len]).await?;
        let lengths = lengths.as_chunks().0.iter().map(|bytes| usize::from_le_bytes(*bytes)).collect();
        let bytes = self.gather(series, own, lengths).await?;
        let mut rest = &bytes[..];
        let all: Option<_> = (0..self.len).map(|_| frame::decode(&mut rest).ok()?).collect();
        all.ok_or_else(|| Error::new(ErrorClass::Other, "the ranks are in different collectives"))
    }

    /// Every member's bytes, joined in their order.
    async fn gather(&self, series: &Series, own: Vec<u8>, lengths: Vec<usize>) -> Result<Vec<u8>> {
        let (ranks, peers) = (self.comm.size() as usize, self.comm.peers().size() as usize);
        let theirs = allgather(series, &own, &lengths[self.peers..][..peers]).await?;
        if self.comm.remote_group().is_none() {
            return Ok(theirs);
        }
        // Each group's first rank hands the other group's bytes back to it.
        let mut returned = vec![0; peers];
        returned[0] = lengths[self.local..][..ranks].iter().sum();
        let ours = allgather(series, if self.comm.rank() == 0 { &theirs } else { &[] }, &returned).await?;
        Ok(if self.local == 0 { [ours, theirs] } else { [theirs, ours] }.concat())
    }
}

async fn allgather(series: &Series, own: &[u8], lengths: &[usize]) -> Result<Vec<u8>> {
    let mut all = vec![0; lengths.iter().sum()];
    let call = {
        let mut rest = &mut all[..];
        // SAFETY: the call ends before either buffer does, and it only reads `own`.
        let region = |start: *const u8, len| unsafe { Region::bytes(start.cast_mut(), len) };
        let block = |len: &usize| region(rest.split_off_mut(..*len).expect("they add up").as_mut_ptr(), *len);
        let receive = Blocks::varying(lengths.iter().map(block).collect());
        Call::Allgather { send: Some(region(own.as_ptr(), own.len())), receive }
    };
    series.run(&call).await.map(|()| all)
}

impl Summary {
    const SIZE: usize = 8 * (Outline::WORDS + 2);

    fn encode(&self) -> Vec<u8> {
        let root = self.root.map_or(0, |root| root as u64 + 1);
        [root, self.balance].into_iter().chain(self.outline.to_words()).flat_map(u64::to_le_bytes).collect()
    }

    fn decode(bytes: &[u8]) -> Self {
        let word = |at: usize| u64::from_le_bytes(bytes.as_chunks().0[at]);
        let outline = Outline::from_words(std::array::from_fn(|at| word(at + 2)));
        Self { outline, root: (word(0) as usize).checked_sub(1), balance: word(1) }
    }
}
