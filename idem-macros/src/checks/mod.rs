//! Looks for mistakes in a handler whose options and signature make sense.

use proc_macro2::Group;
use quote::ToTokens;
use syn::{Result, Signature};

use crate::model::Handler;
use crate::syntax::{all_of, find_ident};

/// A handler that passed the checks, and what they saw of its body.
pub struct Checked {
    pub handler: Handler,
    pub calls_out: bool,
}

pub fn run(handler: Handler, sig: &Signature, body: &Group) -> Result<Checked> {
    all_of([])?;
    let names = ["outbound_key", "outbound_key_as", "post", "patch"];
    let calls_out = find_ident(body.stream(), &|ident| {
        names.iter().any(|name| ident == name)
    })
    .is_some()
        || find_ident(sig.inputs.to_token_stream(), &|ident| {
            ident == "ClientWithMiddleware"
        })
        .is_some();
    Ok(Checked { handler, calls_out })
}
