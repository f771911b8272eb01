//! `#[rmpi::test]`.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::Parser;
use syn::{Error, Expr, ItemFn, Result, parse_quote};

/// A test's time limit, in seconds, unless it gives one. Less reports a hang sooner, and fails slow tests.
const TIMEOUT: u64 = 60;

pub fn expand(arguments: TokenStream, mut function: ItemFn) -> Result<TokenStream> {
    let (mut ranks, mut timeout): (Option<Expr>, Expr) = (None, parse_quote!(#TIMEOUT));
    let parser = syn::meta::parser(|option| {
        if option.path.is_ident("ranks") {
            ranks = Some(option.value()?.parse()?);
        } else if option.path.is_ident("timeout") {
            timeout = option.value()?.parse()?;
        } else {
            return Err(option.error("the options are `ranks = N` and `timeout = SECONDS`"));
        }
        Ok(())
    });
    parser.parse2(arguments)?;
    let missing = || Error::new(Span::call_site(), "give the number of ranks: #[rmpi::test(ranks = 2)]");
    let ranks = ranks.ok_or_else(missing)?;
    if function.sig.inputs.len() != 1 {
        return Err(Error::new_spanned(&function.sig, "the test takes one argument: `world: &rmpi::Comm`"));
    }
    let attributes = std::mem::take(&mut function.attrs);
    let name = &function.sig.ident;
    Ok(quote! {
        #[::core::prelude::v1::test]
        #(#attributes)*
        fn #name() {
            #function
            let path = ::core::concat!(::core::module_path!(), "::", ::core::stringify!(#name));
            ::rmpi::__private::run_test(path, #ranks, #timeout, #name)
        }
    })
}
