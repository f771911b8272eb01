//! Closures that the runtime calls.

use std::ffi::c_void;
use std::marker::PhantomData;

use super::{Marshal, Word, marshal_pointers};
use crate::entry::engage_locks_if_threaded;
use crate::table;

/// A closure that the runtime may call on any thread. A panic in it aborts the process.
#[repr(C)]
pub struct Callback<A, R> {
    /// A boxed `Fn(A) -> R`. The two functions are of the copy that has made it.
    closure: *mut c_void,
    call: unsafe extern "C" fn(*const c_void, *const Word, *mut Word),
    drop: unsafe extern "C" fn(*mut c_void),
    signature: PhantomData<fn(A) -> R>,
}

// SAFETY: it owns a closure that is `Send`.
unsafe impl<A, R> Send for Callback<A, R> {}
// SAFETY: the closure is `Sync`, and is only called through a shared reference.
unsafe impl<A, R> Sync for Callback<A, R> {}

/// # Safety
/// `closure` must point to an `F`, and the others must be as [`table::serve`] needs them.
unsafe extern "C" fn call<A: Marshal, R: Marshal, F: Fn(A) -> R>(
    closure: *const c_void,
    arguments: *const Word,
    result: *mut Word,
) {
    // SAFETY: this function's contract gives the three pointers these types.
    unsafe { table::serve(arguments, result, &*closure.cast::<F>()) }
}

/// # Safety
/// `closure` must be a `Box<F>` of this copy, which is not used again.
unsafe extern "C" fn drop_closure<F>(closure: *mut c_void) {
    // SAFETY: this function's contract makes it a box, which nothing else owns.
    drop(unsafe { Box::from_raw(closure.cast::<F>()) });
}

impl<A: Marshal, R: Marshal> Callback<A, R> {
    /// Boxes a closure.
    pub fn new(closure: impl Fn(A) -> R + Send + Sync + 'static) -> Self {
        // SAFETY: the closure borrows nothing.
        unsafe { Callback::borrowing(closure) }
    }

    /// Boxes a closure that borrows.
    ///
    /// # Safety
    /// It must not be called once one of its borrows has ended, and dropping it must not use them.
    pub unsafe fn borrowing<F: Fn(A) -> R + Send + Sync>(closure: F) -> Self {
        let closure = Box::into_raw(Box::new(closure)).cast();
        Callback { closure, call: call::<A, R, F>, drop: drop_closure::<F>, signature: PhantomData }
    }

    pub(crate) fn call(&self, arguments: A) -> R {
        let Callback { closure, call, .. } = *self;
        // SAFETY: `borrowing` has paired the closure with a function that takes an `A` and gives an `R`.
        let result = unsafe { table::call(|input, output| call(closure, input, output), arguments) };
        // The user's code may have started a thread.
        engage_locks_if_threaded();
        result
    }
}

impl<A, R> Drop for Callback<A, R> {
    fn drop(&mut self) {
        // SAFETY: `borrowing` has paired the box with this function, and it is not used again.
        unsafe { (self.drop)(self.closure) }
    }
}

marshal_pointers!(impl[A, R] Callback<A, R>, 3);
