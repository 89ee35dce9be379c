//! Messages on a byte stream: a 32-bit length, the body, and a newline.
//!
//! The newline makes relays that hold back partial lines, as `srun` does, pass each message on.

use std::io::{self, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

const LARGEST: usize = 1 << 30;

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).expect("a vector takes any message");
    let length = u32::try_from(bytes.len() - 4).unwrap_or(u32::MAX);
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    bytes.push(b'\n');
    bytes
}

/// Like [`encode`], with no allocation. `None` if the message does not fit.
pub fn encode_into<'a>(message: &impl Serialize, room: &'a mut [u8]) -> Option<&'a [u8]> {
    let length = postcard::to_slice(message, room.get_mut(4..)?).ok()?.len();
    room[..4].copy_from_slice(&(length as u32).to_le_bytes());
    *room.get_mut(4 + length)? = b'\n';
    Some(&room[..=4 + length])
}

/// Takes one whole message off the front of `bytes`, if there is one.
pub fn decode<T: DeserializeOwned>(bytes: &mut &[u8]) -> io::Result<Option<T>> {
    let Some((header, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let Some((body, rest)) = rest.split_at_checked(body_length(*header)?) else { return Ok(None) };
    *bytes = rest;
    parse(body).map(Some)
}

/// How many more bytes a message that starts this way is known to need. A reader that takes no more than that never
/// reads past its end.
pub fn missing(start: &[u8]) -> io::Result<usize> {
    let body = start.first_chunk().map_or(Ok(0), |header| body_length(*header))?;
    Ok((4 + body).saturating_sub(start.len()))
}

/// Blocks for one message. Memory grows with the bytes that arrive, not with the stated length.
pub fn read<T: DeserializeOwned>(input: &mut impl Read) -> io::Result<T> {
    let mut header = [0; 4];
    input.read_exact(&mut header)?;
    let length = body_length(header)?;
    let mut body = Vec::with_capacity(length.min(1 << 17));
    if input.take(length as u64).read_to_end(&mut body)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    parse(&body)
}

fn body_length(header: [u8; 4]) -> io::Result<usize> {
    let length = u32::from_le_bytes(header) as usize;
    if length > LARGEST { Err(garbled()) } else { Ok(length + 1) }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    match postcard::take_from_bytes(body) {
        Ok((message, b"\n")) => Ok(message),
        _ => Err(garbled()),
    }
}

fn garbled() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a garbled message arrived")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Request;

    #[test]
    fn a_message_decodes_only_when_whole() {
        let message = Request::Fence { puts: vec![("key".into(), vec![b'\n'; 300])] };
        let bytes = encode(&message);
        for cut in 0..bytes.len() {
            assert_eq!(decode::<Request>(&mut &bytes[..cut]).unwrap(), None);
            assert!(read::<Request>(&mut &bytes[..cut]).is_err());
            assert!((1..=bytes.len() - cut).contains(&missing(&bytes[..cut]).unwrap()));
        }
        assert_eq!(decode(&mut &bytes[..]).unwrap(), Some(message));
    }

    #[test]
    fn both_decoders_agree_on_damaged_messages() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let puts = (0..random.usize(..3)).map(|_| ("k".into(), vec![7; random.usize(..9)])).collect();
            let mut bytes = encode(&Request::Fence { puts });
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len());
                bytes[at] = random.u8(..);
            }
            assert_eq!(decode::<Request>(&mut &bytes[..]).ok().flatten(), read(&mut &bytes[..]).ok());
        }
    }
}
