//! A host's network interfaces, as it sees them and as its card describes them.

use std::ffi::CStr;
use std::io;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// An interface that is up and has an address that another host might use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    /// Its speed as its driver states it, or zero.
    pub megabits: u32,
    /// Each with the length of its subnet's prefix.
    pub addresses: Vec<(IpAddr, u8)>,
}

impl Interface {
    pub fn has(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|(own, _)| *own == address)
    }

    /// Its own address in the subnet that holds `other`.
    pub fn address_beside(&self, other: IpAddr) -> Option<IpAddr> {
        let shared_bits = |own: IpAddr| match (own, other) {
            (IpAddr::V4(own), IpAddr::V4(other)) => Some((own.to_bits() ^ other.to_bits()).leading_zeros()),
            (IpAddr::V6(own), IpAddr::V6(other)) => Some((own.to_bits() ^ other.to_bits()).leading_zeros()),
            _ => None,
        };
        let beside = self.addresses.iter().find(|(own, prefix)| shared_bits(*own) >= Some((*prefix).into()));
        beside.map(|(own, _)| *own)
    }
}

/// Lists the interfaces, without loopback addresses and IPv6's link-local ones, which mean nothing without a device.
pub fn list() -> io::Result<Vec<Interface>> {
    let mut interfaces: Vec<Interface> = Vec::new();
    for (label, address, prefix) in addresses()? {
        if address.is_loopback() || matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
        {
            continue;
        }
        // `eth0:1` is a second address of `eth0`.
        let name = label.split_once(':').map_or(&label[..], |(name, _)| name);
        match interfaces.iter_mut().find(|interface| interface.name == name) {
            Some(interface) => interface.addresses.push((address, prefix)),
            None => {
                let speed = std::fs::read_to_string(format!("/sys/class/net/{name}/speed"));
                let megabits = speed.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
                interfaces.push(Interface {
                    name: name.into(),
                    megabits,
                    addresses: vec![(address, prefix)],
                });
            }
        }
    }
    Ok(interfaces)
}

fn addresses() -> io::Result<Vec<(String, IpAddr, u8)>> {
    const WORKING: u32 = (libc::IFF_UP | libc::IFF_RUNNING) as u32;
    let (mut first, mut found) = (std::ptr::null_mut(), Vec::new());
    // SAFETY: the list and all that it points to are valid until it is freed.
    unsafe {
        if libc::getifaddrs(&mut first) != 0 {
            return Err(io::Error::last_os_error());
        }
        let entries = std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref());
        for entry in entries.filter(|entry| entry.ifa_flags & WORKING == WORKING) {
            let (Some(address), Some(mask)) = (ip_at(entry.ifa_addr), ip_at(entry.ifa_netmask)) else {
                continue;
            };
            let prefix = match mask {
                IpAddr::V4(mask) => mask.to_bits().leading_ones(),
                IpAddr::V6(mask) => mask.to_bits().leading_ones(),
            };
            found.push((CStr::from_ptr(entry.ifa_name).to_string_lossy().into(), address, prefix as u8));
        }
        libc::freeifaddrs(first);
    }
    Ok(found)
}

/// # Safety
/// `address` is null, or points to a socket address of the family that it states.
pub unsafe fn ip_at(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the caller's promise.
    unsafe {
        match address.as_ref()?.sa_family.into() {
            libc::AF_INET => {
                Some((*address.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => Some((*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr.into()),
            _ => None,
        }
    }
}
