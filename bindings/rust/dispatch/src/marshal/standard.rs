//! The types of the language and of its standard library.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::{ptr, slice};

use super::{Marshal, Word, marshal_as};

macro_rules! scalars {
    ($($type:ty $(where $generic:ident)?),*) => {$(
        // SAFETY: C has the same type, which fits in a word and owns nothing.
        unsafe impl$(<$generic>)? Marshal for $type {
            const WORDS: usize = 1;

            #[inline(always)]
            unsafe fn lower(self, to: *mut Word) {
                // SAFETY: `lower`'s caller gives room for a word.
                unsafe { to.cast::<Self>().write(self) }
            }

            #[inline(always)]
            unsafe fn lift(from: *const Word) -> Self {
                // SAFETY: `lift`'s caller passes the word that `lower` has written. A volatile load is never merged.
                unsafe { from.cast::<Self>().read_volatile() }
            }
        }
    )*};
}

scalars!(bool, u8, u32, i32, u64, i64, usize, isize, *const T where T, *mut T where T);

// SAFETY: it has no words.
unsafe impl Marshal for () {
    const WORDS: usize = 0;

    #[inline(always)]
    unsafe fn lower(self, _: *mut Word) {}

    #[inline(always)]
    unsafe fn lift(_: *const Word) {}
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        #[allow(non_snake_case, reason = "each field is named after its type")]
        // SAFETY: the fields cross by themselves, one after another.
        unsafe impl<$first: Marshal, $($rest: Marshal),*> Marshal for ($first, $($rest,)*) {
            const WORDS: usize = $first::WORDS $(+ $rest::WORDS)*;

            #[cfg_attr(not(debug_assertions), inline(always))]
            unsafe fn lower(self, to: *mut Word) {
                let ($first, $($rest,)*) = self;
                // SAFETY: `lower`'s caller gives room for the first field, and behind it for the rest.
                unsafe {
                    $first.lower(to);
                    ($($rest,)*).lower(to.add($first::WORDS));
                }
            }

            #[cfg_attr(not(debug_assertions), inline(always))]
            unsafe fn lift(from: *const Word) -> Self {
                // SAFETY: `lift`'s caller passes what `lower` has written, which has put the fields at these places.
                unsafe {
                    let ($first, ($($rest,)*)) = (Marshal::lift(from), Marshal::lift(from.add($first::WORDS)));
                    ($first, $($rest,)*)
                }
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);

// SAFETY: each pointer has a word.
unsafe impl<const N: usize> Marshal for [*const (); N] {
    const WORDS: usize = N;

    #[inline(always)]
    unsafe fn lower(self, to: *mut Word) {
        // SAFETY: `lower`'s caller gives room for `N` words.
        (0..N).for_each(|at| unsafe { self[at].lower(to.add(at)) });
    }

    #[inline(always)]
    unsafe fn lift(from: *const Word) -> Self {
        // SAFETY: `lift`'s caller passes the `N` words that `lower` has written.
        std::array::from_fn(|at| unsafe { Marshal::lift(from.add(at)) })
    }
}

// SAFETY: the first word says whether it is `Ok`, and the content crosses behind that.
unsafe impl<T: Marshal, E: Marshal> Marshal for Result<T, E> {
    const WORDS: usize = 1 + if T::WORDS > E::WORDS { T::WORDS } else { E::WORDS };

    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn lower(self, to: *mut Word) {
        // SAFETY: `lower`'s caller gives room for the flag and for either content.
        unsafe {
            match self {
                Ok(value) => (true, value).lower(to),
                Err(error) => (false, error).lower(to),
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn lift(from: *const Word) -> Self {
        // SAFETY: `lift`'s caller passes what `lower` has written, whose flag tells which content follows.
        unsafe { if bool::lift(from) { Ok(T::lift(from.add(1))) } else { Err(E::lift(from.add(1))) } }
    }
}

marshal_as!(impl[T: Marshal] Option<T>, Result<T, ()>, |option| option.ok_or(()), |result| result.ok());

/// A type that has the same layout under every compiler, so that it can be lent.
///
/// # Safety
/// It must be a primitive, or have a `repr` that makes it so.
pub unsafe trait Lendable {}

// SAFETY: it is a primitive.
unsafe impl Lendable for bool {}
// SAFETY: it is a primitive.
unsafe impl Lendable for u8 {}
// SAFETY: it is a primitive.
unsafe impl Lendable for usize {}
// SAFETY: it is a pointer, to what can be lent too.
unsafe impl<T: Lendable> Lendable for &T {}

marshal_as!(impl[T: Lendable] &T, *const T, |reference| reference, |pointer| {
    // SAFETY: `lift`'s caller passes a reference that is still alive.
    unsafe { &*pointer }
});
marshal_as!(impl[T: Lendable] &[T], (*const T, usize), |items| (items.as_ptr(), items.len()), |(first, len)| {
    // SAFETY: `lift`'s caller passes the parts of a slice that is still alive.
    unsafe { slice::from_raw_parts(first, len) }
});
marshal_as!(impl['a] &'a str, &'a [u8], |text| text.as_bytes(), |bytes| {
    // SAFETY: `lift`'s caller passes the bytes of a string.
    unsafe { str::from_utf8_unchecked(bytes) }
});

/// Frees the words of a vector, in the copy that has lowered it.
type Free = unsafe extern "C" fn(*mut Word, usize);

/// # Safety
/// The arguments must be the parts of a boxed slice of this copy.
unsafe extern "C" fn free(first: *mut Word, len: usize) {
    // SAFETY: this function's contract makes it a box, which nothing else owns.
    drop(unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(first, len)) });
}

// SAFETY: the items cross by themselves, in memory that goes back through the function that comes with it.
unsafe impl<T: Marshal> Marshal for Vec<T> {
    const WORDS: usize = 3;

    unsafe fn lower(self, to: *mut Word) {
        let len = self.len();
        let words = Box::into_raw(Box::<[u64]>::new_uninit_slice(len * T::WORDS)).cast::<Word>();
        // SAFETY: the box has room for every item, and `lower`'s caller gives room for three scalars.
        unsafe {
            self.into_iter().enumerate().for_each(|(at, item)| item.lower(words.add(at * T::WORDS)));
            (words, len, free as Free as *const ()).lower(to);
        }
    }

    unsafe fn lift(from: *const Word) -> Self {
        // SAFETY: `lift`'s caller passes what `lower` has written, once. Each item is lifted before the box is freed.
        unsafe {
            let (words, len, free) = <(*mut Word, usize, *const ())>::lift(from);
            let items = (0..len).map(|at| T::lift(words.add(at * T::WORDS))).collect();
            std::mem::transmute::<*const (), Free>(free)(words, len * T::WORDS);
            items
        }
    }
}

marshal_as!(String, Vec<u8>, |text| text.into(), |bytes| String::from_utf8_lossy(&bytes).into());
marshal_as!(OsString, Vec<u8>, |text| text.into_vec(), |bytes| OsStr::from_bytes(&bytes).into());
