//! Reduction operations.

use ferry_collective::Reducer;
use ferry_datatype::{Kernel, Operation};

use super::object::kind;
use super::{Held, Object, Type};
use crate::args::{Callback, RelaySlot};
use crate::error::Result;
use crate::{abi, fail};

pub enum Op {
    Predefined(Operation),
    User { function: Callback, commutes: bool, relay: RelaySlot },
}

kind!(Op, "reduction operation", 6, OP_NULL, ERR_OP, {
    fn predefine() {
        use Operation::*;
        for (handle, operation) in [
            (abi::SUM, Sum),
            (abi::MIN, Min),
            (abi::MAX, Max),
            (abi::PROD, Prod),
            (abi::BAND, Band),
            (abi::BOR, Bor),
            (abi::BXOR, Bxor),
            (abi::LAND, Land),
            (abi::LOR, Lor),
            (abi::LXOR, Lxor),
            (abi::MINLOC, MinLoc),
            (abi::MAXLOC, MaxLoc),
            (abi::REPLACE, Replace),
            (abi::NO_OP, NoOp),
        ] {
            Object::predefine(handle, operation.name(), Op::Predefined(operation));
        }
    }
});

impl Op {
    /// The operation as a reduction on `datatype`. Both handles may be freed while it is in use.
    #[inline]
    pub fn reducer(&self, datatype: &Object<Type>) -> Result<Reducer> {
        match *self {
            Op::Predefined(operation @ (Operation::Replace | Operation::NoOp)) => {
                fail!(ERR_OP, "op is {}, which only one-sided calls take", operation.name())
            }
            Op::Predefined(operation) => Ok(Reducer::predefined(Kernel::find(operation, &datatype.layout)?)),
            Op::User { function, commutes, ref relay } => {
                Ok(user_reducer(function, relay.clone(), commutes, datatype))
            }
        }
    }
}

fn user_reducer(function: Callback, relay: RelaySlot, commutes: bool, datatype: &Object<Type>) -> Reducer {
    let lent = Lent::new(datatype);
    Reducer::user(datatype.layout.clone(), commutes, move |input, inout, count| {
        // SAFETY: a reducer passes buffers of `count` items, few enough for an `int`.
        unsafe { relay.route(0, function).reduce(input, inout, count, lent.0.handle()) }
    })
}

/// A copy of a datatype's handle, which keeps it valid for a user's function even if the program frees its own.
struct Lent(Held<Type>);

impl Lent {
    fn new(datatype: &Object<Type>) -> Lent {
        if !datatype.is_predefined() {
            datatype.export();
        }
        Lent(datatype.hold())
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        Object::free(self.0.clone());
    }
}
