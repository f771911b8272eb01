//! The macros of the `rmpi` crate, which exports and documents them.
//!
//! This crate is internal to rmpi and may change in any release.

mod datatype;
mod field;
mod test;

use proc_macro::TokenStream;
use syn::{Error, parse_macro_input};

/// Implements the trait `Datatype`. The trait `Wrapper` explains the attribute `#[rmpi(...)]` on a field.
#[proc_macro_derive(Datatype, attributes(rmpi))]
pub fn datatype(item: TokenStream) -> TokenStream {
    datatype::expand(parse_macro_input!(item)).unwrap_or_else(Error::into_compile_error).into()
}

/// The function takes one argument, the communicator of all ranks.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    test::expand(arguments.into(), parse_macro_input!(item)).unwrap_or_else(Error::into_compile_error).into()
}
