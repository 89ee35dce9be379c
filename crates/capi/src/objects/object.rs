//! An object's life.
//!
//! Two counts govern it. While the program has *copies* of the handle to free, the table finds the object. While there
//! are [`Held`] references, of which the table's is one, it stays in memory and keeps its handle. A look-up counts
//! nothing. Each entry point holds the objects among its arguments, since a handle may be freed while it runs.

use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::attributes::Attribute;
use super::ordered::OrderedMap;
use super::table::{self, Table};
use super::{Errhandler, lock};
use crate::abi::{self, Handle};
use crate::error::Result;
use crate::fail;

/// A kind of object that has handles. Implement it with `kind!`.
pub trait Kind: Sized + Send + Sync + 'static {
    /// As messages call it.
    const NAME: &str;
    /// From 1 to 15, and different for each kind.
    const NUMBER: u8;
    const NULL: Handle;
    const NULL_NAME: &str;
    /// The class of the error for a bad handle.
    const CLASS: i32;
    /// Whether calls give out predefined handles for the program to free.
    const FREES_PREDEFINED: bool = false;

    fn table() -> &'static Table;

    /// Calls [`Object::predefine`] for the objects that exist before `MPI_Init`. It runs when a look-up first fails.
    fn predefine() {}

    /// The context of the object's requests, by which their errors find its handler.
    fn context(&self) -> Option<u64> {
        None
    }
}

/// `kind!(Type, "name", number, NULL_HANDLE, ERR_CLASS)`, then any optional items of [`Kind`] in braces.
macro_rules! kind {
    ($type:ty, $name:literal, $number:literal, $null:ident, $class:ident $(, { $($items:tt)* })?) => {
        impl $crate::objects::Kind for $type {
            const NAME: &str = $name;
            const NUMBER: u8 = $number;
            const NULL: $crate::abi::Handle = $crate::abi::$null as _;
            const NULL_NAME: &str = concat!("MPI_", stringify!($null));
            const CLASS: i32 = $crate::abi::$class;

            #[inline(always)]
            fn table() -> &'static $crate::objects::Table {
                static TABLE: $crate::objects::Table = $crate::objects::Table::new();
                &TABLE
            }

            $($($items)*)?
        }
    };
}
pub(super) use kind;

/// A value with a handle, a name, attributes and an error handler. It dereferences to the value.
pub struct Object<K: Kind> {
    value: K,
    handle: Handle,
    references: AtomicUsize,
    pub(super) common: Mutex<Common>,
}

#[derive(Default)]
pub(super) struct Common {
    copies: usize,
    name: OsString,
    errhandler: Option<Held<Errhandler>>,
    /// By the key's handle, in the order in which they were set.
    pub attributes: OrderedMap<Handle, Attribute>,
}

/// A counted reference to an object, which outlives the program's freeing of the handle.
pub struct Held<K: Kind>(NonNull<Object<K>>);

// SAFETY: it gives shared access to an object that is Send and Sync, under an atomic count, as an `Arc` does.
unsafe impl<K: Kind> Send for Held<K> {}
// SAFETY: as above.
unsafe impl<K: Kind> Sync for Held<K> {}

impl<K: Kind> Object<K> {
    /// The object has a handle, which becomes valid when a body returns the object or calls [`Object::export`].
    pub fn create(value: K) -> Result<Held<K>> {
        let Some(handle) = K::table().reserve(K::NUMBER) else {
            fail!(
                ERR_NO_MEM,
                "all {} {} handles are in use; free those that are done with",
                Table::CAPACITY,
                K::NAME
            )
        };
        Ok(Held::new(value, handle))
    }

    pub fn predefine(handle: Handle, name: &str, value: K) -> Held<K> {
        let object = Held::new(value, handle);
        object.set_name(name.as_ref());
        object.export();
        object
    }

    /// The reference is good until the handle is freed. To keep it beyond the call, use [`Object::hold`].
    #[inline(always)]
    pub fn find(handle: Handle) -> Option<&'static Object<K>> {
        Self::published(handle).or_else(|| Self::find_predefined(handle))
    }

    /// Like [`find`](Self::find), but only among the objects that the program made.
    #[inline]
    pub fn find_made(handle: Handle) -> Option<&'static Object<K>> {
        if table::is_predefined(handle) { None } else { Self::published(handle) }
    }

    /// The handle of the live object with this context. It looks at every object, so it is only for errors.
    pub fn with_context(context: u64) -> Option<Handle> {
        // SAFETY: as in `published`, and the table keeps the object from being dropped meanwhile.
        K::table().search(&|object| unsafe { &*object.cast::<Object<K>>() }.value.context() == Some(context))
    }

    /// A predefined object that exists before `MPI_Init`.
    pub fn predefined(handle: Handle) -> Held<K> {
        Self::find(handle).expect("the handle is predefined").hold()
    }

    #[inline]
    pub fn handle(&self) -> Handle {
        self.handle
    }

    pub fn is_predefined(&self) -> bool {
        table::is_predefined(self.handle)
    }

    pub fn hold(&self) -> Held<K> {
        self.references.fetch_add(1, Relaxed);
        Held(self.into())
    }

    /// Gives the program a copy of the handle. [`Object::free`] takes it back.
    pub fn export(&self) -> Handle {
        let mut common = lock(&self.common);
        common.copies += 1;
        if common.copies == 1 {
            K::table().publish(self.handle, std::mem::ManuallyDrop::new(self.hold()).0.as_ptr().cast());
        }
        self.handle
    }

    /// Takes a copy of the handle back, unless it is predefined.
    pub fn free(this: Held<K>) {
        if !this.is_predefined() {
            Self::withdraw(this, 1);
        }
    }

    /// Takes every copy of the handle back, even a predefined one.
    pub fn retire(this: Held<K>) {
        Self::withdraw(this, usize::MAX);
    }

    pub fn name(&self) -> OsString {
        lock(&self.common).name.clone()
    }

    pub fn set_name(&self, name: &OsStr) {
        lock(&self.common).name = name.into();
    }

    pub fn errhandler(&self) -> Held<Errhandler> {
        self.chosen_errhandler().unwrap_or_else(|| Object::predefined(abi::ERRORS_ARE_FATAL))
    }

    /// The handler, unless none was ever set.
    pub fn chosen_errhandler(&self) -> Option<Held<Errhandler>> {
        lock(&self.common).errhandler.clone()
    }

    pub fn set_errhandler(&self, handler: &Object<Errhandler>) -> Result<()> {
        handler.check_suits::<K>()?;
        lock(&self.common).errhandler = Some(handler.hold());
        Ok(())
    }

    /// Like [`find`](Self::find), but misses predefined objects until one has been found that way.
    #[inline(always)]
    pub fn published(handle: Handle) -> Option<&'static Object<K>> {
        // SAFETY: this table holds objects of this kind alone, and a reference to each.
        unsafe { K::table().get(handle).cast::<Object<K>>().as_ref() }
    }

    #[cold]
    #[inline(never)]
    fn find_predefined(handle: Handle) -> Option<&'static Object<K>> {
        K::table().predefined.call_once(K::predefine);
        Self::published(handle)
    }

    fn withdraw(this: Held<K>, copies: usize) {
        let mut common = lock(&this.common);
        let before = common.copies;
        common.copies = before.saturating_sub(copies);
        if before > 0 && common.copies == 0 {
            K::table().publish(this.handle, std::ptr::null_mut());
            // The table's reference. `this` is another, so the count stays above zero.
            this.references.fetch_sub(1, Relaxed);
        }
    }
}

impl<K: Kind> Deref for Object<K> {
    type Target = K;

    #[inline(always)]
    fn deref(&self) -> &K {
        &self.value
    }
}

impl<K: Kind> Held<K> {
    fn new(value: K, handle: Handle) -> Held<K> {
        let object = Object { value, handle, references: AtomicUsize::new(1), common: Mutex::default() };
        Held(Box::leak(Box::new(object)).into())
    }
}

impl<K: Kind> Deref for Held<K> {
    type Target = Object<K>;

    #[inline]
    fn deref(&self) -> &Object<K> {
        // SAFETY: this reference is counted, so the object is alive.
        unsafe { self.0.as_ref() }
    }
}

impl<K: Kind> Clone for Held<K> {
    fn clone(&self) -> Held<K> {
        self.hold()
    }
}

impl<K: Kind> Drop for Held<K> {
    fn drop(&mut self) {
        if self.references.fetch_sub(1, AcqRel) == 1 {
            K::table().recycle(self.handle);
            // SAFETY: the object was made in a box, and this was the last reference to it.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}
