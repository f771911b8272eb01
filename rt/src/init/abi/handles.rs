//! The life of a handle: when it is valid, and what returning and freeing one do.

use std::sync::Arc;

use super::Object;
use crate::base::handle::{self, Table};
use crate::comm::Comm;
use crate::init::lifecycle;
use crate::object::attr::Attributes;
use crate::runtime::{misuse, process};
use crate::tools::check::leaks;
use crate::{Error, Result, dpm};

/// The values that an ABI gives to the handles of one kind of object.
pub struct HandleValues {
    /// The null handle.
    pub null: u32,
    /// The bits above [`handle::INDEX_BITS`] in the handles that are not predefined.
    pub prefix: u32,
    /// The name and value of each of the kind's constants, the null handle included.
    pub constants: &'static [(&'static str, u32)],
}

/// The handles of one kind of object. A handle comes in as a `u64`, so that junk in a wide one is refused.
pub struct Handles<T> {
    pub(super) table: Table<T>,
    pub(super) values: HandleValues,
    before_predefined: fn(),
}

impl<T: Object> Handles<T> {
    /// No handles yet. Predefined ones are entered on first use, each after a call of `before_predefined`.
    pub const fn new(values: HandleValues, before_predefined: fn()) -> Self {
        Self { table: Table::new(), values, before_predefined }
    }

    /// The object that `handle` names. An error calls the handle `name`.
    ///
    /// # Safety
    /// The handle must not be freed while the reference is in use.
    #[inline(always)]
    pub unsafe fn get(&self, handle: u64, name: &str) -> Result<&Arc<T>> {
        // SAFETY: this function's contract keeps the handle from being released while the reference lives.
        match unsafe { self.table.get(handle) } {
            Some(object) => Ok(object),
            None => self.get_predefined(handle, name),
        }
    }

    /// Enters a predefined handle in the table on first use, or explains why `handle` names nothing.
    #[cold]
    #[inline(never)]
    fn get_predefined(&self, handle: u64, name: &str) -> Result<&Arc<T>> {
        let noun = T::NOUN;
        let message = match self.constant(handle) {
            // SAFETY: `release` leaves predefined handles alone, and `finalize` never drops their objects.
            Some(row) if self.define(row)? => return unsafe { self.get(handle, name) },
            Some((constant, _)) => format!("{name} is {constant}, which is no usable {noun}"),
            None if lifecycle::finalized() => {
                format!("{name} is {handle:#x}, which is no {noun} after MPI_Finalize")
            }
            None => format!("{name} is {handle:#x}, which is no {noun}. It was freed, or never set"),
        };
        Err(Error::new(T::CLASS, message))
    }

    fn constant(&self, handle: u64) -> Option<&(&'static str, u32)> {
        self.values.constants.iter().find(|row| u64::from(row.1) == handle)
    }

    /// The value of the constant with this name.
    pub(super) fn named(&self, name: &str) -> Option<u32> {
        self.values.constants.iter().find(|row| row.0 == name).map(|row| row.1)
    }

    /// Enters one of the kind's constants in the table, and returns whether it names an object.
    fn define(&self, &(constant, value): &(&str, u32)) -> Result<bool> {
        if value == self.values.null {
            return Ok(false);
        }
        (self.before_predefined)();
        let Some(object) = T::predefined(constant)? else { return Ok(false) };
        object.attributes().inspect(|attributes| attributes.set_owner(value));
        self.table.define(value, object);
        Ok(true)
    }

    /// A handle for `object` that the user must free: its own if it has one, else a new one.
    pub fn register(&self, object: Arc<T>) -> Result<u32> {
        if let Some(handle) = object.uncounted_handle(self) {
            return Ok(handle);
        }
        // A predefined object must get its predefined handle, even if the program has yet to use that.
        if !self.table.has_all_predefined()
            && self.values.constants.iter().all(|row| self.define(row).is_ok())
        {
            self.table.mark_all_predefined();
        }
        let handle = self.table.insert(self.values.prefix, object)?;
        // SAFETY: `insert` has just counted a reference, which nobody can release before this call returns it.
        let attributes = unsafe { self.table.get(handle.into()) }.and_then(|object| object.attributes());
        attributes.inspect(|attributes| attributes.set_owner(handle));
        if misuse::is_checking() {
            leaks::record(handle, T::NOUN);
        }
        Ok(handle)
    }

    /// The handle that the user holds for `object`, if there is one.
    pub fn find(&self, object: &T) -> Option<u32> {
        self.table.find(object)
    }

    /// Undoes one [`register`](Self::register), with none of the checks of [`free`](Self::free). Predefined handles
    /// stay valid.
    pub fn release(&self, handle: u32) {
        let object = if handle::is_predefined(handle) { None } else { self.table.release(handle) };
        if object.is_some() && misuse::is_checking() {
            leaks::forget(handle);
        }
    }

    /// `MPI_Comm_free` and its relatives, on `handle` and the `object` that it names. The user's last reference to
    /// an object deletes its attributes first. After an error the handle is still valid.
    pub fn free(&self, handle: u32, object: &Arc<T>) -> Result<()> {
        object.prepare_free()?;
        if !T::PREDEFINED_MAY_BE_FREED
            && handle::is_predefined(handle)
            && let Some((constant, _)) = self.constant(handle.into())
        {
            return Err(Error::new(T::CLASS, format_args!("{constant} is predefined, and cannot be freed")));
        }
        if object.attributes().is_some_and(Attributes::has_been_used) && self.table.holds(object) == 1 {
            // The clone keeps the object alive if a delete callback frees its handle.
            object.clone().attributes().map_or(Ok(()), Attributes::clear)?;
        }
        self.release(handle);
        Ok(())
    }
}

impl Handles<Comm> {
    /// `MPI_Comm_get_parent`, which gives `None` once the program has freed the parent's handle.
    pub fn parent(&self) -> Result<Option<Arc<Comm>>> {
        process::get()?;
        Ok(dpm::parent(|parent| self.table.holds(parent) > 0))
    }

    /// `MPI_Comm_disconnect`. It calls `on_freed` if the handle has been freed, even if the call then fails.
    pub fn disconnect(&self, handle: u32, comm: Arc<Comm>, on_freed: impl FnOnce()) -> Result<()> {
        // Delete callbacks may still communicate, so they run first. The other ranks must not wait in vain if one
        // fails, so this rank disconnects all the same.
        let freed = self.free(handle, &comm).map(|()| on_freed());
        if handle::is_predefined(handle) { freed } else { comm.disconnect().and(freed) }
    }
}
