//! A rank's figures as a flat list of named counts, which MPI_T offers as performance variables.

use ferry_protocol::{Method, Protocol, Purpose};

use crate::{Report, Traffic};

/// A sum that only grows.
pub struct Sum {
    pub name: String,
    pub help: String,
    /// Whether it adds up bytes, rather than counting events.
    pub is_bytes: bool,
    pub read: Box<dyn Fn(&Report) -> u64 + Send + Sync>,
}

/// One for each purpose and protocol, each transport, and each way of moving.
pub fn sums(transports: &[&'static str]) -> Vec<Sum> {
    let mut sums = Vec::new();
    for purpose in Purpose::ALL.map(Purpose::name) {
        for protocol in Protocol::ALL.map(Protocol::name) {
            let how = format!("as {} traffic, by the {protocol} protocol", purpose.replace('_', "-"));
            let is_wanted = move |row: &&Traffic| row.purpose == purpose && row.protocol == protocol;
            sums.extend(sent(&format!("{purpose}_{protocol}"), &how, is_wanted));
        }
    }
    for &transport in transports.iter().chain(&[crate::SELF]) {
        sums.extend(sent(transport, &format!("by {transport}"), move |row| row.transport == transport));
    }
    sums.extend(Method::ALL.map(Method::name).map(|method| Sum {
        name: format!("{method}_bytes"),
        help: format!("The payload that this rank has moved by {method}."),
        is_bytes: true,
        read: Box::new(move |it| {
            it.rails.iter().filter(|row| row.method == method).map(|row| row.bytes).sum()
        }),
    }));
    sums.push(Sum {
        name: "budget_stalls".into(),
        help: "The sends that found no room in this rank's unexpected budget.".into(),
        is_bytes: false,
        read: Box::new(|it| it.unexpected.budget_stalls),
    });
    sums
}

fn sent(
    name: &str,
    how: &str,
    is_wanted: impl Fn(&&Traffic) -> bool + Copy + Send + Sync + 'static,
) -> [Sum; 2] {
    [("messages", false), ("bytes", true)].map(|(unit, is_bytes)| Sum {
        name: format!("{name}_{unit}"),
        help: format!("The {unit} that this rank has sent {how}."),
        is_bytes,
        read: Box::new(move |report| {
            report
                .traffic
                .iter()
                .filter(is_wanted)
                .map(|row| if is_bytes { row.bytes } else { row.messages })
                .sum()
        }),
    })
}
