//! Lays out what the ranks wait for, with those that wait alike together.

use std::collections::BTreeSet;
use std::io::Write;

use ferry_protocol::PeerId;

use super::dump::{Need, StateDump, Wait, What};
use crate::site::Lines;

/// Past these, the rest is only counted, so that any job fits one screen.
pub(super) const MOST_CALLS: usize = 8;
const MOST_ROWS_A_CALL: usize = 4;
const MOST_NEEDS_A_ROW: usize = 3;
const MOST_RUNS: usize = 6;

/// Rows of ranks and text, in two columns.
#[derive(Default)]
pub(crate) struct Table(Vec<(String, String)>);

type Waiter<'a> = (PeerId, &'a Wait);

impl Table {
    /// Lists the calls that the ranks wait in. `timed` adds how long each call has lasted.
    pub(super) fn of_waits(dumps: &[&StateDump], size: u32, lines: &Lines, timed: bool) -> Self {
        let waiters = dumps.iter().flat_map(|it| it.waits.iter().map(|wait| (it.rank, wait)));
        let calls = group(waiters, |(_, wait)| lines.call_at(&wait.call, wait.site.as_ref()));
        let mut table = Self::default();
        for (call, waiters) in calls.iter().take(MOST_CALLS) {
            let seconds = waiters.iter().map(|(_, wait)| wait.seconds).min().filter(|_| timed);
            let lasted = match waiters.iter().all(|(_, wait)| wait.polls) {
                true => ", polling".into(),
                false => seconds.map_or(String::new(), |seconds| format!(", for {seconds} s")),
            };
            table.add(waiters.iter().map(|(rank, _)| *rank), format!("{call}{lasted}"));
            table.0.extend(details(waiters, size).into_iter().map(|row| (String::new(), format!("  {row}"))));
        }
        if let Some(rest @ [_, ..]) = calls.get(MOST_CALLS..) {
            let ranks = rest.iter().flat_map(|(_, waiters)| waiters.iter().map(|(rank, _)| *rank));
            table.add(ranks, format!("{} other calls", rest.len()));
        }
        table
    }

    /// Adds a row, unless it has no ranks.
    pub fn add(&mut self, who: impl IntoIterator<Item = PeerId>, text: String) {
        let who: Vec<_> = who.into_iter().collect();
        if !who.is_empty() {
            self.0.push((ranks(who), text));
        }
    }

    pub fn text(&self) -> String {
        let width = self.0.iter().map(|(who, _)| who.len()).max().unwrap_or(0);
        self.0.iter().map(|(who, text)| format!("  {who:width$}  {text}\n")).collect()
    }
}

/// The items with equal keys together, in the order in which the keys first come.
pub(crate) fn group<T, K: Ord + Clone>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let (mut places, mut groups) = (std::collections::BTreeMap::new(), Vec::new());
    for item in items {
        let at = *places.entry(key(&item)).or_insert_with_key(|key: &K| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[at].1.push(item);
    }
    groups
}

/// `rank 3`, or `ranks 0-2,7`.
pub(super) fn ranks(who: impl IntoIterator<Item = PeerId>) -> String {
    let who: Vec<_> = who.into_iter().collect::<BTreeSet<_>>().into_iter().collect();
    let runs = who.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    match &runs.collect::<Vec<_>>()[..] {
        [only] if who.len() == 1 => format!("rank {only}"),
        runs @ [first, second, .., last] if runs.len() > MOST_RUNS => {
            format!("{} ranks: {first},{second},...,{last}", who.len())
        }
        runs => format!("ranks {}", runs.join(",")),
    }
}

/// `16 MiB` where that is exact, or else `100000000 bytes`.
pub(crate) fn size(bytes: usize) -> String {
    match [(30, "GiB"), (20, "MiB"), (10, "KiB")].iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift) {
        Some((shift, unit)) if bytes > 0 => format!("{} {unit}", bytes >> shift),
        _ if bytes == 1 => "1 byte".into(),
        _ => format!("{bytes} bytes"),
    }
}

/// Prints to standard error in one write, so that other ranks' output does not come between the lines.
pub(crate) fn say(text: &str) {
    let _ = std::io::stderr().write_all(format!("ferry: {text}\n").as_bytes());
}

pub(super) fn describe(need: &Need) -> String {
    summarise(&[(0, need)], 1)
}

/// The rows under one call.
fn details(waiters: &[Waiter<'_>], size: u32) -> Vec<String> {
    let listed = |wait: &Wait| {
        let mut rows: Vec<_> = wait.needs.iter().take(MOST_NEEDS_A_ROW).map(describe).collect();
        let more = wait.needs.len() + wait.unlisted_needs - rows.len();
        rows.extend((more > 0).then(|| format!("and {more} more")));
        rows
    };
    let alike = group(waiters.iter().copied(), |(_, wait)| listed(wait));
    if let [(rows, _)] = &alike[..] {
        return rows.clone();
    }
    if alike.len() <= MOST_ROWS_A_CALL {
        let labelled = alike.iter().flat_map(|(rows, waiters)| {
            let who = ranks(waiters.iter().map(|(rank, _)| *rank));
            rows.iter().map(move |row| format!("{who}: {row}"))
        });
        return labelled.collect();
    }
    let firsts = waiters.iter().filter_map(|(rank, wait)| Some((*rank, wait.needs.first()?)));
    let kinds = group(firsts, |(_, need)| match need.what {
        What::Send { .. } => 0,
        What::Receive { .. } => 1,
        What::Collective { .. } => 2,
        What::Lock { .. } => 3,
    });
    let row = |needs: &[(PeerId, &Need)]| match needs.len() == waiters.len() {
        true => summarise(needs, size),
        false => format!("{}: {}", ranks(needs.iter().map(|(rank, _)| *rank)), summarise(needs, size)),
    };
    kinds.iter().map(|(_, needs)| row(needs)).collect()
}

/// One phrase for several ranks' needs of one kind.
fn summarise(needs: &[(PeerId, &Need)], job_size: u32) -> String {
    let (mut peers, mut tags, mut sizes, mut arguments) =
        (Vec::new(), Vec::new(), Vec::new(), BTreeSet::new());
    for (rank, need) in needs {
        let (peer, tag, bytes) = match &need.what {
            What::Send { to, tag, bytes, .. } => (Some(*to), Some(*tag), Some(*bytes)),
            What::Receive { from, tag, room } => (*from, *tag, *room),
            What::Lock { target } => (Some(*target), None, None),
            What::Collective { arguments: given, .. } => {
                arguments.insert(given.as_deref());
                continue;
            }
        };
        peers.extend(peer.map(|peer| (*rank, peer)));
        tags.extend(tag);
        sizes.extend(bytes);
    }
    let first = needs[0].1;
    let is_one_place = needs.iter().all(|(_, need)| need.place.name == first.place.name);
    let place = if is_one_place { &first.place.name } else { "several communicators" };
    let peer = whom(&peers, job_size);
    let tag = match span(&tags) {
        None => "any tag".into(),
        Some((least, most)) if least == most => format!("tag {least}"),
        Some((least, most)) => format!("tags {least} to {most}"),
    };
    let bytes = match span(&sizes) {
        None => String::new(),
        Some((least, most)) if least == most => format!("{}, ", size(least)),
        Some((least, most)) => format!("{} to {}, ", size(least), size(most)),
    };
    match (&first.what, Vec::from_iter(arguments).as_slice()) {
        (What::Send { .. }, _) => format!("to {peer}, {tag}, {bytes}on {place}"),
        (What::Receive { .. }, _) => format!("from {peer}, {tag}, {bytes}on {place}"),
        (What::Lock { .. }, _) => format!("the lock on {peer} of {place}"),
        (What::Collective { .. }, [None]) => format!("a collective on {place}"),
        (What::Collective { .. }, [Some("")]) => format!("on {place}"),
        (What::Collective { .. }, [Some(arguments)]) => format!("{arguments}, on {place}"),
        (What::Collective { .. }, _) => format!("with various arguments, on {place}"),
    }
}

/// Whom ranks wait for, given each with its peer.
fn whom(pairs: &[(PeerId, PeerId)], size: u32) -> String {
    let Some(&(rank, peer)) = pairs.first() else { return "any rank".into() };
    let step = |(rank, peer): (PeerId, PeerId)| (i64::from(peer) - i64::from(rank)).rem_euclid(size.into());
    match step((rank, peer)) {
        _ if pairs.iter().all(|pair| pair.1 == peer) => format!("rank {peer}"),
        ahead if pairs.iter().any(|pair| step(*pair) != ahead) => {
            format!("various ranks (rank {rank}: rank {peer}, and so on)")
        }
        0 => "itself".into(),
        ahead if ahead <= i64::from(size) / 2 => format!("its own rank + {ahead}"),
        ahead => format!("its own rank - {}", i64::from(size) - ahead),
    }
}

fn span<T: Ord + Copy>(values: &[T]) -> Option<(T, T)> {
    values.iter().min().copied().zip(values.iter().max().copied())
}

#[cfg(test)]
mod tests {
    use super::super::dump::Place;
    use super::*;

    fn sender(rank: PeerId, call: String, to: PeerId, tag: u32) -> StateDump {
        let place = Place { context: 2, name: "MPI_COMM_WORLD".into(), is_live: true };
        let needs = vec![Need { place, what: What::Send { to, tag, bytes: 1 << 20, rts: None } }];
        StateDump { rank, waits: vec![Wait { call, needs, ..Wait::default() }], ..StateDump::default() }
    }

    fn text(dump: impl Fn(PeerId) -> StateDump) -> String {
        let dumps: Vec<_> = (0..128).map(dump).collect();
        Table::of_waits(&dumps.iter().collect::<Vec<_>>(), 128, &Lines::default(), false).text()
    }

    #[test]
    fn a_ring_of_128_ranks_is_two_rows() {
        let expected = "  ranks 0-127  MPI_Send\n                 \
                        to its own rank - 1, tags 0 to 127, 1 MiB, on MPI_COMM_WORLD\n";
        assert_eq!(text(|rank| sender(rank, "MPI_Send".into(), (rank + 127) % 128, rank)), expected);
    }

    #[test]
    fn ranks_with_nothing_in_common_still_fit_a_screen() {
        let text = text(|rank| sender(rank, format!("call {}", rank % 16), rank * 7 % 128, rank));
        assert!(text.lines().count() <= 20 && text.contains("8 other calls"), "{text}");
        assert!(text.contains("8 ranks: 0,16,...,112"), "{text}");
    }
}
