//! Attributes on communicators, datatypes and windows. No lock is held while a callback runs.

use std::sync::Arc;

use super::cell::Cell;
use super::object::kind;
use super::{Held, Kind, Object, lock};
use crate::args::{Address, Callback, RelaySlot};
use crate::error::Result;
use crate::fail;

pub struct Keyval {
    /// The name of the kind of object that it is for.
    pub kind: &'static str,
    pub copy: Callback,
    pub delete: Callback,
    pub state: Address,
    /// Its places are those of the copy and the delete callback.
    pub relay: RelaySlot,
    _state_cell: Option<Arc<Cell>>,
}

kind!(Keyval, "attribute key", 9, KEYVAL_INVALID, ERR_KEYVAL);

#[derive(Clone)]
pub(super) struct Attribute {
    key: Held<Keyval>,
    value: Address,
    _cell: Option<Arc<Cell>>,
}

impl Attribute {
    fn new(key: Held<Keyval>, value: Address) -> Self {
        Self { key, value, _cell: Cell::at(value) }
    }
}

impl Keyval {
    pub fn new<K: Kind>(copy: Callback, delete: Callback, state: Address) -> Self {
        Self { kind: K::NAME, copy, delete, state, relay: RelaySlot::default(), _state_cell: Cell::at(state) }
    }

    /// A key that the program made for objects of kind `K`.
    pub fn find<K: Kind>(keyval: i32) -> Result<&'static Object<Keyval>> {
        match Object::<Keyval>::find(keyval.into()) {
            Some(key) if key.kind == K::NAME => Ok(key),
            Some(key) => {
                fail!(ERR_KEYVAL, "keyval {keyval} was made for a {}, not for a {}", key.kind, K::NAME)
            }
            None => fail!(ERR_KEYVAL, "keyval is {keyval}, which is predefined, freed or not a key"),
        }
    }
}

impl<K: Kind> Object<K> {
    /// The key with this number. One that was freed still serves while this object has an attribute under it.
    pub fn key(&self, keyval: i32) -> Result<Held<Keyval>> {
        let common = lock(&self.common);
        let used = common.attributes.get(&keyval.into());
        used.map_or_else(
            || Keyval::find::<K>(keyval).map(Object::hold),
            |attribute| Ok(attribute.key.clone()),
        )
    }

    pub fn attribute(&self, key: &Object<Keyval>) -> Option<Address> {
        lock(&self.common).attributes.get(&key.handle()).map(|found| found.value)
    }

    pub fn set_attribute(&self, key: &Object<Keyval>, value: Address) -> Result<()> {
        let attribute = Attribute::new(key.hold(), value);
        self.delete_attribute(key)?;
        self.add(attribute);
        Ok(())
    }

    /// If the callback fails, the attribute stays.
    pub fn delete_attribute(&self, key: &Object<Keyval>) -> Result<()> {
        let attribute = lock(&self.common).attributes.remove(&key.handle());
        attribute.map_or(Ok(()), |attribute| self.discard(attribute))
    }

    /// Deletes the attributes, last first, up to a callback that fails. Call it before the object is freed.
    pub fn delete_attributes(&self) -> Result<()> {
        loop {
            let Some(attribute) = lock(&self.common).attributes.pop_last() else { return Ok(()) };
            self.discard(attribute)?;
        }
    }

    /// Gives a duplicate the attributes that the copy callbacks choose. If one fails, it is left with none.
    pub fn copy_attributes_to(&self, duplicate: &Object<K>) -> Result<()> {
        let attributes: Vec<_> = lock(&self.common).attributes.iter().map(|(_, it)| it.clone()).collect();
        for Attribute { key, value, .. } in &attributes {
            match key.relay.route(0, key.copy).copy_attribute(
                self.handle(),
                key.handle() as i32,
                key.state,
                *value,
            ) {
                Ok(None) => {}
                Ok(Some(value)) => duplicate.add(Attribute::new(key.clone(), value)),
                Err(error) => {
                    // The delete callbacks are given the duplicate's handle, so it must be valid meanwhile.
                    duplicate.export();
                    let _second_failure = duplicate.delete_attributes();
                    Object::free(duplicate.hold());
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn discard(&self, attribute: Attribute) -> Result<()> {
        let Attribute { key, value, .. } = &attribute;
        let result = key.relay.route(1, key.delete).delete_attribute(
            self.handle(),
            key.handle() as i32,
            *value,
            key.state,
        );
        result.inspect_err(|_| self.add(attribute))
    }

    fn add(&self, attribute: Attribute) {
        lock(&self.common).attributes.insert(attribute.key.handle(), attribute);
    }
}
