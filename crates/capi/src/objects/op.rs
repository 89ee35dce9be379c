//! Reduction operations.

use ferry_datatype::Operation;

use super::Object;
use super::object::kind;
use crate::abi;
use crate::args::Callback;

pub enum Op {
    Predefined(Operation),
    User { function: Callback, commutes: bool },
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
