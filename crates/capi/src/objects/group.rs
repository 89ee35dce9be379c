//! Groups.

use std::ops::Deref;

use ferry_runtime::Group;

use super::object::kind;
use super::{Held, Object, SessionBuffer};
use crate::abi;
use crate::error::Result;

/// It dereferences to the runtime's group.
pub struct ProcessGroup {
    group: Group,
    pub session_buffer: SessionBuffer,
}

kind!(ProcessGroup, "group", 2, GROUP_NULL, ERR_GROUP, {
    const FREES_PREDEFINED: bool = true;

    fn predefine() {
        Object::predefine(
            abi::GROUP_EMPTY,
            "MPI_GROUP_EMPTY",
            ProcessGroup { group: Group::first(0), session_buffer: None },
        );
    }
});

impl ProcessGroup {
    /// Every empty group is `MPI_GROUP_EMPTY`.
    pub fn object_for(group: Group, session_buffer: &SessionBuffer) -> Result<Held<ProcessGroup>> {
        if group.size() == 0 {
            Ok(Object::predefined(abi::GROUP_EMPTY))
        } else {
            Object::create(ProcessGroup { group, session_buffer: session_buffer.clone() })
        }
    }
}

impl Deref for ProcessGroup {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.group
    }
}
