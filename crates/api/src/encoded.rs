//! Values that are not plain data, by way of serde.

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::element::fingerprint::fingerprint;
use crate::{Element, Error, ErrorKind, Result};

/// One byte of what [`encode`] makes. It is an element of its own, so that it is never mistaken for a `u8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Encoded(u8);

/// Serialises a value into elements, which any call can then carry. It needs the `serde` feature.
///
/// The format is postcard's, which does not describe itself: serde's `flatten` and `untagged` do not work with it.
///
/// ```
/// use std::collections::BTreeMap;
///
/// ferry::run_on(2, |world| {
///     let own = BTreeMap::from([(format!("rank {}", world.rank()), vec![1.5; world.rank()])]);
///     let all = world.all_gather_vecs(&ferry::encode(&own)?)?;
///     let last: BTreeMap<String, Vec<f64>> = ferry::decode(&all[1])?;
///     assert_eq!(last["rank 1"], [1.5]);
///     Ok(())
/// })?;
/// # Ok::<(), ferry::Error>(())
/// ```
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<Encoded>> {
    let refuse = |error| Error::argument(format!("cannot encode {}: {error}", type_name::<T>()));
    Ok(postcard::to_allocvec(value).map_err(refuse)?.into_iter().map(Encoded).collect())
}

/// The reverse of [`encode`]. It fails unless the elements are exactly one `T`.
pub fn decode<T: DeserializeOwned>(encoded: &[Encoded]) -> Result<T> {
    // SAFETY: `Encoded` is a transparent `u8`.
    let bytes = unsafe { std::slice::from_raw_parts(encoded.as_ptr().cast(), encoded.len()) };
    let cause = match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => return Ok(value),
        Ok((_, rest)) => format!("{} bytes are left over", rest.len()),
        Err(error) => error.to_string(),
    };
    let message = format!("cannot decode {}: {cause}; decode the type that was encoded", type_name::<T>());
    Err(Error::new(ErrorKind::InvalidValue, message))
}

const NAME: &str = "an encoded value";
crate::__name_element!(NAME);

// SAFETY: it is a transparent `u8`.
unsafe impl Element for Encoded {
    const FINGERPRINT: u32 = fingerprint(NAME, &[]);
    const PACKED_SIZE: usize = 1;
    const IS_PLAIN: bool = true;

    fn pack(self, bytes: &mut Vec<u8>) {
        self.0.pack(bytes);
    }

    fn unpack(bytes: &mut &[u8]) -> Option<Self> {
        u8::unpack(bytes).map(Self)
    }
}
