//! What the clients of PMI and PMIx share.

use std::env;

use crate::client::Error;
use crate::proof;

/// What PMI and PMIx have in common.
pub trait PmiClient: Send + Sync {
    fn put(&self, key: &str, value: &[u8]) -> Result<(), Error>;
    fn fence(&self) -> Result<(), Error>;
    fn get(&self, key: &str, owner: u32) -> Result<Option<Vec<u8>>, Error>;
    fn finalize(&self) -> Result<(), Error>;
    fn abort(&self, status: u8);
}

/// What the launcher says about this process.
pub struct RankInfo {
    pub rank: u32,
    pub size: u32,
    pub app_number: u32,
    pub universe_size: u32,
    pub launcher_pid: Option<u32>,
}

/// A digest of a key, since launchers limit its length and its characters.
pub fn short_name(key: &str) -> String {
    format!("ferry-{}", hex::encode(&proof::derive(&[0; 32], key.as_bytes())[..12]))
}

pub fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}
