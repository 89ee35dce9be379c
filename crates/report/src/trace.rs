//! The job's timeline in the Trace Event format. A rank is a process there, and times are microseconds.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};

use ferry_protocol::Protocol;
use serde_json::{Value, json};

use crate::profile::Origin;
use crate::text::{count, several, time};
use crate::{Event, Rank, Span};

/// The track for messages that left or arrived outside any call.
const BACKGROUND: u32 = 9999;

pub struct Trace<'a> {
    ranks: &'a [Rank],
    missing_ranks: u32,
    origin: Origin,
    /// The messages of which both ends were recorded.
    flows: HashMap<u64, Flow>,
}

struct Flow {
    id: usize,
    /// The sender's rank and the receiver's.
    ranks: (u32, u32),
    received: i64,
    tag: u32,
    bytes: u64,
    protocol: &'static str,
}

impl<'a> Trace<'a> {
    /// Takes the records of a job of `size`. Some may be missing.
    pub fn of(size: u32, ranks: &'a [Rank]) -> Self {
        let (origin, mut arrivals, mut flows) = (Origin::of(ranks), HashMap::new(), HashMap::new());
        let events = || ranks.iter().flat_map(|rank| rank.events.iter().map(move |event| (rank, *event)));
        for (rank, event) in events() {
            if let Event::Received { flow, at, .. } = event {
                arrivals.insert(flow, (rank.profile.rank, origin.until(rank, at)));
            }
        }
        for (rank, event) in events() {
            if let Event::Sent { flow, tag, bytes, protocol, .. } = event
                && let Some(&(to, received)) = arrivals.get(&flow)
            {
                let (ranks, protocol) =
                    ((rank.profile.rank, to), Protocol::ALL[usize::from(protocol)].name());
                flows.insert(flow, Flow { id: flows.len() + 1, ranks, received, tag, bytes, protocol });
            }
        }
        Self { ranks, missing_ranks: size - ranks.len() as u32, origin, flows }
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (calls, messages) = self.left_out();
        let error = self.ranks.iter().map(|rank| rank.profile.clock.error).max().unwrap_or(0);
        let about = json!({
            "calls_left_out": calls,
            "messages_left_out": messages,
            "ranks_left_out": self.missing_ranks,
            "clock_error_us": micros(error as i64),
            "note": self.omissions(),
        });
        write!(out, "{{\"displayTimeUnit\":\"ns\",\"otherData\":{about},\"traceEvents\":[")?;
        let mut separator = "";
        let mut emit = |event: Value| write!(out, "{}\n{event}", std::mem::replace(&mut separator, ","));
        self.ranks.iter().try_for_each(|rank| self.write_rank(rank, &mut emit))?;
        out.write_all(b"\n]}\n")
    }

    /// What the trace leaves out, and why, if it leaves out anything.
    pub fn omissions(&self) -> Option<String> {
        let ends = self.ranks.iter().filter_map(|it| Some(self.origin.until(it, it.profile.trace_ended?)));
        let (calls, messages) = self.left_out();
        let full = ends.min().map(|first| {
            format!(
                "It was full after {}, and leaves out {} and {}. Raise FERRY_TRACE_LIMIT, or choose a part with MPI_Pcontrol.",
                time(first as f64 / 1e9),
                several(calls, "call"),
                several(messages, "message")
            )
        });
        let unpaired = (full.is_none() && messages > 0).then(|| {
            format!("It leaves out {} whose receipt was not recorded.", several(messages, "message"))
        });
        let missing = (self.missing_ranks > 0)
            .then(|| format!("It has nothing from {} of the ranks.", count(self.missing_ranks.into())));
        let sentences: Vec<_> = [full, unpaired, missing].into_iter().flatten().collect();
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }

    /// Calls and messages.
    fn left_out(&self) -> (u64, u64) {
        let calls = |rank: &Rank| {
            let traced =
                rank.events.iter().map(|it| if let Event::Call { span, .. } = it { span.count } else { 0 });
            rank.profile.calls.iter().map(|call| call.count).sum::<u64>().saturating_sub(traced.sum())
        };
        let sent: u64 = self.ranks.iter().map(|rank| rank.profile.messages_sent).sum();
        let full = self.ranks.iter().filter(|rank| rank.profile.trace_ended.is_some());
        (full.map(calls).sum(), sent.saturating_sub(self.flows.len() as u64))
    }

    fn write_rank(&self, rank: &Rank, emit: &mut impl FnMut(Value) -> io::Result<()>) -> io::Result<()> {
        let (pid, mut tracks) = (rank.profile.rank, BTreeSet::new());
        let about = |name, tid, args| json!({"ph": "M", "name": name, "pid": pid, "tid": tid, "args": args});
        emit(about("process_name", 0, json!({"name": format!("rank {pid} on {}", rank.profile.host)})))?;
        emit(about("process_sort_index", 0, json!({"sort_index": pid})))?;
        // The messages that each thread's present call has sent. Viewers show a slice's arguments, and not a flow's.
        let mut sent = HashMap::<u32, Vec<&Flow>>::new();
        for event in &rank.events {
            let (phase, flow, thread, at) = match *event {
                Event::Call { span, bytes } => {
                    let tid = rank.profile.calls[span.call as usize].thread;
                    tracks.insert(tid);
                    emit(self.slice(rank, span, bytes, &sent.remove(&tid).unwrap_or_default()))?;
                    continue;
                }
                Event::Sent { flow, thread, at, .. } => ("s", flow, thread, at),
                Event::Received { flow, thread, at } => ("f", flow, thread, at),
            };
            let Some(flow) = self.flows.get(&flow) else { continue };
            let (tid, mut at) = (thread.unwrap_or(BACKGROUND), self.origin.until(rank, at));
            if thread.is_none() {
                // A sender reads its clock after the message has left.
                at = at.min(flow.received);
                let (name, ts) = (if phase == "s" { "send" } else { "receive" }, micros(at - 1));
                emit(
                    json!({"ph": "X", "cat": "background", "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": 0.002}),
                )?;
                tracks.insert(tid);
            } else if phase == "s" {
                sent.entry(tid).or_default().push(flow);
            }
            emit(json!({
                "ph": phase, "bp": "e", "cat": "message", "name": "message", "id": flow.id,
                "pid": pid, "tid": tid, "ts": micros(at), "args": flow.arguments(),
            }))?;
        }
        for tid in tracks {
            let name = if tid == BACKGROUND { "background".into() } else { format!("thread {tid}") };
            emit(about("thread_name", tid, json!({"name": name})))?;
        }
        let end = rank.profile.trace_ended.map(|end| micros(self.origin.until(rank, end)));
        end.map_or(Ok(()), |ts| {
            emit(json!({"ph": "i", "s": "p", "name": "the trace is full", "pid": pid, "tid": 0, "ts": ts}))
        })
    }

    fn slice(&self, rank: &Rank, span: Span, bytes: u64, sent: &[&Flow]) -> Value {
        let Span { call, start, end, waiting, count, .. } = span;
        let figures = &rank.profile.calls[call as usize];
        let mut args = if let [only] = sent { only.arguments() } else { json!({"bytes": bytes}) };
        args["site"] = rank.sites[call as usize].as_str().into();
        if waiting > 0 {
            args["waiting_us"] = micros(waiting as i64).into();
        }
        if count > 1 {
            args["calls"] = count.into();
        }
        json!({
            "ph": "X", "cat": "mpi", "name": figures.name, "pid": rank.profile.rank, "tid": figures.thread,
            "ts": micros(self.origin.until(rank, start)), "dur": micros((end - start) as i64), "args": args,
        })
    }
}

impl Flow {
    fn arguments(&self) -> Value {
        let (from, to) = self.ranks;
        json!({"from": from, "to": to, "bytes": self.bytes, "tag": self.tag, "protocol": self.protocol})
    }
}

fn micros(nanos: i64) -> f64 {
    nanos as f64 / 1e3
}
