//! Finds out whether a job that has RDMA adapters will use TCP, and why.
//!
//! Every rank's card says what its RDMA reaches, or why it has none. So rank 0 can speak for the whole job, once.

use ferry_protocol::PeerId;
use ferry_settings::Transport;

use crate::network::Profile;
use crate::{ofi, verbs};

/// What a rank can use between hosts. Most ranks of a job are of one kind.
#[derive(Clone, Default, PartialEq)]
struct Kind {
    ofi: Option<ofi::Fabric>,
    verbs: Option<verbs::Subnets>,
    has_tcp: bool,
    /// Why its host's adapter is not in use, or is left to verbs.
    trouble: Option<String>,
}

#[derive(Clone)]
struct Rank {
    number: PeerId,
    host: PeerId,
    host_name: String,
    kind: Kind,
}

/// A sentence on the first pair of ranks that has an adapter and uses TCP, or else on a rank that libfabric has failed.
pub fn explain<'a>(profiles: impl Iterator<Item = Profile<'a>>) -> Option<String> {
    first_reason(profiles.map(|profile| Rank {
        number: profile.rank,
        host: profile.host,
        host_name: profile.host_name.into(),
        kind: Kind {
            ofi: profile.common(Transport::Ofi).and_then(ofi::Fabric::of_card),
            verbs: profile.common(Transport::Verbs).and_then(verbs::Subnets::of_card),
            has_tcp: profile.common(Transport::Tcp).is_some(),
            trouble: profile.trouble.map(String::from),
        },
    }))
}

fn first_reason(ranks: impl Iterator<Item = Rank>) -> Option<String> {
    // Two of a kind, on different hosts, stand for all of that kind.
    let mut examples: Vec<Rank> = Vec::new();
    for rank in ranks {
        let alike: Vec<_> = examples.iter().filter(|it| it.kind == rank.kind).collect();
        if alike.len() == 2 || alike.iter().any(|it| it.host == rank.host) {
            continue;
        }
        if let Some(reason) = examples.iter().find_map(|example| reason(example, &rank)) {
            return Some(reason);
        }
        examples.push(rank);
    }
    let rank = examples.iter().find(|it| it.kind.trouble.is_some() && it.kind.fabric().is_some())?;
    Some(format!(
        "{} uses verbs, which is slower on its adapter: {}",
        rank.name(),
        rank.kind.trouble.as_ref()?
    ))
}

fn reason(one: &Rank, other: &Rank) -> Option<String> {
    if one.host == other.host || !one.kind.uses_tcp_with(&other.kind) {
        return None;
    }
    for rank in [one, other] {
        if let (Some(trouble), None) = (&rank.kind.trouble, rank.kind.fabric()) {
            return Some(format!("{} uses TCP and not its RDMA adapter: {trouble}", rank.name()));
        }
    }
    let why = match (one.kind.fabric(), other.kind.fabric()) {
        (None, None) => return None,
        (Some(_), None) | (None, Some(_)) => {
            let without = if one.kind.fabric().is_none() { one } else { other };
            format!(
                "rank {} has no RDMA adapter, or its settings leave that out; run `ferry info` on its host",
                without.number
            )
        }
        (Some(ours), Some(theirs)) => {
            let fix = match (&one.kind.verbs, &other.kind.verbs) {
                (Some(ours), Some(theirs)) if ours.may_be_routed_to(theirs) => {
                    "if the network routes RoCE between them, set FERRY_TRANSPORTS=shm,verbs"
                }
                _ => "compare `ferry info` on both hosts",
            };
            format!("their adapters share no network ({ours}, and {theirs}); {fix}")
        }
    };
    Some(format!("{} and {} use TCP and not RDMA: {why}", one.name(), other.name()))
}

impl Rank {
    fn name(&self) -> String {
        format!("rank {} on host {}", self.number, self.host_name)
    }
}

impl Kind {
    /// It follows the order in which a network is chosen for a peer.
    fn uses_tcp_with(&self, other: &Self) -> bool {
        match (self.ofi.as_ref().zip(other.ofi.as_ref()), self.verbs.as_ref().zip(other.verbs.as_ref())) {
            (Some((ours, theirs)), _) if ours.joins(theirs) => !ours.is_rdma,
            (_, Some((ours, theirs))) if ours.joins(theirs) => false,
            _ => self.has_tcp && other.has_tcp,
        }
    }

    /// Describes the best RDMA network that it has open.
    fn fabric(&self) -> Option<String> {
        let ofi = self.ofi.as_ref().filter(|it| it.is_rdma);
        ofi.map(ToString::to_string).or_else(|| self.verbs.as_ref().map(ToString::to_string))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tcp() -> Kind {
        Kind { has_tcp: true, ..Kind::default() }
    }

    fn roce(addresses: &[&str]) -> Kind {
        Kind { verbs: Some(verbs::Subnets::of_roce(addresses)), ..tcp() }
    }

    fn provider(name: &str, is_rdma: bool) -> Kind {
        Kind { ofi: Some(ofi::Fabric { provider: name.into(), is_rdma, ..Default::default() }), ..tcp() }
    }

    /// Two ranks to a host.
    fn job(kinds: &[&Kind]) -> Option<String> {
        first_reason(kinds.iter().zip(0..).map(|(kind, number)| Rank {
            number,
            host: number / 2 * 2,
            host_name: format!("h{}", number / 2),
            kind: (*kind).clone(),
        }))
    }

    #[track_caller]
    fn assert_says(kinds: &[&Kind], phrases: &[&str]) {
        let reason = job(kinds).unwrap();
        assert!(phrases.iter().all(|phrase| reason.contains(phrase)), "{reason}");
    }

    #[test]
    fn nothing_is_said_of_a_job_with_no_adapter_or_no_tcp() {
        let (one, two, both) = (roce(&["10.0.1.1"]), roce(&["10.0.2.1"]), roce(&["10.0.1.2", "10.0.2.2"]));
        let (cxi, strict) = (provider("cxi", true), Kind { has_tcp: false, ..two.clone() });
        assert!(one == roce(&["10.0.1.7"]));
        for kinds in
            [[&tcp(); 4], [&one; 4], [&cxi; 4], [&one, &two, &both, &both], [&one, &one, &strict, &strict]]
        {
            assert_eq!(job(&kinds), None);
        }
    }

    #[test]
    fn a_failure_on_any_rank_is_named() {
        let (good, bad) = (roce(&["10.0.1.1"]), Kind { trouble: Some("no room".into()), ..tcp() });
        for at in 0..8 {
            let kinds: Vec<_> = (0..8).map(|rank| if rank == at { &bad } else { &good }).collect();
            assert_says(&kinds, &[&format!("rank {at} on host h{} uses TCP", at / 2), "no room"]);
        }
        assert_says(&[&bad; 4], &["rank 0", "no room"]);
        assert_says(&[&tcp(), &tcp(), &tcp(), &tcp(), &good], &["rank 0 has no RDMA adapter"]);
    }

    #[test]
    fn networks_that_do_not_meet_are_named_even_where_rank_0_is_on_both() {
        let (one, two, both) = (roce(&["10.0.1.1"]), roce(&["10.0.2.1"]), roce(&["10.0.1.2", "10.0.2.2"]));
        let phrases =
            ["rank 2 on host h1 and rank 4", "10.0.1.0/24", "10.0.2.0/24", "FERRY_TRANSPORTS=shm,verbs"];
        assert_says(&[&both, &both, &one, &one, &two], &phrases);
        let (opx, psm2) = (provider("opx", true), provider("psm2", true));
        assert_says(&[&opx, &psm2, &opx, &opx], &["rank 1 on host h0 and rank 2", "opx", "psm2"]);
    }

    #[test]
    fn a_native_adapter_that_is_left_to_verbs_is_named() {
        let verbs = roce(&["10.0.1.1"]);
        let opx = Kind { verbs: verbs.verbs.clone(), ..provider("opx", true) };
        let failed = Kind { trouble: Some("no monitor".into()), ..verbs };
        assert_says(&[&opx, &opx, &opx, &failed], &["rank 3 on host h1 uses verbs", "no monitor"]);
    }

    #[test]
    fn the_tcp_provider_is_tcp() {
        let chosen = Kind { has_tcp: false, ..provider("tcp", false) };
        assert_eq!(job(&[&chosen; 4]), None);
        assert_says(&[&Kind { trouble: Some("no provider".into()), ..chosen }; 4], &["no provider"]);
    }
}
