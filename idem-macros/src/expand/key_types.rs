//! The types of a key's parts, which start-up stores for `idem import`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::visit_mut::VisitMut;
use syn::{Pat, PatType, Signature};

use super::call::{StaticLifetimes, read};
use crate::field::Field;
use crate::path::Segment;
use crate::signature::{Shape, bindings, is_scalar, unwrapped};
use crate::syntax::{find_ident, generated_at, last_segment};

/// A constant of the type `fn() -> KeyType`. It reads `field` from a message that is never there.
pub fn key_type(field: &Field, sig: &Signature, shape: &Shape) -> TokenStream {
    let holds_root = |parameter: &&PatType| {
        let mut variables = bindings(&parameter.pat).into_iter();
        variables.any(|variable| variable.ident == field.root)
    };
    let parameter = shape.parameters.iter().find(holds_root);
    let Some(parameter) = parameter.filter(|it| can_be_named(it, field, sig, shape)) else {
        return quote!(|| __idem::KeyType::Unknown);
    };
    let (pattern, mut ty) = (&parameter.pat, (*parameter.ty).clone());
    StaticLifetimes.visit_type_mut(&mut ty);
    let span = generated_at(field.span);
    let value = read(field, &quote_spanned!(span=> __idem::fields));
    let is_plain = matches!(&**pattern, Pat::Ident(binding) if binding.mutability.is_none());
    let allow = (!is_plain).then(|| quote!(#[allow(unused_mut, unused_variables)]));
    quote_spanned! {span=>
        || match __idem::None::<#ty> {
            #allow
            __idem::Some(#pattern) => __idem::TypeOf::field(#value),
            __idem::None => __idem::TypeOf::ANY,
        }.get()
    }
}

/// Whether a `static` can name the parameter's type. It cannot name `Self` or a generic parameter, and those
/// of an enclosing `impl` are out of sight. Only the message's type is known to have none.
fn can_be_named(parameter: &PatType, field: &Field, sig: &Signature, shape: &Shape) -> bool {
    let ty = unwrapped(&parameter.ty);
    let is_generic = |name: &syn::Ident| {
        name == "Self" || name == "impl" || sig.generics.type_params().any(|it| it.ident == *name)
    };
    let is_message = std::ptr::eq(parameter, &raw const shape.parameters[0]);
    let has_own_field = field.segments.first().is_some_and(Segment::is_field);
    let has_no_arguments = last_segment(ty).is_some_and(|last| last.arguments.is_none());
    find_ident(parameter.ty.to_token_stream(), &is_generic).is_none()
        && (is_message || is_scalar(ty) || has_own_field && has_no_arguments)
}
