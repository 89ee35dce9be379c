//! Decides when the other end of a link between `mpiexec` and an agent is unreachable.
//!
//! Missing heartbeats alone prove nothing: the other process may be stopped, or TCP may be waiting to retransmit
//! after an outage that has ended. So a silent peer counts as unreachable only while the TCP connection of ssh or
//! `srun` goes unacknowledged, and is given up when a retransmission that was sent after the limit has failed too.

use std::cell::OnceCell;
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::time::Duration;
use std::{env, fs, io};

use serde::{Deserialize, Serialize};

/// The time between heartbeats. Limits count beats and read no clock, so that time in which this process was
/// itself stopped does not count.
pub const BEAT: Duration = Duration::from_secs(1);

/// The beats in which a retransmission can be acknowledged, with time for address resolution.
const ACK_BEATS: usize = 2;

/// One end of the TCP connection that carries a link.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    address: IpAddr,
    /// `None` matches any.
    port: Option<u16>,
}

/// Both ends of the connection by which an agent was started.
pub struct Connection {
    pub launcher: Endpoint,
    pub agent: Endpoint,
}

/// Watches one peer.
#[derive(Default)]
pub struct Monitor {
    /// Without it, only ssh or `srun` can tell that the peer is gone, by exiting.
    pub peer: Option<Endpoint>,
    silent_beats: usize,
    outage: Outage,
}

#[derive(Default)]
struct Outage {
    beats: usize,
    /// The failed transmissions when the limit ran out.
    attempts_at_limit: u32,
    beats_since_late_attempt: usize,
}

/// This host's TCP connections that wait for an acknowledgement: the remote end of each, and its failed
/// transmissions. It asks the kernel at its first use.
#[derive(Default)]
pub struct Stalls(OnceCell<Vec<(SocketAddr, u32)>>);

impl Connection {
    /// That of the agent's standard input, or else the one in the variable that sshd or `srun` gives to the agent.
    pub fn of_this_agent() -> Option<Self> {
        let by_ssh = env::var("SSH_CONNECTION").ok().and_then(|text| Self::by_ssh(&text));
        Self::of_input().or(by_ssh).or_else(|| Self::by_srun(&env::var("SLURM_LAUNCH_NODE_IPADDR").ok()?))
    }

    fn of_input() -> Option<Self> {
        let socket = TcpStream::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
        let endpoint = |address: SocketAddr| Endpoint { address: address.ip(), port: Some(address.port()) };
        Some(Self {
            launcher: endpoint(socket.peer_addr().ok()?),
            agent: endpoint(socket.local_addr().ok()?),
        })
    }

    fn by_ssh(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let mut endpoint = || {
            // A link-local address ends with its interface.
            let address = words.next()?.split('%').next()?.parse().ok()?;
            Some(Endpoint { address, port: Some(words.next()?.parse().ok()?) })
        };
        Some(Self { launcher: endpoint()?, agent: endpoint()? })
    }

    fn by_srun(text: &str) -> Option<Self> {
        let address: IpAddr = text.parse().ok()?;
        // Connecting a UDP socket sends nothing, and picks the local address of the route.
        let socket = UdpSocket::bind(if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
        let own = socket.connect((address, 1)).and_then(|()| socket.local_addr()).ok()?.ip();
        Some(Self {
            launcher: Endpoint { address, port: None },
            agent: Endpoint { address: own, port: None },
        })
    }
}

impl Monitor {
    /// Notes that the peer has sent something.
    pub fn heard(&mut self) {
        (self.silent_beats, self.outage) = (0, Outage::default());
    }

    pub fn silent_beats(&self) -> usize {
        self.silent_beats
    }

    /// Counts one beat, and tells whether the peer has now been unreachable for more than `limit` of them.
    pub fn beat(&mut self, limit: usize, stalls: &Stalls) -> bool {
        self.silent_beats += 1;
        // The two sides' beats drift, so one or two without a message are normal.
        // Each look walks the kernel's whole table of connections, so looks are few until one finds a stall.
        let is_due = self.outage.beats > 0 || self.silent_beats.is_multiple_of((limit / 8).max(1));
        let attempts =
            self.peer.filter(|_| self.silent_beats > 2 && is_due).map_or(0, |peer| stalls.attempts(peer));
        let outage = &mut self.outage;
        if attempts == 0 || attempts < outage.attempts_at_limit {
            *outage = Outage::default();
            return false;
        }
        outage.beats += 1;
        if outage.beats <= limit {
            outage.attempts_at_limit = attempts;
        } else if attempts > outage.attempts_at_limit {
            outage.beats_since_late_attempt += 1;
        }
        outage.beats_since_late_attempt > ACK_BEATS
    }
}

impl Stalls {
    fn attempts(&self, peer: Endpoint) -> u32 {
        let stalls = self.0.get_or_init(|| {
            let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
            tables.iter().flatten().flat_map(|table| table.lines()).filter_map(parse_stall).collect()
        });
        let to_peer = stalls.iter().filter(|(remote, _)| {
            remote.ip().to_canonical() == peer.address.to_canonical()
                && peer.port.is_none_or(|port| port == remote.port())
        });
        to_peer.map(|(_, attempts)| *attempts).max().unwrap_or(0)
    }
}

/// Why a host was given up after `limit` beats.
pub fn cut_off(limit: usize) -> String {
    format!("the host is dead or cut off: no answer for {limit} s (FERRY_HOST_TIMEOUT)")
}

/// Reads a line of `/proc/net/tcp`, if it is of an established connection with retransmissions or unanswered probes.
fn parse_stall(line: &str) -> Option<(SocketAddr, u32)> {
    let fields: Vec<_> = line.split_whitespace().take(9).collect();
    let [_, _, remote, "01", _, _, retransmissions, _, probes] = fields[..] else { return None };
    let attempts = u32::from_str_radix(retransmissions, 16).ok()? + probes.parse::<u32>().ok()?;
    let (address, port) = remote.split_once(':').filter(|_| attempts > 0)?;
    // The kernel prints each four bytes of the address as a number in this machine's byte order.
    let words = hex::decode(address).ok()?;
    let bytes: Vec<_> =
        words.as_chunks().0.iter().flat_map(|&word| u32::from_be_bytes(word).to_ne_bytes()).collect();
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let address = v4.or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    Some((SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?), attempts))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a peer is given up, if its link is down for `cut` seconds and it is silent for `silence`.
    fn given_up_at(limit: usize, cut: f64, silence: f64) -> Option<usize> {
        let peer = Connection::by_ssh("10.0.0.1 4000 10.0.0.2 22").unwrap().launcher;
        let mut monitor = Monitor { peer: Some(peer), ..Monitor::default() };
        // Linux doubles the wait before each retransmission, from 0.2 s to 120 s.
        let waits = (0..40).map(|attempt| (0.2 * 2f64.powi(attempt)).min(120.0));
        let sent = Vec::from_iter(waits.scan(0.0, |time, wait| {
            *time += wait;
            Some(*time)
        }));
        let acknowledged = sent.iter().copied().find(|&time| time > cut).map_or(cut, |time| time + 1.0);
        (1..1000).find(|&second| {
            let now = second as f64;
            let attempts = sent.iter().filter(|&&time| time <= now && now < acknowledged).count() as u32;
            if now >= acknowledged.max(silence) {
                monitor.heard();
            }
            monitor.beat(limit, &Stalls(vec![("10.0.0.1:4000".parse().unwrap(), attempts)].into()))
        })
    }

    #[test]
    fn every_outage_within_the_limit_is_survived_and_a_lasting_one_is_not() {
        for limit in [1, 3, 20, 120] {
            for tenths in 0..=10 * limit {
                assert_eq!(given_up_at(limit, tenths as f64 / 10.0, 0.0), None, "{tenths} of {limit}");
            }
            let second = given_up_at(limit, f64::INFINITY, 0.0).unwrap();
            assert!((limit..=2 * limit + 8).contains(&second), "{second} of {limit}");
        }
    }

    #[test]
    fn a_silent_peer_whose_host_answers_is_never_given_up() {
        assert_eq!(given_up_at(3, 2.0, f64::INFINITY), None);
    }

    #[test]
    fn the_kernels_table_gives_stalled_connections() {
        let stall = |remote, state, retransmissions, probes| {
            let line = format!(
                "  4: 01004D0A:0016 {remote} {state} 00000024:00000000 01:00000140 {retransmissions}  1000  {probes} 99 2"
            );
            parse_stall(&line).map(|(remote, attempts)| format!("{remote} {attempts}"))
        };
        assert_eq!(stall("02004D0A:9C40", "01", "0000000B", "0").unwrap(), "10.77.0.2:40000 11");
        let v6 = "000077FD000000000000000002000000:0016";
        assert_eq!(stall(v6, "01", "00000000", "12").unwrap(), "[fd77::2]:22 12");
        assert_eq!(stall(v6, "01", "00000000", "0"), None);
        assert_eq!(stall(v6, "02", "00000003", "0"), None);
    }
}
