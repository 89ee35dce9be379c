//! The encoding of addresses, keys and other small records that transports pass to each other.

use std::io;

use serde::{Deserialize, Serialize};

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("a vector takes any value")
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|_| garbled())
}

pub fn garbled() -> io::Error {
    io::Error::other("another host's addresses make no sense; use one install of Ferry on every host")
}
