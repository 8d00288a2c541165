//! The handler's registration, and the reading of its key from a message.
//!
//! `__idem` is the runtime's hidden module, which the function imports.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::visit_mut::VisitMut;
use syn::{Ident, Lifetime, Signature, Type};

use crate::checks::Checked;
use crate::model::{Field, Strategy};
use crate::path::{self, Role};
use crate::signature::{Shape, is_scalar, unwrapped};
use crate::syntax::{find_ident, generated_at, last_segment};

/// An expression that registers the handler and builds the `Call` for one message.
pub fn call(checked: &Checked, sig: &Signature, shape: &Shape) -> TokenStream {
    let Checked { handler, calls_out } = checked;
    let function = sig.ident.unraw().to_string();
    let default_named = handler.name.is_none();
    let name = handler.name.as_ref().map_or_else(
        || quote!(::core::concat!(::core::module_path!(), "::", #function)),
        ToTokens::to_token_stream,
    );
    let message = shape
        .parameters
        .first()
        .map(|message| unwrapped(&message.ty));
    let message_type = match message {
        Some(ty) => last_segment(ty).map_or_else(
            || ty.to_token_stream().to_string(),
            |last| last.ident.to_string(),
        ),
        None => "Self".to_owned(),
    };
    let not_generic = message.and_then(|message| not_generic(message, &handler.fields));
    let keys = handler
        .fields
        .iter()
        .filter(|field| field.role == Role::Key);
    let key_paths = keys.map(key_path).collect::<Vec<_>>().join(", ");
    let strategy = match handler.strategy {
        Strategy::DedupTable => quote!(DedupTable),
        Strategy::Versioned => quote!(Versioned),
        Strategy::Natural => quote!(Natural),
    };
    let (stream, retention_secs) = (
        optional(handler.stream.as_ref()),
        optional(handler.retention_secs),
    );
    let outbound_window_secs = handler.outbound_window_secs;
    let parts = handler
        .fields
        .iter()
        .map(|field| part(field, handler.assume_stable));
    quote_spanned! {Span::mixed_site()=>
        __idem::Call::new({
            static HANDLER: __idem::Handler = __idem::Handler {
                name: #name,
                default_named: #default_named,
                module: ::core::module_path!(),
                function: #function,
                message_type: #message_type,
                key_paths: #key_paths,
                strategy: __idem::Strategy::#strategy,
                stream: #stream,
                retention_secs: #retention_secs,
                outbound_window_secs: #outbound_window_secs,
                calls_out: #calls_out,
            };
            __idem::inventory::submit!(__idem::Registration(&HANDLER));
            #not_generic
            &HANDLER
        })
        #(#parts)*
    }
}

/// A key's path without the parameter's name, which a refactoring may change.
fn key_path(field: &Field) -> String {
    if field.segments.is_empty() {
        "_".to_owned()
    } else {
        path::dotted(&field.segments)
    }
}

fn optional(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or_else(
        || quote!(__idem::None),
        |value| quote!(__idem::Some(#value)),
    )
}

/// Names the message's type in an item of its own, where rustc refuses the generic parameters of an
/// enclosing `impl`, which the attribute cannot see.
fn not_generic(message: &Type, fields: &[Field]) -> Option<TokenStream> {
    let has_own_fields = fields
        .iter()
        .all(|field| field.segments.first().is_some_and(|first| !first.is_call));
    let has_arguments = last_segment(message).is_none_or(|last| !last.arguments.is_none());
    let names_self = find_ident(message.to_token_stream(), &|ident| ident == "Self").is_some();
    if names_self || is_scalar(message) || (has_own_fields && !has_arguments) {
        return None;
    }
    let mut message = message.clone();
    StaticLifetimes.visit_type_mut(&mut message);
    Some(quote_spanned! {Span::mixed_site()=>
        const _: ::core::marker::PhantomData<#message> = ::core::marker::PhantomData;
    })
}

/// `.key("meta.id", ..)` and the like.
fn part(field: &Field, assume_stable: bool) -> TokenStream {
    let span = generated_at(field.span);
    let fields = quote_spanned!(span=> __idem::fields);
    let value = read(field, &fields);
    let value = match field.role {
        Role::Version => quote_spanned!(span=> #fields::version(#value)),
        Role::Key | Role::Entity if !assume_stable => quote_spanned!(span=> #fields::key(#value)),
        _ => quote_spanned!(span=> #fields::any(#fields::step(#value).inside()).text()),
    };
    let (method, label) = (Ident::new(field.role.option(), span), field.label());
    quote_spanned!(span=> .#method(#label, #value))
}

/// An expression of type `Option<&T>` that follows the path through any `Option`s on the way.
fn read(field: &Field, fields: &TokenStream) -> TokenStream {
    let span = generated_at(field.span);
    let mut root = field.root.clone();
    root.set_span(root.span().located_at(field.span));
    let mut segments = field.segments.iter();
    let direct = if field.root_is_option {
        None
    } else {
        segments.next()
    }
    .map(|segment| {
        let (member, call) = (
            &segment.member,
            segment.is_call.then(|| quote_spanned!(span=> ())),
        );
        quote_spanned!(span=> .#member #call)
    });
    let start = quote_spanned!(span=> __idem::Some(&#root #direct));
    segments.fold(start, |outer, segment| {
        let member = &segment.member;
        let inside = quote_spanned!(span=> #fields::step(#outer).inside());
        if segment.is_call {
            quote_spanned!(span=> #inside.map(|__outer| __outer.#member()).as_ref())
        } else {
            quote_spanned!(span=> #inside.map(|__outer| &__outer.#member))
        }
    })
}

struct StaticLifetimes;

impl VisitMut for StaticLifetimes {
    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        *lifetime = Lifetime::new("'static", lifetime.span());
    }
}
