//! How a port is addressed, and which of two ranks' ports are connected to each other.

use std::fmt;
use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};

/// What a peer must know of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub fabric: Fabric,
    pub gid: Ipv6Addr,
    /// How many leading bits of the GID name its subnet.
    pub prefix: u8,
    pub lid: u16,
    /// Separate InfiniBand fabrics often keep the default prefix. These two help to tell them apart: the LID of the
    /// subnet manager, and a digest of the port's name.
    pub manager: u16,
    pub label: u32,
    pub partition_key: u16,
    /// Whether even a local packet needs a global route header.
    pub is_global: bool,
    /// An `ibv_mtu`.
    pub mtu: u32,
    /// How many reads a connection may have under way, in each direction.
    pub reads: u8,
    pub largest_message: u32,
    pub has_atomics: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fabric {
    InfiniBand,
    RoceV1,
    RoceV2,
}

/// The bit of a partition key that marks a full member. Two limited members cannot talk.
pub const FULL_MEMBER: u16 = 0x8000;

/// The places of each pair of ports that share a subnet. Where none do and `routed`, IP ports pair in order.
///
/// The answer depends on which rank is first, so both put the lower one there.
pub fn pair(first: &[Address], second: &[Address], routed: bool) -> Vec<(usize, usize)> {
    let local = pair_by(first, second, Address::shares_subnet);
    if local.is_empty() && routed { pair_by(first, second, Address::can_be_routed_to) } else { local }
}

fn pair_by(
    first: &[Address],
    second: &[Address],
    fits: fn(&Address, &Address) -> bool,
) -> Vec<(usize, usize)> {
    let mut pairs: Vec<(usize, usize)> = Vec::new();
    // Ports of one name are likeliest to be cabled alike.
    for only_namesakes in [true, false] {
        for (at, address) in first.iter().enumerate() {
            let is_free = |other: &usize| pairs.iter().all(|pair| pair.0 != at && pair.1 != *other);
            let suits =
                |other: &Address| fits(address, other) && (!only_namesakes || address.label == other.label);
            let other = (0..second.len()).filter(is_free).find(|other| suits(&second[*other]));
            pairs.extend(other.map(|other| (at, other)));
        }
    }
    pairs.sort_unstable();
    pairs
}

impl Address {
    fn shares_subnet(&self, other: &Self) -> bool {
        let common_bits = (self.gid.to_bits() ^ other.gid.to_bits()).leading_zeros();
        let (ours, theirs) = (self.partition_key, other.partition_key);
        let shares_partition = (ours ^ theirs) & !FULL_MEMBER == 0 && (ours | theirs) & FULL_MEMBER != 0;
        (self.fabric, self.manager) == (other.fabric, other.manager)
            && shares_partition
            && common_bits >= self.prefix.max(other.prefix).into()
    }

    fn can_be_routed_to(&self, other: &Self) -> bool {
        let is_routable = |it: &Self| it.fabric == Fabric::RoceV2 && !is_link_local(it.gid);
        is_routable(self)
            && is_routable(other)
            && self.gid.to_canonical().is_ipv4() == other.gid.to_canonical().is_ipv4()
    }
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Fabric::InfiniBand => "InfiniBand",
            Fabric::RoceV1 => "RoCE v1",
            Fabric::RoceV2 => "RoCE v2",
        })
    }
}

/// Whether a GID is link-local. Every Ethernet port has one, whether or not anyone meant it to be used.
pub fn is_link_local(gid: Ipv6Addr) -> bool {
    gid.is_unicast_link_local() || gid.to_ipv4_mapped().is_some_and(|ip| ip.is_link_local())
}

#[cfg(test)]
pub mod tests {
    use super::*;

    fn port(fabric: Fabric, gid: &str, prefix: u8) -> Address {
        let gid = gid.parse().unwrap();
        Address {
            fabric,
            gid,
            prefix,
            lid: 0,
            manager: 0,
            label: 0,
            partition_key: 0xffff,
            is_global: true,
            mtu: 5,
            reads: 16,
            largest_message: 1 << 31,
            has_atomics: true,
        }
    }

    pub fn roce(ips: &[&str]) -> Vec<Address> {
        ips.iter().map(|ip| port(Fabric::RoceV2, &format!("::ffff:{ip}"), 96 + 24)).collect()
    }

    #[test]
    fn ports_pair_by_subnet_whatever_their_order() {
        let first = roce(&["10.0.0.1", "10.0.1.1", "10.0.2.1"]);
        assert_eq!(pair(&first, &roce(&["10.0.2.2", "10.0.9.2", "10.0.0.2"]), true), [(0, 2), (2, 0)]);
    }

    #[test]
    fn ports_of_one_subnet_are_each_used_once() {
        let ports = [port(Fabric::InfiniBand, "fe80::1", 64), port(Fabric::InfiniBand, "fe80::2", 64)];
        assert_eq!(pair(&ports, &ports, false), [(0, 0), (1, 1)]);
        assert_eq!(pair(&ports, &ports[1..], false), [(0, 0)]);
        assert_eq!(pair(&ports, &[port(Fabric::RoceV2, "fe80::2", 64)], true), []);
    }

    #[test]
    fn infiniband_planes_and_partitions_are_told_apart() {
        let plain = port(Fabric::InfiniBand, "fe80::1", 64);
        let (planes, limited) =
            ([plain, Address { label: 1, ..plain }], Address { partition_key: 0x7fff, ..plain });
        assert_eq!(pair(&planes, &planes[1..], false), [(1, 0)]);
        assert_eq!(pair(&[plain], &[limited], false), [(0, 0)]);
        for other in [limited, Address { manager: 2, ..plain }, Address { partition_key: 0x8001, ..plain }] {
            assert_eq!(pair(&[limited], &[other], false), []);
        }
    }

    #[test]
    fn other_subnets_are_tried_only_on_request() {
        let (first, second) = (roce(&["10.0.0.1", "10.0.1.1"]), roce(&["10.1.0.1", "10.1.1.1"]));
        assert_eq!(pair(&first, &second, false), []);
        assert_eq!(pair(&first, &second, true), [(0, 0), (1, 1)]);
        assert_eq!(pair(&first, &[port(Fabric::RoceV2, "fd00::1", 64)], true), []);
    }
}
