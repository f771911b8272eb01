//! References to the runtime's objects.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::Arc;

use super::marshal_pointers;
use super::standard::Lendable;
use crate::entry::engage_locks_if_threaded;

/// An `Arc` of the runtime that the process uses. Only the bodies of functions may look inside.
#[repr(C)]
pub struct Shared<T> {
    object: MaybeUninit<Arc<T>>,
    /// Adds a reference, or gives this one up. It is code of the copy that has made the object.
    count: unsafe extern "C" fn(*const MaybeUninit<Arc<T>>, bool),
}

/// # Safety
/// `object` must hold an `Arc` of this copy, which is not used again unless `add` is set.
unsafe extern "C" fn count<T>(object: *const MaybeUninit<Arc<T>>, add: bool) {
    // SAFETY: this function's contract makes it an `Arc`, whose count is given up only if it is not used again.
    let object = ManuallyDrop::new(unsafe { (*object).assume_init_read() });
    if add {
        let _ = ManuallyDrop::new(Arc::clone(&object));
    } else {
        engage_locks_if_threaded();
        drop(ManuallyDrop::into_inner(object));
    }
}

impl<T> Shared<T> {
    /// For the body of a function only.
    pub(crate) fn new(object: impl Into<Arc<T>>) -> Self {
        const { assert!(size_of::<Arc<T>>() == size_of::<usize>()) };
        Shared { object: MaybeUninit::new(object.into()), count }
    }

    /// For the body of a function only.
    #[inline(always)]
    pub(crate) fn get(&self) -> &Arc<T> {
        // SAFETY: only bodies call this and `new`, and all bodies of a process run in one copy.
        unsafe { self.object.assume_init_ref() }
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        // SAFETY: `count` came with the object. The reference that it adds belongs to the copy of the pointer.
        unsafe {
            (self.count)(&self.object, true);
            std::ptr::read(self)
        }
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        // SAFETY: `count` came with the object, which is not used again.
        unsafe { (self.count)(&self.object, false) }
    }
}

// SAFETY: it is two pointers in a C layout.
unsafe impl<T> Lendable for Shared<T> {}

marshal_pointers!(impl[T] Shared<T>, 2);
