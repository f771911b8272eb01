//! The forms in which values cross between the two copies of this crate.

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

/// A type whose values can cross.
///
/// # Safety
/// `Raw` must have the same layout under every compiler, and `lift` must not free memory that `lower` has passed on,
/// except through a function that came with it.
pub unsafe trait Marshal: Sized {
    /// What crosses.
    type Raw: Copy;

    /// Gives the value up.
    fn lower(self) -> Self::Raw;

    /// Takes it over.
    ///
    /// # Safety
    /// `raw` must come from `lower`, in either copy, and be lifted once, while what the value has borrowed is alive.
    unsafe fn lift(raw: Self::Raw) -> Self;
}

/// Makes a type cross as another: `marshal_as!(Type, Other, |value| other, |other| value)`.
macro_rules! marshal_as {
    ($type:ty, $other:ty, |$value:pat_param| $lower:expr, |$crossed:pat_param| $lift:expr) => {
        // SAFETY: the raw form is that of another type that crosses.
        unsafe impl $crate::Marshal for $type {
            type Raw = <$other as $crate::Marshal>::Raw;

            #[inline]
            fn lower(self) -> Self::Raw {
                let $value = self;
                <$other as $crate::Marshal>::lower($lower)
            }

            #[inline]
            unsafe fn lift(raw: Self::Raw) -> Self {
                // SAFETY: `lift`'s caller passes what `lower` has made of the other type.
                let $crossed = unsafe { <$other as $crate::Marshal>::lift(raw) };
                $lift
            }
        }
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

pub(crate) use {marshal_as, marshal_enum};
