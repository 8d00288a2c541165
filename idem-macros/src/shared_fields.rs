//! `#[derive(SharedFields)]`, which lets a path go through an enum: `key = "*.event_id"`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Attribute, Data, DeriveInput, Error, Fields, Ident, Result, Token, Type, Variant};

use crate::syntax::generated_at;

const EXAMPLE: &str = "`#[shared(event_id: String)]`";

/// The number that stands for a field's name in the runtime's trait `Shared`, since a string cannot.
pub fn number(name: &str) -> u64 {
    name.bytes().fold(0, |number: u64, byte| {
        number.wrapping_mul(257).wrapping_add(byte.into())
    })
}

/// `event_id: String`. The type is given because that of a wrapped struct's field is out of sight.
struct SharedField {
    name: Ident,
    ty: Type,
}

impl Parse for SharedField {
    fn parse(input: ParseStream) -> Result<Self> {
        let name: Ident = input.parse()?;
        input.parse::<Token![:]>().map_err(|_| {
            Error::new(
                name.span(),
                format!("`{name}` needs its type, as in {EXAMPLE}"),
            )
        })?;
        let ty = input.parse()?;
        Ok(Self { name, ty })
    }
}

pub fn derive(item: TokenStream) -> Result<TokenStream> {
    let item: DeriveInput = syn::parse2(item)?;
    let ident = &item.ident;
    let Data::Enum(data) = &item.data else {
        let message = "`SharedFields` is for enums: remove it, and name a struct's field directly, as in \
            `key = \"event_id\"`";
        return Err(Error::new(ident.span(), message));
    };
    let mut fields = Vec::new();
    for list in shared(&item.attrs) {
        fields
            .extend(list.parse_args_with(Punctuated::<SharedField, Token![,]>::parse_terminated)?);
    }
    if fields.is_empty() {
        let message = format!("list the fields that the variants share, as in {EXAMPLE}");
        return Err(Error::new(ident.span(), message));
    }
    let (parameters, arguments, bounds) = item.generics.split_for_impl();
    let mut tokens = TokenStream::new();
    for SharedField { name, ty } in &fields {
        let number = number(&name.unraw().to_string());
        let shared = quote!(::idem_runtime::__private::fields::Shared<#number>);
        let mut arms = Vec::new();
        for variant in &data.variants {
            // The trait is still implemented, or each handler would report the mistake again.
            arms.push(arm(variant, name, number).unwrap_or_else(|error| {
                let (variant, error) = (&variant.ident, error.into_compile_error());
                quote!(Self::#variant { .. } => { #error })
            }));
        }
        tokens.extend(quote! {
            #[automatically_derived]
            #[diagnostic::do_not_recommend]
            impl #parameters #shared for #ident #arguments #bounds {
                type Field = #ty;

                fn field(&self) -> ::core::option::Option<&Self::Field> {
                    match self { #(#arms,)* }
                }
            }
        });
    }
    Ok(tokens)
}

fn shared(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|it| it.path().is_ident("shared"))
}

/// The arm that finds the field `name` in `variant`.
fn arm(variant: &Variant, name: &Ident, number: u64) -> Result<TokenStream> {
    let ident = &variant.ident;
    let span = generated_at(ident.span());
    let name = Ident::new_raw(&name.unraw().to_string(), span);
    let some = quote_spanned!(span=> ::core::option::Option::Some);
    Ok(match &variant.fields {
        fields if fields.is_empty() => quote!(Self::#ident { .. } => ::core::option::Option::None),
        Fields::Unnamed(fields) if fields.unnamed.len() == 1 && is_nested(variant)? => {
            quote_spanned! {span=>
                Self::#ident(inner) => ::idem_runtime::__private::fields::Shared::<#number>::field(inner)
            }
        }
        Fields::Unnamed(fields) if fields.unnamed.len() == 1 => {
            quote_spanned!(span=> Self::#ident(inner) => #some(&inner.#name))
        }
        fields if has_field(fields, &name) => {
            quote_spanned!(span=> Self::#ident { #name: field, .. } => #some(field))
        }
        _ => return Err(lacks(ident, &name.unraw())),
    })
}

fn has_field(fields: &Fields, name: &Ident) -> bool {
    let mut names = fields.iter().filter_map(|field| field.ident.as_ref());
    names.any(|it| it.unraw() == name.unraw())
}

fn lacks(variant: &Ident, name: &Ident) -> Error {
    let message = format!(
        "`{variant}` has no field `{name}`, so its messages could not be told apart\n\
         help: give it that field, or have it wrap one struct that has it"
    );
    Error::new(variant.span(), message)
}

/// Whether the variant says that it wraps another enum with this derive.
fn is_nested(variant: &Variant) -> Result<bool> {
    let Some(attribute) = shared(&variant.attrs).next() else {
        return Ok(false);
    };
    match attribute.parse_args::<Ident>() {
        Ok(word) if word == "nested" => Ok(true),
        _ => Err(Error::new_spanned(
            attribute,
            "a variant takes only `#[shared(nested)]`, which says that it wraps another enum with `SharedFields`",
        )),
    }
}
