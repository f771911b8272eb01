//! The forms in which values cross between the two copies of this crate.
//!
//! A value crosses as a row of 8-byte words, with one scalar in each, and each is stored and loaded by itself. If a struct
//! crossed whole, it would be reloaded with wide loads, which wait for all earlier stores, such as those of a message.
//! For the same reason all of this is inlined, except in debug builds, which it would slow to compile.

mod callback;
mod datatypes;
mod runtime;
mod shared;
mod standard;
#[cfg(test)]
mod tests;

pub use callback::Callback;
pub use datatypes::{Combiner, Element};
pub use shared::Shared;
pub(crate) use standard::Lendable;

/// Room for one scalar.
pub type Word = std::mem::MaybeUninit<u64>;

/// A type whose values can cross.
///
/// # Safety
/// Both functions must touch at most `WORDS` words, whose meaning is the same under every compiler. `lift` must not free
/// memory that `lower` has passed on, except through a function that came with it.
pub unsafe trait Marshal: Sized {
    /// How many words it takes.
    const WORDS: usize;

    /// Gives the value up.
    ///
    /// # Safety
    /// `to` must have room for `WORDS` words.
    unsafe fn lower(self, to: *mut Word);

    /// Takes it over.
    ///
    /// # Safety
    /// The words must come from `lower`, in either copy, and be lifted once, while what the value has borrowed is alive.
    unsafe fn lift(from: *const Word) -> Self;
}

/// Makes a type cross as another: `marshal_as!(Type, Other, |value| other, |other| value)`. Generic parameters go first,
/// as in `impl[T] Type<T>`. The second closure may rely on the contract of [`Marshal::lift`].
macro_rules! marshal_as {
    (impl[$($generics:tt)*] $type:ty, $other:ty, |$value:pat_param| $lower:expr, |$crossed:pat_param| $lift:expr) => {
        // SAFETY: the words are those of another type that crosses.
        unsafe impl<$($generics)*> $crate::Marshal for $type {
            const WORDS: usize = <$other as $crate::Marshal>::WORDS;

            #[cfg_attr(not(debug_assertions), inline(always))]
            unsafe fn lower(self, to: *mut $crate::marshal::Word) {
                let $value = self;
                let other = $lower;
                // SAFETY: `lower`'s caller gives room for the words of the other type.
                unsafe { <$other as $crate::Marshal>::lower(other, to) }
            }

            #[cfg_attr(not(debug_assertions), inline(always))]
            unsafe fn lift(from: *const $crate::marshal::Word) -> Self {
                // SAFETY: `lift`'s caller passes what `lower` has made of the other type.
                let $crossed = unsafe { <$other as $crate::Marshal>::lift(from) };
                $lift
            }
        }
    };
    ($type:ty, $($rest:tt)*) => {
        $crate::marshal::marshal_as!(impl[] $type, $($rest)*);
    };
}

/// Makes some variants of an enum cross as their positions in a list, which may only grow at its end.
macro_rules! marshal_enum {
    ($type:ident: $($variant:ident),+) => {
        const _: () = {
            const ALL: &[$type] = &[$($type::$variant),+];
            $crate::marshal::marshal_as!(
                $type,
                usize,
                |value| ALL.iter().position(|&listed| listed == value).expect("only listed variants cross"),
                |position| *ALL.get(position).expect("rmpi's C library is no older than the rmpi crate")
            );
        };
    };
}

/// Makes a type cross that is so many pointers in a C layout. Only the copy that has made it may free what they own.
macro_rules! marshal_pointers {
    (impl[$($generics:tt)*] $type:ty, $count:literal) => {
        $crate::marshal::marshal_as!(
            impl[$($generics)*] $type,
            [*const (); $count],
            |value| {
                const { assert!(size_of::<Self>() == size_of::<[*const (); $count]>()) };
                // SAFETY: the value is these pointers, and is not dropped.
                unsafe { std::mem::transmute_copy(&std::mem::ManuallyDrop::new(value)) }
            },
            |pointers| {
                // SAFETY: `lift`'s caller passes the pointers that `lower` has given up.
                unsafe { std::mem::transmute_copy(&pointers) }
            }
        );
    };
}

pub(crate) use {marshal_as, marshal_enum, marshal_pointers};
