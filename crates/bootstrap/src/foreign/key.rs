//! Gives every rank the job's key through a launcher whose traffic others can read.
//!
//! Each rank publishes an X25519 public key. Rank 0 then publishes the job's key once for each rank,
//! masked by the secret that only those two can compute.

use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

use super::{Place, Service};
use crate::{Error, JobKey, WIRE_VERSION, never_put, new_key, proof};

pub(super) fn share(service: &dyn Service, place: &Place) -> Result<JobKey, Error> {
    let secret = new_key()?;
    let public = x25519(secret, X25519_BASEPOINT_BYTES);
    service
        .put(&format!("ferry-public-{}", place.rank), &[&public[..], &WIRE_VERSION.to_le_bytes()].concat())?;
    service.fence()?;
    let mask = |peer: u32, key: &[u8]| -> Result<JobKey, Error> {
        let theirs = fetch(service, &format!("ferry-public-{peer}"), peer)?;
        match theirs.split_first_chunk() {
            Some((theirs, version)) if version == WIRE_VERSION.to_le_bytes() => {
                let mut masked = proof::derive(&x25519(secret, *theirs), b"mask");
                masked.iter_mut().zip(key).for_each(|(mask, byte)| *mask ^= byte);
                Ok(masked)
            }
            _ => Err(Error(format!(
                "rank {peer} runs a Ferry of another wire version than rank {}. Every host needs the same Ferry",
                place.rank
            ))),
        }
    };
    if place.rank != 0 {
        service.fence()?;
        return mask(0, &fetch(service, &format!("ferry-masked-{}", place.rank), 0)?);
    }
    let key = new_key()?;
    for peer in 1..place.size {
        service.put(&format!("ferry-masked-{peer}"), &mask(peer, &key)?)?;
    }
    service.fence()?;
    Ok(key)
}

fn fetch(service: &dyn Service, name: &str, owner: u32) -> Result<Vec<u8>, Error> {
    service.get(name, owner)?.ok_or_else(|| Error(never_put(name)))
}
