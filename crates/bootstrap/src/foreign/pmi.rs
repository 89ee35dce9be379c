//! The PMI-1 and PMI-2 wire protocols, on the socket that `PMI_FD` names.
//!
//! PMI-1 is lines of `name=value` words. PMI-2 starts with one such line; after that a message is its
//! length in six characters, then `name=value;` fields.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::client::{PmiClient, RankInfo, is_set};
use crate::client::{Error, number_in};
use crate::exchange::{Exchange, Reply, Shared, Topic};
use crate::sys;
use crate::sys::lock;

/// Slurm reads a whole PMI-1 request, with its key and the job's name, into 1,024 bytes.
const LONGEST_VALUE: usize = 640;
const LONGEST_REPLY: u64 = 1 << 16;
/// PMI has one request open at a time, and Slurm loses a PMI-1 request that arrives with another. But
/// a fence may be waiting on the very rank that needs an answer, so after this long a query goes ahead.
const FENCE_HEAD_START: Duration = Duration::from_millis(250);

struct Pmi {
    launcher: Exchange<Fields>,
    version: Version,
    /// PMI-1's name for the key-value space; PMI-2's job id.
    space: String,
    /// The bytes of a value that fit under one key.
    piece: usize,
    /// When the open fence began. Locked during a query.
    fence_began: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    One,
    Two,
}

#[derive(Debug, PartialEq)]
struct Fields(Vec<(String, String)>);

pub(super) fn is_invited() -> bool {
    is_set("PMI_FD") && !is_ferrys()
}

/// Whether the `PMI_` variables are those that Ferry's launcher sets for other libraries.
pub(crate) fn is_ferrys() -> bool {
    std::env::var("PMI_FD").is_ok_and(|number| number.starts_with(crate::wire::OWN_PMI_MARK))
}

pub(super) fn server_pid() -> Option<u32> {
    sys::peer_pid(sys::inherited_socket(number_in("PMI_FD").filter(|_| is_invited())?).ok()?.as_fd())
}

pub(super) fn join() -> Result<(Box<dyn PmiClient>, RankInfo), Error> {
    let (Some(number), Some(rank), Some(size)) =
        (number_in("PMI_FD"), number_in("PMI_RANK"), number_in("PMI_SIZE"))
    else {
        return Err(Error("PMI_FD, PMI_RANK and PMI_SIZE must all be numbers".into()));
    };
    let socket = sys::inherited_socket(number).map_err(|error| {
        Error(format!(
            "cannot use the launcher's socket PMI_FD={number}: {error}. A wrapper must leave it open"
        ))
    })?;
    let launcher_pid = sys::peer_pid(socket.as_fd());
    let mut pmi = Pmi {
        launcher: Exchange::new(UnixStream::from(socket)),
        version: Version::One,
        space: String::new(),
        piece: LONGEST_VALUE / 2,
        fence_began: Mutex::default(),
    };
    // Slurm, whose own protocol is PMI-2, names the job. Every other launcher is at its best with PMI-1.
    let (app_number, universe_size) = match std::env::var("PMI_JOBID") {
        Ok(job) => pmi.start_second_version(job, rank)?,
        Err(_) => pmi.start_first_version()?,
    };
    let info = RankInfo {
        rank,
        size,
        app_number: app_number.unwrap_or(0),
        universe_size: universe_size.unwrap_or(size),
        launcher_pid,
    };
    Ok((Box::new(pmi), info))
}

impl Pmi {
    /// Gives the program's number and the universe's size, where the launcher knows them.
    fn start_first_version(&mut self) -> Result<(Option<u32>, Option<u32>), Error> {
        self.demand("init", &[("pmi_version", "1"), ("pmi_subversion", "1")])?;
        let longest =
            self.demand("get_maxes", &[])?.number("vallen_max").map_or(LONGEST_VALUE, |most| most as usize);
        // Room for the mark that ends a piece, and for C's terminator.
        self.piece = self.piece.min(longest.saturating_sub(2) / 2).max(1);
        self.space = self.demand("get_my_kvsname", &[])?.get("kvsname").unwrap_or_default().into();
        Ok((
            self.ask("get_appnum", &[])?.number("appnum"),
            self.ask("get_universe_size", &[])?.number("size"),
        ))
    }

    fn start_second_version(&mut self, job: String, rank: u32) -> Result<(Option<u32>, Option<u32>), Error> {
        self.demand("init", &[("pmi_version", "2"), ("pmi_subversion", "0")])?;
        self.version = Version::Two;
        let welcome = self.demand(
            "fullinit",
            &[("pmijobid", &job), ("pmirank", &rank.to_string()), ("threaded", "FALSE")],
        )?;
        self.space = self.demand("job-getid", &[])?.get("jobid").map_or(job, Into::into);
        Ok((
            welcome.number("appnum"),
            self.ask("info-getjobattr", &[("key", "universeSize")])?.number("value"),
        ))
    }

    fn encode(&self, command: &str, fields: &[(&str, &str)]) -> Vec<u8> {
        let fields = [("cmd", command)].into_iter().chain(fields.iter().copied());
        match self.version {
            Version::One => {
                fields.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ") + "\n"
            }
            Version::Two => {
                let body: String =
                    fields.map(|(name, value)| format!("{name}={};", value.replace(';', ";;"))).collect();
                format!("{:<6}{body}", body.len())
            }
        }
        .into_bytes()
    }

    fn ask(&self, command: &str, fields: &[(&str, &str)]) -> Result<Fields, Error> {
        let fence_began = lock(&self.fence_began);
        if let Some(began) = *fence_began {
            std::thread::sleep(FENCE_HEAD_START.saturating_sub(began.elapsed()));
        }
        self.launcher.ask(&self.encode(command, fields)).map_err(lost)
    }

    fn demand(&self, command: &str, fields: &[(&str, &str)]) -> Result<Fields, Error> {
        self.ask(command, fields)?.granted(command)
    }

    fn get_piece(&self, key: &str, owner: u32) -> Result<Option<String>, Error> {
        let reply = match self.version {
            Version::One => self.ask("get", &[("kvsname", &self.space), ("key", key)])?,
            Version::Two => {
                self.ask("kvs-get", &[("jobid", &self.space), ("srcid", &owner.to_string()), ("key", key)])?
            }
        };
        let found = reply.is_granted()
            && !reply.get("found").is_some_and(|found| found.eq_ignore_ascii_case("false"));
        Ok(reply.get("value").filter(|_| found).map(Into::into))
    }
}

/// A value travels in hexadecimal, in numbered pieces. Each ends with `+` if another follows, else `.`.
impl PmiClient for Pmi {
    fn put(&self, key: &str, value: &[u8]) -> Result<(), Error> {
        let last = value.len().saturating_sub(1) / self.piece;
        for number in 0..=last {
            let piece = &value[number * self.piece..value.len().min((number + 1) * self.piece)];
            let (key, text) =
                (format!("{key}-{number}"), hex::encode(piece) + if number == last { "." } else { "+" });
            match self.version {
                Version::One => {
                    self.demand("put", &[("kvsname", &self.space), ("key", &key), ("value", &text)])?
                }
                Version::Two => self.demand("kvs-put", &[("key", &key), ("value", &text)])?,
            };
        }
        Ok(())
    }

    fn fence(&self) -> Result<(), Error> {
        let command = if self.version == Version::One { "barrier_in" } else { "kvs-fence" };
        *lock(&self.fence_began) = Some(Instant::now());
        let reply = self.launcher.fence(&self.encode(command, &[]));
        *lock(&self.fence_began) = None;
        reply.map_err(lost)?.granted(command).map(drop)
    }

    fn get(&self, key: &str, owner: u32) -> Result<Option<Vec<u8>>, Error> {
        let mut value = Vec::new();
        for number in 0.. {
            let Some(mut text) = self.get_piece(&format!("{key}-{number}"), owner)? else { return Ok(None) };
            let mark = text.pop();
            value.extend(
                hex::decode(text).map_err(|_| Error(format!("the launcher garbled the value of {key}")))?,
            );
            if mark != Some('+') {
                break;
            }
        }
        Ok(Some(value))
    }

    fn finalize(&self) -> Result<(), Error> {
        self.demand("finalize", &[]).map(drop)
    }

    fn abort(&self, status: u8) {
        let status = status.to_string();
        let fields: &[_] = match self.version {
            Version::One => &[("exitcode", &*status)],
            Version::Two => &[("isworld", "TRUE"), ("exitcode", &status), ("msg", "aborted")],
        };
        let _ = self.launcher.tell(&self.encode("abort", fields));
    }
}

impl Fields {
    fn parse(mut input: impl BufRead) -> io::Result<Self> {
        let mut start = [0; 6];
        input.read_exact(&mut start)?;
        let mut text = String::new();
        let words: Vec<_> = match String::from_utf8_lossy(&start).trim().parse::<u64>() {
            Ok(length) => {
                if input.take(length.min(LONGEST_REPLY)).read_to_string(&mut text)? as u64 != length {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                text.replace(";;", "\0").split(';').map(|word| word.replace('\0', ";")).collect()
            }
            Err(_) => {
                start.chain(input).take(LONGEST_REPLY).read_line(&mut text)?;
                text.strip_suffix('\n')
                    .ok_or(io::ErrorKind::UnexpectedEof)?
                    .split(' ')
                    .map(Into::into)
                    .collect()
            }
        };
        Ok(Self(
            words
                .iter()
                .filter_map(|word| word.split_once('='))
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        ))
    }

    fn get(&self, wanted: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }

    /// `None` also for the -1 that means unknown.
    fn number(&self, name: &str) -> Option<u32> {
        self.get(name)?.parse().ok()
    }

    fn is_granted(&self) -> bool {
        self.get("rc").is_none_or(|code| code == "0")
    }

    fn granted(self, command: &str) -> Result<Self, Error> {
        if self.is_granted() {
            return Ok(self);
        }
        let reason = self.get("msg").or(self.get("errmsg")).unwrap_or("no reason given");
        Err(Error(format!("the launcher refused the PMI request {command}: {reason}")))
    }
}

impl Reply for Fields {
    fn read(input: &mut BufReader<Shared>) -> io::Result<Self> {
        Self::parse(input)
    }

    fn topic(&self) -> Topic {
        match self.get("cmd") {
            Some("barrier_out" | "kvs-fence-response") => Topic::Fence,
            _ => Topic::Query,
        }
    }
}

fn lost(error: io::Error) -> Error {
    Error(format!("lost the launcher's PMI connection: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLIES: [&[u8]; 2] =
        [b"cmd=get_result rc=0  value=a;b\n", b"    31cmd=get_result;rc=0;value=a;;b;"];

    #[test]
    fn both_versions_parse_and_a_cut_reply_does_not() {
        for reply in REPLIES {
            let fields = Fields::parse(reply).unwrap();
            assert_eq!(
                (fields.get("cmd"), fields.get("value"), fields.is_granted()),
                (Some("get_result"), Some("a;b"), true)
            );
            assert!((0..reply.len()).all(|cut| Fields::parse(&reply[..cut]).is_err()));
        }
    }

    #[test]
    fn a_damaged_reply_never_yields_more_than_arrived() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut reply = REPLIES[random.usize(..2)].to_vec();
            let at = random.usize(..reply.len());
            reply[at] = random.choice(*b"0199; =\n\0\xff").unwrap();
            let fields = Fields::parse(&reply[..]).map_or(Vec::new(), |fields| fields.0);
            assert!(fields.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() < reply.len());
        }
    }
}
