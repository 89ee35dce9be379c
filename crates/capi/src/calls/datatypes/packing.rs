//! Packing into, and unpacking from, a buffer of the program's.

use std::ops::Range;

use crate::prelude::*;

pub fn pack(
    inbuf: Data,
    outbuf: Buffer,
    outsize: usize,
    position: usize,
    _: &Object<Communicator>,
) -> Result<usize> {
    let end = end_within("outsize", outsize, position, inbuf.size())?;
    inbuf.region().pack(0, &mut outbuf.bytes_mut(end)?[position..]);
    Ok(end)
}

pub fn unpack(
    inbuf: Buffer,
    insize: usize,
    position: usize,
    outbuf: Data,
    _: &Object<Communicator>,
) -> Result<usize> {
    let end = end_within("insize", insize, position, outbuf.size())?;
    outbuf.region().unpack(0, &inbuf.bytes(end)?[position..]);
    Ok(end)
}

pub fn pack_size(incount: usize, datatype: &Object<Type>, _: &Object<Communicator>) -> Result<usize> {
    Ok(datatype.layout.packed_size(incount)?)
}

pub fn pack_external(
    datarep: &str,
    inbuf: Data,
    outbuf: Buffer,
    outsize: usize,
    position: usize,
) -> Result<usize> {
    let size = pack_external_size(datarep, inbuf.count(), inbuf.datatype())?;
    let end = end_within("outsize", outsize, position, size)?;
    let (region, external) = (inbuf.region(), &mut outbuf.bytes_mut(end)?[position..]);
    in_batches(inbuf, |offset, stage, range| {
        region.pack(offset, stage);
        inbuf.datatype().layout.to_external32(stage, &mut external[range])?;
        Ok(())
    })?;
    Ok(end)
}

pub fn unpack_external(
    datarep: &str,
    inbuf: Buffer,
    insize: usize,
    position: usize,
    outbuf: Data,
) -> Result<usize> {
    let size = pack_external_size(datarep, outbuf.count(), outbuf.datatype())?;
    let end = end_within("insize", insize, position, size)?;
    let (region, external) = (outbuf.region(), &inbuf.bytes(end)?[position..]);
    in_batches(outbuf, |offset, stage, range| {
        outbuf.datatype().layout.from_external32(&external[range], stage)?;
        region.unpack(offset, stage);
        Ok(())
    })?;
    Ok(end)
}

pub fn pack_external_size(datarep: &str, incount: usize, datatype: &Object<Type>) -> Result<usize> {
    if datarep != "external32" {
        fail!(ERR_UNSUPPORTED_DATAREP, "datarep is {datarep:?}, but only \"external32\" can be packed");
    }
    datatype.layout.packed_size(incount)?;
    Ok(incount * datatype.layout.external_size())
}

/// The position after `needed` more bytes, if the buffer has them.
fn end_within(name: &str, size: usize, position: usize, needed: usize) -> Result<usize> {
    if position > size {
        fail!(ERR_ARG, "position is {position}, which is past {name}, {size}");
    }
    if needed > size - position {
        fail!(ERR_TRUNCATE, "{name} is {size}, but the data takes {needed} bytes from position {position}");
    }
    Ok(position + needed)
}

/// Calls `convert(packed offset, room for the packed bytes, their range in external32)` on batches of whole items.
fn in_batches(
    data: Data,
    mut convert: impl FnMut(usize, &mut [u8], Range<usize>) -> Result<()>,
) -> Result<()> {
    const BATCH_BYTES: usize = 32 * 1024;
    if data.size() == 0 {
        return Ok(());
    }
    let layout = &data.datatype().layout;
    let (size, external) = (layout.size(), layout.external_size());
    let batch = (BATCH_BYTES / size).clamp(1, data.count());
    let mut stage = Vec::new();
    if stage.try_reserve_exact(batch * size).is_err() {
        fail!(
            ERR_NO_MEM,
            "no memory to convert an item of {size} bytes; use a larger count of a smaller datatype"
        );
    }
    stage.resize(batch * size, 0);
    for first in (0..data.count()).step_by(batch) {
        let count = batch.min(data.count() - first);
        convert(first * size, &mut stage[..count * size], first * external..(first + count) * external)?;
    }
    Ok(())
}
