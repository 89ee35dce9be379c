//! Reduction operations.

use crate::prelude::*;

pub fn op_create(function: Callback, commutes: bool) -> Result<Op> {
    Ok(Op::User { function: function.required()?, commutes, relay: Default::default() })
}

/// A reduction in progress has its own copy of the function, so only the handle goes.
pub fn op_free(_: &Object<Op>) -> Result<()> {
    Ok(())
}

pub fn op_commutative(op: &Object<Op>) -> Result<bool> {
    Ok(match **op {
        Op::Predefined(operation) => operation.is_commutative(),
        Op::User { commutes, .. } => commutes,
    })
}

pub fn reduce_local(
    inbuf: Buffer,
    inoutbuf: Buffer,
    count: usize,
    datatype: &'static Object<Type>,
    op: &Object<Op>,
) -> Result<()> {
    let (input, inout) = (inbuf.data(count, datatype)?, inoutbuf.data(count, datatype)?);
    if input.address() == inout.address() && input.size() > 0 {
        fail!(ERR_BUFFER, "inbuf and inoutbuf are both {:p}, but must be separate buffers", input.address());
    }
    if let Err(error) = op.reducer(datatype)?.reduce_local(&input.region(), &inout.region()) {
        fail!(ERR_NO_MEM, "{error}");
    }
    Ok(())
}
