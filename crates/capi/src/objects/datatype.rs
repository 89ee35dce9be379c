//! Datatypes.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferry_datatype::{Basic, Constructor, Datatype, F90};

use super::object::kind;
use super::{Held, Object, lock};
use crate::abi;
use crate::error::Result;

pub struct Type {
    pub layout: Datatype,
    /// The least count whose size overflows, or zero until the type is committed.
    count_limit: AtomicUsize,
}

kind!(Type, "datatype", 3, DATATYPE_NULL, ERR_TYPE, {
    fn predefine() {
        for (handle, name) in abi::datatypes() {
            let basic = Basic::from_name(name).expect("every datatype of the ABI exists");
            // A synonym has the same handle as the first name.
            if Object::<Type>::published(handle).is_none() {
                Object::predefine(handle, name, Type::committed(basic.datatype().clone()));
            }
        }
    }
});

impl Type {
    pub fn new(layout: Datatype) -> Type {
        Type { layout, count_limit: 0.into() }
    }

    fn committed(layout: Datatype) -> Type {
        let committed = Type::new(layout);
        committed.commit();
        committed
    }

    /// The predefined object, if there is a handle for it.
    pub fn named(basic: Basic) -> Option<Held<Type>> {
        let (handle, _) = abi::datatypes().find(|(_, name)| *name == basic.name())?;
        Some(Object::predefined(handle))
    }

    /// The program never frees these, so equal arguments share one object.
    pub fn f90(kind: F90) -> Result<Held<Type>> {
        static MADE: Mutex<BTreeMap<F90, Held<Type>>> = Mutex::new(BTreeMap::new());
        let mut made = lock(&MADE);
        if let Some(object) = made.get(&kind) {
            return Ok(object.clone());
        }
        let object = Object::create(Type::committed(Datatype::f90(kind)?))?;
        made.insert(kind, object.clone());
        Ok(object)
    }

    /// An object to give to the program: the predefined one, or else a new one that is committed.
    pub fn object_for(layout: &Datatype) -> Result<Held<Type>> {
        if let Some(Constructor::F90 { kind, .. }) = layout.constructor() {
            return Type::f90(*kind);
        }
        match layout.as_predefined().and_then(Type::named) {
            Some(named) => Ok(named),
            None => Object::create(Type::committed(layout.clone())),
        }
    }

    #[inline]
    pub fn is_committed(&self) -> bool {
        self.accepts(0)
    }

    /// Whether it is committed, and the size of this many items does not overflow. A negative count, cast, fails.
    #[inline(always)]
    pub fn accepts(&self, count: usize) -> bool {
        count < self.count_limit.load(Relaxed)
    }

    pub fn commit(&self) {
        let footprint = self.layout.size().max(self.layout.extent().unsigned_abs()).max(1);
        self.count_limit.store(isize::MAX as usize / footprint + 1, Relaxed);
    }
}
