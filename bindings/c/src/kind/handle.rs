//! Handles of the objects that live in tables.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use rmpi_rt::base::handle::{self, Table};
use rmpi_rt::base::info::Info;
use rmpi_rt::object::attr::Attributes;
use rmpi_rt::object::errhandler::ErrhandlerCell;
use rmpi_rt::runtime::misuse;
use rmpi_rt::{Class, Error, Result};

use super::{Kind, Name, Owned, Pointer, Read, Write, non_null};
use crate::abi::Handle;

/// A kind of object that C names by handle. `object!` in `objects.rs` implements it.
pub trait Object: Send + Sync + Sized + 'static {
    /// What messages call it.
    const NOUN: &str;
    const CLASS: Class;
    const NULL: u32;
    const PREFIX: u32;
    /// The kind's constants, as `abi` lists them.
    const CONSTANTS: &[(&str, u32)];

    fn table() -> &'static Table<Self>;

    /// The predefined object with this name.
    fn predefined(_name: &str) -> Result<Option<Arc<Self>>> {
        Ok(None)
    }

    /// The predefined handle that stands for any object like this one, if there is such a handle.
    fn constant(&self) -> Option<u32> {
        None
    }

    fn attributes(&self) -> Option<&Attributes> {
        None
    }

    fn errhandler(&self) -> Option<&ErrhandlerCell> {
        None
    }
}

/// The object that `raw` names. The reference lasts until the user frees the handle: clone it to keep it.
#[inline(always)]
pub fn lookup<T: Object>(raw: Handle, name: Name) -> Result<&'static Arc<T>> {
    // SAFETY: a program may not free a handle while it passes it to another call.
    match unsafe { T::table().get(raw as u64) } {
        Some(object) => Ok(object),
        None => define(raw, name),
    }
}

/// Enters a predefined handle in its table on first use, or explains why `raw` names nothing.
#[cold]
#[inline(never)]
fn define<T: Object>(raw: Handle, name: Name) -> Result<&'static Arc<T>> {
    let noun = T::NOUN;
    let message = match T::CONSTANTS.iter().find(|row| row.1 as Handle == raw) {
        Some(row) if enter::<T>(row)? => return lookup(raw, name),
        Some((constant, ..)) => format!("{name} is {constant}, which is no usable {noun}"),
        None if rmpi_rt::init::lifecycle::finalized() => {
            format!("{name} is {raw:#x}, which is no {noun} after MPI_Finalize")
        }
        None => format!("{name} is {raw:#x}, which is no {noun}. It was freed, or never set"),
    };
    Err(Error::new(T::CLASS, message))
}

/// Enters one of the kind's constants in the table, if it names an object.
fn enter<T: Object>(&(constant, value): &(&str, u32)) -> Result<bool> {
    let object = if value == T::NULL { None } else { T::predefined(constant)? };
    let Some(object) = object else { return Ok(false) };
    object.attributes().inspect(|attributes| attributes.set_owner(value));
    T::table().define(value, object);
    Ok(true)
}

/// A handle for `object` that the user must free: its own if it has one, else a new one.
pub fn register<T: Object>(object: Arc<T>) -> Result<Handle> {
    if let Some(constant) = object.constant() {
        return Ok(constant as Handle);
    }
    // A predefined object must get its predefined handle, even if the program has yet to use that.
    if !T::table().has_all_predefined() && T::CONSTANTS.iter().all(|row| enter::<T>(row).is_ok()) {
        T::table().mark_all_predefined();
    }
    let value = T::table().insert(T::PREFIX, object)?;
    // SAFETY: the hold that was just taken is not yet the user's to release.
    let attributes = unsafe { T::table().get(value.into()) }.and_then(|object| object.attributes());
    attributes.inspect(|attributes| attributes.set_owner(value));
    if misuse::is_checking() {
        crate::leaks::opened(value, T::NOUN);
    }
    Ok(value as Handle)
}

/// Undoes one [`register`]. Predefined handles stay.
pub fn release<T: Object>(raw: Handle) -> Option<Arc<T>> {
    let object = if handle::is_predefined(raw as u32) { None } else { T::table().release(raw as u32) };
    if object.is_some() && misuse::is_checking() {
        crate::leaks::closed(raw as u32);
    }
    object
}

/// A handle that may not be null as an input.
pub struct Ref<T>(PhantomData<T>);

impl<T> Kind for Ref<T> {
    type Raw = Handle;
}

impl<T: Object> Read for Ref<T> {
    type Value = &'static Arc<T>;

    #[inline(always)]
    fn read(raw: Handle, name: Name) -> Result<Self::Value> {
        lookup(raw, name)
    }
}

impl<T> Owned for Ref<T> {
    type Value = Arc<T>;
}

/// What a chapter may return for a handle. `None` is the null handle.
pub trait IntoObject<T> {
    fn into_object(self) -> Option<Arc<T>>;
}

impl<T: Object> IntoObject<T> for T {
    fn into_object(self) -> Option<Arc<T>> {
        Some(Arc::new(self))
    }
}

impl<T: Object> IntoObject<T> for Arc<T> {
    fn into_object(self) -> Option<Arc<T>> {
        Some(self)
    }
}

impl<T: Object> IntoObject<T> for &Arc<T> {
    fn into_object(self) -> Option<Arc<T>> {
        Some(self.clone())
    }
}

impl<T: Object> IntoObject<T> for Option<Arc<T>> {
    fn into_object(self) -> Option<Arc<T>> {
        self
    }
}

impl<T: Object, V: IntoObject<T>> Write<V> for Ref<T> {
    fn write(value: V, _: Name) -> Result<Handle> {
        value.into_object().map_or(Ok(T::NULL as Handle), register)
    }
}

/// A handle that may be null as an input.
pub struct OptionalRef<T>(PhantomData<T>);

impl<T> Kind for OptionalRef<T> {
    type Raw = Handle;
}

impl<T: Object> Read for OptionalRef<T> {
    type Value = Option<Arc<T>>;

    fn read(raw: Handle, name: Name) -> Result<Self::Value> {
        (raw != T::NULL as Handle).then(|| lookup(raw, name).cloned()).transpose()
    }
}

impl<T: Object> Write<Option<Arc<T>>> for OptionalRef<T> {
    fn write(value: Option<Arc<T>>, name: Name) -> Result<Handle> {
        Ref::<T>::write(value, name)
    }
}

/// An info object that the function only reads, and for which `MPI_INFO_NULL` means no hints.
pub struct Hints;

impl Kind for Hints {
    type Raw = Handle;
}

impl Read for Hints {
    type Value = &'static Info;

    fn read(raw: Handle, name: Name) -> Result<&'static Info> {
        static NONE: Info = Info::new();
        if raw == Info::NULL as Handle { Ok(&NONE) } else { Ok(lookup::<Info>(raw, name)?) }
    }
}

/// The handle whose error handler an entry point calls.
pub struct Culprit<T>(pub Handle, PhantomData<T>);

/// An `inout` handle, which the function may free. As with [`lookup`], clone the object to keep it.
pub struct Held<T: 'static> {
    place: *mut Handle,
    raw: Handle,
    object: &'static Arc<T>,
}

impl<T: Object> Ref<T> {
    /// The object to blame for an error, which is looked up only if there is one.
    #[inline(always)]
    pub fn blame(raw: Handle) -> Culprit<T> {
        Culprit(raw, PhantomData)
    }

    #[inline(always)]
    pub unsafe fn blame_behind(pointer: Pointer) -> Culprit<T> {
        // SAFETY: the pointer is null or the caller's handle.
        Self::blame(unsafe { pointer.cast::<Handle>().as_ref() }.map_or(T::NULL as Handle, |raw| *raw))
    }

    pub unsafe fn hold(pointer: Pointer, name: Name) -> Result<Held<T>> {
        let place = non_null::<Handle>(pointer, name)?;
        // SAFETY: the pointer is the caller's handle.
        let raw = unsafe { place.read() };
        Ok(Held { place, raw, object: lookup::<T>(raw, name)? })
    }
}

impl<T: Object> Held<T> {
    /// The handle's name, if it is predefined.
    pub fn constant(&self) -> Option<&'static str> {
        let constants = if handle::is_predefined(self.raw as u32) { T::CONSTANTS } else { &[] };
        constants.iter().find(|row| row.1 as Handle == self.raw).map(|row| row.0)
    }

    /// Frees the handle, and refuses a predefined one. If it is the user's last hold on the object, its
    /// attributes are deleted first.
    pub fn free(self) -> Result<()> {
        if let Some(constant) = self.constant() {
            return Err(Error::new(T::CLASS, format_args!("{constant} is predefined, and cannot be freed")));
        }
        if self.object.attributes().is_some_and(Attributes::has_been_used)
            && T::table().holds(self.object) == 1
        {
            // A callback may free handles.
            self.object.clone().attributes().map_or(Ok(()), Attributes::clear)?;
        }
        self.let_go();
        Ok(())
    }

    /// Frees the handle with no more ado, makes the caller's null, and returns the object.
    pub fn release(self) -> Arc<T> {
        let object = self.object.clone();
        self.let_go();
        object
    }

    fn let_go(self) {
        release::<T>(self.raw);
        // SAFETY: the pointer is the caller's handle.
        unsafe { self.place.write(T::NULL as Handle) };
    }
}

impl<T> Deref for Held<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        self.object
    }
}
