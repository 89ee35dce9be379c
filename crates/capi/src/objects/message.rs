//! Messages that a matched probe has set aside.

use super::Object;
use super::object::kind;
use crate::abi;

/// `None` is the message from `MPI_PROC_NULL`.
pub struct Message(pub Option<ferry_runtime::Message>);

kind!(Message, "message", 11, MESSAGE_NULL, ERR_REQUEST, {
    const FREES_PREDEFINED: bool = true;

    fn predefine() {
        Object::predefine(abi::MESSAGE_NO_PROC, "MPI_MESSAGE_NO_PROC", Message(None));
    }
});
