//! The subnets that a rank's ports are on. Unlike their addresses, these are alike on most hosts.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::address::{Address, Fabric, pair};
use super::peer::HostInfo;
use crate::codec::decode;

/// Two are equal if their ports differ only in their own addresses and names.
#[derive(Clone)]
pub struct Subnets {
    ports: Vec<Address>,
    routed: bool,
}

impl Subnets {
    pub fn of_card(common: &[u8]) -> Option<Self> {
        decode::<HostInfo>(common).ok().map(|info| Self { ports: info.addresses, routed: info.routed })
    }

    pub fn joins(&self, other: &Self) -> bool {
        !pair(&self.ports, &other.ports, self.routed && other.routed).is_empty()
    }

    pub fn may_be_routed_to(&self, other: &Self) -> bool {
        !pair(&self.ports, &other.ports, true).is_empty()
    }

    fn iter(&self) -> impl Iterator<Item = Address> {
        self.ports.iter().map(|port| {
            let own_part = u128::MAX.checked_shr(port.prefix.into()).unwrap_or(0);
            Address { gid: Ipv6Addr::from_bits(port.gid.to_bits() & !own_part), lid: 0, label: 0, ..*port }
        })
    }

    #[cfg(test)]
    pub fn of_roce(ips: &[&str]) -> Self {
        Self { ports: super::address::tests::roce(ips), routed: false }
    }
}

impl PartialEq for Subnets {
    fn eq(&self, other: &Self) -> bool {
        self.routed == other.routed && self.iter().eq(other.iter())
    }
}

impl fmt::Display for Subnets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |port: Address| match (port.fabric, port.gid.to_canonical()) {
            (Fabric::InfiniBand, prefix) => format!(
                "InfiniBand {prefix} with subnet manager {} and partition {:#x}",
                port.manager, port.partition_key
            ),
            (fabric, IpAddr::V4(ip)) => format!("{fabric} {ip}/{}", port.prefix.saturating_sub(96)),
            (fabric, ip) => format!("{fabric} {ip}/{}", port.prefix),
        };
        f.write_str(&self.iter().map(describe).collect::<Vec<_>>().join(" + "))
    }
}
