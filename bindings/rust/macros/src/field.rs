//! A field of a struct that derives `Datatype`, and its attribute `#[rmpi(...)]`.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{
    Error, Ident, Member, Path, PathArguments, Result, Token, Type, TypePath, WherePredicate, parenthesized,
    parse_quote,
};

pub struct Field<'a> {
    pub member: Member,
    pub ty: &'a Type,
    /// `None` if the type is a `Datatype`.
    description: Option<Description>,
}

/// What an attribute says of a type from another crate.
enum Description {
    /// `fields(x, y)`: it is a struct with these fields.
    Fields(Punctuated<Listed, Token![,]>),
    /// `with = Point`: this wrapper describes it.
    With(Box<Type>),
    /// `pod`: it implements `bytemuck::Pod`.
    Pod,
    /// `unsafe(pod)`: it could. The span is the keyword's, so that the lint `unsafe_code` sees it.
    Promised(Span),
}

/// An entry of `fields(...)`: a name, with a wrapper if the field is no `Datatype`.
struct Listed(Member, Option<Type>);

impl Parse for Listed {
    fn parse(input: ParseStream) -> Result<Self> {
        let (member, colon) = (input.parse()?, input.parse::<Option<Token![:]>>()?);
        Ok(Listed(member, colon.map(|_| input.parse()).transpose()?))
    }
}

impl Parse for Description {
    fn parse(input: ParseStream) -> Result<Self> {
        let (word, inside);
        word = input.call(Ident::parse_any)?;
        let unknown =
            || Error::new(word.span(), "expected `fields(...)`, `with = ...`, `pod` or `unsafe(pod)`");
        match word.to_string().as_str() {
            "fields" => {
                parenthesized!(inside in input);
                Punctuated::parse_terminated(&inside).map(Description::Fields)
            }
            "with" => input.parse::<Token![=]>().and_then(|_| input.parse()).map(Description::With),
            "pod" => Ok(Description::Pod),
            "unsafe" => {
                parenthesized!(inside in input);
                let is_pod = inside.parse::<Ident>()? == "pod";
                is_pod.then(|| Description::Promised(word.span())).ok_or_else(unknown)
            }
            _ => Err(unknown()),
        }
    }
}

impl<'a> Field<'a> {
    pub fn new((field, member): (&'a syn::Field, Member)) -> Result<Self> {
        let mut attributes = field.attrs.iter().filter(|attribute| attribute.path().is_ident("rmpi"));
        let description = attributes.next().map(|attribute| attribute.parse_args()).transpose()?;
        match attributes.next() {
            Some(second) => Err(Error::new_spanned(second, "a field takes only one `rmpi` attribute")),
            None => Ok(Field { member, ty: &field.ty, description }),
        }
    }

    pub fn is_foreign(&self) -> bool {
        self.description.is_some()
    }

    /// What the field asks of the struct's type parameters, where that is known.
    pub fn bound(&self) -> Option<WherePredicate> {
        let ty = self.ty;
        match &self.description {
            None => Some(parse_quote!(#ty: ::rmpi::Datatype)),
            Some(Description::With(wrapper)) => Some(parse_quote!(#wrapper: ::rmpi::Wrapper<Inner = #ty>)),
            Some(Description::Pod) => Some(parse_quote!(#ty: ::rmpi::__private::Pod)),
            Some(Description::Fields(_) | Description::Promised(_)) => None,
        }
    }

    /// A constant expression for the field's `&'static Shape`.
    pub fn shape(&self) -> Result<TokenStream> {
        let ty = self.ty;
        Ok(match &self.description {
            None => quote!(<#ty as ::rmpi::Datatype>::SHAPE),
            Some(Description::Fields(fields)) => listed_shape(ty, fields)?,
            Some(Description::With(wrapper)) => quote!(<#wrapper as ::rmpi::Datatype>::SHAPE),
            Some(Description::Pod) => quote!(const { &::rmpi::__private::pod_shape::<#ty>() }),
            Some(Description::Promised(keyword)) => {
                quote_spanned!(*keyword=> const { &unsafe { ::rmpi::__private::bytes_shape::<#ty>() } })
            }
        })
    }
}

/// The shape of a foreign struct. The closures are never called: they have the compiler find the fields' types.
///
/// The struct expression compiles only if the list has every field once, and safe code here could build the struct
/// from any values of them. So a value that arrives can break no invariant of the other crate's.
fn listed_shape(ty: &Type, fields: &Punctuated<Listed, Token![,]>) -> Result<TokenStream> {
    let (path, members) = (struct_path(ty)?, Vec::from_iter(fields.iter().map(|field| &field.0)));
    let shapes = fields.iter().map(|Listed(member, wrapper)| {
        let function = match wrapper {
            Some(wrapper) => quote!(wrapped_shape::<_, #wrapper>),
            None => quote!(field_shape),
        };
        quote!(::rmpi::__private::#function(|__value: #ty| __value.#member))
    });
    Ok(quote! {
        const {
            let _: fn(#ty) -> #ty = |__value| #path { #(#members: __value.#members),* };
            &::rmpi::__private::Shape::structure(
                "",
                ::core::mem::size_of::<#ty>(),
                const { &[#((::core::mem::offset_of!(#ty, #members), #shapes)),*] },
            )
        }
    })
}

/// The type as it starts a struct expression.
fn struct_path(ty: &Type) -> Result<Path> {
    match ty {
        Type::Group(group) => struct_path(&group.elem),
        Type::Path(TypePath { qself: None, path }) => {
            let mut path = path.clone();
            for segment in &mut path.segments {
                if let PathArguments::AngleBracketed(arguments) = &mut segment.arguments {
                    arguments.colon2_token.get_or_insert_default();
                }
            }
            Ok(path)
        }
        _ => Err(Error::new_spanned(
            ty,
            "`fields` describes a struct. For an array, write `with = [WRAPPER; N]`",
        )),
    }
}
