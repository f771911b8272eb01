//! Declares the functions, and makes the calls between the two copies of this crate.

use std::sync::OnceLock;

use crate::library;
use crate::marshal::{Marshal, Word};

/// A function as the other copy sees it: it reads the words of a tuple of arguments, and writes those of its result.
pub type Function = unsafe extern "C" fn(arguments: *const Word, result: *mut Word);

/// The most words of a function's arguments, or of its result.
const MOST_WORDS: usize = 32;

/// Remembers the C library's twin of a function.
pub(crate) struct Twin(OnceLock<Function>);

impl Twin {
    pub const fn new() -> Twin {
        Twin(OnceLock::new())
    }

    /// The twin, or `None` if this copy of the runtime is to do the work.
    #[inline(always)]
    pub fn get(&self, signature: &'static str) -> Option<Function> {
        if library::is_ruled_out() { None } else { self.0.get().copied().or_else(|| self.find(signature)) }
    }

    #[cold]
    #[inline(never)]
    fn find(&self, signature: &str) -> Option<Function> {
        library::get().map(|library| *self.0.get_or_init(|| library.function(signature)))
    }
}

/// Calls a function of the other copy.
///
/// # Safety
/// `function` must read an `A` from its first argument, and write an `R` to its second, as [`serve`] does.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) unsafe fn call<A: Marshal, R: Marshal>(
    function: impl FnOnce(*const Word, *mut Word),
    arguments: A,
) -> R {
    const { assert!(A::WORDS <= MOST_WORDS && R::WORDS <= MOST_WORDS) };
    let (mut input, mut output) = ([Word::uninit(); MOST_WORDS], [Word::uninit(); MOST_WORDS]);
    // SAFETY: both arrays are long enough, as asserted, and by this function's contract `function` lowers an `R`.
    unsafe {
        arguments.lower(input.as_mut_ptr());
        function(input.as_ptr(), output.as_mut_ptr());
        R::lift(output.as_ptr())
    }
}

/// The other end of [`call`].
///
/// # Safety
/// `arguments` must point to the words of an `A`, which is consumed, and `result` to room for those of an `R`.
#[inline(always)]
pub(crate) unsafe fn serve<A: Marshal, R: Marshal>(
    arguments: *const Word,
    result: *mut Word,
    body: impl FnOnce(A) -> R,
) {
    // SAFETY: this function's contract is that of both calls.
    unsafe { body(A::lift(arguments)).lower(result) }
}

/// Whether two signatures are the same. Compilers differ in how `stringify!` spaces them.
pub(crate) fn is_same_signature(ours: &str, theirs: &str) -> bool {
    let significant = |byte: &u8| !byte.is_ascii_whitespace();
    ours.bytes().filter(significant).eq(theirs.bytes().filter(significant))
}

/// Declares a module's functions, and its `find`, which gives them to the other copy.
///
/// Each body runs beside the runtime that the process uses, where it may call `rmpi_rt` and look inside a
/// [`Shared`](crate::Shared). All parameters and the result are [`Marshal`]. A result borrows nothing but statics.
macro_rules! functions {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis $(unsafe $($is_unsafe:lifetime)?)? fn $name:ident($($argument:ident: $type:ty),* $(,)?)
        $(-> $result:ty)? $body:block
    )*) => {
        $(
            $(#[$attribute])*
            $visibility $(unsafe $($is_unsafe)?)? fn $name($($argument: $type),*) $(-> $result)? {
                static TWIN: $crate::table::Twin = $crate::table::Twin::new();
                #[allow(unused_unsafe, reason = "only some bodies are unsafe")]
                match TWIN.get($crate::table::signature!($name($($type),*) $($result)?)) {
                    // SAFETY: the twin has the same signature, and so reads and writes these types. It has this
                    // function's contract too.
                    Some(twin) => unsafe {
                        $crate::table::call(move |input, output| twin(input, output), ($($argument,)*))
                    },
                    // SAFETY: the body has this function's contract.
                    None => unsafe { bodies::$name($($argument),*) },
                }
            }
        )*

        mod bodies {
            use super::*;

            $(
                #[inline(always)]
                pub(super) $(unsafe $($is_unsafe)?)? fn $name($($argument: $type),*) $(-> $result)? $body
            )*
        }

        pub(super) fn find(signature: &str) -> Option<$crate::Function> {
            $(
                unsafe extern "C" fn $name(input: *const $crate::marshal::Word, output: *mut $crate::marshal::Word) {
                    // SAFETY: the caller has found this function by its signature, so it passes these types, and has the
                    // body's contract.
                    unsafe {
                        $crate::table::serve(input, output, |($($argument,)*): ($($type,)*)| bodies::$name($($argument),*))
                    }
                }
                if $crate::table::is_same_signature($crate::table::signature!($name($($type),*) $($result)?), signature) {
                    return Some($name);
                }
            )*
            None
        }
    };
}

macro_rules! signature {
    ($name:ident($($type:ty),*) $($result:ty)?) => {
        concat!(module_path!(), "::", stringify!($name), "(", $(stringify!($type), ";",)* ")", $(stringify!($result))?)
    };
}

pub(crate) use {functions, signature};
