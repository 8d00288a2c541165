//! What is emitted after an error, so that one mistake gives one message and none at the call sites.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, FnArg, ReturnType, Token, Type, parse_quote};

use crate::function::Function;
use crate::signature::{Shape, bindings, stands_for_tx};
use crate::syntax::find_ident;

/// For an item that idem cannot rewrite.
pub fn unchanged(item: &TokenStream, error: &Error) -> TokenStream {
    let error = error.to_compile_error();
    quote!(#error #item)
}

/// For a function whose final signature is unknown. The types in doubt become arrays whose length is the
/// error: rustc reports that once, and says nothing about code that depends on an erroneous type.
pub fn untyped(function: Function, error: &Error) -> TokenStream {
    let Function {
        attrs,
        vis,
        mut sig,
        body,
    } = function;
    let error = error.to_compile_error();
    let unknown = Type::Verbatim(quote!([(); #error]));
    sig.asyncness.get_or_insert_default();
    let mut written_types = Vec::new();
    for input in &mut sig.inputs {
        if let FnArg::Typed(parameter) = input
            && stands_for_tx(&parameter.ty)
        {
            written_types.push(std::mem::replace(&mut *parameter.ty, unknown.clone()));
        }
    }
    if written_types.is_empty() {
        sig.inputs.insert(
            usize::from(sig.receiver().is_some()),
            parse_quote!(tx: #unknown),
        );
    }
    let unknown_output = ReturnType::Type(<Token![->]>::default(), Box::new(unknown));
    if let ReturnType::Type(_, written) = std::mem::replace(&mut sig.output, unknown_output) {
        written_types.push(*written);
    }
    // A `let` cannot name an `impl Trait`.
    written_types.retain(|ty| find_ident(ty.to_token_stream(), &|ident| ident == "impl").is_none());
    // Naming the replaced types keeps their imports in use.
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
        .flat_map(|message| bindings(&message.pat))
        .map(|binding| &binding.ident);
    quote_spanned!(Span::mixed_site()=> { #(let _ = &#message;)* #error })
}
