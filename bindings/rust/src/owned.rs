//! The data of a request, while the runtime has pointers into it.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// Room for a `Vec`.
type Words = MaybeUninit<[usize; 3]>;

/// Owns a `D` whose values stay where they are when this moves, which a `Box` does not promise. If dropped, it leaks.
pub(crate) struct Owned<D>(Place<D>);

enum Place<D> {
    Boxed(NonNull<D>),
    /// The `D` itself, which only points to its values.
    Inline(Words),
}

// SAFETY: it owns its content as a `Box` does, so sending it sends a `D`, which is `Send`.
unsafe impl<D: Send> Send for Owned<D> {}
// SAFETY: a shared reference never reaches the content.
unsafe impl<D> Sync for Owned<D> {}

impl<D> Owned<D> {
    /// Data that `is_indirect`, so that a move of it leaves pointers to its values good, needs no allocation.
    #[inline(always)]
    pub fn new(data: D, is_indirect: bool) -> Self {
        if !(is_indirect && size_of::<D>() <= size_of::<Words>() && align_of::<D>() <= align_of::<Words>()) {
            return Owned(Place::Boxed(Box::leak(Box::new(data)).into()));
        }
        let mut words = Words::uninit();
        // SAFETY: the words are large enough and aligned for a `D`, as just checked.
        unsafe { words.as_mut_ptr().cast::<D>().write(data) };
        Owned(Place::Inline(words))
    }

    /// # Safety
    /// The runtime must have no use for the content.
    #[inline(always)]
    pub unsafe fn get_mut(&mut self) -> &mut D {
        // SAFETY: `new` has put a `D` in either place, and by this method's contract nothing else reaches it.
        unsafe {
            match &mut self.0 {
                Place::Boxed(data) => data.as_mut(),
                Place::Inline(words) => &mut *words.as_mut_ptr().cast(),
            }
        }
    }

    /// # Safety
    /// The runtime must have no more use for the content.
    #[inline(always)]
    pub unsafe fn into_inner(self) -> D {
        // SAFETY: `new` has put a `D` in either place, and `self` is consumed, so it is taken once.
        unsafe {
            match self.0 {
                Place::Boxed(data) => *Box::from_raw(data.as_ptr()),
                Place::Inline(words) => words.as_ptr().cast::<D>().read(),
            }
        }
    }
}
