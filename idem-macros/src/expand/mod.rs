//! Writes the handler: its final signature, and its body between a few calls into the runtime.

mod call;
mod description;
mod key_types;
mod replay;
mod signature;

use proc_macro2::{Delimiter, Group, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{GenericArgument, PathArguments, Type};

pub use self::call::call;
use self::signature::{Arguments, consumes_receiver, on, signature, spelt_out, value_type};
use crate::checks::Questioned;
use crate::function::Function;
use crate::signature::Shape;
use crate::syntax::{generated_at, last_segment};

/// A method of a trait that has no body.
pub fn declaration(function: &Function, shape: &Shape) -> TokenStream {
    let Function { attrs, vis, .. } = function;
    let mut sig = signature(&function.sig, shape);
    let tx_type = &shape.tx_type;
    // The signature no longer names `Tx`, which would leave the user's import of it unused.
    let bound = syn::parse_quote_spanned!(Span::mixed_site()=> #tx_type: ::core::marker::Sized);
    sig.generics.make_where_clause().predicates.push(bound);
    quote!(#(#attrs)* #vis #sig;)
}

/// The whole function. `call` is an expression of type `Call`, and `replay_secs` is how long a reply is kept.
pub fn handler(
    function: &Function,
    shape: &Shape,
    body: &Group,
    call: &TokenStream,
    replay_secs: Option<u64>,
    questioned: Option<&Questioned>,
) -> TokenStream {
    let Function { attrs, vis, .. } = function;
    let Shape {
        tx_pattern,
        tx_type,
        ..
    } = shape;
    let sig = signature(&function.sig, shape);
    let on = on(shape);
    let Arguments {
        mut kept,
        given,
        moved,
    } = Arguments::of(&function.sig, shape);
    let mut returns = spelt_out(&shape.returns);
    InferOpaqueTypes.visit_type_mut(&mut returns);
    // Stated first, so that a `return`, which any macro may hide, coerces its value as in a function.
    let code = body.to_string();
    let return_type = (code.contains("return") || code.contains('!')).then(|| {
        quote_spanned! {Span::mixed_site()=>
            if let __idem::Some(__result) = __idem::None::<#returns> {
                return __result;
            }
        }
    });
    let (before, after) = questioned.map(|it| (&it.before, &it.after)).unzip();
    let statements = questioned.map_or_else(|| body.stream(), |it| it.block.clone());
    let mut block = Group::new(Delimiter::Brace, statements);
    block.set_span(generated_at(body.span()));
    let mut future = quote_spanned! {Span::mixed_site()=>
        async move {
            #return_type
            #[allow(clippy::no_effect_underscore_binding)]
            let #tx_pattern: &mut #tx_type = __tx;
            #moved
            #before
            let __result: #returns = #block;
            #after
            #[allow(unreachable_code)]
            __result
        }
    };
    let mut result = quote_spanned!(generated_at(last_span(&shape.returns))=> __run.result());
    let mut replay = None;
    if let Some(value) = value_type(&mut returns).filter(|_| shape.replays) {
        replay = Some(replay::prepare(value, replay_secs));
        future = replay::keeping(&future, last_span(&shape.returns));
        result = replay::result(&result);
    }
    let run_body = quote_spanned! {Span::mixed_site()=>
        let (__tx, __ambient) = __run.body();
        #given
        let __ended = __ambient.scope(#future).await;
        if let __idem::Some(__error) = __idem::Ended(__ended).report(&mut __run) {
            return __idem::Err(__error);
        }
    };
    let (repeat, runs) = if consumes_receiver(&function.sig) {
        let once = quote_spanned!(Span::mixed_site()=> if __run.wants_body().await {
            { #run_body }
            __run.wants_body().await;
        });
        (quote!(Never), once)
    } else {
        let each =
            quote_spanned!(Span::mixed_site()=> while __run.wants_body().await { #run_body });
        (quote!(Free), each)
    };
    let mut repeat = quote_spanned!(Span::mixed_site()=> __idem::Repeat::#repeat);
    if !kept.is_empty() {
        kept = quote_spanned!(Span::mixed_site()=> #[allow(unused_mut)] let mut __repeat = #repeat; #kept);
        repeat = quote_spanned!(Span::mixed_site()=> __repeat);
    }
    let statements = quote_spanned! {Span::mixed_site()=>
        use ::idem_runtime::__private::{self as __idem, NotSend as _};
        #[allow(clippy::used_underscore_binding)]
        let __call = #call;
        #replay
        #kept
        let mut __run = __idem::enter(#on, __call, #repeat);
        #runs
        #result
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
