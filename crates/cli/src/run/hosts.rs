//! Host lists and host files, in Open MPI's dialect and in Hydra's.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::net::{IpAddr, Ipv6Addr, ToSocketAddrs};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ferry_bootstrap::poll::{self, Interest};
use ferry_bootstrap::wire::MOST_RANKS;
use ferry_transport::{Level, Topology};

use crate::sys;

const LARGEST_FILE: u64 = 64 << 20;
/// How long a named pipe may be without a writer, and how long the writer may then take.
const PIPE_PATIENCE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// What ssh is given, so perhaps `user@name`.
    pub name: String,
    pub slots: Option<usize>,
}

/// Reads a list such as `a:2,b`.
pub fn parse_list(list: &str) -> Result<Vec<Host>> {
    let entries = list.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty());
    with_room(entries.map(parse_entry).collect::<Result<_>>()?)
}

pub fn read_file(path: &Path) -> Result<Vec<Host>> {
    let hosts = read_bytes(path).and_then(|bytes| parse_file(&String::from_utf8_lossy(&bytes)));
    hosts.with_context(|| path.display().to_string())
}

/// Reads a file, or a pipe such as the shell's `<(command)`, within the limits.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let [writer_due, end_due] = PIPE_PATIENCE.map(|time| Instant::now() + time);
    let is_ready_by =
        |due| poll::wait([(file.as_fd(), Interest::Read)], Some(due)).map(|ready| ready.has(&file));
    // A named pipe that has yet to get its writer would read as empty.
    is_ready_by(writer_due)?;
    let (mut bytes, mut input) = (Vec::new(), (&file).take(LARGEST_FILE));
    while let Err(error) = input.read_to_end(&mut bytes) {
        ensure!(error.kind() == ErrorKind::WouldBlock, error);
        ensure!(
            Instant::now() < end_due && is_ready_by(end_due)?,
            "it did not end within {:?}",
            PIPE_PATIENCE[1]
        );
    }
    ensure!(input.limit() > 0, "the file must be under {} MiB", LARGEST_FILE >> 20);
    ensure!(is_ready_by(writer_due)?, "nothing writes to this pipe");
    Ok(bytes)
}

/// This machine, with a slot for each core or each hardware thread.
pub fn this_host(counts_threads: bool) -> Host {
    let units = Topology::allowed().units(if counts_threads { Level::Thread } else { Level::Core }).len();
    Host { name: sys::host_name(), slots: Some(units.max(1)) }
}

/// The lines of a file that say something, with their numbers, no comments, and single spaces.
pub fn lines(text: &str) -> Vec<(usize, String)> {
    let text = text.replace('\u{feff}', "").replace("\r\n", "\n");
    let tidy = |line: &str| {
        line.split('#').next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    (1..).zip(text.split(['\n', '\r']).map(tidy)).filter(|(_, line)| !line.is_empty()).collect()
}

/// A host's name with no domain, in lower case.
pub fn short_name(name: &str) -> String {
    let is_address = name.parse::<IpAddr>().is_ok();
    name.split(|c| c == '.' && !is_address).next().unwrap_or_default().to_ascii_lowercase()
}

/// Expands a node list such as `a[08-10,12],b` or `rack[1-2]n[1-4]`.
pub fn expand_names(list: &str) -> Result<Vec<String>> {
    let mut inside = false;
    let patterns = list.split(|c| {
        inside = c == '[' || (inside && c != ']');
        c == ',' && !inside
    });
    let mut names = Vec::new();
    for pattern in patterns {
        expand_pattern("", pattern, &mut names)?;
    }
    Ok(names)
}

fn expand_pattern(start: &str, pattern: &str, names: &mut Vec<String>) -> Result<()> {
    let Some((stem, rest)) = pattern.split_once('[') else {
        ensure!(names.len() < MOST_RANKS, "too many nodes");
        names.push(checked_name(&format!("{start}{pattern}"))?);
        return Ok(());
    };
    let (ranges, rest) = rest.split_once(']').context("a bracket is not closed")?;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let numbers = first.parse::<usize>()?..=last.parse()?;
        ensure!(
            !numbers.is_empty() && numbers.end() - numbers.start() < MOST_RANKS,
            "{range} is no range of nodes"
        );
        for number in numbers {
            expand_pattern(&format!("{start}{stem}{number:0width$}", width = first.len()), rest, names)?;
        }
    }
    Ok(())
}

/// Reads a count of ranks or slots.
pub fn count(text: &str) -> Result<usize> {
    let count = text.trim().parse().ok().filter(|count| (1..=MOST_RANKS).contains(count));
    count.with_context(|| format!("{text:?} is not a number from 1 to {MOST_RANKS}"))
}

/// Whether the name or address is one of this machine's own.
pub fn is_local(name: &str) -> bool {
    let own = sys::host_name();
    if ["localhost", &own, own.split('.').next().unwrap_or_default()]
        .iter()
        .any(|own| own.eq_ignore_ascii_case(name))
    {
        return true;
    }
    if name.contains('@') {
        return false;
    }
    let interfaces =
        nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| interface.address);
    let own: Vec<IpAddr> = interfaces
        .filter_map(|address| {
            let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
            v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
        })
        .collect();
    // All, not any: a name may also list an address that every host has, such as docker0's.
    let addresses: Vec<_> =
        (name, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect();
    !addresses.is_empty() && addresses.iter().all(|address| address.is_loopback() || own.contains(address))
}

fn parse_file(text: &str) -> Result<Vec<Host>> {
    let hosts = lines(text)
        .into_iter()
        .filter_map(|(number, line)| parse_line(&line).with_context(|| format!("line {number}")).transpose());
    with_room(hosts.collect::<Result<_>>()?)
}

fn parse_line(line: &str) -> Result<Option<Host>> {
    let tidy = line.replace(" =", "=").replace("= ", "=").replace(" : ", ":").replace(" :", ":");
    let mut words = tidy.split_whitespace();
    let Some(first) = words.next() else { return Ok(None) };
    // `a: 2` has its count in the next word.
    let mut host = parse_entry(
        first.strip_suffix(':').filter(|_| tidy != first && !first.ends_with("::")).unwrap_or(first),
    )?;
    let mut most = None;
    for word in words {
        let (key, value) =
            word.split_once('=').unwrap_or((if word.parse::<u32>().is_ok() { "slots" } else { "" }, word));
        match key.to_ascii_lowercase().replace('-', "_").as_str() {
            "slots" | "cpu" | "count" => {
                ensure!(
                    host.slots.replace(slots(value)?).is_none(),
                    "the slots of {} are given twice",
                    host.name
                );
            }
            "max_slots" | "slots_max" => most = Some(slots(value)?),
            "user" | "username" => host.name = checked_name(&format!("{value}@{}", host.name))?,
            // Hydra's choices of interface and binding, which Ferry makes itself.
            "ifhn" | "binding" => {}
            _ => {
                bail!("cannot read {word:?}. Write one host a line, as NAME, NAME:SLOTS or NAME slots=SLOTS")
            }
        }
    }
    host.slots = host.slots.or(most);
    Ok(Some(host))
}

fn parse_entry(entry: &str) -> Result<Host> {
    let (name, count) = match entry.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, "")) => (address, None),
        Some((address, rest)) => (address, Some(rest.strip_prefix(':').unwrap_or(rest))),
        None if entry.split('%').next().unwrap_or(entry).parse::<Ipv6Addr>().is_ok() => (entry, None),
        None => entry.split_once(':').map_or((entry, None), |(name, count)| (name, Some(count))),
    };
    Ok(Host { name: checked_name(name)?, slots: count.map(slots).transpose()? })
}

/// Refuses a name that ssh or a shell would take for a flag or a command.
pub fn checked_name(name: &str) -> Result<String> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_@:%".contains(c));
    ensure!(
        is_plain && !name.is_empty() && !name.starts_with('-'),
        "{:?} is not a host name",
        name.chars().take(80).collect::<String>()
    );
    Ok(name.to_owned())
}

pub fn slots(text: &str) -> Result<usize> {
    if text == "0" { Ok(0) } else { count(text) }
}

pub fn with_room(mut hosts: Vec<Host>) -> Result<Vec<Host>> {
    hosts.retain(|host| host.slots != Some(0));
    ensure!(!hosts.is_empty(), "there is no host with a slot");
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_dialect_and_untidy_file_gives_the_same_hosts() {
        let expected = [Host { name: "a".into(), slots: Some(2) }, Host { name: "b".into(), slots: None }];
        assert_eq!(parse_list("a:2, b,").unwrap(), expected);
        for text in [
            "a:2\nb",
            "a slots=2 max_slots=8\nb\nc slots=0\n",
            "\u{feff}# mine\r\n\r\n\ta\tSLOTS = 2  # fast\r\nb \r\n",
            "a : 2 ifhn=a-ib\rb\r",
            "a: 2\nb",
            "a\u{a0}2\nb",
        ] {
            assert_eq!(parse_file(text).unwrap(), expected, "{text:?}");
        }
    }

    #[test]
    fn addresses_keep_their_colons() {
        let hosts = parse_file("fd00::2\n[fd00::3]:4\nfd00:: slots=2\n10.0.0.1:3 user=me").unwrap();
        let read: Vec<_> = hosts.iter().map(|host| (host.name.as_str(), host.slots)).collect();
        assert_eq!(
            read,
            [("fd00::2", None), ("fd00::3", Some(4)), ("fd00::", Some(2)), ("me@10.0.0.1", Some(3))]
        );
    }

    #[test]
    fn bad_lines_are_named() {
        for line in
            ["b slots=two", "b:", "b c", "b,c", "-oProxyCommand", "b;ls", "b:2 slots=3", "b slot=2", "b:-1"]
        {
            let error = format!("{:#}", parse_file(&format!("a\r\n{line}")).unwrap_err());
            assert!(error.starts_with("line 2"), "{line}: {error}");
        }
        assert!(parse_file("# nothing\n").is_err());
    }

    #[test]
    fn own_names_are_local() {
        assert!(["LocalHost", "127.0.0.1", "::1", &sys::host_name()].into_iter().all(is_local));
        assert!(!is_local("192.0.2.1") && !is_local("me@localhost"));
    }
}
