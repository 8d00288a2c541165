//! What the runtime is told about a handler.

use std::iter::successors;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Signature, Type};

use super::key_types::key_type;
use crate::checks::Checked;
use crate::field::Field;
use crate::model::Strategy;
use crate::path::{self, Role};
use crate::signature::Shape;
use crate::syntax::{first_type_argument, last_segment};

/// A constant expression of the runtime's type `Handler`.
pub fn description(
    checked: &Checked,
    sig: &Signature,
    shape: &Shape,
    message: Option<&Type>,
) -> TokenStream {
    let Checked {
        handler, calls_out, ..
    } = checked;
    let function = sig.ident.unraw().to_string();
    let default_named = handler.name.is_none();
    let name = handler.name.as_ref().map_or_else(
        || quote!(::core::concat!(::core::module_path!(), "::", #function)),
        ToTokens::to_token_stream,
    );
    let message_type = message.map_or_else(|| "Self".to_owned(), type_name);
    let list = |role, spell: fn(&Field) -> String| {
        handler
            .fields(role)
            .map(spell)
            .collect::<Vec<_>>()
            .join(", ")
    };
    let key_paths = list(Role::Key, path_within_variable);
    let [key, entity, version] =
        [Role::Key, Role::Entity, Role::Version].map(|role| list(role, Field::stored_path));
    let key_types = handler.fields(Role::Key).map(|it| key_type(it, sig, shape));
    let strategy = match handler.strategy {
        Strategy::DedupTable => quote!(DedupTable),
        Strategy::Versioned => quote!(Versioned),
        Strategy::Natural => quote!(Natural),
    };
    let stream = optional(handler.stream.as_ref());
    let entity_name = optional(checked.entity_name.as_ref());
    let tables = checked
        .tables
        .iter()
        .map(|(table, changes)| quote!((#table, #changes)));
    let retention_secs = optional(handler.retention_secs);
    let outbound_window_secs = handler.outbound_window_secs;
    let acknowledge = handler.acknowledge.as_deref().unwrap_or_default();
    let assume_stable = handler.assume_stable;
    quote_spanned! {Span::mixed_site()=>
        __idem::Handler {
            name: #name,
            default_named: #default_named,
            module: ::core::module_path!(),
            function: #function,
            message_type: #message_type,
            key_paths: #key_paths,
            key: #key,
            key_types: &[#(#key_types),*],
            entity: #entity,
            version: #version,
            strategy: __idem::Strategy::#strategy,
            stream: #stream,
            entity_name: #entity_name,
            tables: &[#(#tables),*],
            retention_secs: #retention_secs,
            outbound_window_secs: #outbound_window_secs,
            calls_out: #calls_out,
            acknowledge: #acknowledge,
            assume_stable: #assume_stable,
        }
    }
}

/// Start-up compares it to tell a renamed handler from a new one.
fn type_name(ty: &Type) -> String {
    let Some(last) = last_segment(ty) else {
        return ty.to_token_stream().to_string();
    };
    // Every endpoint of idem-axum takes this type, so only its body says which one this is.
    let inner = successors(Some(last), |outer| {
        last_segment(first_type_argument(outer)?)
    });
    match inner.skip(1).last() {
        Some(body) if last.ident == "Keyed" => format!("Keyed<{}>", body.ident),
        _ => last.ident.to_string(),
    }
}

/// As `idem_handlers` holds it.
fn path_within_variable(field: &Field) -> String {
    if field.segments.is_empty() {
        "_".to_owned()
    } else {
        path::dotted(&field.segments)
    }
}

pub fn optional(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or_else(
        || quote!(__idem::None),
        |value| quote!(__idem::Some(#value)),
    )
}
