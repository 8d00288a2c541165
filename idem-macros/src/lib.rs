//! The `#[idempotent]` attribute and its derives. Use them through `idem-runtime`.
//!
//! The attribute works in stages: `options`, `function` and `signature` read what the user wrote, `model` joins
//! them into a handler that is known to make sense, `checks` looks for mistakes in it, and `expand`
//! writes a few calls into the runtime. After an error, `fallback` keeps the function's callers quiet.

mod attribute;
mod checks;
mod expand;
mod fallback;
mod field;
mod function;
mod model;
mod options;
mod path;
mod reading;
mod shared_fields;
mod signature;
mod stable_key;
#[cfg(feature = "sql-checks")]
mod stage;
mod syntax;
#[cfg(test)]
mod tests;
mod words;

use proc_macro::TokenStream;

// The reference is on the re-export in idem-runtime, where its examples can be compiled.
#[expect(missing_docs)]
#[proc_macro_attribute]
pub fn idempotent(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute::idempotent(options.into(), &item.into()).into()
}

/// Implements `StableKey` for a struct with one field, whose key it then shares.
///
/// Wrapping an id in such a newtype, or renaming the newtype, changes no stored claim.
#[proc_macro_derive(StableKey)]
pub fn derive_stable_key(item: TokenStream) -> TokenStream {
    stable_key::derive(item.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

// The reference is on the re-export in idem-runtime.
#[expect(missing_docs)]
#[proc_macro_derive(SharedFields, attributes(shared))]
pub fn derive_shared_fields(item: TokenStream) -> TokenStream {
    shared_fields::derive(item.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

// The reference is on the re-export in idem-runtime.
#[cfg(feature = "sql-checks")]
#[expect(missing_docs)]
#[proc_macro]
pub fn stage(input: TokenStream) -> TokenStream {
    stage::expand(input.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
