//! Where one of libfabric's domains is: on which network, and on which device of the host.

use std::net::{IpAddr, Ipv6Addr};
use std::path::PathBuf;

use super::sys::*;
use crate::rdma::foreign::string;
use crate::tcp::interfaces::{Interface, ip_at};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Domain {
    fabric: String,
    pub name: String,
    /// The address and prefix length, for a provider that connects by IP addresses.
    pub subnet: Option<(IpAddr, u8)>,
    /// The adapter's folder in sysfs.
    pub device: PathBuf,
}

impl Domain {
    /// # Safety
    /// `info` is as `fi_getinfo` gave it.
    pub unsafe fn of(info: &fi_info, interfaces: &[Interface]) -> Self {
        // SAFETY: the caller's promise. These formats are socket addresses, and the card and its bus are optional.
        let (fabric, name, address, bus) = unsafe {
            let is_ip = (FI_SOCKADDR..=FI_SOCKADDR_IN6).contains(&info.addr_format);
            (
                string((*info.fabric_attr).name),
                string((*info.domain_attr).name),
                is_ip.then(|| ip_at(info.src_addr)).flatten(),
                info.nic.as_ref().and_then(|nic| nic.bus_attr.as_ref()),
            )
        };
        let device = match bus {
            Some(&fi_bus_attr { bus_type: FI_BUS_PCI, domain, bus, device, function }) => {
                format!("/sys/bus/pci/devices/{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
            }
            _ => format!("/sys/class/infiniband/{name}/device"),
        };
        let own = interfaces.iter().flat_map(|it| &it.addresses).find(|(ip, _)| Some(*ip) == address);
        Self { fabric, name, subnet: own.map(|(ip, prefix)| subnet(*ip, *prefix)), device: device.into() }
    }
}

/// The places of those of one provider's domains that a host's ranks may spread over. A rank has one endpoint, so
/// they must be on one network, and hosts must agree on that whatever order they find their domains in.
pub fn interchangeable(provider: &str, domains: &[&Domain]) -> Vec<usize> {
    // It lists the fastest interface first, where the first by name may be a container bridge.
    if provider == "tcp" {
        return vec![0];
    }
    let mut order: Vec<_> = (0..domains.len()).collect();
    let key = |at: &usize| (&domains[*at].fabric, &domains[*at].name);
    order.sort_by_key(key);
    order.dedup_by_key(|at| key(at));
    let first = order[0];
    order.retain(|at| match provider {
        "cxi" | "efa" => true,
        "verbs" if domains[first].subnet.is_some() => domains[*at].subnet == domains[first].subnet,
        // Omni-Path's providers pick an adapter themselves.
        _ => *at == first,
    });
    order
}

fn subnet(address: IpAddr, prefix: u8) -> (IpAddr, u8) {
    let (address, bits) = match address {
        IpAddr::V4(address) => (address.to_ipv6_mapped(), 96 + prefix),
        IpAddr::V6(address) => (address, prefix),
    };
    let host_part = u128::MAX.checked_shr(bits.into()).unwrap_or(0);
    (Ipv6Addr::from_bits(address.to_bits() & !host_part).to_canonical(), prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_agree_on_a_network_and_spread_their_ranks_only_over_that() {
        let domain = |(fabric, name, ip): (&str, &str, &str)| Domain {
            fabric: fabric.into(),
            name: name.into(),
            subnet: ip.parse().ok().map(|ip| subnet(ip, 23)),
            device: PathBuf::new(),
        };
        let places = [
            ("b", "one", "10.0.1.1"),
            ("a", "two", "10.0.0.2"),
            ("a", "two", "10.0.0.2"),
            ("b", "six", "10.0.2.1"),
        ];
        let (addressed, bare) =
            (places.map(domain), places.map(|(fabric, name, _)| domain((fabric, name, ""))));
        let spread = |provider| interchangeable(provider, &addressed.each_ref());
        assert_eq!(["verbs", "cxi", "opx", "tcp"].map(spread), [&[1, 0][..], &[1, 0, 3], &[1], &[0]]);
        assert_eq!(interchangeable("verbs", &bare.each_ref()), [1]);
    }
}
