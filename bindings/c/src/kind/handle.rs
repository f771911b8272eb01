//! Handles of the objects that live in tables.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use rmpi_rt::Result;
use rmpi_rt::base::info::Info;
use rmpi_rt::comm::Comm;
use rmpi_rt::init::abi::{Handles, Object};

use super::{Kind, Name, Owned, Pointer, Read, Write, non_null};
use crate::abi::{self, Handle};
use crate::entry::ObjectArgument;

/// A kind of object that has a table in this ABI. `handles!` in `objects.rs` implements it.
pub trait HasHandles: Object {
    const NULL: u32;

    fn handles() -> &'static Handles<Self>;
}

/// The handle for one of rt's numbers, such as `abi::MPI_COMM_NULL`.
#[inline(always)]
pub fn handle(number: u32) -> Handle {
    abi::handle(number) as Handle
}

/// rt's number for a handle that is known to be valid.
#[inline(always)]
pub fn number(raw: Handle) -> u32 {
    abi::number(raw as usize) as u32
}

/// The object that `raw` names. The reference lasts until the user frees the handle: clone it to keep it.
#[inline(always)]
pub fn lookup<T: HasHandles>(raw: Handle, name: Name) -> Result<&'static Arc<T>> {
    // SAFETY: MPI forbids a program to free a handle while another call uses it, and chapters clone what they keep
    // beyond the call.
    unsafe { T::handles().get(abi::number(raw as usize), name) }
}

/// A handle for `object` that the user must free.
pub fn register<T: HasHandles>(object: Arc<T>) -> Result<Handle> {
    T::handles().register(object).map(handle)
}

/// Undoes one [`register`].
pub fn release<T: HasHandles>(raw: Handle) {
    T::handles().release(number(raw));
}

/// A handle that may not be null as an input.
pub struct Ref<T>(PhantomData<T>);

impl<T> Kind for Ref<T> {
    type Raw = Handle;
}

impl<T: HasHandles> Read for Ref<T> {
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

impl<T: HasHandles> IntoObject<T> for T {
    fn into_object(self) -> Option<Arc<T>> {
        Some(Arc::new(self))
    }
}

impl<T: HasHandles> IntoObject<T> for Arc<T> {
    fn into_object(self) -> Option<Arc<T>> {
        Some(self)
    }
}

impl<T: HasHandles> IntoObject<T> for &Arc<T> {
    fn into_object(self) -> Option<Arc<T>> {
        Some(self.clone())
    }
}

impl<T: HasHandles> IntoObject<T> for Option<Arc<T>> {
    fn into_object(self) -> Option<Arc<T>> {
        self
    }
}

impl<T: HasHandles, V: IntoObject<T>> Write<V> for Ref<T> {
    fn write(value: V, _: Name) -> Result<Handle> {
        value.into_object().map_or(Ok(handle(T::NULL)), register)
    }
}

/// A handle that may be null as an input.
pub struct OptionalRef<T>(PhantomData<T>);

impl<T> Kind for OptionalRef<T> {
    type Raw = Handle;
}

impl<T: HasHandles> Read for OptionalRef<T> {
    type Value = Option<Arc<T>>;

    fn read(raw: Handle, name: Name) -> Result<Self::Value> {
        (raw != handle(T::NULL)).then(|| lookup(raw, name).cloned()).transpose()
    }
}

impl<T: HasHandles> Write<Option<Arc<T>>> for OptionalRef<T> {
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
        if raw == handle(Info::NULL) { Ok(&NONE) } else { Ok(lookup::<Info>(raw, name)?) }
    }
}

/// An `inout` handle, which the function may free. As with [`lookup`], clone the object to keep it.
pub struct InOutHandle<T: 'static> {
    pointer: *mut Handle,
    raw: Handle,
    object: &'static Arc<T>,
}

impl<T: HasHandles> Ref<T> {
    /// The argument as the source of the call's error handler.
    #[inline(always)]
    pub fn errhandler_source(raw: Handle) -> ObjectArgument<T> {
        ObjectArgument(raw, PhantomData)
    }

    /// The same for an `inout` argument.
    ///
    /// # Safety
    /// `pointer` must be null or point to a handle.
    #[inline(always)]
    pub unsafe fn errhandler_source_at(pointer: Pointer) -> ObjectArgument<T> {
        // SAFETY: `as_ref` handles null, and this function's contract makes any other pointer a readable handle.
        let raw = unsafe { pointer.cast::<Handle>().as_ref() };
        Self::errhandler_source(raw.map_or(handle(T::NULL), |raw| *raw))
    }

    /// # Safety
    /// `pointer` must be null, or point to a handle that stays readable and writable while the result lives.
    pub unsafe fn inout(pointer: Pointer, name: Name) -> Result<InOutHandle<T>> {
        let pointer = non_null::<Handle>(pointer, name)?;
        // SAFETY: the pointer is not null, so this function's contract makes it a readable handle.
        let raw = unsafe { pointer.read() };
        Ok(InOutHandle { pointer, raw, object: lookup::<T>(raw, name)? })
    }
}

impl<T: HasHandles> InOutHandle<T> {
    /// Frees the handle under the rules of its kind, and makes the caller's null.
    pub fn free(self) -> Result<()> {
        T::handles().free(number(self.raw), self.object).map(|()| self.set_null())
    }

    /// Frees the handle with no checks, makes the caller's null, and returns the object.
    pub fn release(self) -> Arc<T> {
        let object = self.object.clone();
        release::<T>(self.raw);
        self.set_null();
        object
    }

    fn set_null(&self) {
        // SAFETY: `Ref::inout` refused a null pointer, and its contract keeps the handle writable while `self` lives.
        unsafe { self.pointer.write(handle(T::NULL)) };
    }
}

impl InOutHandle<Comm> {
    /// `MPI_Comm_disconnect`.
    pub fn disconnect(self) -> Result<()> {
        Comm::handles().disconnect(number(self.raw), self.object.clone(), || self.set_null())
    }
}

impl<T> Deref for InOutHandle<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        self.object
    }
}
