//! What `replay` adds to the expansion. A handler without it gets none of this.

use proc_macro2::{Span, TokenStream};
use quote::quote_spanned;
use syn::Type;
use syn::spanned::Spanned;

use super::description::optional;
use crate::syntax::generated_at;

/// Statements that make `__call` ask for its reply, and bind `__replay`. `value` is the type of the
/// reply, and `kept_secs` is `None` for forever.
pub fn prepare(value: &Type, kept_secs: Option<u64>) -> TokenStream {
    let kept_secs = optional(kept_secs.map(u64::cast_signed));
    quote_spanned! {generated_at(value.span())=>
        __idem::inventory::submit!(__idem::Replays);
        let mut __call = __call;
        let __replay = &__idem::Replay::<#value>::of(&mut __call, #kept_secs, __idem::Likeness {
            equals: __idem::probe_type::<#value>().equals(),
            shows: __idem::probe_type::<#value>().shows(),
        });
    }
}

/// A future that runs `body` and then keeps its value, so that a failure to is the body's own.
pub fn keeping(body: &TokenStream, convert_at: Span) -> TokenStream {
    let convert = quote_spanned!(generated_at(convert_at)=> __idem::HandlerError::from_idem);
    quote_spanned! {Span::mixed_site()=>
        async move {
            let __value = match { let __tx = &mut *__tx; #body }.await {
                __idem::Ok(__value) => __value,
                __idem::Err(__error) => return __idem::Err(__error),
            };
            __replay.keep(__tx, __value).await.map_err(#convert)
        }
    }
}

/// Turns `result`, which holds an `Outcome`, into the handler's.
pub fn result(result: &TokenStream) -> TokenStream {
    quote_spanned!(Span::mixed_site()=> #result.map(|__outcome| __replay.reply(__outcome)))
}
