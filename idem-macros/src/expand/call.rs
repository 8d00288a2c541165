//! The reading of a message's fields into a `Call`.
//!
//! `__idem` is the runtime's hidden module, which the function imports.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::visit_mut::VisitMut;
use syn::{Ident, Lifetime, Signature, Type};

use super::description::description;
use crate::checks::{Checked, Implementor};
use crate::field::Field;
use crate::path::{Role, Segment};
use crate::reading::Reading;
use crate::shared_fields;
use crate::signature::{Shape, is_scalar, unwrapped};
use crate::syntax::{find_ident, generated_at, last_segment};

/// An expression that registers the handler and builds the `Call` for one message.
pub fn call(checked: &Checked, sig: &Signature, shape: &Shape) -> TokenStream {
    let handler = &checked.handler;
    let message = shape
        .parameters
        .first()
        .map(|message| unwrapped(&message.ty));
    let description = description(checked, sig, shape, message);
    let not_generic = message.and_then(|message| not_generic(message, &handler.fields));
    let method_of = method_of(checked.implementor, sig);
    let parts = handler
        .fields
        .iter()
        .map(|field| part(field, handler.assume_stable));
    quote_spanned! {Span::mixed_site()=>
        __idem::Call::new({
            static HANDLER: __idem::Handler = #description;
            __idem::inventory::submit!(__idem::Registration(&HANDLER));
            #not_generic
            &HANDLER
        })
        #method_of
        #(#parts)*
    }
}

/// Keeps a trait's default method from serving two implementors under one name. Only in a trait is
/// `Self` not known to be sized, so rustc refuses the usual case, and the runtime the rest.
fn method_of(implementor: Implementor, sig: &Signature) -> Option<TokenStream> {
    let span = generated_at(sig.ident.span());
    let not_in_a_trait = match implementor {
        Implementor::Unseen => return None,
        Implementor::Unused => None,
        Implementor::Used => Some(quote_spanned!(span=> __idem::fields::one_type::<Self>();)),
    };
    Some(quote_spanned! {span=>
        .method_of::<Self>({
            static IMPLEMENTOR: __idem::fields::Implementor = __idem::fields::Implementor::new();
            #not_in_a_trait
            &IMPLEMENTOR
        })
    })
}

/// Names the message's type in an item of its own, where rustc refuses the generic parameters of an
/// enclosing `impl`, which the attribute cannot see.
fn not_generic(message: &Type, fields: &[Field]) -> Option<TokenStream> {
    let has_own_fields = fields
        .iter()
        .all(|field| field.segments.first().is_some_and(Segment::is_field));
    let has_arguments = last_segment(message).is_none_or(|last| !last.arguments.is_none());
    let names_self = find_ident(message.to_token_stream(), &|ident| ident == "Self").is_some();
    // Finding the key's types names it already.
    let is_named = fields
        .iter()
        .any(|it| it.role == Role::Key && it.root_is_message);
    if is_named || names_self || is_scalar(message) || (has_own_fields && !has_arguments) {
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
    let any = quote_spanned!(span=> #fields::any(#fields::step(#value).inside()));
    let (method, value) = match field.role {
        Role::Verify => ("verify_content", quote_spanned!(span=> #any.content())),
        Role::Version => {
            let read = Ident::new(field.reading.map_or("version", Reading::name), span);
            ("version", quote_spanned!(span=> #fields::#read(#value)))
        }
        role if assume_stable => (role.option(), quote_spanned!(span=> #any.text())),
        role => (
            role.option(),
            quote_spanned!(span=> __idem::Vet(__idem::Sound(#value)).key_text()),
        ),
    };
    let (method, label) = (Ident::new(method, span), field.label());
    quote_spanned!(span=> .#method(#label, #value))
}

/// An expression of type `Option<&T>` that follows the path through any `Option`s on the way.
pub fn read(field: &Field, fields: &TokenStream) -> TokenStream {
    let span = generated_at(field.span);
    let mut root = field.root.clone();
    root.set_span(root.span().located_at(field.span));
    let mut segments = field.segments.iter();
    let direct = if field.root_is_option || field.segments.first().is_some_and(|it| it.is_shared) {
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
        if segment.is_shared {
            let name = shared_fields::number(&segment.name());
            quote_spanned!(span=> #fields::shared::<#name, _>(#inside))
        } else if segment.is_call {
            quote_spanned!(span=> #inside.map(|__outer| __outer.#member()).as_ref())
        } else {
            quote_spanned!(span=> #inside.map(|__outer| &__outer.#member))
        }
    })
}

pub struct StaticLifetimes;

impl VisitMut for StaticLifetimes {
    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        *lifetime = Lifetime::new("'static", lifetime.span());
    }
}
