//! Looks for mistakes in a handler whose options and signature make sense.

mod body;
mod names;
#[cfg(feature = "sql-checks")]
mod sql;
mod values;
mod writes;

use proc_macro2::Group;
use quote::ToTokens;
use syn::{Error, Ident, Result};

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
    let calls_out = calls_out(&handler, shape, body)?;
    Ok(Checked { handler, calls_out })
}

/// Whether the handler says that it calls out, or plainly does. The mark is stored for good, so a
/// method's name is not enough: `ledger.post(entry)` is no request.
fn calls_out(handler: &Handler, shape: &Shape, body: &Group) -> Result<bool> {
    let keying_client = shape.parameters.iter().find_map(|parameter| {
        find_ident(parameter.ty.to_token_stream(), &|ty| {
            ty == "ClientWithMiddleware"
        })
    });
    let takes_key = |name: &Ident| name == "outbound_key" || name == "outbound_key_as";
    let sign = keying_client.or_else(|| find_ident(body.stream(), &takes_key));
    match (&handler.calls_out, sign) {
        (Some(said), Some(sign)) if !said.value => Err(Error::new(
            said.span,
            format!(
                "this handler does call out, through `{sign}`, and without a record of each attempt a late \
                 redelivery would repeat the call\nhelp: remove `calls_out = false`"
            ),
        )),
        (Some(said), _) => Ok(said.value),
        (None, sign) => Ok(sign.is_some()),
    }
}
