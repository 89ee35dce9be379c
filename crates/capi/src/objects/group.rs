//! Groups.

use std::ops::Deref;

use ferry_runtime::Group;

use super::object::kind;
use super::{Held, Object};
use crate::abi;
use crate::error::Result;

/// It dereferences to the runtime's group.
pub struct ProcessGroup(Group);

kind!(ProcessGroup, "group", 2, GROUP_NULL, ERR_GROUP, {
    const FREES_PREDEFINED: bool = true;

    fn predefine() {
        Object::predefine(abi::GROUP_EMPTY, "MPI_GROUP_EMPTY", ProcessGroup(Group::first(0)));
    }
});

impl ProcessGroup {
    /// Every empty group is `MPI_GROUP_EMPTY`.
    pub fn object_for(group: Group) -> Result<Held<ProcessGroup>> {
        if group.size() == 0 {
            Ok(Object::predefined(abi::GROUP_EMPTY))
        } else {
            Object::create(ProcessGroup(group))
        }
    }
}

impl Deref for ProcessGroup {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.0
    }
}
