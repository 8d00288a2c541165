//! What is emitted after an error, so that one mistake gives one message and none at the call sites.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Error, FnArg, ReturnType, Token, Type};

use crate::signature::{Function, Shape, bindings, stands_for_tx};

/// For an item that idem cannot rewrite.
pub fn unchanged(item: &TokenStream, error: &Error) -> TokenStream {
    let error = error.to_compile_error();
    quote!(#error #item)
}

/// For a function whose final signature is unknown. The error stands in for the types in doubt: rustc
/// reports it once, and says nothing about code that depends on a type that failed to expand.
pub fn untyped(function: Function, error: &Error) -> TokenStream {
    let Function {
        attrs,
        vis,
        mut sig,
        body,
    } = function;
    let unknown = Type::Verbatim(error.to_compile_error());
    sig.asyncness.get_or_insert_default();
    let mut written_types = Vec::new();
    for input in &mut sig.inputs {
        if let FnArg::Typed(parameter) = input
            && stands_for_tx(&parameter.ty)
        {
            written_types.push(std::mem::replace(&mut *parameter.ty, unknown.clone()));
        }
    }
    let unknown_output = ReturnType::Type(<Token![->]>::default(), Box::new(unknown));
    if let ReturnType::Type(_, written) = std::mem::replace(&mut sig.output, unknown_output) {
        written_types.push(*written);
    }
    // Naming the replaced types keeps their imports in use. Only a signature can name every kind of type.
    let body = body.map_or_else(
        || quote!(;),
        |body| quote!({ #(let _: #written_types;)* #body }),
    );
    quote!(#(#attrs)* #vis #sig #body)
}

/// For a sound signature with a mistake in the options or the body: stands in for the `Call`.
pub fn call(error: &Error, shape: &Shape) -> TokenStream {
    let error = error.to_compile_error();
    // The body may leave the message to the key alone, and must not be told that it is unused.
    let message = shape
        .parameters
        .iter()
        .take(1)
        .flat_map(|message| bindings(&message.pat));
    quote_spanned!(Span::mixed_site()=> { #(let _ = &#message;)* #error })
}
