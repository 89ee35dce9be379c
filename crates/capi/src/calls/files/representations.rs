//! The data representations that the program registers.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use ferry_datatype::Basic;
use ferry_runtime::ErrorClass;
use ferry_runtime::file::{Conversion, Direction, Items, Representation};

use crate::prelude::*;

/// The standard gives no way to take one back.
static REGISTERED: Mutex<Vec<Arc<Registered>>> = Mutex::new(Vec::new());

struct Registered {
    name: String,
    read: Callback,
    write: Callback,
    extent: Callback,
    state: Address,
}

pub fn register_datarep(
    name: &str,
    read: Callback,
    write: Callback,
    extent: Callback,
    state: Address,
) -> Result<()> {
    if !(1..abi::MAX_DATAREP_STRING as usize).contains(&name.len()) {
        fail!(
            ERR_ARG,
            "datarep has {} bytes, but must have 1 to {}",
            name.len(),
            abi::MAX_DATAREP_STRING - 1
        );
    }
    let (extent, mut registered) = (extent.required()?, lock(&REGISTERED));
    if Representation::named(name).is_some() || registered.iter().any(|known| known.name == name) {
        fail!(ERR_DUP_DATAREP, "datarep is {name:?}, which is already defined");
    }
    registered.push(Arc::new(Registered { name: name.into(), read, write, extent, state }));
    Ok(())
}

pub(super) fn find(name: &str) -> Option<Representation> {
    let registered = || lock(&REGISTERED).iter().find(|known| known.name == name).cloned();
    Representation::named(name).or_else(|| Some(Representation::Custom(registered()?)))
}

impl Registered {
    fn function(&self, direction: Direction) -> Callback {
        if direction == Direction::Read { self.read } else { self.write }
    }

    fn failure(&self, why: &str) -> ferry_runtime::Error {
        ferry_runtime::Error::new(
            ErrorClass::Conversion,
            format!("in the representation {:?}, {why}", self.name),
        )
    }
}

impl Conversion for Registered {
    fn name(&self) -> &str {
        &self.name
    }

    fn extent(&self, basic: Basic) -> ferry_runtime::Result<usize> {
        let unsized_ = || self.failure(&format!("{} has no positive extent", basic.name()));
        let datatype = Type::named(basic).ok_or_else(unsized_)?;
        match self.extent.file_extent(datatype.handle(), self.state) {
            Ok(extent) => usize::try_from(extent).ok().filter(|extent| *extent > 0).ok_or_else(unsized_),
            Err(error) => Err(self.failure(error.message())),
        }
    }

    fn converts(&self, direction: Direction) -> bool {
        !self.function(direction).is_null()
    }

    unsafe fn convert(
        &self,
        direction: Direction,
        items: &Items,
        elements: Range<usize>,
        file: &mut [u8],
    ) -> ferry_runtime::Result<()> {
        // The program may have freed its handle since a non-blocking call.
        let datatype = items.label::<Held<Type>>().expect("every access labels its items");
        let memory = (items.base(), datatype.export());
        // SAFETY: the caller's contract.
        let outcome =
            unsafe { self.function(direction).convert(memory, elements, file.as_mut_ptr(), self.state) };
        Object::free(datatype.clone());
        outcome.map_err(|error| self.failure(error.message()))
    }
}
