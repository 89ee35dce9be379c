//! Finds this host's usable ports, and picks each one's GID and partition.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferry_protocol::MAX_RAILS;
use ferry_settings::{Settings, Transport, table};

use super::address::{Address, FULL_MEMBER, Fabric, is_link_local};
use super::device::Device;
use super::sys::*;
use crate::tcp::interfaces::{self, Interface};

pub struct Port {
    pub device: Arc<Device>,
    pub number: u8,
    pub address: Address,
    pub partition: u16,
    gid_index: u8,
    service_level: u8,
    traffic_class: u8,
}

pub struct Choice {
    /// The fastest first. There are none if no device is of a kind, or has a name, that is wanted.
    pub ports: Vec<Port>,
    pub passed_over: Vec<crate::Device>,
}

/// The most reads that a connection has under way. More would cost the responder memory and gain nothing.
const MOST_READS: i32 = 16;

/// Whether the kernel knows any RDMA device. It costs one failed system call where it does not.
pub fn machine_has_any() -> bool {
    std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some())
}

pub fn choose(verbs: &Arc<Functions>, settings: &Settings) -> io::Result<Choice> {
    let devices = Device::open_all(verbs)?;
    if devices.is_empty() {
        return Err(io::Error::other(
            "libibverbs finds none of this host's RDMA devices; install their driver (ibverbs-providers), and \
             give the job /dev/infiniband",
        ));
    }
    if devices.iter().all(Option::is_none) {
        return Err(super::unsupported("this host's RDMA devices are neither InfiniBand nor RoCE"));
    }
    let (names, interfaces) = (settings.rails(Transport::Verbs), interfaces::list()?);
    let (mut ports, mut troubles) = (Vec::new(), Vec::new());
    let mut passed_over = Vec::new();
    let mut pass_over = |name, detail: &str| {
        passed_over.push(crate::Device { name, is_usable: false, detail: detail.into() })
    };
    for device in devices.into_iter().flatten() {
        let (gids, device) = match device.and_then(|device| Ok((device.gids()?, device))) {
            Ok(found) => found,
            Err(error) => {
                troubles.push(error.to_string());
                pass_over("a device".into(), &error.to_string());
                continue;
            }
        };
        for number in 1..=device.limits.phys_port_cnt {
            let gids: Vec<_> = gids.iter().filter(|gid| gid.port_num == number.into()).copied().collect();
            let name = format!("{}:{number}", device.name);
            let is_its_interface = |wanted: &String| {
                let has_gid = |it: &Interface| gids.iter().any(|gid| it.has(ip_of(gid)));
                interfaces.iter().any(|it| it.name == *wanted && has_gid(it))
            };
            let is_wanted = |it: &String| *it == device.name || *it == name || is_its_interface(it);
            if names.as_ref().is_some_and(|names| !names.iter().any(is_wanted)) {
                pass_over(name, "FERRY_RAILS leaves it out");
                continue;
            }
            match Port::examine(&device, number, &gids, &interfaces, settings) {
                Ok(port) => ports.push(port),
                Err(trouble) => {
                    troubles.push(format!("port {name} {trouble}"));
                    pass_over(name, &format!("it {trouble}"));
                }
            }
        }
    }
    if ports.is_empty() && !troubles.is_empty() {
        return Err(io::Error::other(troubles.join(", and ")));
    }
    let mut lesser: Vec<_> = ports.iter().map(Port::to_string).collect();
    let ports = best(ports, names.is_some());
    lesser.retain(|name| ports.iter().all(|port| port.to_string() != *name));
    lesser
        .into_iter()
        .for_each(|name| pass_over(name, "other ports are better; to use it, name it in FERRY_RAILS"));
    Ok(Choice { ports, passed_over })
}

/// Leaves out ports of another kind or much slower, as the management network, unless the user has named them.
fn best(ports: Vec<Port>, keep_all: bool) -> Vec<Port> {
    let rate = |port: Port| ((port.address.fabric == Fabric::InfiniBand, port.rate()), port);
    let mut rated: Vec<_> = ports.into_iter().map(rate).collect();
    rated.sort_by(|a, b| b.0.cmp(&a.0).then_with(|| a.1.device.name.cmp(&b.1.device.name)));
    let (best_kind, best_rate) = rated.first().map(|(merit, _)| *merit).unwrap_or_default();
    rated.retain(|((kind, rate), _)| keep_all || (*kind == best_kind && rate * 2 >= best_rate));
    rated.into_iter().map(|(_, port)| port).take(MAX_RAILS).collect()
}

impl Port {
    pub fn path_to(&self, theirs: &Address) -> ibv_ah_attr {
        let grh = ibv_global_route {
            dgid: theirs.gid.octets(),
            sgid_index: self.gid_index,
            hop_limit: 64,
            traffic_class: self.traffic_class,
            ..Default::default()
        };
        let is_global = (self.address.is_global || theirs.is_global).into();
        let (dlid, sl, port_num) = (theirs.lid, self.service_level, self.number);
        ibv_ah_attr { grh, dlid, sl, is_global, port_num, ..Default::default() }
    }

    /// Its device's folder in sysfs.
    pub fn folder(&self) -> PathBuf {
        Path::new("/sys/class/infiniband").join(&self.device.name)
    }

    pub fn describe(&self) -> crate::Device {
        let fabric = self.address.fabric;
        let (rate, index, gid) = (self.rate(), self.gid_index, self.address.gid.to_canonical());
        crate::Device {
            name: self.to_string(),
            is_usable: true,
            detail: format!("{fabric}, {rate} Gb/s, GID {index} ({gid})"),
        }
    }

    /// An error ends a sentence about the port, and gives the fix.
    fn examine(
        device: &Arc<Device>,
        number: u8,
        gids: &[ibv_gid_entry],
        interfaces: &[Interface],
        settings: &Settings,
    ) -> Result<Self, String> {
        let (limits, setting) = (&device.limits, |setting| settings.value(setting).number());
        let state = device.port(number).map_err(|error| format!("cannot be queried: {error}"))?;
        if state.state != IBV_PORT_ACTIVE {
            return Err("is down: check its cable, and its interface or subnet manager".into());
        }
        let is_ethernet = state.link_layer == IBV_LINK_LAYER_ETHERNET;
        let gid = choose_gid(gids, is_ethernet, setting(&table::VERBS_GID_INDEX))?;
        let keys = (0..state.pkey_tbl_len).filter_map(|at| Some((at, device.partition_key(number, at)?)));
        let (partition, partition_key) = choose_partition(keys, setting(&table::VERBS_PARTITION_KEY))?;
        let fabric = match gid.gid_type {
            _ if !is_ethernet => Fabric::InfiniBand,
            IBV_GID_TYPE_ROCE_V2 => Fabric::RoceV2,
            _ => Fabric::RoceV1,
        };
        let subnet = interfaces.iter().flat_map(|it| &it.addresses).find(|(ip, _)| *ip == ip_of(&gid));
        let prefix = match ip_of(&gid) {
            IpAddr::V4(_) => 96 + subnet.map_or(32, |(_, prefix)| *prefix),
            IpAddr::V6(_) => subnet.map_or(64, |(_, prefix)| *prefix),
        };
        let address = Address {
            fabric,
            gid: gid.gid.into(),
            prefix,
            lid: if is_ethernet { 0 } else { state.lid },
            manager: if is_ethernet { 0 } else { state.sm_lid },
            label: device
                .name
                .bytes()
                .fold(number.into(), |sum: u32, byte| sum.wrapping_mul(257) ^ u32::from(byte)),
            partition_key,
            is_global: is_ethernet || state.flags & IBV_QPF_GRH_REQUIRED != 0,
            mtu: state.active_mtu.min(most_mtu(settings)),
            reads: limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).min(MOST_READS) as u8,
            largest_message: state.max_msg_sz,
            has_atomics: limits.atomic_cap != IBV_ATOMIC_NONE,
        };
        Ok(Self {
            device: device.clone(),
            number,
            address,
            partition,
            gid_index: gid.gid_index as u8,
            service_level: setting(&table::VERBS_SERVICE_LEVEL).unwrap_or(0) as u8,
            traffic_class: setting(&table::VERBS_TRAFFIC_CLASS).unwrap_or(0) as u8,
        })
    }

    /// The port's rate in Gb/s. The kernel knows newer speeds than a port's attributes can state.
    fn rate(&self) -> u32 {
        let path = self.folder().join(format!("ports/{}/rate", self.number));
        let text = std::fs::read_to_string(path).unwrap_or_default();
        text.split([' ', '.']).next().and_then(|whole| whole.parse().ok()).unwrap_or(0)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.device.name, self.number)
    }
}

/// On Ethernet, an address that someone has configured: RoCE v2 before v1, and IPv4 before IPv6.
fn choose_gid(
    gids: &[ibv_gid_entry],
    is_ethernet: bool,
    index: Option<usize>,
) -> Result<ibv_gid_entry, String> {
    if let Some(index) = index.or((!is_ethernet).then_some(0)) {
        let found = gids.iter().find(|gid| gid.gid_index as usize == index);
        return found.copied().ok_or(format!("has no GID {index}: correct FERRY_VERBS_GID_INDEX"));
    }
    let usable = gids.iter().filter(|gid| gid.gid_index <= u8::MAX.into() && !is_link_local(gid.gid.into()));
    let best = usable.min_by_key(|gid| (gid.gid_type != IBV_GID_TYPE_ROCE_V2, ip_of(gid).is_ipv6()));
    best.copied().ok_or("has no IP address: give its interface one, or set FERRY_VERBS_GID_INDEX".into())
}

/// The place and key of the first full membership, or else of a limited one, among those that are wanted.
fn choose_partition(
    keys: impl Iterator<Item = (u16, u16)>,
    wanted: Option<usize>,
) -> Result<(u16, u16), String> {
    let is_wanted =
        |key: u16| key & !FULL_MEMBER != 0 && wanted.is_none_or(|it| (key ^ it as u16) & !FULL_MEMBER == 0);
    let mut keys = keys.filter(|(_, key)| is_wanted(*key)).peekable();
    let first = keys.peek().copied();
    keys.find(|(_, key)| key & FULL_MEMBER != 0).or(first).ok_or_else(|| match wanted {
        Some(wanted) => format!("is not in partition {wanted:#x}: correct FERRY_VERBS_PARTITION_KEY"),
        None => "is in no partition: check its subnet manager".into(),
    })
}

/// An MTU as an `ibv_mtu`, which counts powers of two from 1 for 256 bytes.
fn most_mtu(settings: &Settings) -> u32 {
    let bytes = settings.value(&table::VERBS_MTU).text().and_then(|text| text.parse::<u32>().ok());
    bytes.expect("one of its choices").ilog2() - 7
}

fn ip_of(gid: &ibv_gid_entry) -> IpAddr {
    Ipv6Addr::from(gid.gid).to_canonical()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_membership_is_preferred() {
        let chosen =
            |wanted| choose_partition((0..).zip([0x7fff, 0x8000, 0x0001, 0x8001]), wanted).map(|it| it.0);
        assert_eq!([None, Some(1), Some(0xffff)].map(chosen), [Ok(3), Ok(3), Ok(0)]);
        assert!(chosen(Some(2)).unwrap_err().contains("0x2"));
    }

    #[test]
    fn the_gid_is_the_configured_routable_one() {
        let addresses = ["fe80::1", "::ffff:169.254.0.1", "fd00::1", "::ffff:10.0.0.1"];
        let entry = |index: u32| {
            let gid = addresses[index as usize / 2].parse::<Ipv6Addr>().unwrap().octets();
            ibv_gid_entry { gid, gid_index: index, gid_type: 1 + index % 2, ..Default::default() }
        };
        let table: Vec<_> = (0..8).map(entry).collect();
        let chosen =
            |len, is_ethernet, index| choose_gid(&table[..len], is_ethernet, index).map(|it| it.gid_index);
        assert_eq!([8, 7, 5].map(|len| chosen(len, true, None)), [Ok(7), Ok(5), Ok(4)]);
        assert_eq!([chosen(8, false, None), chosen(8, true, Some(1))], [Ok(0), Ok(1)]);
        assert!(chosen(4, true, None).unwrap_err().contains("no IP address"));
        assert!(chosen(8, true, Some(8)).unwrap_err().contains("FERRY_VERBS_GID_INDEX"));
    }
}
