//! Looks for mistakes in a handler whose options and signature make sense.

mod body;
mod names;
#[cfg(feature = "sql-checks")]
mod sql;
mod values;

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::ToTokens;
use syn::Result;

use crate::model::Handler;
use crate::signature::Shape;
use crate::syntax::{all_of, find_ident};

/// A handler that passed the checks, and what they saw of its body.
pub struct Checked {
    pub handler: Handler,
    pub calls_out: bool,
}

pub fn run(handler: Handler, shape: &Shape, body: &Group) -> Result<Checked> {
    let mut errors = Vec::new();
    if !handler.assume_stable {
        errors.extend(names::check(&handler.fields));
    }
    if !handler.assume_safe {
        let seen = body::check(shape, body);
        errors.extend(seen.errors);
        #[cfg(feature = "sql-checks")]
        errors.extend(sql::check(handler.strategy, shape, &seen.sql));
    }
    all_of(errors)?;
    let takes_keying_client = shape.parameters.iter().any(|parameter| {
        find_ident(parameter.ty.to_token_stream(), &|ident| {
            ident == "ClientWithMiddleware"
        })
        .is_some()
    });
    Ok(Checked {
        handler,
        calls_out: takes_keying_client || calls_out(body.stream()),
    })
}

/// Whether `code` takes an outbound key or sends a POST or a PATCH. Reads tokens, to see inside macros.
fn calls_out(code: TokenStream) -> bool {
    use TokenTree::{Group, Ident, Punct};
    let tokens: Vec<_> = code.into_iter().collect();
    (0..tokens.len()).any(|at| match &tokens[at..] {
        [Ident(name), ..] => name == "outbound_key" || name == "outbound_key_as",
        [Punct(dot), Ident(method), Group(arguments), ..] if dot.as_char() == '.' => {
            arguments.delimiter() == Delimiter::Parenthesis
                && (method == "post" || method == "patch")
        }
        [Group(group), ..] => calls_out(group.stream()),
        _ => false,
    })
}
