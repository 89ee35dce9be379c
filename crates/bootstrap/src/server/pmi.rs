//! PMI-1, for a rank that has an MPI library of its own, such as a statically linked MPICH.
//!
//! The rank inherits one end of a socket pair. A request is a line of `name=value` words, and so is its reply.

use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use super::store::{Phase, Store};
use crate::buffers::Outbox;
use crate::poll::{Interest, Ready};
use crate::proof;
use crate::wire::Puts;

/// The key that says which ranks share a host.
pub const MAPPING_KEY: &str = "PMI_process_mapping";
const LONGEST_VALUE: usize = 1024;
const LONGEST_REQUEST: usize = 1 << 16;

pub struct PmiConnection {
    socket: UnixStream,
    /// The rank's index on this host.
    pub index: usize,
    /// Between `init` and `finalize`. A script may go on to run another program.
    pub has_joined: bool,
    in_fence: bool,
    puts: Puts,
    inbox: Vec<u8>,
    outbox: Outbox,
}

impl PmiConnection {
    pub fn new(socket: UnixStream, index: usize) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let (puts, inbox, outbox) = Default::default();
        Ok(Self { socket, index, has_joined: false, in_fence: false, puts, inbox, outbox })
    }

    pub fn interest(&self) -> (BorrowedFd<'_>, Interest) {
        (self.socket.as_fd(), if self.outbox.is_empty() { Interest::Read } else { Interest::ReadOrWrite })
    }

    /// Answers what has arrived, and tells whether the connection stays open.
    pub fn serve(&mut self, ready: &Ready, store: &mut Store) -> bool {
        if !ready.has(&self.socket) {
            return true;
        }
        let is_open = match (&self.socket).take(LONGEST_REQUEST as u64).read_to_end(&mut self.inbox) {
            Ok(length) => length == LONGEST_REQUEST,
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        };
        let whole = self.inbox.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let requests: Vec<_> = self.inbox.drain(..whole).collect();
        for request in String::from_utf8_lossy(&requests).lines() {
            if let Some(reply) = self.handle(request, store) {
                self.outbox.push(format!("cmd={reply}\n").as_bytes());
            }
        }
        let stays = self.outbox.flush(&self.socket).is_ok() && is_open && self.inbox.len() < LONGEST_REQUEST;
        if !stays && self.has_joined {
            store.leave(self.index);
        }
        stays
    }

    pub fn end_fence(&mut self) {
        if std::mem::take(&mut self.in_fence) {
            self.outbox.push(b"cmd=barrier_out rc=0\n");
        }
    }

    /// Carries out a request, and gives the reply if one is due now.
    fn handle(&mut self, request: &str, store: &mut Store) -> Option<String> {
        // A spawn takes many lines, and has its one reply after the last.
        if request == "endcmd" {
            return Some("spawn_result rc=-1 msg=spawning_needs_Ferry's_library".into());
        }
        let field = |name| request.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        let local = store.job.ranks[self.index];
        Some(match (field("cmd").filter(|_| request.starts_with("cmd="))?, self.has_joined) {
            ("init", _) => {
                let is_granted = field("pmi_version") == Some("1") && store.join(local.rank, None).is_ok();
                self.has_joined |= is_granted;
                format!("response_to_init pmi_version=1 pmi_subversion=1 rc={}", -i32::from(!is_granted))
            }
            ("get_maxes", _) => {
                format!("maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max={LONGEST_VALUE}")
            }
            ("get_appnum", _) => format!("appnum rc=0 appnum={}", local.program),
            ("get_universe_size", _) => format!("universe_size rc=0 size={}", store.job.universe_size),
            ("get_my_kvsname", _) => format!("my_kvsname rc=0 kvsname={}", proof::job_name(&store.job.key)),
            ("put", true) => {
                // The value comes last, and may hold spaces.
                let value = request.split_once(" value=").map_or("", |(_, value)| value);
                self.puts.push((field("key").unwrap_or_default().into(), value.into()));
                "put_result rc=0".into()
            }
            ("get", true) => {
                let key = field("key").unwrap_or_default();
                let own = self.puts.iter().rfind(|(name, _)| name == key).map(|(_, value)| value);
                match own.or(store.published.get(key)) {
                    Some(value) => format!("get_result rc=0 value={}", String::from_utf8_lossy(value)),
                    None => "get_result rc=-1 msg=no_such_key".into(),
                }
            }
            ("barrier_in", true) if !self.in_fence => {
                self.in_fence = true;
                store.enter_fence(self.index, std::mem::take(&mut self.puts));
                return None;
            }
            ("finalize", true) => {
                (self.has_joined, store.clients[self.index].phase) = (false, Phase::Finalized);
                store.leave(self.index);
                "finalize_ack rc=0".into()
            }
            ("abort", true) => {
                let code = field("exitcode").and_then(|code| code.parse().ok());
                store.abort(self.index, code.unwrap_or(1), String::new());
                return None;
            }
            (command, _) => format!("{}_result rc=-1 msg=not_served", command.trim_end_matches("_name")),
        })
    }
}

/// The value of [`MAPPING_KEY`], given each rank's host as a number. `None` if it is too long for PMI, and the
/// library must then compare host names.
pub fn process_mapping(hosts: &[usize]) -> Option<String> {
    // The first host, how many hosts follow in order, and the ranks of each.
    let mut blocks: Vec<[usize; 3]> = Vec::new();
    for run in hosts.chunk_by(|a, b| a == b) {
        match blocks.last_mut() {
            Some([first, count, each]) if *first + *count == run[0] && *each == run.len() => *count += 1,
            _ => blocks.push([run[0], 1, run.len()]),
        }
    }
    let blocks: String =
        blocks.iter().map(|[first, count, each]| format!(",({first},{count},{each})")).collect();
    Some(format!("(vector{blocks})")).filter(|mapping| mapping.len() < LONGEST_VALUE - 64)
}

#[cfg(test)]
mod tests {
    use super::process_mapping;

    #[test]
    fn hosts_with_equal_counts_share_a_block() {
        assert_eq!(process_mapping(&[0, 0, 1, 1, 2, 0]).unwrap(), "(vector,(0,2,2),(2,1,1),(0,1,1))");
        assert_eq!(process_mapping(&[0, 1].repeat(500)), None);
    }
}
