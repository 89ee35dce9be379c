//! Finds the cycle in a deadlock, its likeliest cause, and what to do.
//!
//! The dumps are those of all ranks, in order.

use std::collections::{BTreeMap, HashMap};

use ferry_protocol::PeerId;

use super::dump::{Members, Need, StateDump, Unmatched, What};
use super::table::{group, ranks, size};

const LONGEST_CYCLE_SHOWN: usize = 8;

pub(super) const SEND_FIX: &str =
    "use MPI_Sendrecv or MPI_Sendrecv_replace, or non-blocking calls (MPI_Irecv, MPI_Isend)";
const COLLECTIVE_FIX: &str = "every rank of a communicator must call the same collectives, in the same order";

pub(super) struct Advice {
    /// Sentences.
    pub causes: Vec<String>,
    pub fix: String,
    /// Whether standard sends are to blame, so that buffering would matter.
    pub blames_sends: bool,
}

struct Graph<'a> {
    dumps: &'a [StateDump],
    /// For each communicator with a collective under way: its name, and what is known of that.
    collectives: BTreeMap<u64, OpenCollective<'a>>,
    holders: HashMap<(u64, PeerId), PeerId>,
}

struct OpenCollective<'a> {
    place: &'a str,
    /// The blocking calls that its ranks are in, with their arguments.
    calls: Vec<(&'a str, Vec<(PeerId, &'a str)>)>,
    absent: Vec<PeerId>,
}

pub(super) fn advise(dumps: &[StateDump]) -> Advice {
    let graph = Graph::new(dumps);
    let cycle = graph.cycle();
    let blames_sends = cycle.iter().any(|(_, need)| matches!(need.what, What::Send { rts: Some(_), .. }));
    let found = graph
        .unready_partition()
        .or_else(|| graph.near_miss().filter(|_| !blames_sends))
        .or_else(|| graph.mismatch())
        .or_else(|| graph.finalizing_peer())
        .or_else(|| graph.lock())
        .or_else(|| blames_sends.then(|| (STANDARD_SEND.into(), SEND_FIX.into())))
        .or_else(|| graph.unpaired_call())
        .or_else(|| graph.absence());
    let (cause, fix) = found.unwrap_or_else(|| graph.last_resort(&cycle));
    Advice { causes: describe_cycle(&cycle).into_iter().chain([cause]).collect(), fix, blames_sends }
}

const STANDARD_SEND: &str = "A standard send may wait for its receive, so the program relies on buffering.";

/// Calls whose waits name no peer, each with what it waits for and the fix.
const PAIRED_CALLS: [(&str, &str, &str); 2] = [
    (
        "MPI_Intercomm_create",
        "the other group's leader",
        "give the two leaders the same tag, and each other's ranks",
    ),
    (
        "MPI_Win_wait",
        "MPI_Win_complete from the group that it posted to",
        "have each rank of that group call MPI_Win_start and MPI_Win_complete first",
    ),
];

/// A cause and its fix.
type Finding = Option<(String, String)>;

impl<'a> Graph<'a> {
    fn new(dumps: &'a [StateDump]) -> Self {
        let collectives = needs(dumps).filter_map(|(rank, call, need)| match &need.what {
            What::Collective { arguments, members } => {
                Some((rank, call, need, arguments.as_deref(), members))
            }
            _ => None,
        });
        let collectives =
            group(collectives, |it| it.2.place.context).into_iter().map(|(context, present)| {
                let (place, members): (_, &Members) = (&*present[0].2.place.name, present[0].4);
                let absent =
                    members.iter().filter(|member| present.binary_search_by_key(member, |it| it.0).is_err());
                let blocking = present.iter().filter(|it| {
                    !["MPI_Wait", "MPI_Test", "MPI_Iprobe"].iter().any(|call| it.1.starts_with(call))
                });
                let calls = group(blocking, |it| it.1.trim_end_matches("_c")).into_iter();
                let calls = calls
                    .map(|(call, all)| (call, all.iter().map(|it| (it.0, it.3.unwrap_or(""))).collect()));
                (context, OpenCollective { place, calls: calls.collect(), absent: absent.collect() })
            });
        let holders = dumps.iter().flat_map(|it| it.holds.iter().map(|lock| (*lock, it.rank))).collect();
        Self { dumps, collectives: collectives.collect(), holders }
    }

    /// One rank that must act for the need to be met.
    fn awaited(&self, need: &Need) -> Option<PeerId> {
        let peer = match need.what {
            What::Send { to, .. } => Some(to),
            What::Receive { from, .. } => from.filter(|_| need.place.is_live),
            What::Collective { .. } => {
                let waits =
                    |rank: &PeerId| self.dumps.get(*rank as usize).is_some_and(|it| !it.waits.is_empty());
                self.collectives.get(&need.place.context)?.absent.iter().copied().find(waits)
            }
            What::Lock { target } => self.holders.get(&(need.place.context, target)).copied(),
        };
        peer.filter(|peer| (*peer as usize) < self.dumps.len())
    }

    /// Follows each rank's first need. Empty if that never leads back.
    fn cycle(&self) -> Vec<(PeerId, &'a Need)> {
        let mut visited = vec![false; self.dumps.len()];
        for start in 0..self.dumps.len() as PeerId {
            let (mut path, mut at) = (Vec::new(), Some(start));
            while let Some(rank) = at.filter(|rank| !std::mem::replace(&mut visited[*rank as usize], true)) {
                let mut needs = self.dumps[rank as usize].needs();
                let next = needs.find_map(|(_, need)| Some((need, self.awaited(need)?)));
                path.extend(next.map(|(need, _)| (rank, need)));
                at = next.map(|(_, peer)| peer);
            }
            if let Some(first) = path.iter().position(|(rank, _)| Some(*rank) == at) {
                return path.split_off(first);
            }
        }
        Vec::new()
    }

    fn unready_partition(&self) -> Finding {
        needs(self.dumps).find_map(|(rank, _, need)| {
            let What::Receive { from: Some(from), tag: Some(tag), .. } = need.what else { return None };
            self.dumps.get(from as usize)?.unready.contains(&(rank, tag)).then(|| {
                (
                    format!("Rank {from} has not marked every partition ready in its send with tag {tag}."),
                    format!("call MPI_Pready for each of them before rank {from} waits"),
                )
            })
        })
    }

    /// A receive for which a message has come that differs in just one of source, tag and communicator.
    fn near_miss(&self) -> Finding {
        needs(self.dumps).find_map(|(rank, _, need)| {
            let What::Receive { from, tag, .. } = need.what else { return None };
            let difference = |message: &Unmatched| {
                let differs = [
                    from.is_some_and(|from| from != message.from),
                    tag.is_some_and(|tag| tag != message.tag),
                    need.place.context != message.place.context,
                ];
                match differs {
                    [true, false, false] => Some("source"),
                    [false, true, false] => Some("tag"),
                    [false, false, true] => Some("communicator"),
                    _ => None,
                }
            };
            let mut unmatched = self.dumps[rank as usize].unreceived.iter();
            let (message, field) = unmatched.find_map(|message| Some((message, difference(message)?)))?;
            let Unmatched { from, tag, bytes, place, .. } = message;
            let cause = format!(
                "Rank {rank} has a message with another {field}: from rank {from}, tag {tag}, {}, on {}.",
                size(*bytes),
                place.name
            );
            Some((cause, format!("check the {field} of that send and of rank {rank}'s receive")))
        })
    }

    fn mismatch(&self) -> Finding {
        self.collectives.values().find_map(|OpenCollective { place, calls, absent }| match &calls[..] {
            [_, _, ..] => {
                Some((format!("The ranks of {place} are in different collectives."), COLLECTIVE_FIX.into()))
            }
            [(call, all)] if absent.is_empty() && all.iter().any(|(_, arguments)| *arguments != all[0].1) => {
                Some((
                    format!("The ranks of {place} gave {call} different arguments."),
                    "give every rank the same root, operation and size; mpiexec --strict checks them".into(),
                ))
            }
            _ => None,
        })
    }

    fn finalizing_peer(&self) -> Finding {
        let is_finalizing =
            |rank: &PeerId| self.dumps.get(*rank as usize).is_some_and(StateDump::is_finalizing);
        let is_last = self.dumps.iter().filter(|dump| !dump.is_finalizing()).count() == 1;
        needs(self.dumps).find_map(|(rank, _, need)| {
            let peer = match need.what {
                What::Receive { from: None, .. } if is_last && self.dumps.len() > 1 => {
                    let cause =
                        format!("Every rank but {rank} is in MPI_Finalize, so none will send it more.");
                    return Some((cause, "match every receive with a send before MPI_Finalize".into()));
                }
                What::Collective { .. } => {
                    self.collectives.get(&need.place.context)?.absent.iter().copied().find(is_finalizing)?
                }
                _ => self.awaited(need).filter(is_finalizing)?,
            };
            let (missed, fix) = match need.what {
                What::Send { .. } => {
                    (format!("receiving from rank {rank}"), "receive every message before MPI_Finalize")
                }
                What::Receive { .. } => (
                    format!("sending what rank {rank} waits for"),
                    "match every receive with a send before MPI_Finalize",
                ),
                What::Collective { .. } => {
                    (format!("joining the collective on {}", need.place.name), COLLECTIVE_FIX)
                }
                What::Lock { .. } => {
                    (format!("unlocking {}", need.place.name), "call MPI_Win_unlock for every lock")
                }
            };
            Some((format!("Rank {peer} has reached MPI_Finalize without {missed}."), fix.into()))
        })
    }

    fn lock(&self) -> Finding {
        needs(self.dumps).find_map(|(rank, _, need)| {
            let What::Lock { target } = need.what else { return None };
            let cause = format!(
                "Rank {} holds the lock on rank {target} that rank {rank} waits for.",
                self.awaited(need)?
            );
            Some((
                cause,
                "take locks in the same order on every rank, and unlock before waiting for another rank"
                    .into(),
            ))
        })
    }

    fn unpaired_call(&self) -> Finding {
        let waits = self.dumps.iter().flat_map(|it| it.waits.iter().map(|wait| (it.rank, wait)));
        waits.filter(|(_, wait)| wait.needs.is_empty()).find_map(|(rank, wait)| {
            let (_, awaited, fix) =
                PAIRED_CALLS.into_iter().find(|(call, ..)| wait.call.starts_with(call))?;
            Some((format!("Rank {rank} waits for {awaited}."), fix.into()))
        })
    }

    fn absence(&self) -> Finding {
        let OpenCollective { place, calls, absent } =
            self.collectives.values().find(|it| !it.absent.is_empty())?;
        let call = calls.first().map_or("the collective", |(call, _)| call);
        let cause = format!("Missing from {call} on {place}: {}.", ranks(absent.iter().copied()));
        let first = absent[0];
        let fix = match self.dumps.get(first as usize).and_then(|it| it.needs().next()).map(|it| &it.1.what) {
            Some(What::Receive { .. }) => {
                format!("send what rank {first} waits for before {call}, or check its source and tag")
            }
            Some(What::Send { .. }) => {
                format!("receive rank {first}'s message before {call}, or send it with MPI_Isend")
            }
            _ => COLLECTIVE_FIX.into(),
        };
        Some((cause, fix))
    }

    fn last_resort(&self, cycle: &[(PeerId, &Need)]) -> (String, String) {
        let all =
            |holds: fn(&What) -> bool| !cycle.is_empty() && cycle.iter().all(|(_, need)| holds(&need.what));
        let receiver = needs(self.dumps).find(|(_, _, need)| matches!(need.what, What::Receive { .. }));
        if all(|what| matches!(what, What::Send { .. })) {
            ("A synchronous send waits for its receive.".into(), SEND_FIX.into())
        } else if let Some((rank, ..)) = receiver {
            let fix = "send before receiving on one side, or use MPI_Sendrecv; check sources and tags";
            (format!("No message that rank {rank} waits for has been sent."), fix.into())
        } else {
            let fix = "look for an earlier call that the ranks disagreed on; mpiexec --strict checks each collective";
            ("Each call waits for something that no rank is going to do.".into(), fix.into())
        }
    }
}

fn needs(dumps: &[StateDump]) -> impl Iterator<Item = (PeerId, &str, &Need)> {
    dumps.iter().flat_map(|it| it.needs().map(|(wait, need)| (it.rank, &*wait.call, need)))
}

fn describe_cycle(cycle: &[(PeerId, &Need)]) -> Option<String> {
    let mut names: Vec<_> = cycle.iter().chain(cycle.first()).map(|(rank, _)| rank.to_string()).collect();
    match cycle.len() {
        0 => return None,
        1 => return Some(format!("Rank {} waits for itself.", names[0])),
        length if length > LONGEST_CYCLE_SHOWN => drop(names.splice(3..length - 1, ["...".into()])),
        _ => {}
    }
    Some(format!("The cycle, in which each rank waits for the next: {}.", names.join(" -> ")))
}
