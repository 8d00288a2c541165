//! Writes the handler: its final signature, and its body between a few calls into the runtime.

use proc_macro2::{Delimiter, Group, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    FnArg, GenericArgument, Ident, Lifetime, Pat, PathArguments, ReturnType, Signature, Type,
};

use crate::checks::Checked;
use crate::model::{Field, Strategy};
use crate::path::{self, Role};
use crate::signature::{Function, Shape, is_scalar, unwrapped};
use crate::syntax::{find_ident, first_type_argument, generated_at, last_segment, ungrouped};

/// A method of a trait that has no body.
pub fn declaration(function: &Function, shape: &Shape) -> TokenStream {
    let Function { attrs, vis, .. } = function;
    let sig = signature(&function.sig, shape);
    let tx_type = &shape.tx_type;
    // The signature no longer names `Tx`, which would leave the user's import of it unused.
    let mut sig = sig;
    let bound = syn::parse_quote_spanned!(Span::mixed_site()=> #tx_type: ::core::marker::Sized);
    sig.generics.make_where_clause().predicates.push(bound);
    quote!(#(#attrs)* #vis #sig;)
}

/// The whole function. `call` is an expression of type `Call`.
pub fn handler(
    function: &Function,
    shape: &Shape,
    body: &Group,
    call: &TokenStream,
) -> TokenStream {
    let Function { attrs, vis, .. } = function;
    let Shape {
        tx_pattern,
        tx_type,
        ..
    } = shape;
    let sig = signature(&function.sig, shape);
    let on = on(shape);
    let arguments = moved_arguments(&function.sig, shape);
    let mut returns = shape.returns.clone();
    InferOpaqueTypes.visit_type_mut(&mut returns);
    let mut block = Group::new(Delimiter::Brace, body.stream());
    block.set_span(generated_at(body.span()));
    let idem_error = quote_spanned! {generated_at(last_span(&shape.returns))=>
        ::core::result::Result::Err(::idem_runtime::__private::fields::HandlerError::from_idem(__error))
    };
    let statements = quote_spanned! {Span::mixed_site()=>
        #[allow(clippy::used_underscore_binding)]
        let __call = #call;
        let mut __run = match ::idem_runtime::__private::enter(#on, __call).await {
            ::core::result::Result::Ok(__run) => __run,
            ::core::result::Result::Err(__error) => return #idem_error,
        };
        let ::core::option::Option::Some((__tx, __ambient)) = __run.body() else {
            return ::core::result::Result::Ok(__run.skipped());
        };
        let __body = async move {
            // States the return type first, so that `?` and `return` convert as they do in a function.
            if let ::core::option::Option::Some(__result) = ::core::option::Option::None::<#returns> {
                return __result;
            }
            let #tx_pattern: &mut #tx_type = __tx;
            #arguments
            let __result: #returns = #block;
            #[allow(unreachable_code)]
            __result
        };
        // The error is never held across an await, so the future is `Send` even if the error is not.
        let __value = match __ambient.scope(__body).await {
            ::core::result::Result::Ok(__value) => __value,
            ::core::result::Result::Err(__error) => {
                __run.fail();
                return ::core::result::Result::Err(__error);
            }
        };
        match __run.commit().await {
            ::core::result::Result::Ok(()) => ::core::result::Result::Ok(::idem_runtime::Outcome::Applied(__value)),
            ::core::result::Result::Err(__error) => #idem_error,
        }
    };
    // With the user's braces the function counts as theirs, so it is linted like any other.
    let mut statements = Group::new(Delimiter::Brace, statements);
    statements.set_span(body.span());
    quote!(#(#attrs)* #vis #sig #statements)
}

/// The span of the last name in `ty`, which in `Result<T, E>` is the error type.
fn last_span(ty: &Type) -> Span {
    let last = last_segment(ty).and_then(|segment| match &segment.arguments {
        PathArguments::AngleBracketed(arguments) if arguments.args.len() > 1 => {
            match arguments.args.last() {
                Some(GenericArgument::Type(error)) => last_segment(error),
                _ => None,
            }
        }
        _ => Some(segment),
    });
    last.map_or_else(|| ty.span(), |segment| segment.ident.span())
}

/// The parameter that replaces `Tx`. It keeps the name, for a `#[tracing::instrument(skip(tx))]` below.
fn on(shape: &Shape) -> Ident {
    let mut on = match &shape.tx_pattern {
        Pat::Ident(binding) => binding.ident.clone(),
        _ => Ident::new("on", Span::call_site()),
    };
    on.set_span(generated_at(shape.tx_pattern.span()));
    on
}

fn signature(written: &Signature, shape: &Shape) -> Signature {
    let (on, tx_type) = (on(shape), &shape.tx_type);
    let span = generated_at(tx_type.span());
    let database = match last_segment(tx_type)
        .filter(|tx| tx.ident == "Tx")
        .and_then(first_type_argument)
    {
        Some(database) => database.to_token_stream(),
        None => {
            quote_spanned!(span=> <#tx_type as ::idem_runtime::__private::fields::HandlerTx>::Db)
        }
    };
    let mut sig = written.clone();
    let mut inputs = sig.inputs.iter_mut().skip(shape.tx_position);
    if let Some(FnArg::Typed(tx)) = inputs.next() {
        *tx.pat = Pat::Verbatim(on.into_token_stream());
        *tx.ty = Type::Verbatim(quote_spanned!(span=> impl ::idem_runtime::RunOn<#database>));
    }
    for (input, parameter) in inputs.zip(&shape.parameters) {
        let mut parameter = parameter.clone();
        if let Pat::Ident(binding) = &mut *parameter.pat
            && is_owned(&parameter.ty)
        {
            // `moved_arguments` binds it again, mutably.
            binding.mutability = binding.mutability.filter(|_| binding.by_ref.is_some());
        }
        *input = FnArg::Typed(parameter);
    }
    if let ReturnType::Type(_, returns) = &mut sig.output {
        **returns = with_outcome(&shape.returns);
    }
    sig
}

/// `Result<Outcome<T>, E>` for `Result<T, E>`, written as the user would write it wherever `T` is in sight.
fn with_outcome(returns: &Type) -> Type {
    let span = generated_at(returns.span());
    let mut rewritten = ungrouped(returns).clone();
    if let Type::Path(path) = &mut rewritten
        && let Some(result) = path
            .path
            .segments
            .last_mut()
            .filter(|last| last.ident == "Result")
        && let PathArguments::AngleBracketed(arguments) = &mut result.arguments
        && let Some(GenericArgument::Type(value)) = arguments.args.first_mut()
    {
        *value = Type::Verbatim(quote_spanned!(span=> ::idem_runtime::Outcome<#value>));
        return rewritten;
    }
    let alias =
        quote_spanned!(span=> <#returns as ::idem_runtime::__private::fields::HandlerResult>);
    Type::Verbatim(
        quote_spanned!(span=> ::core::result::Result<::idem_runtime::Outcome<#alias::Value>, #alias::Error>),
    )
}

/// Whether a value of this type may have something to drop.
fn is_owned(ty: &Type) -> bool {
    !matches!(ungrouped(ty), Type::Reference(_))
}

/// Moves owned arguments into the body, so that they drop as a function's do: after its locals, last first.
fn moved_arguments(sig: &Signature, shape: &Shape) -> TokenStream {
    let receiver = sig
        .receiver()
        .map(|receiver| receiver.self_token)
        .into_iter();
    let mut statements = quote_spanned!(Span::mixed_site()=> #(let _ = &#receiver;)*);
    for parameter in shape
        .parameters
        .iter()
        .filter(|parameter| is_owned(&parameter.ty))
    {
        if let Pat::Ident(binding) = &*parameter.pat {
            let attrs = parameter
                .attrs
                .iter()
                .filter(|attr| attr.path().is_ident("cfg"));
            let (mutability, name) = (
                binding.mutability.filter(|_| binding.by_ref.is_none()),
                &binding.ident,
            );
            statements.extend(quote_spanned! {Span::mixed_site()=>
                #(#attrs)*
                #[allow(unused_variables, clippy::used_underscore_binding, clippy::no_effect_underscore_binding)]
                let #mutability #name = #name;
            });
        }
    }
    statements
}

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
        ::idem_runtime::__private::Call::new({
            static HANDLER: ::idem_runtime::__private::Handler = ::idem_runtime::__private::Handler {
                name: #name,
                default_named: #default_named,
                module: ::core::module_path!(),
                function: #function,
                message_type: #message_type,
                key_paths: #key_paths,
                strategy: ::idem_runtime::__private::Strategy::#strategy,
                stream: #stream,
                retention_secs: #retention_secs,
                outbound_window_secs: #outbound_window_secs,
                calls_out: #calls_out,
            };
            ::idem_runtime::__private::inventory::submit!(::idem_runtime::__private::Registration(&HANDLER));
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
        || quote!(::core::option::Option::None),
        |value| quote!(::core::option::Option::Some(#value)),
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
    let fields = quote_spanned!(span=> ::idem_runtime::__private::fields);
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
    let start = quote_spanned!(span=> ::core::option::Option::Some(&#root #direct));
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

/// Replaces each `impl Trait`, which a `let` cannot name, by `_`.
struct InferOpaqueTypes;

impl VisitMut for InferOpaqueTypes {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::ImplTrait(_) => *ty = Type::Verbatim(quote!(_)),
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}

struct StaticLifetimes;

impl VisitMut for StaticLifetimes {
    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        *lifetime = Lifetime::new("'static", lifetime.span());
    }
}
