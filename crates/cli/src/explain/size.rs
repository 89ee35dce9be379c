//! `ferry explain SIZE`: how a standard send of that size would travel on each transport.

use std::ffi::OsString;

use anyhow::{Context, Result, bail};
use ferry_protocol::{Direct, Journey, MAX_RAILS, MESSAGE_OVERHEAD, Method, Protocol};
use ferry_report::text::{bytes, columns, count, several};
use ferry_settings::{Kind, Settings, Transport, parse_size};
use ferry_transport::Survey;

use crate::show;

const CAVEATS: &str = "\
MPI_Ssend always takes the rendezvous, as does a send whose receiver has not set room aside for it.
A buffer with gaps may be copied where a contiguous one is read or written.";

/// One message on one transport.
struct Trip<'a> {
    len: usize,
    transport: Transport,
    survey: &'a Survey,
    settings: &'a Settings,
}

pub fn main(arguments: &[OsString]) -> Result<u8> {
    let text = arguments.join(" ".as_ref()).to_string_lossy().into_owned();
    let len = match text.as_str() {
        "" => bail!("give a message's size, such as: ferry explain 64k"),
        "--help" | "-h" => return show(super::USAGE),
        _ => parse_size(&text).with_context(|| format!("{text:?} is not {}", Kind::Size.describe()))?,
    };
    let (settings, surveys) = super::look_around()?;
    let mut text = format!("MPI_Send of {}\n\n", several(len as u64, "byte"));
    for (transport, survey) in &surveys {
        text += &match survey {
            Ok(survey) => Trip { len, transport: *transport, survey, settings: &settings }.describe(),
            Err(cause) => format!("{transport}: not usable: {cause}\n"),
        };
        text.push('\n');
    }
    show(text + CAVEATS)
}

impl Trip<'_> {
    fn describe(&self) -> String {
        let journeys = self.journeys();
        let mut rows = vec![["why".into(), self.reason(journeys[0].protocol)]];
        for (journey, label) in journeys.iter().zip(["pieces", "or"]) {
            rows.push([label.into(), pieces(journey)]);
            rows.push(["copies".into(), self.copies(journey.method).into()]);
        }
        if journeys.len() > 1 {
            rows.push([
                "choice".into(),
                "each receiver chooses by timing both on the job's own messages".into(),
            ]);
        }
        if self.transport != Transport::Shm {
            rows.push(["rails".into(), self.rails(&journeys[0])]);
        }
        rows.push(["the send".into(), self.completion(journeys[0].protocol)]);
        format!("{}: {}\n{}", self.transport, journeys[0].protocol.name(), columns(&rows, 2))
    }

    /// The ways in which the message may travel. Shared memory decides while the job runs whether direct transfers pay, so it may have two.
    fn journeys(&self) -> Vec<Journey> {
        let foretell = if self.lacks_room() { Journey::unpaid } else { Journey::new };
        let journey =
            |direct| foretell(self.len, &self.survey.limits, self.rail_names().len().max(1), direct);
        let mut journeys = vec![journey(self.survey.direct)];
        journeys.extend((self.transport == Transport::Shm).then(|| journey(Direct::default())));
        journeys.dedup();
        journeys
    }

    /// Whether the receiver's whole budget is too small for what would go with the header.
    fn lacks_room(&self) -> bool {
        let limits = &self.survey.limits;
        let first = if self.len <= limits.segment { self.len } else { limits.prefix };
        first.saturating_add(MESSAGE_OVERHEAD) > self.settings.unexpected_budget()
    }

    fn budget(&self) -> String {
        format!("the receiver's unexpected budget of {}", bytes(self.settings.unexpected_budget() as u64))
    }

    fn reason(&self, protocol: Protocol) -> String {
        let limits = &self.survey.limits;
        let (eager, segment) = (bytes(limits.eager as u64), bytes(limits.segment as u64));
        match protocol {
            Protocol::Eager if self.len > limits.eager => "it fits one segment".into(),
            Protocol::Eager => format!("it is within the eager limit of {eager}"),
            Protocol::Segmented => {
                format!("it is above the eager limit of {eager}, and within the segment limit of {segment}")
            }
            Protocol::Rendezvous if self.settings.is_strict() => "FERRY_STRICT buffers nothing".into(),
            Protocol::Rendezvous if self.len <= limits.segment => {
                format!("it does not fit {}", self.budget())
            }
            Protocol::Rendezvous => format!("it is above the segment limit of {segment}"),
        }
    }

    fn copies(&self, method: Method) -> &'static str {
        match (self.transport, method) {
            (Transport::Shm, Method::Copy) => "2: into shared memory, and out of it",
            (Transport::Shm, _) => "1: by the kernel, from buffer to buffer",
            (_, Method::Copy) if self.survey.is_rdma => {
                "2: into and out of registered buffers, with RDMA between"
            }
            _ if self.survey.is_rdma => "none: RDMA from buffer to buffer",
            (_, Method::Copy) => "3 or 4: into and out of the kernel, and through Ferry's own buffers",
            _ => "2: into the sender's kernel, and out of the receiver's",
        }
    }

    fn rail_names(&self) -> Vec<&str> {
        let usable = self.survey.devices.iter().filter(|device| device.is_usable);
        usable.map(|device| device.name.as_str()).take(MAX_RAILS).collect()
    }

    fn rails(&self, journey: &Journey) -> String {
        match &self.rail_names()[..] {
            [] => "1, within this host".into(),
            [only] => (*only).into(),
            names if journey.rails == 1 => format!("1 of {}", names.join(", ")),
            names => {
                format!("up to {} at once, of those that reach the peer: {}", journey.rails, names.join(", "))
            }
        }
    }

    fn completion(&self, protocol: Protocol) -> String {
        match protocol {
            Protocol::Rendezvous => "waits for the receive to be posted".into(),
            _ => format!("does not wait for the receive, while {} has room", self.budget()),
        }
    }
}

fn pieces(journey: &Journey) -> String {
    let pieces = match (journey.pieces, bytes(journey.largest_piece as u64)) {
        (1, size) => format!("1 piece of {size}"),
        (pieces, size) => format!("{} pieces of up to {size}", count(pieces as u64)),
    };
    let mover = match (journey.protocol, journey.method) {
        (Protocol::Eager, _) => return format!("{pieces}, with its header"),
        (Protocol::Segmented, _) => return pieces,
        (_, Method::Copy) => "the sender copies",
        (_, Method::Read) => "the receiver reads",
        (_, Method::Write) => "the sender writes",
    };
    let meanwhile = match journey.senders_share {
        0 => String::new(),
        share => format!(" while the sender writes {}", bytes(share as u64)),
    };
    format!("{} with the header; after the match, {mover} {pieces}{meanwhile}", bytes(journey.prefix as u64))
}
