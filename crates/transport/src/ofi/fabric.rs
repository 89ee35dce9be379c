//! What two ranks must have alike for their endpoints to talk.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::HostInfo;
use crate::codec::decode;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fabric {
    pub provider: String,
    /// The protocol and its version.
    pub protocol: (u32, u32),
    pub address_format: u32,
    /// The only subnet that it reaches. `None` where it has none, or the user vouches for the routes.
    pub subnet: Option<(IpAddr, u8)>,
    pub is_rdma: bool,
}

impl Fabric {
    pub fn of_card(common: &[u8]) -> Option<Self> {
        decode::<HostInfo>(common).ok().map(|info| info.fabric)
    }

    pub fn joins(&self, other: &Self) -> bool {
        (&self.provider, self.protocol, self.address_format)
            == (&other.provider, other.protocol, other.address_format)
            && self.subnet.zip(other.subnet).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "libfabric's {} with protocol version {}", self.provider, self.protocol.1)?;
        self.subnet.map_or(Ok(()), |(address, prefix)| write!(f, " on {address}/{prefix}"))
    }
}
