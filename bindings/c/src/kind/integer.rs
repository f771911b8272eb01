//! The kinds that are integers in C.

use std::marker::PhantomData;

use rmpi_rt::{Class, Error, Rank, Result, Tag, error};

use super::{Kind, Name, Read, Write};
use crate::abi;

pub use c_types::*;

#[allow(non_camel_case_types, reason = "these are C's names")]
mod c_types {
    pub type int = i32;
    pub type MPI_Aint = i64;
    pub type MPI_Count = i64;
    pub type MPI_Offset = i64;
    pub type MPI_T_cb_safety = i32;
}

const _: () = assert!(usize::BITS == 64, "rmpi's C interface needs 64-bit addresses");

/// A C integer type.
pub trait Width: Copy + Into<i64> + TryFrom<i64> + From<i32> {}
impl Width for i32 {}
impl Width for i64 {}

/// What a chapter may return for an integer output. `None` is `MPI_UNDEFINED`.
pub trait Integer {
    fn widen(self) -> i64;
}

macro_rules! integers {
    ($($type:ty),*) => {
        $(impl Integer for $type {
            #[inline(always)]
            fn widen(self) -> i64 {
                self as i64
            }
        })*
    };
}
integers!(bool, i32, u32, i64, u64, isize, usize);

impl<T: Integer> Integer for Option<T> {
    #[inline(always)]
    fn widen(self) -> i64 {
        self.map_or(abi::MPI_UNDEFINED.into(), T::widen)
    }
}

impl Integer for Rank {
    #[inline(always)]
    fn widen(self) -> i64 {
        i64::from(match self {
            Rank::ANY => abi::MPI_ANY_SOURCE,
            Rank::NULL => abi::MPI_PROC_NULL,
            Rank::ROOT => abi::MPI_ROOT,
            Rank(rank) => rank,
        })
    }
}

impl Integer for Tag {
    #[inline(always)]
    fn widen(self) -> i64 {
        swap_any_tag(self.0).into()
    }
}

/// A negative rank that means nothing to rt.
const NO_SENTINEL: Rank = Rank(-2);

/// Translates a rank's sentinels. Whatever else is negative stays invalid.
#[inline(always)]
pub fn rank_from(raw: i32) -> Rank {
    match raw {
        abi::MPI_ANY_SOURCE => Rank::ANY,
        abi::MPI_PROC_NULL => Rank::NULL,
        abi::MPI_ROOT => Rank::ROOT,
        // One of rt's sentinels that is none in this ABI must not pass for one.
        _ if matches!(Rank(raw), Rank::ANY | Rank::NULL | Rank::ROOT) => NO_SENTINEL,
        _ => Rank(raw),
    }
}

/// Translates a tag, in either direction.
#[inline(always)]
pub fn swap_any_tag(tag: i32) -> i32 {
    match tag {
        abi::MPI_ANY_TAG => Tag::ANY.0,
        _ if tag == Tag::ANY.0 => abi::MPI_ANY_TAG,
        _ => tag,
    }
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident -> $value:ty: |$raw:ident, $name:pat_param| $read:expr, $overflow:ident;)*) => {$(
        $(#[$doc])*
        pub struct $kind<W>(PhantomData<W>);

        impl<W: Width> Kind for $kind<W> {
            type Raw = W;
        }

        impl<W: Width> Read for $kind<W> {
            type Value = $value;

            #[inline(always)]
            fn read(raw: W, $name: Name) -> Result<$value> {
                let $raw: i64 = raw.into();
                $read
            }
        }

        impl<W: Width, V: Integer> Write<V> for $kind<W> {
            #[inline(always)]
            fn write(value: V, name: Name) -> Result<W> {
                let value = value.widen();
                W::try_from(value).or_else(|_| $overflow(value, name).map(W::from))
            }
        }
    )*};
}

kinds! {
    /// Any `int`.
    Int -> i32: |raw, _| Ok(raw as i32), too_large;
    /// A truth value.
    Logical -> bool: |raw, _| Ok(raw != 0), too_large;
    /// A rank, or one of its sentinels.
    RankKind -> Rank: |raw, _| Ok(rank_from(raw as i32)), too_large;
    /// A tag, or the wildcard.
    TagKind -> Tag: |raw, _| Ok(Tag(swap_any_tag(raw as i32))), too_large;
    /// A length or an index, which is never negative.
    Length -> usize: |raw, name| natural(raw, Class::Arg, name), too_large;
    /// A number of elements.
    Count -> usize: |raw, name| natural(raw, Class::Count, name), too_large;
    /// A size, which is `MPI_UNDEFINED` as an output that does not fit.
    Size -> usize: |raw, name| natural(raw, Class::Arg, name), undefined;
    /// A distance, which may be negative.
    Signed -> isize: |raw, _| Ok(raw as isize), too_large;
}

#[inline(always)]
pub fn natural(raw: i64, class: Class, name: Name) -> Result<usize> {
    usize::try_from(raw).map_err(|_| negative(raw, class, name))
}

#[cold]
#[inline(never)]
fn negative(raw: i64, class: Class, name: Name) -> Error {
    Error::new(class, format_args!("{name} is {raw}, and cannot be negative"))
}

#[cold]
fn too_large(value: i64, name: Name) -> Result<i32> {
    Err(error!(
        ValueTooLarge,
        "{name} would be {value}, which an int cannot hold. Use the function's _c form"
    ))
}

fn undefined(_: i64, _: Name) -> Result<i32> {
    Ok(abi::MPI_UNDEFINED)
}
