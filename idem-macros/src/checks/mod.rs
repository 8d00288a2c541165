//! Looks for mistakes in a handler whose options and signature make sense.

mod body;
mod entity;
mod implementor;
mod names;
#[cfg(feature = "sql-checks")]
pub mod sql;
mod text;

use proc_macro2::Group;
use quote::ToTokens;
use syn::{Error, Ident, Result, Signature};

pub use self::body::Questioned;
pub use self::implementor::Implementor;
pub use self::names::is_suspect;
use crate::model::Handler;
use crate::signature::Shape;
use crate::syntax::{all_of, find_ident};

const WAY_OUT: &str = "help: if this is sound, add `assume_safe = \"why\"`";

/// A handler that passed the checks, and what they saw of its body.
pub struct Checked {
    pub handler: Handler,
    pub calls_out: bool,
    pub implementor: Implementor,
    /// For `versioned`: what start-up needs to see that two handlers write one thing.
    pub entity_name: Option<String>,
    pub tables: Vec<(String, bool)>,
    pub questioned: Option<Questioned>,
}

pub fn run(handler: Handler, sig: &Signature, shape: &Shape, body: &Group) -> Result<Checked> {
    // rustc reports a body that does not parse.
    let block = syn::parse2(body.to_token_stream()).ok();
    let implementor = Implementor::of(&handler, sig, body, block.as_ref());
    let seen = block.map(|block| body::check(&handler, shape, body, block));
    let seen = seen.unwrap_or_default();
    let mut errors = Vec::new();
    if !handler.assume_stable {
        errors.extend(names::check(&handler.fields));
        errors.extend(entity::check(&handler).filter(|_| errors.is_empty()));
    }
    if !handler.assume_safe {
        errors.extend(seen.errors);
        #[cfg(feature = "sql-checks")]
        errors.extend(sql::check(handler.strategy, shape, &seen.sql));
    }
    all_of(errors)?;
    Ok(Checked {
        calls_out: calls_out(&handler, shape, body)?,
        implementor,
        entity_name: entity::specific_name(&handler),
        #[cfg(feature = "sql-checks")]
        tables: sql::written(handler.strategy, shape, &seen.sql),
        #[cfg(not(feature = "sql-checks"))]
        tables: Vec::new(),
        questioned: seen.questioned.filter(|_| !handler.assume_safe),
        handler,
    })
}

/// Whether the handler says that it calls out, or plainly does. The mark is stored for good, so a
/// method's name is not enough: `ledger.post(entry)` is no request.
fn calls_out(handler: &Handler, shape: &Shape, body: &Group) -> Result<bool> {
    let keying_client = shape.parameters.iter().find_map(|parameter| {
        find_ident(parameter.ty.to_token_stream(), &|ty| {
            ty == "ClientWithMiddleware"
        })
    });
    let takes_key = |name: &Ident| matches!(&*name.to_string(), "outbound_key" | "outbound_key_as");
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
