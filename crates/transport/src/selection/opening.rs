//! Opens the networks that a rank may use, and keeps the reason for each that it cannot.

use std::io;

use ferry_settings::Transport;

use super::AnyNetwork;
use crate::network::Place;
use crate::ofi::{self, Native, Ofi};
use crate::verbs;

pub struct Opened {
    /// The best first.
    pub open: Vec<(Transport, AnyNetwork)>,
    /// Why the host's RDMA adapter is not in use, or not by libfabric where that suits it best. `None` if
    /// there is no adapter, or the user has asked for TCP.
    pub trouble: Option<String>,
}

impl Opened {
    /// Opens those that the user has named, and if a network is `needed` every other that is allowed.
    pub fn new(place: &Place<'_>, needed: bool) -> io::Result<Self> {
        let (mut open, mut troubles) = (Vec::new(), Vec::new());
        for transport in [Transport::Ofi, Transport::Verbs, Transport::Tcp] {
            let is_named = place.is_named(transport);
            if !(is_named || (needed && place.allows(transport))) {
                continue;
            }
            let cause = match AnyNetwork::open(transport, place) {
                Ok(Some(network)) => {
                    open.push((transport, network));
                    continue;
                }
                Ok(None) if is_named => io::Error::other("this machine has no device for it"),
                Ok(None) => continue,
                Err(cause) => cause,
            };
            if is_named {
                return Err(io::Error::other(format!("FERRY_TRANSPORTS names {transport}, but {cause}")));
            }
            // It is only the last resort: FERRY_RAILS may well name nothing but a better network's devices.
            if transport == Transport::Tcp {
                if open.is_empty() {
                    let others: String = troubles.iter().map(|it| format!(". Nor RDMA: {it}")).collect();
                    return Err(io::Error::other(format!("cannot use TCP: {cause}{others}")));
                }
                continue;
            }
            troubles.push(cause.to_string());
            if transport == Transport::Verbs {
                match in_place_of_verbs(&cause, place) {
                    Ok(network) => open.extend(network.map(|network| (Transport::Ofi, network))),
                    Err(cause) => troubles.push(cause.to_string()),
                }
            }
        }
        let trouble = match open.iter().find(|(_, network)| network.is_rdma()) {
            None => (needed && wants_an_adapter(place)).then(|| trouble(&troubles, place)),
            Some((Transport::Verbs, _)) => troubles.pop(),
            Some(_) => None,
        };
        Ok(Self { open, trouble })
    }
}

/// Opens one network as a job would, but with its errors whether or not the user has named it.
pub fn open_alone(transport: Transport, place: &Place<'_>) -> io::Result<Option<AnyNetwork>> {
    match AnyNetwork::open(transport, place)? {
        None if transport == Transport::Ofi => match AnyNetwork::open(Transport::Verbs, place) {
            Err(cause) => in_place_of_verbs(&cause, place),
            Ok(_) => Ok(None),
        },
        network => Ok(network),
    }
}

/// Opens libfabric for an adapter that lacks what verbs needs. For a native one, it has been tried already.
fn in_place_of_verbs(cause: &io::Error, place: &Place<'_>) -> io::Result<Option<AnyNetwork>> {
    if cause.kind() != io::ErrorKind::Unsupported || Native::of_this_machine().is_some() {
        return Ok(None);
    }
    Ok(Ofi::open_among(ofi::Scope::Rdma, place)?.map(Box::new).map(AnyNetwork::Ofi))
}

/// Whether the host has an adapter, and the user has not asked for TCP.
fn wants_an_adapter(place: &Place<'_>) -> bool {
    let has_chosen_provider = place.is_named(Transport::Ofi) && std::env::var_os("FI_PROVIDER").is_some();
    (place.allows(Transport::Verbs) || place.allows(Transport::Ofi))
        && !has_chosen_provider
        && (verbs::machine_has_any() || Native::of_this_machine().is_some())
}

fn trouble(failures: &[String], place: &Place<'_>) -> String {
    let has_named_rails =
        [Transport::Verbs, Transport::Ofi].iter().any(|it| place.settings.rails(*it).is_some());
    let cause = match failures {
        [] if has_named_rails => "FERRY_RAILS leaves it out; name it there",
        [] => "libfabric offers no provider for it; check `fi_info -t FI_EP_RDM`",
        _ => &failures.join("; and "),
    };
    format!("{cause}. To choose TCP, set FERRY_TRANSPORTS=shm,tcp")
}
