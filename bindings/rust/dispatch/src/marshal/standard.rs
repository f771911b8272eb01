//! The types of the language and of its standard library.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::{ptr, slice};

use super::{Marshal, marshal_as};

macro_rules! as_they_are {
    ($($type:ty $(where $generic:ident)?),*) => {$(
        // SAFETY: C has the same type, and it owns nothing.
        unsafe impl$(<$generic>)? Marshal for $type {
            type Raw = Self;

            #[inline]
            fn lower(self) -> Self {
                self
            }

            #[inline]
            unsafe fn lift(raw: Self) -> Self {
                raw
            }
        }
    )*};
}

as_they_are!((), bool, u8, u32, i32, u64, i64, usize, isize, *const T where T, *mut T where T);

/// Two values side by side. Longer tuples nest.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pair<A, B>(A, B);

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        #[allow(non_snake_case, reason = "each field is named after its type")]
        // SAFETY: a `Pair` has a C layout, and each field crosses by itself.
        unsafe impl<$first: Marshal, $($rest: Marshal),*> Marshal for ($first, $($rest,)*) {
            type Raw = Pair<$first::Raw, <($($rest,)*) as Marshal>::Raw>;

            #[inline]
            fn lower(self) -> Self::Raw {
                let ($first, $($rest,)*) = self;
                Pair($first.lower(), ($($rest,)*).lower())
            }

            #[inline]
            unsafe fn lift(Pair(first, rest): Self::Raw) -> Self {
                // SAFETY: `lift`'s caller passes a pair from `lower`, which has lowered both halves.
                let ($first, ($($rest,)*)) = unsafe { (Marshal::lift(first), Marshal::lift(rest)) };
                ($first, $($rest,)*)
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);

/// One of two values.
#[derive(Clone, Copy)]
#[repr(C, u8)]
pub enum Either<A, B> {
    First(A),
    Second(B),
}

// SAFETY: an `Either` has a C layout, and its content crosses by itself.
unsafe impl<T: Marshal, E: Marshal> Marshal for Result<T, E> {
    type Raw = Either<T::Raw, E::Raw>;

    #[inline]
    fn lower(self) -> Self::Raw {
        self.map_or_else(|error| Either::Second(error.lower()), |value| Either::First(value.lower()))
    }

    #[inline]
    unsafe fn lift(raw: Self::Raw) -> Self {
        // SAFETY: `lift`'s caller passes what `lower` has made, which has lowered the content.
        unsafe {
            match raw {
                Either::First(value) => Ok(T::lift(value)),
                Either::Second(error) => Err(E::lift(error)),
            }
        }
    }
}

// SAFETY: it crosses as a `Result` does.
unsafe impl<T: Marshal> Marshal for Option<T> {
    type Raw = Either<T::Raw, ()>;

    #[inline]
    fn lower(self) -> Self::Raw {
        self.ok_or(()).lower()
    }

    #[inline]
    unsafe fn lift(raw: Self::Raw) -> Self {
        // SAFETY: `lift`'s caller passes what `lower` has made of a `Result`.
        unsafe { Result::<T, ()>::lift(raw) }.ok()
    }
}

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

// SAFETY: a pointer crosses, and both sides agree on the layout of what it points to.
unsafe impl<T: Lendable> Marshal for &T {
    type Raw = *const T;

    #[inline]
    fn lower(self) -> Self::Raw {
        self
    }

    #[inline]
    unsafe fn lift(raw: Self::Raw) -> Self {
        // SAFETY: `lift`'s caller passes a reference that is still alive.
        unsafe { &*raw }
    }
}

// SAFETY: a pointer and a length cross, and both sides agree on the layout of the items.
unsafe impl<T: Lendable> Marshal for &[T] {
    type Raw = Pair<*const T, usize>;

    #[inline]
    fn lower(self) -> Self::Raw {
        Pair(self.as_ptr(), self.len())
    }

    #[inline]
    unsafe fn lift(Pair(first, len): Self::Raw) -> Self {
        // SAFETY: `lift`'s caller passes the parts of a slice that is still alive.
        unsafe { slice::from_raw_parts(first, len) }
    }
}

// SAFETY: it crosses as its bytes do.
unsafe impl Marshal for &str {
    type Raw = Pair<*const u8, usize>;

    #[inline]
    fn lower(self) -> Self::Raw {
        self.as_bytes().lower()
    }

    #[inline]
    unsafe fn lift(raw: Self::Raw) -> Self {
        // SAFETY: `lift`'s caller passes the bytes of a string that is still alive.
        unsafe { str::from_utf8_unchecked(Marshal::lift(raw)) }
    }
}

/// Items in memory of the side that has lowered them, and its function that frees that.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct List<T> {
    first: *mut T,
    len: usize,
    free: unsafe extern "C" fn(*mut T, usize),
}

/// # Safety
/// The arguments must be the parts of a boxed slice of this copy.
unsafe extern "C" fn free<T>(first: *mut T, len: usize) {
    // SAFETY: this function's contract makes it a box, which nothing else owns.
    drop(unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(first, len)) });
}

// SAFETY: a `List` has a C layout, its items cross by themselves, and its memory goes back through its own function.
unsafe impl<T: Marshal> Marshal for Vec<T> {
    type Raw = List<T::Raw>;

    fn lower(self) -> Self::Raw {
        let items = Box::into_raw(self.into_iter().map(T::lower).collect::<Box<[_]>>());
        List { first: items.cast(), len: items.len(), free }
    }

    unsafe fn lift(List { first, len, free }: Self::Raw) -> Self {
        // SAFETY: `lift`'s caller passes a list from `lower`, once. Each item is lifted once, before the list is freed.
        unsafe {
            let items = slice::from_raw_parts(first, len).iter().map(|&item| T::lift(item)).collect();
            free(first, len);
            items
        }
    }
}

marshal_as!(String, Vec<u8>, |text| text.into(), |bytes| String::from_utf8_lossy(&bytes).into());
marshal_as!(OsString, Vec<u8>, |text| text.into_vec(), |bytes| OsStr::from_bytes(&bytes).into());
