//! Which of a peer's addresses to try, in what order, and which connections count as separate rails.
//!
//! These are only guesses. A route is used once the peer has proved itself over it.

use std::cmp::Reverse;
use std::io;
use std::net::{IpAddr, Ipv4Addr};

use ferry_settings::{Settings, Transport};

use super::interfaces::{self, Interface};
use crate::Device;

/// This host's side of every route.
#[derive(Default)]
pub struct Site {
    /// Those that may be rails, which are the ones that its card lists.
    pub usable: Vec<Interface>,
    excluded: Vec<Interface>,
}

/// The two addresses of a connection: this host's, then the peer's.
pub type Ends = (IpAddr, IpAddr);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub to: IpAddr,
    /// An address and its device. `None` leaves the choice to the kernel.
    pub from: Option<(IpAddr, String)>,
}

impl Route {
    pub const LOOPBACK: Self = Self { to: IpAddr::V4(Ipv4Addr::LOCALHOST), from: None };
}

impl Site {
    /// This host's. Without `outward` it has no interface, and so is reached by loopback alone.
    pub fn local(settings: &Settings, outward: bool) -> io::Result<Self> {
        match outward {
            true => Self::new(interfaces::list()?, settings.rails(Transport::Tcp).as_deref()),
            false => Ok(Self::default()),
        }
    }

    /// `named` may also hold RDMA devices, and interfaces that only other hosts have.
    pub fn new(interfaces: Vec<Interface>, named: Option<&[String]>) -> io::Result<Self> {
        let (usable, excluded): (Vec<_>, Vec<_>) =
            interfaces.into_iter().partition(|it| named.is_none_or(|named| named.contains(&it.name)));
        if !usable.is_empty() {
            return Ok(Self { usable, excluded });
        }
        let others: Vec<_> = excluded.iter().map(|interface| &interface.name[..]).collect();
        let cause = match named {
            Some(named) if !others.is_empty() => format!(
                "FERRY_RAILS names {}, and this host's working interfaces are {}; name one of those",
                named.join(", "),
                others.join(", ")
            ),
            _ => "this host has no interface that is up and has an address, apart from loopback".into(),
        };
        Err(io::Error::new(io::ErrorKind::NotFound, cause))
    }

    /// For the first connection, the likeliest first: a shared subnet, then the fastest interface, then IPv4.
    pub fn first_routes(&self, theirs: &[Interface]) -> Vec<Route> {
        let mut ranked: Vec<_> = self
            .foreign_addresses(theirs)
            .map(|(far, to)| {
                let near = self.usable.iter().find(|near| near.address_beside(to).is_some());
                let megabits = near.map_or(far.megabits, |near| near.megabits.min(far.megabits));
                ((near.is_none(), Reverse(megabits), to.is_ipv6()), to)
            })
            .collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, to)| Route { to, from: None }).collect()
    }

    /// Every route that might become one more rail beside `rails`.
    pub fn further_routes(&self, theirs: &[Interface], rails: &[Ends]) -> Vec<Route> {
        let free: Vec<_> =
            self.usable.iter().filter(|near| !rails.iter().any(|rail| near.has(rail.0))).collect();
        let mut routes = Vec::new();
        for (far, to) in self.foreign_addresses(theirs) {
            if free.is_empty() || rails.iter().any(|rail| far.has(rail.1)) {
                continue;
            }
            let beside = free.iter().filter_map(|near| Some((near.address_beside(to)?, near.name.clone())));
            routes.extend(beside.map(|from| Route { to, from: Some(from) }));
            if self.usable.iter().all(|near| near.address_beside(to).is_none()) {
                routes.push(Route { to, from: None });
            }
        }
        routes
    }

    /// Whether a connection shares neither of its interfaces with any of `rails`.
    pub fn is_new_rail(&self, theirs: &[Interface], rails: &[Ends], ends: Ends) -> bool {
        let near = self.usable.iter().find(|near| near.has(ends.0));
        let far = theirs.iter().find(|far| far.has(ends.1));
        near.zip(far).is_some_and(|(near, far)| !rails.iter().any(|rail| near.has(rail.0) || far.has(rail.1)))
    }

    /// The name of the interface that has one of this host's addresses.
    pub fn device_of(&self, address: IpAddr) -> &str {
        self.usable.iter().chain(&self.excluded).find(|it| it.has(address)).map_or("lo", |it| &it.name)
    }

    pub fn devices(&self) -> Vec<Device> {
        let usable = self.usable.iter().map(|it| {
            let addresses = it.addresses.iter().map(|(address, prefix)| format!("{address}/{prefix}"));
            let speed = (it.megabits > 0).then(|| format!("{} Mb/s", it.megabits));
            (it, true, addresses.chain(speed).collect::<Vec<_>>().join(", "))
        });
        let excluded = self.excluded.iter().map(|it| (it, false, "FERRY_RAILS leaves it out".into()));
        let device =
            |(it, is_usable, detail): (&Interface, _, _)| Device { name: it.name.clone(), is_usable, detail };
        usable.chain(excluded).map(device).collect()
    }

    /// An address that this host has too, as `docker0` often does, would only lead back here.
    fn foreign_addresses<'a>(
        &self,
        theirs: &'a [Interface],
    ) -> impl Iterator<Item = (&'a Interface, IpAddr)> {
        let all = theirs.iter().flat_map(|far| far.addresses.iter().map(move |(address, _)| (far, *address)));
        all.filter(|(_, address)| !self.usable.iter().chain(&self.excluded).any(|near| near.has(*address)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    /// Host `n` of a cluster with a shared decoy, a routed network, a slow one, and two fast ports on one subnet.
    fn host(n: u8) -> Vec<Interface> {
        let interface = |name: &str, megabits, addresses: &[(String, u8)]| Interface {
            name: name.into(),
            megabits,
            addresses: addresses.iter().map(|(address, prefix)| (ip(address), *prefix)).collect(),
        };
        vec![
            interface("docker0", 0, &[("172.17.0.1".into(), 16)]),
            interface("routed", 400_000, &[(format!("10.9.{n}.1"), 24)]),
            interface("slow", 1000, &[(format!("fd00::{n}"), 64), (format!("10.0.0.{n}"), 24)]),
            interface("fast0", 100_000, &[(format!("10.1.0.{n}"), 16)]),
            interface("fast1", 100_000, &[(format!("10.1.1.{n}"), 16)]),
        ]
    }

    #[test]
    fn the_first_route_is_the_fastest_shared_subnet_and_never_an_own_address() {
        let routes = Site::new(host(1), None).unwrap().first_routes(&host(2));
        let order: Vec<_> = routes.iter().map(|route| route.to.to_string()).collect();
        assert_eq!(order, ["10.1.0.2", "10.1.1.2", "10.0.0.2", "fd00::2", "10.9.2.1"]);
    }

    #[test]
    fn further_rails_share_no_interface() {
        let (site, rails) = (Site::new(host(1), None).unwrap(), [(ip("10.1.0.1"), ip("10.1.0.2"))]);
        let routes = site.further_routes(&host(2), &rails);
        let pairs: Vec<_> =
            routes.iter().map(|route| (route.to, route.from.as_ref().map(|from| &from.1[..]))).collect();
        let slow = Some("slow");
        assert_eq!(
            pairs,
            [
                (ip("10.9.2.1"), None),
                (ip("fd00::2"), slow),
                (ip("10.0.0.2"), slow),
                (ip("10.1.1.2"), Some("fast1"))
            ]
        );
        let is_new = |near, far| site.is_new_rail(&host(2), &rails, (ip(near), ip(far)));
        assert!(is_new("10.1.1.1", "10.1.1.2"));
        assert!(!is_new("10.1.0.1", "10.1.1.2") && !is_new("10.1.1.1", "10.1.0.2"));
        assert!(!is_new("127.0.0.1", "127.0.0.1"));
    }

    #[test]
    fn named_rails_are_the_only_ones_and_one_of_them_must_exist() {
        let site = Site::new(host(1), Some(&["mlx5_0".into(), "slow".into()])).unwrap();
        assert_eq!(site.usable, host(1)[2..3]);
        assert_eq!(site.first_routes(&host(2)[..1]), []);
        let error = Site::new(host(1), Some(&["eht0".into()])).err().unwrap().to_string();
        assert!(error.contains("eht0") && error.contains("slow, fast0"), "{error}");
    }
}
