//! Turns a transport's settings into the engine's limits.

use ferry_protocol::{Limits, Rendezvous};
use ferry_settings::{Settings, Transport};

/// What a transport fixes for itself.
pub struct Bounds {
    pub longest_payload: usize,
    pub largest_transfer: usize,
    pub copy_piece: usize,
    pub stripe: usize,
}

pub fn limits(settings: &Settings, transport: Transport, bounds: &Bounds) -> Limits {
    let wanted = settings.limits(transport);
    Limits {
        eager: wanted.eager_limit.min(bounds.longest_payload),
        segment: wanted.segment_limit,
        prefix: wanted.rendezvous_prefix,
        rendezvous: match wanted.rendezvous {
            ferry_settings::Rendezvous::Auto => Rendezvous::Auto,
            ferry_settings::Rendezvous::Read => Rendezvous::Read,
            ferry_settings::Rendezvous::Write => Rendezvous::Write,
            ferry_settings::Rendezvous::Copy => Rendezvous::Copy,
        },
        write_threshold: wanted.write_threshold,
        max_transfer: wanted.max_transfer.min(bounds.largest_transfer),
        copy_piece: bounds.copy_piece,
        stripe: bounds.stripe,
    }
    .consistent()
}
