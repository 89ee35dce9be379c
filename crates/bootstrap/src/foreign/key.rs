//! Gives every rank the job's key through a launcher whose traffic others can read.
//!
//! Each rank publishes an X25519 public key. Rank 0 then publishes the job's key once for each rank,
//! masked by the secret that only those two can compute.

use super::{Place, Service};
use crate::seal::Seal;
use crate::{Error, JobKey, WIRE_VERSION, never_put, new_key};

pub(super) fn share(service: &dyn Service, place: &Place) -> Result<JobKey, Error> {
    let seal = Seal::new(new_key()?);
    let public = seal.public();
    service
        .put(&format!("ferry-public-{}", place.rank), &[&public[..], &WIRE_VERSION.to_le_bytes()].concat())?;
    service.fence()?;
    let mask = |peer: u32, key: &[u8]| -> Result<JobKey, Error> {
        let theirs = fetch(service, &format!("ferry-public-{peer}"), peer)?;
        match theirs.split_first_chunk() {
            Some((theirs, version)) if version == WIRE_VERSION.to_le_bytes() => {
                let mut masked =
                    JobKey::try_from(key).map_err(|_| Error("the launcher garbled the job's key".into()))?;
                seal.toggle(*theirs, &mut masked);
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
