//! Datatypes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferry_datatype::{Basic, Datatype};

use super::Object;
use super::object::kind;
use crate::abi;

pub struct Type {
    pub layout: Datatype,
    committed: AtomicBool,
}

kind!(Type, "datatype", 3, DATATYPE_NULL, ERR_TYPE, {
    fn predefine() {
        for &(handle, name) in abi::DATATYPES {
            let basic = Basic::from_name(name).expect("every datatype of the ABI exists");
            // A synonym has the same handle.
            if basic.name() == name {
                Object::predefine(
                    handle,
                    name,
                    Type { layout: basic.datatype().clone(), committed: true.into() },
                );
            }
        }
    }
});

impl Type {
    pub fn new(layout: Datatype) -> Type {
        Type { layout, committed: false.into() }
    }

    #[inline]
    pub fn is_committed(&self) -> bool {
        self.committed.load(Relaxed)
    }

    pub fn commit(&self) {
        self.committed.store(true, Relaxed);
    }
}
