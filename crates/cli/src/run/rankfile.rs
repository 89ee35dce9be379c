//! Open MPI's rank files, whose lines are like `rank 3=node2 slot=1:0-2`.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::hosts;
use crate::control::CpuList;
use crate::ranges;

const FORM: &str = "write rank NUMBER=HOST slot=CORES, such as rank 0=node1 slot=0-3";

/// Where one rank goes.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub host: Place,
    pub cpus: CpuList,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Named(hosts::Host),
    /// `+n0` is the first of the job's hosts.
    Nth(usize),
}

/// The entries in the order of their ranks.
pub fn read(path: &Path) -> Result<Vec<Entry>> {
    let entries = hosts::read_bytes(path).and_then(|bytes| parse(&String::from_utf8_lossy(&bytes)));
    entries.with_context(|| path.display().to_string())
}

/// Reads `0-3` for cores of the host, `1:0,2` for those of a socket, `1:*` for a whole socket, or several with `;`.
pub fn parse_slots(text: &str) -> Result<CpuList> {
    let mut parts = Vec::new();
    let mut socket = None;
    for item in text.split_inclusive([';', ',']) {
        let cores = item.trim_end_matches([';', ',']);
        let cores = match cores.split_once(':') {
            Some((number, cores)) => {
                socket = Some(
                    number
                        .trim_start_matches(['s', 'S'])
                        .parse()
                        .ok()
                        .with_context(|| format!("{number:?} is not a socket's number"))?,
                );
                cores
            }
            None => cores,
        };
        parts.push((socket, (cores != "*").then(|| ranges::parse(cores)).transpose()?));
        socket = socket.filter(|_| !item.ends_with(';'));
    }
    ensure!(!parts.is_empty(), "no core is named");
    Ok(CpuList::Cores(parts))
}

fn parse(text: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (number, line) in hosts::lines(text) {
        entries.push((parse_line(&line).with_context(|| format!("line {number}"))?, number));
    }
    ensure!(!entries.is_empty(), "it places no rank: {FORM}");
    entries.sort_by_key(|((rank, _), _)| *rank);
    let checked = entries.into_iter().enumerate().map(|(due, ((rank, entry), number))| {
        ensure!(rank >= due, "line {number}: rank {rank} is placed twice");
        ensure!(rank == due, "rank {due} has no line");
        Ok(entry)
    });
    checked.collect()
}

fn parse_line(line: &str) -> Result<(usize, Entry)> {
    let words: Vec<_> = line.split(['=', ' ']).filter(|word| !word.is_empty()).collect();
    let [keyword, rank, host, ref rest @ ..] = words[..] else { anyhow::bail!(FORM) };
    let rank = rank.parse().ok().filter(|_| keyword.eq_ignore_ascii_case("rank")).context(FORM)?;
    let cpus = match rest {
        [] => parse_slots("*")?,
        [keyword, slots @ ..] => {
            ensure!(["slot", "slots"].contains(&&*keyword.to_ascii_lowercase()), FORM);
            ensure!(
                slots.windows(2).all(
                    |pair| !pair[0].ends_with(char::is_numeric) || !pair[1].starts_with(char::is_numeric)
                ),
                "separate the cores with commas"
            );
            parse_slots(&slots.concat())?
        }
    };
    let host = match host.to_ascii_lowercase().strip_prefix("+n") {
        Some(index) => Place::Nth(index.parse().ok().context("write +n0 for the first host")?),
        None => Place::Named(hosts::Host { name: hosts::checked_name(host)?, slots: None }),
    };
    Ok((rank, Entry { host, cpus }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_untidy_file_reads_like_a_clean_one() {
        let clean = parse("rank 0=a slot=1:0,2;3\nrank 1=+n1 slot=0:*").unwrap();
        let one = |socket, core| (socket, Some(vec![core]));
        assert_eq!(clean[0].cpus, CpuList::Cores(vec![one(Some(1), 0), one(Some(1), 2), one(None, 3)]));
        assert_eq!(clean[1], Entry { host: Place::Nth(1), cpus: CpuList::Cores(vec![(Some(0), None)]) });
        assert_eq!(
            parse("\u{feff}# mine\r\n\r\nRANK\t1 = +N1 SLOT = 0:*  # last\r\n rank 0=a slot=1:0, 2;3\r\n")
                .unwrap(),
            clean
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (text, expected) in [
            ("rank 0=a\nrank 0=b", "line 2: rank 0 is placed twice"),
            ("rank 1=a", "rank 0 has no line"),
            ("a slots=2", "line 1: write rank"),
            ("rank 0=a slot=1 2", "line 1: separate"),
            ("rank 0=a slot=", "line 1: no core"),
            ("", "it places no rank"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
