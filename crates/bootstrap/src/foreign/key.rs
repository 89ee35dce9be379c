//! Gives every rank the job's key through a launcher whose traffic others can read.
//!
//! Each rank publishes an X25519 public key. Rank 0 then publishes the job's key once for each rank,
//! masked by the secret that only those two can compute.

use super::client::{PmiClient, RankInfo};
use crate::client::{Error, never_put, new_key};
use crate::seal::Seal;
use crate::{JobKey, WIRE_VERSION};

pub(super) fn share(client: &dyn PmiClient, info: &RankInfo) -> Result<JobKey, Error> {
    let seal = Seal::new(new_key()?);
    let public = seal.public();
    client
        .put(&format!("ferry-public-{}", info.rank), &[&public[..], &WIRE_VERSION.to_le_bytes()].concat())?;
    client.fence()?;
    let mask = |peer: u32, key: &[u8]| -> Result<JobKey, Error> {
        let theirs = fetch(client, &format!("ferry-public-{peer}"), peer)?;
        match theirs.split_first_chunk() {
            Some((theirs, version)) if version == WIRE_VERSION.to_le_bytes() => {
                let mut masked =
                    JobKey::try_from(key).map_err(|_| Error("the launcher garbled the job's key".into()))?;
                seal.toggle(*theirs, &mut masked);
                Ok(masked)
            }
            _ => Err(Error(format!(
                "rank {peer} runs a Ferry of another wire version than rank {}. Every host needs the same Ferry",
                info.rank
            ))),
        }
    };
    if info.rank != 0 {
        client.fence()?;
        return mask(0, &fetch(client, &format!("ferry-masked-{}", info.rank), 0)?);
    }
    let key = new_key()?;
    for peer in 1..info.size {
        client.put(&format!("ferry-masked-{peer}"), &mask(peer, &key)?)?;
    }
    client.fence()?;
    Ok(key)
}

fn fetch(client: &dyn PmiClient, name: &str, owner: u32) -> Result<Vec<u8>, Error> {
    client.get(name, owner)?.ok_or_else(|| Error(never_put(name)))
}
