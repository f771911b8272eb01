//! `#[derive(Datatype)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Attribute, Data, DataEnum, DeriveInput, Error, Fields, Ident, Meta, Result, Token, parse_quote};

use crate::field::Field;

const INTEGERS: [&str; 12] =
    ["u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64", "i128", "isize"];

pub fn expand(mut input: DeriveInput) -> Result<TokenStream> {
    let name = input.ident.to_string();
    refuse_attribute(&input.attrs)?;
    let (shape, wrapped) = match &input.data {
        Data::Struct(data) => {
            let fields = data.fields.iter().zip(data.fields.members()).map(Field::new);
            let fields = fields.collect::<Result<Vec<_>>>()?;
            let wrapped = match &fields[..] {
                [only] if only.is_foreign() && is_transparent(&input)? => Some(only.ty),
                _ => None,
            };
            let bounds = &mut input.generics.make_where_clause().predicates;
            bounds.extend(fields.iter().filter_map(Field::bound));
            bounds.push(parse_quote!(
                Self: ::core::marker::Copy + ::core::marker::Send + ::core::marker::Sync + 'static
            ));
            (structure(&name, &fields)?, wrapped)
        }
        Data::Enum(data) => (enumeration(&name, &Repr::of(&input)?, data)?, None),
        Data::Union(data) => return Err(Error::new(data.union_token.span, "a union cannot be a Datatype")),
    };
    let (ident, (parameters, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    let wrapper = wrapped.map(|inner| {
        quote! {
            #[automatically_derived]
            unsafe impl #parameters ::rmpi::Wrapper for #ident #arguments #bounds {
                type Inner = #inner;
            }
        }
    });
    Ok(quote! {
        #[automatically_derived]
        unsafe impl #parameters ::rmpi::Datatype for #ident #arguments #bounds {
            const SHAPE: &'static ::rmpi::__private::Shape = &#shape;
        }
        #wrapper
        ::rmpi::__type_name!(#name);
    })
}

fn structure(name: &str, fields: &[Field]) -> Result<TokenStream> {
    let members = fields.iter().map(|field| &field.member);
    let shapes = fields.iter().map(Field::shape).collect::<Result<Vec<_>>>()?;
    Ok(quote! {
        ::rmpi::__private::Shape::structure(
            #name,
            ::core::mem::size_of::<Self>(),
            &[#((::core::mem::offset_of!(Self, #members), #shapes)),*],
        )
    })
}

fn refuse_attribute(attributes: &[Attribute]) -> Result<()> {
    let misplaced = attributes.iter().find(|attribute| attribute.path().is_ident("rmpi"));
    misplaced
        .map_or(Ok(()), |it| Err(Error::new_spanned(it, "this attribute belongs on a field of a struct")))
}

/// The hints in all `repr` attributes.
fn repr_hints(input: &DeriveInput) -> Result<Vec<Meta>> {
    let mut hints = Vec::new();
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("repr")) {
        hints.extend(attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)?);
    }
    Ok(hints)
}

fn is_transparent(input: &DeriveInput) -> Result<bool> {
    Ok(repr_hints(input)?.iter().any(|hint| hint.path().is_ident("transparent")))
}

fn enumeration(name: &str, Repr { integer, alignments }: &Repr, data: &DataEnum) -> Result<TokenStream> {
    if let Some(variant) = data.variants.iter().find(|variant| !matches!(variant.fields, Fields::Unit)) {
        let advice = "an enum with fields cannot be a Datatype. Send it with `send_serde`";
        return Err(Error::new_spanned(variant, advice));
    }
    data.variants.iter().try_for_each(|variant| refuse_attribute(&variant.attrs))?;
    let variants = data.variants.iter().map(|variant| &variant.ident);
    let integer = quote!(::core::primitive::#integer);
    Ok(quote! {
        ::rmpi::__private::Shape::enumeration(
            #name,
            ::core::mem::size_of::<Self>(),
            (<#integer as ::rmpi::Datatype>::SHAPE, &[#(#alignments),*]),
            |__bytes| {
                let __value = #integer::from_ne_bytes(::rmpi::__private::exactly(__bytes));
                false #(|| __value == Self::#variants as #integer)*
            },
        )
    })
}

/// What an enum's `repr` attributes say.
struct Repr {
    /// The last that is named, which is the one that the compiler takes. `Shape::enumeration` checks its size.
    integer: Ident,
    /// The argument of each `align`.
    alignments: Vec<TokenStream>,
}

impl Repr {
    fn of(input: &DeriveInput) -> Result<Repr> {
        let (mut integer, mut alignments) = (None, Vec::new());
        for hint in repr_hints(input)? {
            let Some(name) = hint.path().get_ident().map(Ident::unraw) else { continue };
            if name == "align" {
                alignments.push(hint.require_list()?.tokens.clone());
            } else if INTEGERS.iter().any(|integer| name == integer) {
                integer = Some(name);
            }
        }
        let advice = "an enum needs an integer representation, such as #[repr(u8)]";
        Ok(Repr { integer: integer.ok_or_else(|| Error::new_spanned(&input.ident, advice))?, alignments })
    }
}
