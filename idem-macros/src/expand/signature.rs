//! The signature that callers see.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    FnArg, GenericArgument, Ident, Pat, PatIdent, PathArguments, ReceiverKind, ReturnType,
    Signature, Type, parse_quote_spanned,
};

use crate::signature::{Shape, bindings};
use crate::syntax::{generated_at, ungrouped};

pub fn signature(written: &Signature, shape: &Shape) -> Signature {
    let (on, database) = (on(shape), &shape.database);
    let span = generated_at(shape.tx_type.span());
    let mut sig = written.clone();
    let mut inputs = sig.inputs.iter_mut().skip(shape.tx_position);
    if let Some(FnArg::Typed(tx)) = inputs.next() {
        *tx.pat = Pat::Verbatim(on.into_token_stream());
        *tx.ty = Type::Verbatim(quote_spanned!(span=> impl ::idem_runtime::RunOn<#database>));
    }
    for (input, parameter) in inputs.zip(&shape.parameters) {
        let mut parameter = parameter.clone();
        if is_owned(&parameter.ty) {
            ImmutableBindings.visit_pat_mut(&mut parameter.pat);
        }
        *input = FnArg::Typed(parameter);
    }
    if let ReturnType::Type(_, returns) = &mut sig.output {
        **returns = with_outcome(shape);
    }
    sig
}

/// The parameter that replaces `Tx`. It keeps the name, for a `#[tracing::instrument(skip(tx))]` below.
pub fn on(shape: &Shape) -> Ident {
    let mut on = match &shape.tx_pattern {
        Pat::Ident(binding) => binding.ident.clone(),
        _ => Ident::new("on", Span::call_site()),
    };
    on.set_span(generated_at(shape.tx_pattern.span()));
    on
}

/// `Result<Outcome<T>, E>` or `Result<Reply<T>, E>` for `Result<T, E>`.
fn with_outcome(shape: &Shape) -> Type {
    let span = generated_at(shape.returns.span());
    let outcome = Ident::new(if shape.replays { "Reply" } else { "Outcome" }, span);
    let mut result = spelt_out(&shape.returns);
    if let Some(value) = value_type(&mut result) {
        *value = Type::Verbatim(quote_spanned!(span=> ::idem_runtime::#outcome<#value>));
    }
    result
}

/// The return type with its `T` in sight: as written if it is, and otherwise taken apart by rustc.
pub fn spelt_out(returns: &Type) -> Type {
    let mut written = ungrouped(returns).clone();
    if value_type(&mut written).is_some() {
        return written;
    }
    let span = generated_at(returns.span());
    let alias = quote_spanned!(span=> <#returns as ::idem_runtime::__private::HandlerResult>);
    parse_quote_spanned!(span=> ::core::result::Result<#alias::Value, #alias::Error>)
}

/// `T` in `Result<T, E>` and in `anyhow::Result<T>`.
pub fn value_type(result: &mut Type) -> Option<&mut Type> {
    if let Type::Path(path) = result
        && let Some(last) = path
            .path
            .segments
            .last_mut()
            .filter(|last| last.ident == "Result")
        && let PathArguments::AngleBracketed(arguments) = &mut last.arguments
        && let Some(GenericArgument::Type(value)) = arguments.args.first_mut()
    {
        return Some(value);
    }
    None
}

/// Whether the body takes a value of this type away: anything but a shared reference.
fn is_owned(ty: &Type) -> bool {
    !matches!(ungrouped(ty), Type::Reference(reference) if reference.mutability.is_none())
}

/// The statements that hand a handler's arguments to its body, perhaps more than once.
#[derive(Default)]
pub struct Arguments {
    /// Before the guard.
    pub kept: TokenStream,
    /// Before each run of the body.
    pub given: TokenStream,
    /// In the body, so that they drop as a function's do: after its locals, last first.
    pub moved: TokenStream,
}

impl Arguments {
    pub fn of(sig: &Signature, shape: &Shape) -> Self {
        let mut arguments = Self::default();
        let receiver = sig
            .receiver()
            .map(|receiver| receiver.self_token)
            .into_iter();
        arguments.moved = quote_spanned!(Span::mixed_site()=> #(let _ = &#receiver;)*);
        for parameter in shape
            .parameters
            .iter()
            .filter(|parameter| is_owned(&parameter.ty))
        {
            let attrs: Vec<_> = parameter
                .attrs
                .iter()
                .filter(|attr| attr.path().is_ident("cfg"))
                .collect();
            for binding in bindings(&parameter.pat) {
                let (mutability, name) = (
                    binding.mutability.filter(|_| binding.by_ref.is_none()),
                    &binding.ident,
                );
                let attrs = quote_spanned! {Span::mixed_site()=>
                    #(#attrs)*
                    #[allow(unused_variables, clippy::used_underscore_binding, clippy::no_effect_underscore_binding)]
                };
                arguments.kept.extend(quote_spanned! {Span::mixed_site()=>
                    #attrs let mut #name = __repeat.keep(__idem::probe(&#name).cloner(), #name);
                });
                arguments.given.extend(quote_spanned! {Span::mixed_site()=>
                    #attrs let #name = #name.get(__ambient.may_repeat);
                });
                arguments.moved.extend(
                    quote_spanned!(Span::mixed_site()=> #attrs let #mutability #name = #name;),
                );
            }
        }
        arguments
    }
}

/// Whether the body takes `self` away, which no variable can give back to it.
pub fn consumes_receiver(sig: &Signature) -> bool {
    sig.receiver()
        .is_some_and(|receiver| !matches!(receiver.kind, ReceiverKind::Reference(_, _, None)))
}

/// Takes `mut` off the variables that [`Arguments`] binds again.
struct ImmutableBindings;

impl VisitMut for ImmutableBindings {
    fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
        binding.mutability.take_if(|_| binding.by_ref.is_none());
        visit_mut::visit_pat_ident_mut(self, binding);
    }
}
